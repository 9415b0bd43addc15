"""The figures by name, and the groups of them."""

from collections.abc import Callable
from contextlib import nullcontext
from functools import partial

import matplotlib

from flowrun.core.devices import single_threaded
from flowrun.core.errors import ConfigError, suggest_choice
from flowrun.core.seeding import use_random_stream
from flowrun.reporting.papers import chen, liu_images, liu_toys, liu_transfer, solvers
from flowrun.reporting.papers.experiments import ExperimentCache
from flowrun.reporting.papers.figure import PAPER_RC_PARAMS, PaperFigure
from flowrun.reporting.papers.image_chains import ImageChain, TeacherChain, TranslationChain

FigureFunctions = dict[str, Callable[[ExperimentCache, PaperFigure], None]]
ImageFigureFunctions = dict[str, Callable[[ImageChain, PaperFigure], None]]

TOY_FIGURES: FigureFunctions = {
    "chen4": chen.draw_density_matching,
    "chen5": chen.draw_maximum_likelihood,
    "chen-exact": chen.draw_closed_form_check,
    "chen-cost": chen.draw_cost_by_width,
    "liu2": liu_toys.draw_rewiring,
    "liu3": liu_toys.draw_reflow_rounds,
    "liu4": liu_toys.draw_reflow_by_interpolant,
    "liu5": liu_toys.draw_euler_steps,
    "liu6": liu_toys.draw_schedules,
    "liu7": liu_toys.draw_smoothing,
}
GENERATION_FIGURES: ImageFigureFunctions = {
    "liu8": liu_images.draw_quality_by_step_count,
    "liu9": liu_images.draw_straightening,
    "liu10": liu_images.draw_extrapolation,
    "liu12": liu_images.draw_editing,
    "liu16": liu_images.draw_few_step_samples,
    "liu17": liu_images.draw_interpolation,
    "liu20": liu_images.draw_reconstruction,
    "liu-table1": liu_images.draw_generation_table,
    "solvers": solvers.draw_solver_comparison,
}
TRANSLATION_FIGURES: ImageFigureFunctions = {
    "liu13": liu_transfer.draw_bidirectional_translation,
    "liu14": liu_transfer.draw_one_step_translation,
    "liu15": liu_transfer.draw_translation_trajectories,
}
TEACHER_FIGURES: ImageFigureFunctions = {
    "liu12-teacher": liu_images.draw_editing,
    "liu17-teacher": partial(liu_images.draw_interpolation, names=("1-RF",)),
    "solvers-teacher": solvers.draw_solver_comparison,
}
IMAGE_FIGURES = GENERATION_FIGURES | TRANSLATION_FIGURES
VECTOR_FIGURES = TOY_FIGURES | {"liu-table2": liu_transfer.draw_adaptation_table}
FIGURES = [*VECTOR_FIGURES, *IMAGE_FIGURES, *TEACHER_FIGURES]
FIGURE_GROUPS = {"toys": [*TOY_FIGURES], "images": [*IMAGE_FIGURES], "teacher": [*TEACHER_FIGURES]}


def list_figure_names(name: str) -> list[str]:
    """Return the figures that `name` selects: all those of a group, or a single one."""
    if name in FIGURE_GROUPS:
        return FIGURE_GROUPS[name]
    if name not in FIGURES:
        raise ConfigError(f"There is no figure '{name}'. {suggest_choice(name, [*FIGURES, *FIGURE_GROUPS])}")
    return [name]


def draw_figure(name: str, cache: ExperimentCache) -> PaperFigure:
    """Return the figure `name`, after training any of its runs that `cache` lacks."""
    thread_limit = single_threaded() if name in TOY_FIGURES else nullcontext()
    with matplotlib.rc_context(PAPER_RC_PARAMS), use_random_stream(0, "figure"), thread_limit:
        figure = PaperFigure(cache.scale.name)
        if name in GENERATION_FIGURES:
            GENERATION_FIGURES[name](ImageChain(cache, cache.inputs.run), figure)
        elif name in TRANSLATION_FIGURES:
            TRANSLATION_FIGURES[name](TranslationChain(cache, cache.inputs.translation), figure)
        elif name in TEACHER_FIGURES:
            TEACHER_FIGURES[name](TeacherChain(cache, None), figure)
        else:
            VECTOR_FIGURES[name](cache, figure)
        figure.record_artists()
    return figure
