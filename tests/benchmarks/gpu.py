"""The checks that need a GPU. With --device cpu, this only shows that the script runs.

Each check runs in its own process, so that a CUDA error, a crash or a timeout does not stop the others.
"""

import argparse
import contextlib
import copy
import math
import multiprocessing
import os
import signal
import subprocess
import sys
import tempfile
import time
import traceback
from functools import partial
from pathlib import Path
from typing import NamedTuple

import torch

import flowrun
from flowrun.core.devices import CPU, limit_threads, select_device, tune_process
from flowrun.inference.dispatch import create_trained_flow
from flowrun.models.flows.base import SolveOptions
from flowrun.pipelines.builders import build_flow
from tests.benchmarks.datasets import write_noise_images
from tests.benchmarks.options import add_cifar_root_option, add_overrides_option, add_selection_option
from tests.benchmarks.output import log_progress, print_table
from tests.benchmarks.throughput import TRAINING_FLOP_FACTOR, count_forward_flops, measure_call_rate
from tests.benchmarks.training import compose_training_config, create_trainer, load_training_data

SMALL_MODELS = {
    "cnf": {"model": "cnf"},
    "planar": {"model": "planar"},
    "rf": {"model": "rf"},
    "rf of width 512": {"model": "rf", "field.width": 512},
}
TINY_UNET = {
    "recipe": "small",
    "field.width": 16,
    "field.multipliers": [1],
    "field.patch": 2,
    "data.resolution": 8,
    "trainer.snapshots": 0,
}
PYTEST_ARGUMENTS = "-q --tb=short --continue-on-collection-errors --dist=worksteal -nauto --maxprocesses=12"
EULER_STEP_COUNT = 10
WARMUP_CALL_COUNT = 4
MAX_LOG_PROB_DIFFERENCE = 1e-3  # in nats per dimension
MIN_PEAK_FRACTION = 0.35
# For each plain loop: its name, its `field.precision`, and flowrun's target speedup over it.
BASELINES = (("float32", "float32", 3), ("bfloat16", "auto", 1.5))
COMPILE_MODES = {"compiled": "default", "compiled with CUDA graphs": "reduce-overhead"}


class CheckRow(NamedTuple):
    name: str
    result: str
    passed: bool | None = None  # None for a measurement without a target


class CheckContext:
    """What a check receives: the command's `options`, a directory of images, and a `queue` for its rows."""

    def __init__(self, options, image_directory, queue):
        self.options = options
        self.queue = queue
        self.device = select_device(options.device)
        # The speed of training does not depend on the content of the images.
        self.image_overrides = {"model": "rf", "data": "images", "data.path": str(image_directory)}
        self.recipe_overrides = {"recipe": options.recipe} | options.overrides

    def add_row(self, name, result, passed=None):
        log_progress(f"{name}: {result}")
        self.queue.put(CheckRow(name, result, passed))

    @contextlib.contextmanager
    def report_failure(self, name):
        """Turn an exception inside the block into a failed row."""
        try:
            yield
        except Exception as error:
            traceback.print_exc()
            summary = str(error).strip().partition("\n")[0][:200].replace("|", "/")
            self.add_row(name, f"{type(error).__name__}: {summary}", False)

    def measure_rate(self, function, duration_factor=1.0):
        seconds = duration_factor * self.options.seconds
        return measure_call_rate(function, seconds, WARMUP_CALL_COUNT, self.device)


def check_test_suite(context):
    command = [sys.executable, "-m", "pytest", *PYTEST_ARGUMENTS.split()]
    environment = os.environ | {"OMP_NUM_THREADS": "1"}
    summary = "no output"
    with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True) as process:
        for line in process.stdout:
            log_progress(line.rstrip())
            summary = line.strip() or summary
    context.add_row(f"Test suite on {context.device.type}", summary, process.returncode == 0)


def measure_device_difference(overrides, first_device, second_device):
    """Train on `first_device`, then resume and evaluate on `second_device`.

    Return the largest difference per dimension between the two devices' log-densities of their samples.
    """
    with tempfile.TemporaryDirectory() as output_directory:
        train = partial(flowrun.train, overrides.get("data.path", "moons"), output_dir=output_directory)
        train(overrides=overrides | {"trainer.steps": 20}, name="run", device=first_device, describe=False)
        second = train(overrides=overrides | {"trainer.steps": 40}, name="run", device=second_device)
        first = flowrun.load("run", output_dir=output_directory, device=first_device)
    x = torch.cat([first.sample(50, seed=0), second.sample(50, seed=1)])
    return float((first.log_prob(x) - second.log_prob(x)).abs().max()) / first.transform.dim


def check_portability(context):
    models = {name: SMALL_MODELS[name] for name in ("cnf", "planar", "rf")}
    models["U-Net"] = context.image_overrides | TINY_UNET
    device_pairs = dict.fromkeys([(str(context.device), "cpu"), ("cpu", str(context.device))])
    for model_name, overrides in models.items():
        for first_device, second_device in device_pairs:
            name = f"{model_name}, {first_device} then {second_device}: log-density difference per dimension"
            with context.report_failure(name):
                difference = measure_device_difference(overrides, first_device, second_device)
                context.add_row(name, f"{difference:.1e}", difference < MAX_LOG_PROB_DIFFERENCE)


