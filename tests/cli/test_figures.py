"""The papers' figures at the draft scale, and animations."""

import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import polars as pl
import pytest
import torch
from PIL import Image

import flowrun
from flowrun.config.overrides import Overrides
from flowrun.pipelines.composition import compose_command
from flowrun.reporting.papers import chen
from flowrun.reporting.papers.experiments import ExperimentCache, get_run_key
from flowrun.reporting.papers.options import Scale
from flowrun.reporting.papers.registry import FIGURES, IMAGE_FIGURES, TEACHER_FIGURES, TOY_FIGURES
from flowrun.runs.directory import RunDirectory
from tests.support import SHORT_TRAINING, TINY_UNET, create_grid, hash_files, read_json, save_csv

REPOSITORY_ROOT = Path(__file__).parents[2]
FIGURE_RUNS = Path("outputs/figures/runs")
FIGURE_WIDTH_PIXELS = 1440
TINY_IMAGE_TRAINING = f"recipe=small {TINY_UNET} trainer.steps=3 trainer.batch_size=4 describe=false"


@pytest.fixture
def rendering_disabled(monkeypatch):
    """Write a few bytes in place of each PNG and PDF, because rendering takes most of a figure's time."""
    monkeypatch.setattr("matplotlib.figure.Figure.savefig", lambda self, file, **options: file.write(b"plot"))


def test_figure_plots_its_runs_and_reuses_them(cli, request):
    png_path = cli("figure name=liu2 scale=draft")
    assert Image.open(png_path).width == FIGURE_WIDTH_PIXELS
    assert png_path.with_suffix(".pdf").read_bytes().startswith(b"%PDF")
    assert "Reflow straightens the paths" in cli.stdout
    assert "Held in 1 of 1" in cli.stdout
    first_run, second_run = sorted(RunDirectory.list_all(FIGURE_RUNS), key=lambda run: run.manifest.rank)
    values = pl.read_csv(png_path.with_suffix(".csv")).filter(panel="(b) 1-rectified flow")
    x0 = values.filter(series="start")["x", "y"].to_torch()
    x1 = values.filter(series="end")["x", "y"].to_torch()
    torch.testing.assert_close(flowrun.load(first_run.path).transport(x0), x1, rtol=0, atol=1e-3)
    assert (x0[:, 0] < 0).all()
    assert (x1[:, 0] > 0).all()

    request.getfixturevalue("rendering_disabled")
    expected_hashes = hash_files(FIGURE_RUNS)
    cli("figure name=liu2 scale=draft")
    assert hash_files(FIGURE_RUNS) == expected_hashes
    second_run.update_manifest(status="interrupted")
    cli("figure name=liu2 scale=draft")
    assert read_json(second_run.path)["status"] == "finished"
    assert len(RunDirectory.list_all(FIGURE_RUNS)) == 2


def test_scale_options_take_precedence_and_paths_are_not_interpolated(cli, rendering_disabled):
    options = "scale.options.kernel='model.pairs=50 model.neighbours=5 model.steps=2 model.bandwidth=3'"
    cli(f'figure name=liu2 scale=draft "{options}" ' + r"'output_dir=\${a}, b'")
    runs = RunDirectory.list_all("${a}, b/figures/runs")
    assert [run.config["model"]["bandwidth"] for run in runs] == [3, 3]


def test_planar_flow_gets_the_training_time_of_its_cnf(cli, monkeypatch):
    def get_simulated_seconds(runs):
        return np.array([run.manifest.step * {"cnf": 3.0, "planar": 0.5}[run.manifest.model] for run in runs])

    monkeypatch.setattr(chen, "get_training_seconds", get_simulated_seconds)
    scale = compose_command("figure", Overrides(["name=chen5", "scale=draft"])).config["scale"]
    cache = ExperimentCache(Scale(**scale | {"equal_time": True}), None, "outputs", "cpu", trust=False)
    runs = chen.train_both_models(cache, "moons", size=2)
    assert runs["planar"][0].manifest.step == 6 * runs["cnf"][0].manifest.step


def test_closed_form_claim_holds_without_training(cli, rendering_disabled):
    claims = pl.read_csv(cli("figure name=chen-exact").with_name("chen-exact-claims.csv"))
    assert claims["held"].to_list() == [1]
    assert not FIGURE_RUNS.exists()


