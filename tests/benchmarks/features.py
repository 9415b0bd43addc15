"""Time and peak memory of each feature, through the command line and through Python."""

import argparse
import contextlib
import json
import os
import shutil
import tempfile
from typing import NamedTuple

from tests.benchmarks.cost import Cost
from tests.benchmarks.options import add_selection_option
from tests.benchmarks.output import log_progress, print_table
from tests.benchmarks.processes import measure_command, run_script, write_inputs

# The warm-up loads the lazy imports and the kernels, as an earlier call in a notebook would.
MEASURE_STATEMENTS_SCRIPT = """
import json, sys
from functools import partial
import polars as pl, torch
import flowrun
from tests.benchmarks.cost import measure_cost
flowrun.train("moons", overrides={"trainer.steps": 2}, describe=False).sample(1)
setup, statements = json.loads(sys.argv[1])
exec(setup)
print(json.dumps([measure_cost(partial(exec, statement, globals())) for statement in statements]))
"""
IMAGE_DATA_OPTIONS = "data=images data.path=images"
SHORT_IMAGE_TRAINING = {"trainer.steps": 10, "trainer.snapshots": 0, "describe": False}
TEACHER = "google/ddpm-cifar10-32"


class Feature(NamedTuple):
    label: str
    command: str
    statement: str | None = None  # the same work through the Python API, if it has that feature


class Scenario(NamedTuple):
    """`features` that run in order in one directory, on the files that `input_calls` write."""

    title: str
    input_label: str
    features: list[Feature]
    input_calls: tuple[str, ...] = ()
    python_setup: str = ""
    download_commands: tuple[str, ...] = ()  # these are not timed


def format_options(options):
    arguments = (f"{key}={json.dumps(value, separators=(',', ':'))}" for key, value in options.items())
    return " ".join(arguments).replace('"', "")


def create_training_feature(label, name, data, options, data_options=None):
    """Return the training of the run `name` on `data`, which is a path if there are `data_options`."""
    command = f"train {data_options or f'data={data}'} name={name} {format_options(options)}"
    return Feature(
        label, command, f"flow = flowrun.train({data!r}, name='{name}-python', overrides={options})"
    )


def create_table_scenario(input_call, label, row_count, step_count):
    options = {"trainer.steps": step_count, "describe": False}
    data_options = "data=table data.path=table.csv"
    features = [
        create_training_feature(f"`train`, {step_count} steps", "a", "table.csv", options, data_options),
        Feature("`score`", "score run=a input=table.csv out=scores.csv", "flow.log_prob(frame)"),
        Feature("`sample`", f"sample run=a n={row_count} out=samples.csv", f"flow.sample_frame({row_count})"),
        Feature(
            "`transport`",
            "transport run=a input=table.csv out=latents.csv reverse=true",
            "flow.transport(frame, reverse=True)",
        ),
        Feature("`evaluate`", "evaluate run=a", "flowrun.evaluate('a-python')"),
    ]
    return Scenario("Commands on tables", label, features, (input_call,), "frame = pl.read_csv('table.csv')")


def create_numeric_scenario(row_count, column_count, step_count=100):
    input_call = f"write_clusters_csv('table.csv', {row_count}, {column_count})"
    return create_table_scenario(input_call, f"{row_count:,} x {column_count}", row_count, step_count)


def create_mixed_scenario(row_count):
    input_call = f"write_mixed_csv('table.csv', {row_count})"
    return create_table_scenario(input_call, f"{row_count:,} x 8, mixed", row_count, 100)


def create_default_scenarios():
    features = [
        create_training_feature("`train model=cnf`", "a", "pinwheel", {"model": "cnf"}),
        create_training_feature("The same for 100 steps", "b", "pinwheel", {"trainer.steps": 100}),
        create_training_feature(
            "The same with `describe=false`", "c", "pinwheel", {"trainer.steps": 100, "describe": False}
        ),
        create_training_feature("`train model=planar`", "d", "pinwheel", {"model": "planar"}),
        create_training_feature("`train model=kernel`", "e", "pinwheel", {"model": "kernel"}),
    ]
    return [Scenario("Default runs", "pinwheel", features)]


def create_chain_scenarios():
    features = [
        create_training_feature("`train model=rf`", "a", "pinwheel", {"model": "rf"}),
        Feature("`reflow`", "reflow run=a name=b", "flowrun.reflow('a-python', name='b-python')"),
        Feature("`distill`", "distill run=b name=c", "flowrun.distill('b-python', name='c-python')"),
        Feature("`export`", "export run=c out=sampler.pt2"),
        Feature("`animate`", "animate run=c"),
        Feature("`report`", "report"),
    ]
    adaptation = Feature(
        "`train task=adapt`", "train task=adapt data=table data.path=a.csv source.path=b.csv"
    )
    domain_calls = ("write_domain_csv('a.csv', 2000, 0.0)", "write_domain_csv('b.csv', 2000, 1.0)")
    return [
        Scenario("Default runs", "pinwheel", features),
        Scenario("Default runs", "Two tables of 2,000 rows", [adaptation], domain_calls),
    ]


