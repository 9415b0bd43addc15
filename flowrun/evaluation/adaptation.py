"""The evaluator of domain adaptation, which uses one classifier of the labeled domain."""

from pathlib import Path

import numpy as np
import polars as pl
import torch
from torch import Tensor

from flowrun.core.seeding import use_random_stream
from flowrun.core.table_writer import write_table
from flowrun.core.types import Metrics
from flowrun.data.tables.cells import normalize_label
from flowrun.data.tables.domain import Domain
from flowrun.data.tables.standardized import EncodedRows
from flowrun.data.transforms import TrainingData
from flowrun.evaluation import plots
from flowrun.evaluation.base import EvaluationOptions, EvaluationResult
from flowrun.inference.tables import TrainedTableFlow
from flowrun.models.flows.base import FORWARD, SolveOptions


class AdaptationEvaluator:
    requires_source = True

    def evaluate(
        self,
        trained: TrainedTableFlow,
        data: TrainingData,
        options: EvaluationOptions,
        directory: Path,
        prefix: str,
    ) -> EvaluationResult:
        options.reject_image_options()
        name = options.solver_name
        return EvaluationResult(
            name, measure_adaptation(trained, data, options.solve_options, directory, f"{prefix}{name}-")
        )

    def summarize(
        self, trained: TrainedTableFlow, data: TrainingData, directory: Path, validation_loss: float | None
    ) -> Metrics:
        return measure_adaptation(trained, data, FORWARD, directory, "")


def apply_coral(shifted: Tensor, labeled: Tensor) -> Tensor:
    """Give `shifted` the mean and the covariance of `labeled`, each regularized by I (Sun et al. 2016)."""

    def compute_covariance_power(x: Tensor, power: float) -> Tensor:
        values, vectors = torch.linalg.eigh(torch.atleast_2d(x.T.cov()) + torch.eye(x.shape[1]))
        return vectors * values**power @ vectors.T

    whitened = (shifted - shifted.mean(0)) @ compute_covariance_power(shifted, -0.5)
    return whitened @ compute_covariance_power(labeled, 0.5) + labeled.mean(0)


def measure_adaptation(
    trained: TrainedTableFlow, data: TrainingData, options: SolveOptions, directory: Path, prefix: str
) -> Metrics:
    """Classify every source row, and write predictions.csv and domains.png. Only this reads source labels."""
    from sklearn.linear_model import LogisticRegression  # slow to import

    assert isinstance(data.data, EncodedRows)
    target = data.data.original
    source = data.raw_source
    assert isinstance(target, Domain) and isinstance(source, Domain)
    labeled, shifted = (
        trained.transform.encode(torch.cat(list(domain.splits.values()))) for domain in (target, source)
    )
    feature_scale = trained.transform.scaling.scale.float() if target.has_shared_scale else 1
    classifier = LogisticRegression(max_iter=1000).fit(labeled * feature_scale, target.labels)
    adapted = {
        "none": shifted,
        "coral": apply_coral(shifted, labeled),
        "flow": trained.transport_standardized(shifted, options),
    }
    predictions = {method: classifier.predict(rows * feature_scale) for method, rows in adapted.items()}

    metrics: Metrics = {}
    spellings = {normalize_label(name): name for name in target.classes}
    true_classes = np.array(
        [spellings.get(normalize_label(label or "")) for label in source.labels], dtype=object
    )
    has_label = np.array([label is not None for label in source.labels])
    is_held_out = np.arange(len(has_label)) < len(has_label) - len(source.splits["train"])
    if has_label.any():
        for method, classes in predictions.items():
            metrics[f"accuracy_{method}"] = float((classes == true_classes)[has_label].mean())
    if (has_label & is_held_out).any():
        metrics["held_out_accuracy_flow"] = float(
            (predictions["flow"] == true_classes)[has_label & is_held_out].mean()
        )
    metrics["changed_by_flow"] = float((predictions["flow"] != predictions["none"]).mean())
    metrics["n"] = len(shifted)

    table = pl.DataFrame(
        {"row": source.features.row_names, "predicted": predictions["flow"], "unadapted": predictions["none"]}
    )
    write_table(
        directory / f"{prefix}predictions.csv", [table.sort(pl.col("row").cast(int, strict=False), "row")]
    )
    with use_random_stream(0, "pictures"):
        components = torch.pca_lowrank(labeled, min(2, labeled.shape[1]))[2][:, [0, -1]]
    point_sets = {
        name: (rows[:3000] @ components).numpy() for name, rows in {"data": labeled, **adapted}.items()
    }
    plots.plot_domains(directory / f"{prefix}domains.png", point_sets, metrics)
    return metrics
