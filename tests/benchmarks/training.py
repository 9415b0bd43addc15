"""Training of flowrun and of its peers under the same conditions."""

import contextlib
import io
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import torch

from flowrun.config.overrides import Overrides
from flowrun.core.devices import CPU, tune_process
from flowrun.inference.dispatch import AnyTrainedFlow
from flowrun.pipelines.builders import build_training_setup
from flowrun.pipelines.checkpoints import restore_flow
from flowrun.pipelines.composition import compose_command
from flowrun.pipelines.datasets import load_new_inputs
from flowrun.pipelines.fitting import fit_run
from flowrun.pipelines.sizing import DataSize, resolve_automatic_options
from flowrun.runs.directory import RunDirectory
from flowrun.runs.manifest import Manifest
from flowrun.training.trainer import Trainer

PEER_BATCH_SIZE = 256


class TrainingResult(NamedTuple):
    trained: AnyTrainedFlow
    seconds: float


def compose_training_config(overrides):
    return compose_command("train", Overrides(values=overrides)).config


def load_training_data(overrides):
    """Return the standardized `TrainingData` that flowrun trains on. The peers train on it too."""
    return load_new_inputs(compose_training_config(overrides)).data


def create_trainer(overrides, training_data, device=CPU):
    config = resolve_automatic_options(compose_training_config(overrides), DataSize.from_data(training_data))
    setup = build_training_setup(config, training_data, device)
    return Trainer(setup.trainer_config, setup.loss_module, config["seed"])


def train_flowrun(overrides, training_data):
    """Train on the CPU as `flowrun train` does.

    The time covers building the model, training, validation and checkpoints. `flowrun.train` would add the
    composition of the config and the loading of the data and of the result, which no peer is charged for.
    """
    config = resolve_automatic_options(compose_training_config(overrides), DataSize.from_data(training_data))
    with tempfile.TemporaryDirectory() as directory, contextlib.redirect_stderr(io.StringIO()):
        run = RunDirectory(Path(directory))
        run.write_manifest(Manifest(status="running"))
        run.write_config(config)
        start_time = time.perf_counter()
        fit_run(run, build_training_setup(config, training_data, CPU), training_data, CPU)
        seconds = time.perf_counter() - start_time
        return TrainingResult(restore_flow(run, trust=False, device="cpu"), seconds)


def iter_learning_rates(peak_learning_rate, seconds, initial_factor):
    """Yield each step's rate until `seconds` have passed: a linear warm-up, then a linear decay to zero."""
    start_time = time.perf_counter()
    while True:
        progress = (time.perf_counter() - start_time) / seconds
        if progress >= 1:
            return
        yield peak_learning_rate * min(initial_factor + progress / 0.05, 1, (1 - progress) / 0.7)


def train_peer(model, compute_loss, seconds, learning_rate):
    """Train with Adam and flowrun's gradient clipping for about `seconds`, and return the elapsed seconds."""
    parameters = list(model.parameters())
    optimizer = torch.optim.Adam(parameters, learning_rate, fused=True)
    start_time = time.perf_counter()
    for step_learning_rate in iter_learning_rates(learning_rate, seconds, initial_factor=0.04):
        optimizer.param_groups[0]["lr"] = step_learning_rate
        optimizer.zero_grad()
        compute_loss().backward()
        torch.nn.utils.clip_grad_norm_(parameters, 1.0, foreach=True)
        optimizer.step()
    return time.perf_counter() - start_time


def configure_single_threaded_process():
    """Give each side one thread and the same allocator settings, and load lazy imports and kernels."""
    tune_process()
    torch.set_num_threads(1)
    for overrides in ({"model": "rf", "coupling": "ot"}, {"model": "cnf"}, {"model": "planar"}):
        train_flowrun(overrides | {"trainer.steps": 20}, load_training_data(overrides))