def create_image_scenario(image_count, resolution):
    """The network is barely trained, so solves take fixed steps."""
    n = image_count // 20
    options = {"model": "rf", "data.resolution": resolution} | SHORT_IMAGE_TRAINING
    features = [
        create_training_feature("`train`, 10 steps", "a", "images", options, IMAGE_DATA_OPTIONS),
        Feature(
            f"`sample`, {n} images",
            f"sample run=a n={n} steps=5 out=samples",
            f"x = flow.sample({n}, steps=5)",
        ),
        Feature(
            "`transport` of those",
            "transport run=a input=samples reverse=true steps=5 out=latents.npy",
            "z = flow.transport(x, reverse=True, steps=5)",
        ),
    ]
    input_call = f"write_noise_images('images', {image_count}, {resolution}, '.png')"
    return Scenario("Commands on images", f"{image_count:,} of {resolution} pixels", features, (input_call,))


def create_child_feature(label, command, options):
    """Return a short `command`, such as reflow, on the run of `create_image_scenario`."""
    options = options | SHORT_IMAGE_TRAINING
    # Without a name of its own, the call would find the command line's finished run.
    statement = f"flowrun.{command}('a-python', name='{command}-python', overrides={options})"
    return Feature(label, f"{command} run=a {format_options(options)}", statement)


def create_complete_image_scenario():
    """Return a small `create_image_scenario` with every other feature of images."""
    scenario = create_image_scenario(200, 32)
    translation = {"task": "translate", "source.path": "sources", "task.classifier_steps": 10}
    features = [
        Feature("`edit` of those", "edit run=a input=samples steps=5 out=edited", "flow.edit(x, steps=5)"),
        Feature(
            "`interpolate`, 10 frames",
            "interpolate run=a n=1 steps=5 out=frames.png",
            "flow.interpolate(z[:2], 10, steps=5)",
        ),
        Feature(
            "`evaluate`, 50 samples",
            "evaluate run=a n=50 steps=5",
            "flowrun.evaluate('a-python', n=50, steps=5)",
        ),
        create_child_feature("`reflow`, 32 pairs, 10 steps", "reflow", {"pairs.n": 32}),
        create_child_feature("Consistency tuning, 10 steps", "distill", {"method": "consistency"}),
        create_training_feature(
            "Translation and its classifier, 10 steps each",
            "b",
            "images",
            translation | {"data.resolution": 32} | SHORT_IMAGE_TRAINING,
            IMAGE_DATA_OPTIONS,
        ),
        Feature("`import` of a DDPM of CIFAR-10", f"import from={TEACHER} name=teacher"),
    ]
    return scenario._replace(
        features=scenario.features + features,
        input_calls=(*scenario.input_calls, "write_noise_images('sources', 200, 32, '.jpg')"),
        download_commands=("fetch what=[dinov2,resnet18.a1_in1k]", f"import from={TEACHER} name=download"),
    )


SCENARIO_GROUPS = {
    "small-tables": [create_numeric_scenario(1000, 4), create_numeric_scenario(1000, 256, 10)],
    "large-tables": [create_numeric_scenario(100_000, 8), create_numeric_scenario(1_000_000, 8)],
    "mixed-tables": [create_mixed_scenario(2000), create_mixed_scenario(100_000)],
    "defaults": create_default_scenarios(),
    "chain": create_chain_scenarios(),
    "images": [create_complete_image_scenario(), create_image_scenario(2000, 64)],
}


def measure_scenario(scenario):
    """Return the cells of each feature's row."""
    write_inputs(*scenario.input_calls)
    for command in scenario.download_commands:
        measure_command(command)
    if scenario.download_commands:
        os.environ["HF_HUB_OFFLINE"] = "1"  # so that no time includes a request to the hub
    command_costs = [measure_command(feature.command) for feature in scenario.features]
    log_progress(f"{scenario.input_label}: {', '.join(map(str, command_costs))}")
    statements = [feature.statement for feature in scenario.features if feature.statement]
    python_costs = {}
    if statements:
        shutil.rmtree(os.environ["FLOWRUN_CACHE"], ignore_errors=True)  # so that images are decoded again
        output = run_script(MEASURE_STATEMENTS_SCRIPT, json.dumps([scenario.python_setup, statements]))
        python_costs = dict(zip(statements, (Cost(*cost) for cost in json.loads(output)), strict=True))
    return [
        [scenario.input_label, feature.label, str(cost), str(python_costs.get(feature.statement, ""))]
        for feature, cost in zip(scenario.features, command_costs, strict=True)
    ]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    add_selection_option(parser, "--only", SCENARIO_GROUPS, "groups of features to measure")
    for name in parser.parse_args().only:
        for scenario in SCENARIO_GROUPS[name]:
            with tempfile.TemporaryDirectory() as directory, contextlib.chdir(directory):
                os.environ["FLOWRUN_CACHE"] = os.path.join(directory, "cache")
                rows = measure_scenario(scenario)
            print_table(scenario.title, ["Input", "Feature", "Command line", "Python"], rows)


if __name__ == "__main__":
    main()
