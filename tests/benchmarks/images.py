"""The U-Net beside torchcfm's network and training loop at an equal size: throughput, and time to a loss."""

import argparse
import copy
from functools import partial
from typing import NamedTuple

import torch
from torchcfm.conditional_flow_matching import ConditionalFlowMatcher
from torchcfm.models.unet.unet import UNetModelWrapper

from flowrun.core.devices import CPU, count_parameters, tune_process
from flowrun.core.precision import supports_bfloat16
from flowrun.core.seeding import use_random_stream
from flowrun.data.images.transform import images_to_rows, rows_to_images
from flowrun.models.flows.base import SolveOptions
from tests.benchmarks.options import add_cifar_root_option, add_selection_option
from tests.benchmarks.output import print_table
from tests.benchmarks.throughput import TRAINING_FLOP_FACTOR, count_forward_flops, measure_call_rate
from tests.benchmarks.time_to_target import (
    TargetRow,
    TimeToTarget,
    interpolate_time,
    list_doubling_budgets,
    print_target_table,
    sweep_flowrun,
)
from tests.benchmarks.training import create_trainer, iter_learning_rates, load_training_data

IMAGE_SHAPE = (3, 32, 32)
MATRIX_SIZE = 2048
VALIDATION_IMAGE_COUNT = 512
VALIDATION_BATCH_SIZE = 64
PEER_BATCH_SIZE = 16  # in the time to a loss
BATCH_SIZES = {"small": 64, "large": 32}
# The large network is the paper's here, and has the size of torchcfm's CIFAR-10 network in the comparison.
UTILIZATION_OVERRIDES = {"small": {}, "large": {"recipe": "fast", "trainer.compile_above": None}}
COMPARISON_OVERRIDES = {
    "small": {},
    "large": {
        "field": "unet",
        "field.blocks": 2,
        "field.group": 16,
        "field.dropout": 0.1,
        "trainer.optimizer": "adam",
        "trainer.compile_above": None,
    },
}
PEER_NETWORK_OPTIONS = {
    "small": {"num_channels": 32, "channel_mult": (1, 2, 2), "num_head_channels": 32, "dropout": 0.0},
    "large": {"num_channels": 128, "channel_mult": (1, 2, 2, 2), "num_head_channels": 64, "dropout": 0.1},
}


class UtilizationRow(NamedTuple):
    size: str
    peak_flops_per_second: float
    flops_per_image: int  # of a forward pass
    training_images_per_second: float
    sampling_images_per_second: float


class ThroughputRow(NamedTuple):
    size: str
    batch_size: int
    flowrun_images_per_second: float
    flowrun_parameter_count: int
    peer_images_per_second: float
    peer_parameter_count: int


class TorchcfmTrainer:
    """The training step of torchcfm's CIFAR-10 script: float32, Adam, gradient clipping and an EMA."""

    def __init__(self, size, data, batch_size):
        self.network = UNetModelWrapper(
            IMAGE_SHAPE,
            num_res_blocks=2,
            num_heads=4,
            attention_resolutions="16",
            **PEER_NETWORK_OPTIONS[size],
        )
        self.ema_network = copy.deepcopy(self.network)
        self.data = data
        self.batch_size = batch_size
        self.optimizer = torch.optim.Adam(self.network.parameters())
        self.matcher = ConditionalFlowMatcher(0.0)

    def take_step(self, learning_rate=2e-4):
        self.optimizer.param_groups[0]["lr"] = learning_rate
        x1 = convert_to_peer_images(self.data.sample(self.batch_size))
        t, xt, velocity = self.matcher.sample_location_and_conditional_flow(torch.randn_like(x1), x1)
        self.optimizer.zero_grad()
        (self.network(t, xt) - velocity).square().mean().backward()
        torch.nn.utils.clip_grad_norm_(self.network.parameters(), 1.0)
        self.optimizer.step()
        for average, parameter in zip(self.ema_network.parameters(), self.network.parameters(), strict=True):
            average.data.lerp_(parameter.data, 1e-4)


def convert_to_peer_images(x):
    return rows_to_images(x, IMAGE_SHAPE).contiguous()


def get_base_overrides(options):
    return {"model": "rf", "data": "cifar10", "data.root": options.root, "recipe": "small"}


def create_unet_trainer(overrides, size, training_data, options):
    batch_size = options.batch_size or BATCH_SIZES[size]
    overrides = get_base_overrides(options) | overrides | {"trainer.batch_size": batch_size}
    return create_trainer(overrides, training_data)


def measure_utilization(size, training_data, options):
    """Compare the U-Net's arithmetic with the rate of large matrix products in the same precision."""
    trainer = create_unet_trainer(UTILIZATION_OVERRIDES[size], size, training_data, options)
    x = torch.randn(trainer.config.batch_size, training_data.transform.dim)
    flops_per_image = count_forward_flops(trainer.model.field, x)
    take_sampling_step = torch.no_grad()(partial(trainer.ema_model.transport, x, SolveOptions(steps=1)))
    dtype = torch.bfloat16 if supports_bfloat16(CPU) else torch.float32
    matrix = torch.randn(MATRIX_SIZE, MATRIX_SIZE, dtype=dtype)
    matrix_rate = measure_call_rate(partial(torch.mm, matrix, matrix), 2 * options.duration_factor)
    training_rate = measure_call_rate(trainer.take_step, 6 * options.duration_factor)
    sampling_rate = measure_call_rate(take_sampling_step, 6 * options.duration_factor)
    return UtilizationRow(
        size,
        2 * MATRIX_SIZE**3 * matrix_rate.calls_per_second,
        flops_per_image,
        len(x) * training_rate.calls_per_second,
        len(x) * sampling_rate.calls_per_second,
    )


