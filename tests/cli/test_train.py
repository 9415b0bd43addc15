"""Training from the command line: the choices, the run directory, resuming and custom components."""

import signal
import sys
from functools import partial
from pathlib import Path

import matplotlib.image
import pytest
import torch

import flowrun
from flowrun.core import devices
from flowrun.training.trainer import Trainer
from tests.support import SHORT_TRAINING, hash_files, list_choices, read_json, save_csv

CUSTOM_FIELD = """
import torch

class Custom(torch.nn.Module):
    def __init__(self, dim: int, size: int):
        super().__init__()
        self.hidden = torch.nn.Linear(dim + 1, size)
        self.output = torch.nn.Linear(size, dim)

    def forward(self, x, t):
        return self.output(self.hidden(torch.cat([x, t[:, None]], dim=1)).tanh())
"""
CUSTOM_OBJECTIVE = """
import torch

class Custom:
    reverse = False

    def __init__(self, size: int):
        self.size = size

    def __call__(self, flow, batch, progress):
        prediction, target = flow.regression(batch.x0, batch.x1, torch.rand(batch.size))
        return {"error": (prediction - target).square().mean(), "size": torch.tensor(float(self.size))}
"""
CUSTOM_SOLVER = """
import torch
from flowrun.models.solvers.base import TransportResult, compute_velocity_and_divergence

class Custom:
    def __init__(self, size: int):
        self.size = size

    def solve(self, field, x, start, end, probe):
        h = (end - start) / self.size
        logdet = 0
        for step in range(self.size):
            t = x.new_full((len(x),), start + step * h)
            v, divergence = compute_velocity_and_divergence(field, x, t, probe)
            x = x + h * v
            logdet = logdet + h * divergence
        return TransportResult(x, logdet, torch.tensor(float(self.size)))
"""


def read_history(run):
    return torch.load(run / "state.pt")["state"]["history"]


@pytest.mark.parametrize(
    "overrides",
    [
        "model=cnf data=u1",
        "model=cnf field=mlp data=circles",
        "model=cnf field=mlp model.trace=hutchinson solver=adjoint solver.tolerance=1e-2",
        "model=cnf solver=adaptive solver.tolerance=1e-2",
        "model=cnf data=gaussians objective=reverse_kl",
        "model=planar data=u3 trainer.optimizer=rmsprop trainer.lr=1e-4",
        "model=rf data=spirals coupling=ot objective.times=logit_normal objective.l2=1e-5",
        *(f"model=rf interpolant={name}" for name in list_choices("interpolant")),
    ],
)
def test_training_lowers_validation_loss(cli, overrides):
    run = cli(f"train {overrides} trainer.steps=30 trainer.batch_size=128 describe=false")
    history = read_history(run)
    assert history[-1]["validation"] < history[0]["validation"]
    assert flowrun.load(run).sample(5).isfinite().all()


def test_large_penalty_is_not_reported_as_divergence(cli):
    first, *_, last = read_history(cli(f"train model=rf objective.l2=1 describe=false {SHORT_TRAINING}"))[1:]
    assert first["l2"] > 100 * (1 + first["mse"])
    assert last["l2"] < first["l2"]


def test_run_directory_has_records_and_plots(trained_runs):
    manifest = read_json(trained_runs / "cnf")
    assert {"format": 2, "status": "finished", "parent": None}.items() <= manifest.items()
    metrics = read_json(trained_runs / "cnf", "metrics.json")
    assert {"kl", "nll", "sliced_w2", "straightness"} <= metrics.keys()
    for name in ("loss", "samples", "density", "paths", "transport", "steps"):
        assert matplotlib.image.imread(trained_runs / "b" / "plots" / f"{name}.png").std() > 0.02


@pytest.mark.plots
@pytest.mark.parametrize("columns", [["$\\x$"], ["a", "b", "c"]])
@pytest.mark.slow
def test_plots_in_one_and_three_dimensions(cli, columns):
    save_csv("t.csv", torch.randn(60, len(columns)), columns)
    run = cli(f"train model=rf data=table data.path=t.csv {SHORT_TRAINING}")
    assert (run / "plots" / "steps.png").exists()
    assert (run / "plots" / "density.png").exists() == (len(columns) == 1)