@pytest.mark.parametrize("name", ["cnf", "planar"])
def test_intermediate_density_matches_transported_points(cli_with_runs, name):
    trained = flowrun.load(name)
    centers, cell_area = create_grid(-5, 6, 80)
    probabilities = chen.compute_intermediate_log_prob(trained, 0.5, centers).exp() * cell_area
    midpoints = trained.transform.decode(trained.flow.compute_trajectory(torch.randn(20_000, 2), 2)[1])
    assert probabilities.sum() == pytest.approx(1, abs=0.01)
    second_moments = probabilities.double() @ centers.square()
    torch.testing.assert_close(second_moments, midpoints.square().mean(0), rtol=0.05, atol=0)


@pytest.mark.slow
def test_baselines_copy_config_of_named_chain(cli, small_cifar10):
    options = "data.classes=[cat] trainer.lr=0.0123 seed=5 name=mine"
    user_run = RunDirectory(cli(f"train model=rf data=cifar10 {TINY_IMAGE_TRAINING} {options}"))
    expected_hashes = hash_files(user_run.path)
    cli("figure name=liu16 run=mine scale=draft")
    configs = [run.config for run in RunDirectory.list_all(FIGURE_RUNS) if run.manifest.rank == 1]
    interpolants = [config["interpolant"]["_target_"].rpartition(".")[2] for config in configs]
    assert sorted(interpolants) == ["SubVP", "VE", "VP"]
    for config in configs:
        assert config | {"interpolant": user_run.config["interpolant"]} == user_run.config
    assert hash_files(user_run.path) == expected_hashes
    cli.assert_fails("figure name=liu13 run=mine scale=draft", "task=translate")


@pytest.mark.slow
def test_interpolation_uses_a_class_that_was_trained(cli, small_cifar10):
    data = "data=cifar10 data.classes=[cat,dog] data.labels=true"
    cli(f"train model=rf {data} {TINY_IMAGE_TRAINING} name=mine")
    assert Image.open(cli("figure name=liu17 run=mine scale=draft")).width == FIGURE_WIDTH_PIXELS


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "options"),
    [("liu12", "model=rf"), ("liu14", "task=translate source.path=b objective.features=0")],
)
def test_image_figure_accepts_a_single_test_image(cli, rendering_disabled, name, options):
    for directory, blue in (("a", 0), ("b", 255)):
        Path(directory).mkdir()
        for index in range(10):
            Image.new("RGB", (8, 8), (20 * index, 0, blue)).save(f"{directory}/{index}.png")
    data = "data=images data.path=a data.resolution=8"
    cli(f"train {options} {data} {TINY_IMAGE_TRAINING} name=mine")
    values = pl.read_csv(cli(f"figure name={name} run=mine scale=draft").with_suffix(".csv"))
    assert values["y"].unique().to_list() == [0]


def test_figure_and_animate_reject_invalid_options(cli_with_runs):
    cli = cli_with_runs
    cli.assert_fails("figure name=liu-2", "Did you mean 'liu2'")
    cli.assert_fails("figure name=liu2 scale=papers", "Did you mean 'paper'")
    cli.assert_fails("figure name=liu2 run=a", "run=a applies only to figures of images")
    cli.assert_fails("figure name=liu2 out=outputs/a/run.json", "is a file", "directory")
    cli.assert_fails("figure name=liu8 run=a", "flow of images")
    cli.assert_fails("figure name=liu-table2 labelled=a.csv", "shifted=")
    cli.assert_fails("animate run=a out=a.mp4", ".gif")
    assert not FIGURE_RUNS.exists()


@pytest.mark.parametrize("file_name", ["liu2.png", "liu2.pdf", "liu2.csv", "liu2-claims.csv"])
def test_figure_rejects_user_file_before_training(cli, file_name):
    Path(file_name).write_text("notes")
    cli.assert_fails("figure name=toys scale=draft out=.", file_name, "overwrite=true")
    assert Path(file_name).read_text() == "notes"
    assert not FIGURE_RUNS.exists()


def test_figure_replaces_files_with_overwrite_and_its_own_without(cli, rendering_disabled):
    for file_name in ("liu6.csv", "liu6-claims.csv"):
        Path(file_name).write_text(f"notes in {file_name}")
    cli("figure name=liu6 out=. overwrite=true")
    assert Path("liu6.csv").read_text().startswith("panel,")
    cli.assert_fails("figure name=liu6 out=.", "liu6-claims.csv")  # liu6 has no claims, so it is the user's
    Path("liu6-claims.csv").unlink()
    cli("figure name=liu6 out=.")