def check_small_models(context):
    for model_name, overrides in SMALL_MODELS.items():
        for device in dict.fromkeys([context.device, CPU]):
            name = f"{model_name} on {device}: training steps per second"
            with context.report_failure(name):
                trainer = create_trainer(overrides, load_training_data(overrides), device)
                with limit_threads(trainer.model):
                    rate = context.measure_rate(trainer.take_step, duration_factor=0.25)
                context.add_row(name, f"{rate.calls_per_second:,.0f}")


def create_baseline_network(field, precision):
    """Return a copy of `field` as a plain script would run it: eager, in channels-first layout."""
    network = copy.deepcopy(field).to(memory_format=torch.contiguous_format)
    network.stem.register_forward_pre_hook(lambda module, inputs: inputs[0].contiguous())
    network.precision = precision
    return network


def create_baseline_training_step(network, x):
    optimizer = torch.optim.Adam(network.train().requires_grad_().parameters(), 2e-4)

    def take_step():
        optimizer.zero_grad()
        (network(x, torch.rand_like(x[:, 0])) - x).square().mean().backward()
        torch.nn.utils.clip_grad_norm_(network.parameters(), 1.0)
        optimizer.step()

    return take_step


def create_baseline_sampling_step(network, x):
    @torch.no_grad()
    def take_step():
        return x + network(x, torch.rand_like(x[:, 0])) / EULER_STEP_COUNT

    return take_step


def compare_with_baselines(context, workload, images_per_second, field, create_step, batch_size, flop_factor):
    """Add rows that compare flowrun's `images_per_second` with the plain loops and with the card's peak."""
    x = torch.randn(batch_size, math.prod(field.shape), device=context.device)
    for baseline_name, precision, target_speedup in BASELINES:
        name = f"{workload}: speedup over a plain {baseline_name} loop (target {target_speedup}x)"
        with context.report_failure(name):
            take_step = create_step(create_baseline_network(field, precision), x)
            baseline_rate = batch_size * context.measure_rate(take_step).calls_per_second
            speedup = images_per_second / baseline_rate
            context.add_row(name, f"{speedup:.1f}x {baseline_rate:,.0f} images/s", speedup >= target_speedup)
    teraflops = flop_factor * count_forward_flops(field, x) * images_per_second / 1e12
    peak_fraction = teraflops / context.options.peak
    context.add_row(
        f"{workload}: fraction of the dense bfloat16 peak (target {MIN_PEAK_FRACTION:.0%})",
        f"{peak_fraction:.0%}: {teraflops:.0f} of {context.options.peak:.0f} TFLOP/s",
        peak_fraction >= MIN_PEAK_FRACTION,
    )


def check_unet_training(context):
    overrides = context.image_overrides | context.recipe_overrides
    trainer = create_trainer(overrides, load_training_data(overrides), context.device)
    config = trainer.config
    rate = context.measure_rate(trainer.take_step)
    images_per_second = config.batch_size * rate.calls_per_second
    context.add_row(
        "U-Net training: images per second",
        f"{images_per_second:,.0f}, after {rate.warmup_seconds:.0f} s of compilation and warm-up",
    )
    context.add_row(
        f"First flow of recipe={context.options.recipe}: hours, extrapolated",
        f"{config.steps / rate.calls_per_second / 3600:.1f}",
    )
    field = trainer.ema_model.field
    del trainer  # releases the optimizer state before the baselines allocate theirs
    compare_with_baselines(
        context,
        "U-Net training",
        images_per_second,
        field,
        create_baseline_training_step,
        config.batch_size,
        TRAINING_FLOP_FACTOR,
    )


def create_sampler(overrides, device):
    """Return an untrained flow, whose Euler steps cost as much as a trained one's."""
    training_data = load_training_data(overrides)
    flow = build_flow(compose_training_config(overrides), training_data.transform)
    return create_trained_flow(flow, training_data.transform, training_data.source, device)


def measure_sampling(context, sampler):
    """Return the field evaluations per second, counted per row, and the seconds of warm-up."""
    z = torch.randn(sampler.batch_size, sampler.transform.dim)
    options = SolveOptions(steps=EULER_STEP_COUNT)
    rate = context.measure_rate(partial(sampler.transport_standardized, z, options))
    return rate.calls_per_second * len(z) * EULER_STEP_COUNT, rate.warmup_seconds


def check_unet_sampling(context):
    sampler = create_sampler(context.image_overrides | context.recipe_overrides, context.device)
    images_per_second, _ = measure_sampling(context, sampler)
    context.add_row("U-Net sampling: images per second and Euler step", f"{images_per_second:,.0f}")
    compare_with_baselines(
        context,
        "U-Net sampling",
        images_per_second,
        sampler.flow.field,
        create_baseline_sampling_step,
        sampler.batch_size,
        flop_factor=1,
    )