def test_train_repeats_continues_and_overwrites_named_run(cli_with_runs):
    cli = cli_with_runs
    command = f"train model=planar name=planar {SHORT_TRAINING}"
    hashes = hash_files("outputs/planar")
    cli(command)
    assert "already finished" in cli.stderr
    cli.assert_fails(f"{command} model.depth=4", "model.depth is 32, not 4")
    assert hash_files("outputs/planar") == hashes

    run = cli(f"{command} trainer.steps=40")
    assert read_json(run)["continued"] == [{"from": 20, "to": 40}]
    assert "from step 20" in cli.stderr

    (run / "notes.txt").write_text("mine")
    cli(f"{command} model.depth=4 overwrite=true")
    assert len(flowrun.load(run).flow.w) == 4
    assert (run / "notes.txt").exists()


def test_default_name_depends_on_request_and_data(cli):
    command = f"train model=planar data=table {SHORT_TRAINING}"
    save_csv("t.csv", torch.randn(50, 2), "ab")
    first_run = cli(f"{command} data.path=t.csv")
    assert first_run.name.startswith("planar-t-")
    assert cli(f"{command} data.path=./t.csv") == first_run
    assert cli(f"{command} data.path=t.csv seed=1") != first_run
    save_csv("t.csv", torch.randn(50, 2), "ab")
    assert cli(f"{command} data.path=t.csv") != first_run
    cli.assert_fails(f"{command} data.path=t.csv name={first_run.name}", "The data differs")


@pytest.mark.parametrize(("model", "signal_number"), [("cnf", signal.SIGINT), ("rf", signal.SIGKILL)])
def test_stopped_run_resumes_bit_for_bit(cli, model, signal_number):
    command = (
        f"train model={model} device=cpu trainer.steps=250 trainer.batch_size=16 trainer.validate_every=50 "
        "describe=false"
    )
    has_checkpoint = Path("outputs/stopped/flow.pt").exists
    with cli.start_process(f"{command} name=stopped trainer.checkpoint_seconds=0", has_checkpoint) as process:
        process.send_signal(signal_number)
        assert "Traceback" not in process.stderr.read()
        assert process.wait() != 0
    cli("runs")
    assert "interrupted" in cli.stdout
    assert read_json("outputs/stopped")["step"] < 250
    resumed = cli(f"{command} name=stopped")
    uninterrupted = cli(f"{command} name=uninterrupted")
    assert read_json(resumed)["weights"] == read_json(uninterrupted)["weights"]
    assert hash_files(resumed)["metrics.jsonl"] == hash_files(uninterrupted)["metrics.jsonl"]


def test_unfinished_run_is_usable_only_after_its_first_validation(cli, monkeypatch):
    take_step = Trainer.take_step

    def take_step_and_interrupt(self):
        if self.state.step + 1 in (5, 15):
            signal.raise_signal(signal.SIGINT)
        return take_step(self)

    monkeypatch.setattr(Trainer, "take_step", take_step_and_interrupt)
    command = f"train model=rf name=x trainer.validate_every=10 trainer.keep=last {SHORT_TRAINING}"
    assert cli.run(command) == 130
    assert "saved at step 5" in cli.stderr
    cli.assert_fails("sample run=x", "no trained weights")
    with pytest.raises(flowrun.RunConflictError, match="no trained weights"):
        flowrun.load("x")

    assert cli.run(command) == 130
    assert "saved at step 15" in cli.stderr
    cli("sample run=x n=1")
    assert "from step 10." in cli.stderr


def test_small_table_stops_early_and_keeps_best_weights(cli):
    save_csv("t.csv", torch.randn(40, 4), "abcd")
    run = cli("train model=planar data=table data.path=t.csv")
    manifest = read_json(run)
    assert manifest["best_step"] < manifest["step"] < 1000
    cli(f"evaluate run={run} checkpoint=last")
    assert read_json(run, "eval/last-n10000-default.json")["weights"] != manifest["weights"]


def test_repeated_command_adds_metrics_that_describe_false_skipped(cli):
    run = cli(f"train model=planar {SHORT_TRAINING} describe=false")
    manifest = read_json(run)
    assert manifest["status"] == "finished"
    assert read_json(run, "metrics.json") == {"n": 0}
    assert cli(f"train model=planar {SHORT_TRAINING}") == run
    assert read_json(run, "metrics.json")["kl"] > 0
    assert read_json(run)["weights"] == manifest["weights"]


def test_auto_device_falls_back_to_cpu_if_gpu_is_unusable(cli, monkeypatch, request):
    create_ones = torch.ones

    def fail_on_gpu(*size, device=None, **options):
        if str(device).startswith("cuda"):
            raise RuntimeError("CUDA error: no kernel image is available\nCompile with TORCH_USE_CUDA_DSA.")
        return create_ones(*size, device=device, **options)

    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch, "ones", fail_on_gpu)
    for cached_function in (devices.probe_device, devices.warn_cpu_fallback):
        cached_function.cache_clear()
        request.addfinalizer(cached_function.cache_clear)
    command = f"train model=planar name=x describe=false {SHORT_TRAINING}"
    cli.assert_fails(f"{command} device=cuda", "no kernel image", "device=cpu")
    cli(command)
    assert "Training x on cpu" in cli.stderr
    assert [line for line in cli.stderr.splitlines() if "CUDA" in line] == [
        "Using the CPU, because torch cannot use cuda:0: CUDA error: no kernel image is available."
    ]