def measure_throughput(size, training_data, options):
    seconds = 12 * options.duration_factor
    trainer = create_unet_trainer(COMPARISON_OVERRIDES[size], size, training_data, options)
    batch_size = trainer.config.batch_size
    flowrun_rate = measure_call_rate(trainer.take_step, seconds)
    peer_trainer = TorchcfmTrainer(size, training_data.data, batch_size)
    peer_rate = measure_call_rate(peer_trainer.take_step, seconds)
    return ThroughputRow(
        size,
        batch_size,
        batch_size * flowrun_rate.calls_per_second,
        count_parameters(trainer.model),
        batch_size * peer_rate.calls_per_second,
        count_parameters(peer_trainer.network),
    )


@torch.no_grad()
def compute_validation_loss(field, data):
    with use_random_stream(0, "benchmark"):
        x1 = data.get_points("test", VALIDATION_IMAGE_COUNT)
        x0 = torch.randn_like(x1)
    t = (torch.arange(VALIDATION_IMAGE_COUNT) + 0.5) / VALIDATION_IMAGE_COUNT
    xt = torch.lerp(x0, x1, t[:, None])
    batches = zip(xt.split(VALIDATION_BATCH_SIZE), t.split(VALIDATION_BATCH_SIZE), strict=True)
    prediction = torch.cat([field(*batch) for batch in batches])
    return float((prediction - (x1 - x0)).square().mean())


def measure_peer_loss(data, seconds, seed, learning_rate):
    """Train with a warm-up and a decay to zero, and validate the raw weights, which are ahead of the EMA."""
    torch.manual_seed(seed)
    trainer = TorchcfmTrainer("small", data, PEER_BATCH_SIZE)
    for step_learning_rate in iter_learning_rates(learning_rate, seconds, initial_factor=0.1):
        trainer.take_step(step_learning_rate)
    network = trainer.network.eval()
    return compute_validation_loss(lambda x, t: images_to_rows(network(t, convert_to_peer_images(x))), data)


def measure_time_to_loss(training_data, options):
    """Return a `TargetRow` for the loss that the peer reaches in `options.seconds`."""
    data = training_data.data
    learning_rate = min((1e-3, 3e-3), key=partial(measure_peer_loss, data, options.seconds / 8, options.seed))
    target = measure_peer_loss(data, options.seconds, options.seed, learning_rate)
    trials = sweep_flowrun(
        "flowrun",
        get_base_overrides(options) | {"trainer.snapshots": 0},
        training_data,
        lambda trained: compute_validation_loss(trained.flow.field, data),
        list_doubling_budgets(40, options.max_steps),
        target,
        [options.seed],
    )
    peer_times = {f"torchcfm, lr {learning_rate}": TimeToTarget(options.seconds, True)}
    return TargetRow((), target, interpolate_time(target, trials), peer_times)


def format_utilization(row, images_per_second, flop_factor):
    fraction = flop_factor * row.flops_per_image * images_per_second / row.peak_flops_per_second
    return f"{fraction:.0%} ({images_per_second:.3g} images/s)"


def print_utilization_table(rows):
    cells = [
        [
            row.size,
            f"{row.peak_flops_per_second / 1e9:.0f} GFLOP/s",
            format_utilization(row, row.training_images_per_second, TRAINING_FLOP_FACTOR),
            format_utilization(row, row.sampling_images_per_second, 1),
        ]
        for row in rows
    ]
    header = ["Network", "Peak", "Training", "Sampling"]
    print_table("U-Net utilization", header, cells)


def print_throughput_table(rows):
    cells = [
        [
            row.size,
            str(row.batch_size),
            f"{row.flowrun_images_per_second:.1f} ({row.flowrun_parameter_count / 1e6:.1f}M parameters)",
            f"{row.peer_images_per_second:.1f} ({row.peer_parameter_count / 1e6:.1f}M parameters)",
            f"{row.flowrun_images_per_second / row.peer_images_per_second:.1f}x",
        ]
        for row in rows
    ]
    header = ["Network", "Batch size", "flowrun", "torchcfm", "Ratio"]
    print_table("U-Net throughput", header, cells)


def parse_options():
    parser = argparse.ArgumentParser(description=__doc__)
    add_cifar_root_option(parser, "CIFAR-10 directory; by default the data set is downloaded")
    add_selection_option(parser, "--only", ("utilization", "throughput", "time-to-loss"), "measurements")
    add_selection_option(parser, "--sizes", BATCH_SIZES, "network sizes of utilization and throughput")
    parser.add_argument("--batch-size", type=int, help="batch size of those; by default 64, or 32 if large")
    parser.add_argument("--duration-factor", type=float, default=1, help="multiplier of their durations")
    parser.add_argument("--seconds", type=float, default=120, help="the peer's budget in time-to-loss")
    parser.add_argument("--max-steps", type=int, default=1280, help="flowrun's largest budget in that")
    parser.add_argument("--seed", type=int, default=0, help="training seed in that")
    return parser.parse_args()


def main():
    options = parse_options()
    training_data = load_training_data(get_base_overrides(options))
    tune_process()
    if "utilization" in options.only:
        print_utilization_table([measure_utilization(size, training_data, options) for size in options.sizes])
    if "throughput" in options.only:
        print_throughput_table([measure_throughput(size, training_data, options) for size in options.sizes])
    if "time-to-loss" in options.only:
        row = measure_time_to_loss(training_data, options)
        print_target_table("Time of a U-Net to a loss", ["Loss"], [row])


if __name__ == "__main__":
    main()
