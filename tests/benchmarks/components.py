"""OT pairing, the kernel field, pair generation and file reading, each beside the usual implementation.

Each `measure_` function yields `ComponentRow`s, and multiplies its input sizes by `options.size_factor`.
"""

import argparse
import math
import os
import shutil
import tempfile
from functools import partial
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import pandas
import torch
import torchvision
from torchcfm.optimal_transport import OTPlanSampler

from flowrun.config.overrides import Overrides
from flowrun.data.couplings.optimal_transport import OptimalTransport
from flowrun.data.distributions import Normal
from flowrun.data.images.folder import ImageFolder
from flowrun.data.tables.dataset import TableDataset
from flowrun.interpolants import Linear
from flowrun.models.fields.kernel import Kernel
from flowrun.models.flows.base import SolveOptions
from flowrun.pipelines.composition import compose_command
from flowrun.pipelines.pairs import PairGenerator, PairOptions
from tests.benchmarks.cost import COMPARISON_HEADER, CostComparison, format_comparison, measure_interleaved
from tests.benchmarks.datasets import generate_curved_clusters, write_clusters_csv, write_noise_images
from tests.benchmarks.options import add_seeds_option, add_selection_option
from tests.benchmarks.output import log_progress, print_table
from tests.benchmarks.peers import (
    MAX_ERROR_RATIO,
    PEER_SOLVE_BATCH_SIZE,
    PEER_TOLERANCES,
    create_peer_velocity,
    transport_with_torchdiffeq,
)
from tests.benchmarks.training import configure_single_threaded_process, load_training_data, train_flowrun

NEIGHBOR_COUNT = 100
QUERY_COUNT = 1000


class ComponentRow(NamedTuple):
    workload: str
    comparison: CostComparison


def scale_size(size, options, minimum=16):
    return max(minimum, math.ceil(size * options.size_factor))


def compare_costs(workload, flowrun_function, peer_function, peer_name, create_arguments, options):
    costs = measure_interleaved([flowrun_function, peer_function], create_arguments, options.seeds)
    return ComponentRow(workload, CostComparison(*costs, peer_name))


def generate_endpoints(row_count, column_count, seed):
    torch.manual_seed(seed)
    x0 = torch.randn(row_count, column_count)
    x1 = torch.from_numpy(generate_curved_clusters(row_count, column_count, seed))
    return x0, x1


def measure_optimal_transport(options):
    for size, column_count in ((64, 2), (256, 2), (256, 256), (1000, 16)):
        row_count = scale_size(size, options)
        yield compare_costs(
            f"Exact OT, {row_count:,} points of {column_count}",
            OptimalTransport(Normal(), Normal(), row_count).pair_points,
            OTPlanSampler("exact").sample_plan,
            "torchcfm",
            partial(generate_endpoints, row_count, column_count),
            options,
        )


def create_kernel_arguments(pair_count, column_count, seed):
    """Return a kernel field of random pairs, and query points at t = 0.5."""
    x0, x1 = generate_endpoints(pair_count, column_count, seed)
    kernel = Kernel(column_count, Linear(), 1.0, NEIGHBOR_COUNT, pair_count, condition_dim=0)
    kernel.load_state_dict({"x0": x0, "x1": x1})
    queries = sum(generate_endpoints(QUERY_COUNT, column_count, seed + 9)) / 2
    return kernel, queries


def evaluate_kernel(kernel, x):
    return kernel(x, torch.tensor([0.5]))


def evaluate_kernel_by_brute_force(kernel, x):
    distances, indices = torch.cdist(x, (kernel.x0 + kernel.x1) / 2).topk(NEIGHBOR_COUNT, largest=False)
    weights = (-distances.square() / 2).softmax(1)
    return 2 * ((weights[..., None] * kernel.x1[indices]).sum(1) - x)


def measure_kernel_field(options):
    for size, column_count in ((1000, 2), (10_000, 2), (10_000, 16), (10_000, 256)):
        pair_count = scale_size(size, options, NEIGHBOR_COUNT)
        create_arguments = partial(create_kernel_arguments, pair_count, column_count)
        arguments = create_arguments(0)
        difference = evaluate_kernel(*arguments) - evaluate_kernel_by_brute_force(*arguments)
        assert difference.abs().median() < 1e-3
        yield compare_costs(
            f"Kernel velocity at {QUERY_COUNT:,} points, {pair_count:,} pairs of {column_count}",
            evaluate_kernel,
            evaluate_kernel_by_brute_force,
            "cdist, topk",
            create_arguments,
            options,
        )


def create_pair_generator(trained, training_data, pair_count, seed, directory):
    config = compose_command("reflow", Overrides(values={"pairs.n": pair_count}), True).config
    return PairGenerator(trained, training_data, PairOptions(**config["pairs"]), seed, Path(directory))


def generate_pairs(generator):
    shutil.rmtree(generator.dataset.directory, ignore_errors=True)
    generator.generate_missing_shards()