def test_figure_replaces_files_in_default_directory_except_inputs(cli, rendering_disabled):
    directory = Path("outputs/figures")
    directory.mkdir(parents=True)
    for file_name in ("liu6.csv", "liu-table2.csv"):
        (directory / file_name).write_text("unrecorded")
    cli("figure name=liu6")
    assert (directory / "liu6.csv").read_text().startswith("panel,")
    options = f"labelled=[{directory}/liu-table2.csv] shifted=[b.csv] overwrite=true"
    cli.assert_fails(f"figure name=liu-table2 {options}", "would overwrite the input")


def test_makefile_help_and_gallery_list_every_figure():
    makefile = (REPOSITORY_ROOT / "Makefile").read_text()
    for variable, expected in (
        ("TOYS", TOY_FIGURES),
        ("IMAGES", IMAGE_FIGURES),
        ("TEACHER", TEACHER_FIGURES),
    ):
        assert set(re.search(rf"{variable} = (.*)", makefile)[1].split()) == set(expected)
    for path in ("conf/figure.yaml", "docs/gallery.md"):
        assert set(FIGURES) <= set(re.findall(r"[\w-]+", (REPOSITORY_ROOT / path).read_text("utf-8")))


def test_animation_has_one_panel_for_each_stage(cli_with_runs):
    single_run = Image.open(cli_with_runs("animate run=planar n=50 frames=3"))
    chain = Image.open(cli_with_runs("animate run=c n=50 frames=3"))
    assert single_run.n_frames == chain.n_frames == 4
    assert chain.width > 2.5 * single_run.width


def test_animation_requires_two_modeled_columns(cli):
    save_csv("rows.csv", np.random.default_rng(0).normal(size=(50, 3)), ["a", "$^$", "c"])
    train_command = f"train model=rf data=table data.path=rows.csv describe=false {SHORT_TRAINING}"
    cli(f"{train_command} name=conditional data.condition=[c]")
    cli(f"{train_command} name=joint")
    assert Image.open(cli("animate run=conditional n=50 frames=2 out=a.webp")).n_frames == 3
    cli.assert_fails("animate run=joint", "models 3", "data.columns=")


def test_animate_replaces_user_file_only_with_overwrite(cli_with_runs, monkeypatch):
    frames = [Image.new("RGB", (4, 4), color) for color in ("red", "blue")]
    monkeypatch.setattr("flowrun.reporting.animation.render_frames", lambda panels: frames)
    command = "animate run=planar n=10 frames=2"
    user_path = Path("mine.gif")
    default_path = Path("outputs/planar/plots/flow.gif")
    for path in (user_path, default_path):
        path.write_text("unrecorded")
    cli_with_runs.assert_fails(f"{command} out=mine.gif", "out=mine.gif", "overwrite=true")
    assert user_path.read_text() == "unrecorded"
    assert Image.open(cli_with_runs(f"{command} out=mine.gif overwrite=true")).format == "GIF"
    assert cli_with_runs(f"{command} out=mine.gif") == user_path
    assert cli_with_runs(command) == default_path
    assert Image.open(default_path).format == "GIF"


@pytest.mark.slow
@pytest.mark.parametrize("ddpm_directory", [32], indirect=True)
def test_every_figure_writes_a_plot_and_values(
    cli, small_cifar10, small_fashion_mnist, small_backbone, ddpm_directory
):
    rows = np.column_stack([np.random.default_rng(0).normal(size=(60, 2)), np.arange(60) % 2])
    save_csv("=a.csv", rows, ["a", "b", "y"])
    for options in (
        "name=toys",
        "name=images",
        f"name=teacher scale.teacher={ddpm_directory}",
        "name=liu-table2 labelled=[=a.csv] shifted=[=a.csv]",
    ):
        cli(f"figure scale=draft {options}")
    for name in FIGURES:
        assert len(pl.read_csv(f"outputs/figures/{name}.csv", infer_schema_length=None)), name
        assert Image.open(f"outputs/figures/{name}.png").width == FIGURE_WIDTH_PIXELS, name


@pytest.mark.slow
def test_concurrent_figures_share_runs_and_outputs(cli):
    processes = [
        subprocess.Popen([sys.executable, "-m", "flowrun", "figure", f"name={name}", "scale=draft", "out=."])
        for name in ("liu4", "liu4", "liu5")
    ]
    assert [process.wait() for process in processes] == [0, 0, 0]
    runs = RunDirectory.list_all(FIGURE_RUNS)
    assert len(runs) == 3 * 2 + 1
    assert len({get_run_key(run) for run in runs}) == len(runs)  # although the first flows have equal weights