def check_compiled_sampling(context):
    """Measure what compiling the field would gain in sampling, which flowrun runs eagerly."""
    models = {"rf": SMALL_MODELS["rf"], "U-Net": context.image_overrides | context.recipe_overrides}
    for model_name, overrides in models.items():
        eager_rate, _ = measure_sampling(context, create_sampler(overrides, context.device))
        for mode_name, mode in COMPILE_MODES.items():
            name = f"{model_name} sampling, {mode_name}: speedup over eager"
            with context.report_failure(name):
                torch.compiler.reset()
                sampler = create_sampler(overrides, context.device)
                sampler.flow.field.compile(mode=mode, dynamic=False)
                compiled_rate, warmup_seconds = measure_sampling(context, sampler)
                context.add_row(name, f"{compiled_rate / eager_rate:.1f}x, after {warmup_seconds:.0f} s")


def check_cifar10_training(context):
    options = context.options
    if options.root is None:
        context.add_row("CIFAR-10 samples", "skipped: pass --root")
        return
    overrides = {
        "data.root": options.root,
        "trainer.steps": options.steps,
        "trainer.warmup": 0.05,
        "trainer.snapshots": 2,
        "trainer.compile_above": 0,
    }
    flowrun.train(
        "cifar10",
        overrides=overrides | context.recipe_overrides,
        name="gpu-check",
        output_dir=options.output_dir,
        overwrite=True,
        device=options.device,
    )
    context.add_row("CIFAR-10 samples", str(Path(options.output_dir, "gpu-check", "plots", "samples.png")))


CHECKS = {
    "tests": check_test_suite,
    "portability": check_portability,
    "small-models": check_small_models,
    "unet-training": check_unet_training,
    "unet-sampling": check_unet_sampling,
    "cifar10": check_cifar10_training,
    "compiled-sampling": check_compiled_sampling,
}


def run_check(name, options, image_directory, queue):
    """The entry point of a check's process."""
    os.setpgid(0, 0)  # so that a timeout also ends its pytest and compiler workers
    tune_process()  # for the plain loops too
    context = CheckContext(options, image_directory, queue)
    with context.report_failure(name):
        CHECKS[name](context)


def run_check_in_subprocess(name, options, image_directory):
    """Return the rows of the check `name`, and a failed row if its process crashes or times out."""
    spawn_context = multiprocessing.get_context("spawn")
    queue = spawn_context.SimpleQueue()
    process = spawn_context.Process(target=run_check, args=(name, options, image_directory, queue))
    process.start()
    try:
        process.join(options.timeout)
    finally:
        exit_code = process.exitcode
        process.kill()
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.join()
    rows = []
    while not queue.empty():
        rows.append(queue.get())
    if exit_code is None:
        rows.append(CheckRow(name, f"timeout after {options.timeout:g} s", False))
    elif exit_code:
        rows.append(CheckRow(name, f"exit code {exit_code}", False))
    return rows


def run_checks(options):
    rows = []
    start_time = time.perf_counter()
    with tempfile.TemporaryDirectory() as directory:
        image_directory = Path(directory, "images")
        write_noise_images(image_directory, 64, 32, ".png")
        for name in options.only:
            log_progress(f"[{time.perf_counter() - start_time:.0f} s] Starting {name}")
            rows += run_check_in_subprocess(name, options, image_directory)
    return rows


def print_check_table(rows, device):
    device_name = torch.cuda.get_device_name(device) if device.type == "cuda" else "No GPU"
    statuses = {True: "passed", False: "FAILED", None: ""}
    cells = [[row.name, row.result, statuses[row.passed]] for row in rows]
    print_table(f"{device_name}, torch {torch.__version__}", ["Check", "Result", "Status"], cells)


def parse_options():
    parser = argparse.ArgumentParser(description=__doc__)
    add_selection_option(parser, "--only", CHECKS, "checks to run, in this order")
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--recipe", default="fast", help="recipe of the U-Net checks")
    add_overrides_option(parser, "options that change that recipe")
    parser.add_argument("--seconds", type=float, default=2, help="duration of each timing")
    parser.add_argument("--timeout", type=float, default=240, help="maximum seconds of each check")
    parser.add_argument(
        "--peak", type=float, default=989, help="dense bfloat16 TFLOP/s of the card; by default an H100 SXM's"
    )
    add_cifar_root_option(parser, "CIFAR-10 directory; without it, the cifar10 check is skipped")
    parser.add_argument("--steps", type=int, default=500, help="training steps of the cifar10 check")
    parser.add_argument("--output-dir", default="outputs", help="directory of the cifar10 check's run")
    return parser.parse_args()


def main():
    options = parse_options()
    try:
        device = select_device(options.device)
    except flowrun.ConfigError as error:
        return f"error: {error}"
    rows = run_checks(options)
    print_check_table(rows, device)
    return int(any(row.passed is False for row in rows))


if __name__ == "__main__":
    sys.exit(main())
