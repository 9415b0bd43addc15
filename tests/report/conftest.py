"""Run directories that are written directly, without training."""

from pathlib import Path

import pytest
from PIL import Image

from flowrun.core.files import write_json
from flowrun.runs.directory import METRICS_FILE, RunDirectory
from flowrun.runs.manifest import PARENT_WEIGHTS_HASH, Manifest

# Markup for an element, an attribute, a comment and a template, and math that matplotlib cannot parse.
MARKUP_NAME = "\"'><img src=x onerror=alert(1)> &amp; $^^$ {{7*7}} 流 <!--"
MARKUP_TEXT = "</svg></script></td><script>alert(2)</script>$\\nope$"


def write_run(
    name, parent=None, loss_name="mse", dataset_name="moons", width=64, output_dir="outputs", **metrics
):
    """Write a finished run with one plot, and return its path. With `loss_name=None` it has no history."""
    run = RunDirectory(Path(output_dir, name))
    inputs = {PARENT_WEIGHTS_HASH: "w"} if parent else {}
    run.write_manifest(
        Manifest(
            status="finished", dataset_name=dataset_name, parent=parent, step=20, weights="w", inputs=inputs
        )
    )
    run.write_config({"model": {"depth": 3}, "field": {"width": width}})
    steps = (10, 20) if loss_name else ()
    run.write_history([{"step": step, loss_name: 1 / step, "validation": 2 / step} for step in steps])
    write_json(run.path / METRICS_FILE, {"n": 100, **metrics})
    (run.path / "plots").mkdir()
    Image.new("RGB", (40, 30), "teal").save(run.path / "plots" / "samples.png")
    return run.path


@pytest.fixture
def markup_run(cli):
    """The path of a run that has markup in every text field."""
    path = write_run(
        MARKUP_NAME, loss_name=MARKUP_TEXT, dataset_name=MARKUP_TEXT, width=MARKUP_TEXT, **{MARKUP_TEXT: 1.0}
    )
    (path / "plots" / "samples.png").rename(path / "plots" / f"{MARKUP_NAME}.png")
    return path
