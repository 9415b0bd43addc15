"""The evaluator of flows that generate images."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from flowrun.core import distributed
from flowrun.core.errors import ConfigError, CorruptRunError, DataError
from flowrun.core.files import get_cache_directory, hash_tensors, hash_text, load_tensors, save_tensors
from flowrun.core.logging import create_progress_bar
from flowrun.core.types import Metrics
from flowrun.data.distributions import Distribution, Samples, Split
from flowrun.data.images.transform import Rounding, rows_to_uint8
from flowrun.data.images.writer import save_grid
from flowrun.data.transforms import TrainingData
from flowrun.evaluation import feature_metrics, metrics
from flowrun.evaluation.base import EvaluationOptions, EvaluationResult
from flowrun.evaluation.feature_metrics import FeatureStatistics
from flowrun.inference.images import TrainedImageFlow
from flowrun.models.flows.base import SolveOptions
from flowrun.models.pretrained import DINOv2, FeatureExtractor, Inception

EXTRACTION_BATCH_SIZE = 64


class ImageEvaluator:
    requires_source = False

    def evaluate(
        self,
        trained: TrainedImageFlow,
        data: TrainingData,
        options: EvaluationOptions,
        directory: Path,
        prefix: str,
    ) -> EvaluationResult:
        if not data.data.has_samples:
            raise DataError(
                "This run has no data to compare with. Import it again with data=cifar10 or data=images."
            )
        if options.bits:
            trained.check_density()
        trained.check_guidance(options.guidance)
        skips_inception = trained.device.type == "cpu" and not options.inception_weights
        features = options.features or ("dinov2" if skips_inception else "both")
        if features == "none" and not options.bits:
            raise ConfigError("There is nothing to measure. Choose other features=, or pass bits=100.")
        extractors: list[FeatureExtractor] = []
        if features in ("inception", "both"):
            extractors.append(Inception(options.inception_weights, trained.device))
        if features in ("dinov2", "both"):
            extractors.append(DINOv2(trained.transform.shape[1], trained.device))
        n = get_sample_count(trained, options)
        rounding = options.pixels or "round"
        name = f"n{n}-{options.solver_name}-{features}-{rounding}"
        name += f"-guidance{options.guidance:g}" if options.guidance else ""
        name += f"-bits{options.bits:g}" if options.bits else ""
        result = EvaluationResult(name, {})
        parts = []
        if extractors:
            parts.append(
                measure_sample_quality(
                    trained, data.data, extractors, n, options.solve_options, options.guidance, rounding
                )
            )
        if options.bits:
            parts.append(measure_bits_per_dim(trained, data.data, options.bits))
        for part_metrics, part_protocol in parts:
            result.metrics.update(part_metrics)
            result.protocol.update(part_protocol)
        return result

    def summarize(
        self, trained: TrainedImageFlow, data: TrainingData, directory: Path, validation_loss: float | None
    ) -> Metrics:
        """Write the sample grids, and return the metrics that require no pretrained network."""
        n = trained.preview_count
        steps = trained.preview_steps

        def save_rows(name: str, rows: Tensor, column_count: int | None = None) -> None:
            save_grid(directory / f"{name}.png", rows_to_uint8(rows, trained.transform.shape), column_count)

        x0, cond = trained.sample_source(n, 0)
        trajectories = trained.compute_trajectories(x0, steps + 1, SolveOptions(steps=steps), cond)
        x1 = trajectories[:, -1]
        save_rows("samples", x1)
        if not trained.source.is_standard_normal:
            frames = trajectories[:8, :: max(1, steps // 5)]
            save_rows("strips", frames.flatten(0, 1), frames.shape[1])
        if data.data.has_samples:
            save_rows("data", data.data.get_points("train", n))
        result: Metrics = {"n": n, "network_calls": steps}
        result |= metrics.compute_mean_and_error("transport_cost", metrics.compute_squared_distances(x0, x1))
        if trained.flow.supports_any_step_count:
            terms = metrics.compute_straightness_terms(trajectories.swapaxes(0, 1))
            result |= metrics.compute_mean_and_error("straightness", terms.mean(1))
            rows = [
                trained.transport_standardized(x0[:9], SolveOptions(steps=count), cond) for count in (1, 2, 5)
            ]
            save_rows("steps", torch.cat([*rows, x1[:9]]), 9)
        return result if validation_loss is None else result | {"validation_loss": validation_loss}


def get_sample_count(trained: TrainedImageFlow, options: EvaluationOptions) -> int:
    return options.n or (1000 if trained.device.type == "cpu" else 50_000)


def iter_batches(data: Distribution, split: Split, n: int, batch_size: int) -> Iterator[Samples]:
    """Yield the first `n` rows of `split`, or all if there are fewer."""
    n = min(n, data.count_rows(split) or n)
    for start in range(0, n, batch_size):
        yield data.get_batch(split, min(batch_size, n - start), start)


def show_progress(batches: Iterable[Tensor], total: int) -> Iterator[Tensor]:
    with create_progress_bar(total, "image") as bar:
        for batch in batches:
            yield batch
            bar.update(len(batch))


def extract_features(extractor: FeatureExtractor, pixels_uint8: Tensor) -> tuple[Tensor, Tensor | None]:
    """Return the features of the images and any class logits, with each rank computing its shard."""
    feature_counts = []

    def extract_jointly(shard: Tensor) -> Tensor:
        features, logits = extractor(shard)
        feature_counts.append(features.shape[1])
        return features if logits is None else torch.cat([features, logits], dim=1)

    joint = distributed.map_sharded(extract_jointly, pixels_uint8)
    (feature_count,) = distributed.run_on_main_and_broadcast(lambda: feature_counts)
    return joint[:, :feature_count], joint[:, feature_count:] if joint.shape[1] > feature_count else None


@torch.no_grad()
def compute_reference_statistics(
    extractor: FeatureExtractor, data: Distribution, shape: tuple[int, ...], n: int
) -> FeatureStatistics:
    """Return the statistics of up to `n` training images, cached by their content and the network."""
    n = min(n, data.count_rows("train") or n)
    key = f"{data.compute_hash()} {n} {extractor.description} {hash_tensors(extractor.network.state_dict())}"
    path = get_cache_directory() / "feature_statistics" / f"{hash_text(key, 24)}.pt"

    def load_cached() -> dict[str, Any] | None:
        with suppress(CorruptRunError):
            return load_tensors(path)
        return None

    cached = distributed.run_on_main_and_broadcast(load_cached)
    if cached:
        return FeatureStatistics(**cached)
    statistics = FeatureStatistics()
    batches = iter_batches(data, "train", n, EXTRACTION_BATCH_SIZE * distributed.get_world_size())
    for z in show_progress((z for z, _ in batches), n):
        statistics.update(*extract_features(extractor, rows_to_uint8(z, shape)))
    save_tensors(path, asdict(statistics))
    return statistics


def compute_calls_per_sample(batch_sizes: list[int], n: int) -> int:
    return round(sum(distributed.all_gather(sum(batch_sizes))) / n)


@torch.no_grad()
def compute_sample_statistics(
    trained: TrainedImageFlow,
    extractors: list[FeatureExtractor],
    n: int,
    options: SolveOptions,
    guidance: float,
    rounding: Rounding,
) -> tuple[list[FeatureStatistics], int]:
    """Return the statistics of `n` samples for each of `extractors`, and the network calls for a sample."""
    sample_statistics = [FeatureStatistics() for _ in extractors]
    with metrics.record_batch_sizes(trained.flow.field) as batch_sizes:
        for z in show_progress(trained.iter_samples(n, 0, options, guidance=guidance), n):
            pixels = rows_to_uint8(z, trained.transform.shape, rounding)
            for pixels_uint8 in pixels.split(2 * EXTRACTION_BATCH_SIZE * distributed.get_world_size()):
                for extractor, statistics in zip(extractors, sample_statistics, strict=True):
                    statistics.update(*extract_features(extractor, pixels_uint8))
    return sample_statistics, compute_calls_per_sample(batch_sizes, n)


def measure_sample_quality(
    trained: TrainedImageFlow,
    data: Distribution,
    extractors: list[FeatureExtractor],
    n: int,
    options: SolveOptions,
    guidance: float,
    rounding: Rounding,
) -> tuple[Metrics, dict[str, Any]]:
    """Compare `n` samples with as many training images. Return the metrics and the protocol."""
    references = [
        compute_reference_statistics(extractor, data, trained.transform.shape, n) for extractor in extractors
    ]
    sample_statistics, call_count = compute_sample_statistics(
        trained, extractors, n, options, guidance, rounding
    )
    result: Metrics = {}
    for extractor, real, generated in zip(extractors, references, sample_statistics, strict=True):
        prefix = extractor.metric_prefix
        result[extractor.distance_name] = feature_metrics.compute_frechet_distance(real, generated)
        result[f"{prefix}precision"] = feature_metrics.compute_knn_coverage(
            generated.stored_features, real.stored_features
        )
        result[f"{prefix}recall"] = feature_metrics.compute_knn_coverage(
            real.stored_features, generated.stored_features
        )
        if generated.inception_score is not None:
            result["inception_score"] = generated.inception_score
    result |= {"n": n, "network_calls": call_count}
    step_count = options.steps or trained.flow.fixed_step_count
    return result, {
        "features": [extractor.description for extractor in extractors],
        "reference": f"{references[0].count:,} training images",
        "precision_and_recall": f"3 neighbors, on {min(n, feature_metrics.MAX_STORED_FEATURES):,} samples",
        "solver": f"{options.solver.title()}, {step_count} steps"
        if step_count
        else f"dopri5 to {trained.flow.tolerance:g}",
        "guidance": guidance,
        "pixels": rounding,
    }


def measure_bits_per_dim(
    trained: TrainedImageFlow, data: Distribution, n: int
) -> tuple[Metrics, dict[str, Any]]:
    batches = iter_batches(data, "test", n, trained.density_batch_size)
    bits = torch.cat([trained.estimate_bits_per_dim(z, cond) for z, cond in batches])
    method = (
        f"{len(bits):,} dequantized test images, Hutchinson's trace, dopri5 to {trained.flow.tolerance:g}"
    )
    return metrics.compute_mean_and_error("bits_per_dim", bits), {"bits": method}
