"""The evaluator of image translation."""

from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from flowrun.core.seeding import use_random_stream
from flowrun.core.types import Metrics
from flowrun.data.distributions import Distribution
from flowrun.data.images.transform import rows_to_uint8
from flowrun.data.images.writer import save_grid
from flowrun.data.transforms import TrainingData
from flowrun.evaluation import images, metrics
from flowrun.evaluation.base import EvaluationOptions, EvaluationResult
from flowrun.inference.images import TrainedImageFlow
from flowrun.models.flows.base import SolveOptions
from flowrun.models.pretrained import DINOv2

CLASSIFIER_IMAGE_COUNT = 1000  # of each domain
GRID_WIDTH = 12


class TranslationEvaluator(images.ImageEvaluator):
    requires_source = True

    def evaluate(
        self,
        trained: TrainedImageFlow,
        data: TrainingData,
        options: EvaluationOptions,
        directory: Path,
        prefix: str,
    ) -> EvaluationResult:
        options.reject_image_options()
        n = images.get_sample_count(trained, options)
        name = f"n{n}-{options.solver_name}"
        grid_path = directory / f"{prefix}{name}.png"
        return EvaluationResult(
            name, *measure_translation(trained, data.source, data.data, n, options.solve_options, grid_path)
        )


@torch.no_grad()
def measure_translation(
    trained: TrainedImageFlow,
    source: Distribution,
    data: Distribution,
    n: int,
    options: SolveOptions,
    grid_path: Path,
) -> tuple[Metrics, dict[str, Any]]:
    """Translate up to `n` test images of `source`, and save some beside their inputs at `grid_path`.

    The domain classifier is a logistic regression on DINOv2 features, neither of which training sees.
    """
    from sklearn.linear_model import LogisticRegression  # slow to import

    shape = trained.transform.shape
    extractor = DINOv2(shape[1], trained.device)

    def compute_features(z: Tensor) -> Tensor:
        batches = rows_to_uint8(z, shape).split(images.EXTRACTION_BATCH_SIZE)
        return torch.cat([images.extract_features(extractor, batch)[0].cpu() for batch in batches])

    training_features = []
    for domain in (source, data):
        training_features.append(
            images.compute_reference_statistics(
                extractor, domain, shape, CLASSIFIER_IMAGE_COUNT
            ).stored_features
        )
    domain_labels = [index for index, features in enumerate(training_features) for _ in features]
    classifier = LogisticRegression(C=0.1, class_weight="balanced", max_iter=1000)
    classifier.fit(torch.cat(training_features).float(), domain_labels)

    def predict_domain(features: Tensor) -> Tensor:
        return torch.from_numpy(classifier.predict(features)).float()

    batch_results: list[Tensor] = []
    inputs = (x0 for x0, _ in images.iter_batches(source, "test", n, trained.batch_size))
    with use_random_stream(0, "evaluation"), metrics.record_batch_sizes(trained.flow.field) as batch_sizes:
        for x0 in images.show_progress(inputs, min(n, source.count_rows("test") or n)):
            x1 = trained.transport_standardized(x0, options).clamp(-1, 1)
            if not batch_results:
                rows = torch.cat(
                    [x[start : start + GRID_WIDTH] for start in (0, GRID_WIDTH) for x in (x0, x1)]
                )
                save_grid(grid_path, rows_to_uint8(rows, shape), min(GRID_WIDTH, len(x0)))
            input_features = compute_features(x0)
            output_features = compute_features(x1)
            values = [
                predict_domain(output_features),
                predict_domain(input_features),
                (x1 - x0).norm(dim=1),
                (data.sample(len(x0)) - x0).norm(dim=1),
                torch.cosine_similarity(input_features, output_features),
            ]
            batch_results.append(torch.stack(values))
    output_domains, input_domains, distances, random_distances, similarities = torch.cat(batch_results, dim=1)
    real_batches = images.iter_batches(data, "test", n, trained.batch_size)
    real_domains = torch.cat([predict_domain(compute_features(z)) for z, _ in real_batches])
    result = metrics.compute_mean_and_error("taken_for_target", output_domains) | {
        "inputs_taken_for_target": float(input_domains.mean()),
        "real_taken_for_target": float(real_domains.mean()),
        "distance_ratio": float(distances.mean() / random_distances.mean()),
        "dinov2_similarity": float(similarities.mean()),
        "n": len(distances),
        "network_calls": images.compute_calls_per_sample(batch_sizes, len(distances)),
    }
    return result, {
        "classifier": f"logistic regression on {len(domain_labels):,} images; {extractor.description}"
    }
