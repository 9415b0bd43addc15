"""Runs that earlier releases stored still open, resume and have children, even after defaults change."""

import json
import shutil
import sys
import types
from pathlib import Path

import pytest
import torch

import flowrun
from flowrun.config import instantiate
from flowrun.config.compose import get_composer
from flowrun.data.synthetic import Moons
from flowrun.models.fields.mlp import MLP
from tests.support import hash_files, read_json

DIRECTORY = Path(__file__).parent / "format1"
FIXTURES = json.loads((DIRECTORY / "expected.json").read_bytes())
INTERRUPTED = [key for key, fixture in FIXTURES.items() if "resumed" in fixture]
FINISHED = [key for key in FIXTURES if key not in INTERRUPTED]
# Each replacement changes a default that some fixture was trained with.
CHANGED_DEFAULTS = {
    "trainer/default.yaml": ("ema: 0.995", "ema: 0.9"),
    "solver/rk4.yaml": ("steps: 8", "steps: 3"),
    "pairs/default.yaml": ("tolerance: 1.0e-3", "tolerance: 0.1"),
}
RELOCATIONS = {
    "rf": "",
    "kernel": "",
    "custom": "trust=true",
    "table": "data.path=people.csv",
    "adaptation": "data.path=labelled.csv source.path=shifted.csv",
    "image": "data.path=photos",
    "imported": "",
    "translation": "data.path=photos/bright source.path=photos/dark",
}


@pytest.fixture
def project(cli, tmp_path, small_backbone, monkeypatch):
    """A `CliRunner` in a copy of the stored project."""
    shutil.copytree(DIRECTORY, tmp_path, dirs_exist_ok=True)
    monkeypatch.delitem(sys.modules, "wave_data", raising=False)
    return cli


@pytest.fixture
def later_release(tmp_path, monkeypatch):
    """Change defaults and move two classes to another module, as a later release might."""
    directory = tmp_path / "later_conf"
    shutil.copytree(instantiate.get_packaged_config_directory(), directory)
    for name, (old, new) in CHANGED_DEFAULTS.items():
        text = (directory / name).read_text("utf-8")
        assert old in text
        (directory / name).write_text(text.replace(old, new), "utf-8")
    monkeypatch.setattr("flowrun.config.compose.get_packaged_config_directory", lambda: directory)
    module = types.ModuleType("flowrun.moved")
    monkeypatch.setitem(sys.modules, module.__name__, module)
    for component in (MLP, Moons):
        setattr(module, component.__name__, component)
        monkeypatch.delattr(sys.modules[component.__module__], component.__name__)
        monkeypatch.setitem(
            instantiate.get_builtin_targets(), component.__name__, f"flowrun.moved.{component.__name__}"
        )
    get_composer.cache_clear()
    yield
    get_composer.cache_clear()


def assert_outputs_match(name, expected):
    flow = flowrun.load(name, trust=True, device="cpu")
    options = dict(expected["options"])
    given = {"given": {"age": 45.0, "site": "south"}} if getattr(flow, "conditions", None) else {}
    samples = flow.sample(2, seed=0, **options, **given)
    tolerance = {"rtol": 1e-3, "atol": 1 if samples.dtype == torch.uint8 else 1e-3, "check_dtype": False}
    expected_samples = torch.tensor(expected["samples"], dtype=samples.dtype)
    torch.testing.assert_close(samples, expected_samples, **tolerance)
    is_latent = expected["latents"] != expected["samples"]
    latents = torch.tensor(expected["latents"]) if is_latent else expected_samples
    if is_latent:
        torch.testing.assert_close(
            flow.transport(expected_samples, reverse=True, **options), latents, **tolerance
        )
    transported = flow.transport(latents, **options)
    torch.testing.assert_close(
        transported, torch.tensor(expected["transported"], dtype=transported.dtype), **tolerance
    )
    if "log_prob" in expected:
        del options["steps"]
        log_prob = flow.log_prob(expected_samples, **options)
        assert log_prob.tolist() == pytest.approx(expected["log_prob"], rel=1e-3, abs=2e-3)


@pytest.mark.parametrize("key", FIXTURES)
def test_a_stored_run_gives_its_recorded_outputs(project, later_release, key):
    expected_files = hash_files("outputs")
    assert_outputs_match(FIXTURES[key]["name"], FIXTURES[key])
    assert hash_files("outputs") == expected_files


@pytest.mark.parametrize("key", FINISHED)
def test_a_finished_run_accepts_its_own_command(project, later_release, key):
    expected_files = hash_files("outputs")
    assert project(FIXTURES[key]["command"]).name == FIXTURES[key]["name"]
    assert "already finished" in project.stderr
    assert hash_files("outputs") == expected_files


@pytest.mark.parametrize("key", INTERRUPTED)
def test_an_interrupted_run_resumes_to_the_uninterrupted_result(project, later_release, key):
    project(FIXTURES[key]["command"])
    assert "from step 12" in project.stderr
    assert "keeps the defaults that it started with" in project.stderr
    assert_outputs_match(key, FIXTURES[key]["resumed"])
    assert read_json(f"outputs/{key}")["format"] == 2


def test_a_stored_run_rejects_other_options_and_other_data(project):
    command = FIXTURES["interrupted"]["command"]
    project.assert_fails(f"{command} trainer.lr=0.1", "trainer.lr is None, not 0.1")
    project.assert_fails(command.replace("field.width=8", ""), "field.width is 8")
    Path("people.csv").write_text(Path("people.csv").read_text().replace("north", "south", 1))
    project.assert_fails(command, "other data")


@pytest.mark.parametrize("key", RELOCATIONS)
def test_a_stored_run_has_children_and_evaluates(project, key):
    run = f"run={FIXTURES[key]['name']} {RELOCATIONS[key]} device=cpu"
    training = "" if key == "kernel" else "trainer.steps=2 trainer.batch_size=4"
    child = project(f"reflow {run} pairs.n=8 pairs.steps=2 {training} describe=false name=child")
    assert read_json(child)["parent"] == FIXTURES[key]["name"]
    if key not in ("image", "imported", "translation"):
        project(f"evaluate {run} n=20 steps=2")


def test_stored_runs_are_listed_with_their_lineage(project):
    project("runs")
    assert "stale" not in project.stdout
    assert len(project.stdout.splitlines()) == len(FIXTURES) + 2  # the header, and the domain classifier


def test_a_format_2_run_outlives_changed_defaults(project, request):
    command = "train model=rf trainer.steps=10 trainer.batch_size=8 describe=false"
    run = project(command)
    request.getfixturevalue("later_release")
    assert project(command) == run
    assert "already finished" in project.stderr
    project(f"{command} overwrite=true")
    assert "ema: 0.9\n" in (run / "config.yaml").read_text()