@torch.no_grad()
def generate_pairs_with_torchdiffeq(velocity, tolerance, generator):
    """Solve and save as many pairs as `generator` does, including its held-out ones."""
    x0 = torch.randn(sum(generator.dataset.get_shard_sizes().values()), generator.data.transform.dim)
    x1 = [transport_with_torchdiffeq(velocity, x, tolerance) for x in x0.split(PEER_SOLVE_BATCH_SIZE)]
    with tempfile.TemporaryFile() as file:
        torch.save((x0, torch.cat(x1)), file)


@torch.no_grad()
def calibrate_pair_tolerance(velocity, generator):
    """Return the loosest tolerance at which torchdiffeq's pairs are about as accurate as `generator`'s."""
    teacher = generator.teacher
    x0 = torch.randn(PEER_SOLVE_BATCH_SIZE, teacher.transform.dim)
    expected = teacher.transport_standardized(x0, SolveOptions(tolerance=1e-6))
    max_error = (
        MAX_ERROR_RATIO * (teacher.transport_standardized(x0, generator.solve_options) - expected).norm()
    )
    for tolerance in (1e-2, 3e-3, *PEER_TOLERANCES):
        if (transport_with_torchdiffeq(velocity, x0, tolerance) - expected).norm() <= max_error:
            break
    log_progress(f"  torchdiffeq: tolerance {tolerance:.0e}")
    return tolerance


def measure_pair_generation(options):
    overrides = {"model": "rf", "data": "spirals", "trainer.steps": scale_size(2000, options)}
    training_data = load_training_data(overrides)
    trained = train_flowrun(overrides, training_data).trained
    velocity = create_peer_velocity(trained.flow.field)
    for size in (20_000, 200_000):
        pair_count = scale_size(size, options)
        with tempfile.TemporaryDirectory() as directory:
            create_generator = partial(create_pair_generator, trained, training_data, pair_count)
            tolerance = calibrate_pair_tolerance(velocity, create_generator(0, directory))
            yield compare_costs(
                f"Generating {pair_count:,} pairs",
                generate_pairs,
                partial(generate_pairs_with_torchdiffeq, velocity, tolerance),
                "torchdiffeq",
                lambda seed: [create_generator(seed, Path(directory, "pairs"))],
                options,
            )


def read_with_pandas(path):
    return pandas.read_csv(path).to_numpy()


def measure_table_reading(options):
    for size, column_count in ((1000, 4), (10_000, 256), (100_000, 16), (1_000_000, 16)):
        row_count = scale_size(size, options)
        with tempfile.TemporaryDirectory() as directory:
            path = os.path.join(directory, "table.csv")
            write_clusters_csv(path, row_count, column_count)
            yield compare_costs(
                f"Reading and type inference, {row_count:,} rows of {column_count}",
                partial(TableDataset, path),
                partial(read_with_pandas, path),
                "pandas, reading only",
                lambda seed: [],
                options,
            )


def decode_without_cache(directory):
    with tempfile.TemporaryDirectory() as cache, mock.patch.dict(os.environ, FLOWRUN_CACHE=cache):
        ImageFolder(directory)


def decode_with_torchvision(directory):
    transforms = torchvision.transforms
    preprocess = transforms.Compose(
        [transforms.Resize(32), transforms.CenterCrop(32), transforms.PILToTensor()]
    )
    torch.stack([image for image, _ in torchvision.datasets.ImageFolder(directory, preprocess)])


def measure_image_decoding(options):
    for size, resolution in ((2000, 64), (200, 1024)):
        image_count = scale_size(size, options)
        with tempfile.TemporaryDirectory() as directory:
            write_noise_images(Path(directory, "class"), image_count, resolution, ".jpg")
            yield compare_costs(
                f"Decoding {image_count:,} JPEGs of {resolution} pixels",
                partial(decode_without_cache, directory),
                partial(decode_with_torchvision, directory),
                "torchvision",
                lambda seed: [],
                options,
            )


MEASUREMENTS = {
    "ot": measure_optimal_transport,
    "kernel": measure_kernel_field,
    "pairs": measure_pair_generation,
    "tables": measure_table_reading,
    "images": measure_image_decoding,
}


def print_component_table(rows):
    cells = [[row.workload, *format_comparison(row.comparison)] for row in rows]
    print_table("Components", ["Workload", *COMPARISON_HEADER], cells)


def parse_options():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    add_selection_option(parser, "--only", MEASUREMENTS, "components to measure")
    add_seeds_option(parser, "seeds of the inputs, one for each repeat")
    parser.add_argument("--size-factor", type=float, default=1, help="multiplier of every input size")
    return parser.parse_args()


def main():
    options = parse_options()
    configure_single_threaded_process()
    print_component_table([row for name in options.only for row in MEASUREMENTS[name](options)])


if __name__ == "__main__":
    main()