def assert_trains_without_compilation(cli, overrides, reason):
    command = f"train {overrides} {SHORT_TRAINING} device=cpu trainer.snapshots=1"
    expected = read_json(cli(f"{command} name=eager describe=false"))["weights"]
    torch.compiler.reset()
    run = cli(f"{command} name=compiled trainer.compile_above=0")
    (line,) = (line for line in cli.stderr.splitlines() if "torch.compile failed" in line)
    assert reason in line
    assert read_json(run)["weights"] == expected


@pytest.mark.slow
def test_train_continues_eagerly_if_compiler_backend_fails(cli, monkeypatch):
    def fail_to_compile(graph, example_inputs):
        raise RuntimeError("the GPU is too old for Triton")

    monkeypatch.setattr(torch, "compile", partial(torch.compile, backend=fail_to_compile))
    assert_trains_without_compilation(cli, "model=rf", "too old for Triton")


@pytest.mark.slow
def test_train_continues_eagerly_without_python_headers(cli, monkeypatch, tmp_path):
    compiler = tmp_path / "g++"
    compiler.write_text(
        '#!/bin/sh\ncase "$*" in *.cpp*|*.h*) ;; *) exec g++ "$@";; esac\n'
        "echo 'main.cpp:1:10: fatal error: Python.h: No such file or directory' >&2\nexit 1\n"
    )
    compiler.chmod(0o755)
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tmp_path / "inductor"))
    monkeypatch.setattr("torch._inductor.config.cpp.cxx", (str(compiler),))
    assert_trains_without_compilation(cli, "model=rf", "Python.h")


def test_custom_energy(cli):
    Path("bowl.py").write_text(
        "from flowrun.data import Energy\n"
        "class Bowl(Energy):\n"
        "    def energy(self, x): return ((x - 100) / 5).square().sum(1) / 2\n"
    )
    Path("mine/data").mkdir(parents=True)
    Path("mine/data/bowl.yaml").write_text(
        "defaults:\n  - override /kind@_here_: energy\n_target_: bowl.Bowl"
    )
    run = cli("train --config-dir mine data=bowl trainer.steps=50 trainer.lr=1e-3")
    log_z = read_json(run, "metrics.json")["log_z_estimate"]
    assert log_z == pytest.approx(5.0567, abs=0.02)  # ln(2 pi 25)
    cli.assert_fails(f"sample run={run}", "bowl.Bowl", "trust=true")
    assert float(flowrun.load(run, trust=True).sample(2000).mean()) == pytest.approx(100, abs=0.5)


@pytest.mark.parametrize(
    ("model", "group", "source_code", "get_size"),
    [
        ("rf", "field", CUSTOM_FIELD, lambda trained, losses: trained.flow.field.hidden.out_features),
        ("cnf", "field", CUSTOM_FIELD, lambda trained, losses: trained.flow.field.hidden.out_features),
        ("rf", "objective", CUSTOM_OBJECTIVE, lambda trained, losses: losses["size"]),
        ("cnf", "solver", CUSTOM_SOLVER, lambda trained, losses: losses["penalty"]),
    ],
    ids=["rf-field", "cnf-field", "objective", "solver"],
)
def test_custom_component_needs_one_module_and_one_yaml_file(
    cli, monkeypatch, model, group, source_code, get_size
):
    monkeypatch.delitem(sys.modules, "custom", raising=False)
    Path("custom.py").write_text(source_code)
    Path("mine", group).mkdir(parents=True)
    Path("mine", group, "custom.yaml").write_text("_target_: custom.Custom\nsize: 4\n")
    command = f"train --config-dir mine model={model} {group}=custom trainer.steps=10 describe=false"
    cli.assert_fails(f"{command} {group}.size=large", f"{group}.size=large")
    run = cli(f"{command} {group}.size=8")
    history = read_history(run)
    assert history[-1]["validation"] < history[0]["validation"]

    cli.assert_fails(f"sample run={run}", "custom.Custom", "trust=true")
    trained = flowrun.load(run, trust=True)
    assert get_size(trained, history[-1]) == 8
    assert trained.log_prob(trained.sample(3)).isfinite().all()
