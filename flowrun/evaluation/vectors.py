"""The evaluator of flows of vectors: synthetic data, energies and tables."""

import re
import statistics
from pathlib import Path

import torch
from torch import Tensor

from flowrun.core.capabilities import Capability
from flowrun.core.seeding import use_random_stream
from flowrun.core.types import Metrics
from flowrun.data.distributions import Distribution
from flowrun.data.tables.standardized import EncodedRows
from flowrun.data.transforms import TrainingData
from flowrun.evaluation import metrics, run_plots, tables
from flowrun.evaluation.base import EvaluationOptions, EvaluationResult
from flowrun.evaluation.calibration import measure_calibration
from flowrun.evaluation.run_plots import VectorDiagnostics
from flowrun.inference.tables import TrainedTableFlow
from flowrun.models.flows.base import FORWARD, SolveOptions

DEFAULT_POINT_COUNT = 10_000
KERNEL_SUMMARY_POINT_COUNT = 2000  # a kernel flow takes no time to train, and is slow to solve
STRAIGHTNESS_POINT_COUNT = 4000
STRAIGHTNESS_FRAME_COUNT = 100
ASSIGNMENT_SIZE = 1000
POOLED_METRICS = re.compile(
    "sliced_w2|detection_auc|marginal_distance|pair_distance|classifier_accuracy|nearest_"
)
STEP_COUNTS = (1, 2, 5, 10, 20, 100)


class VectorEvaluator:
    requires_source = False

    def evaluate(
        self,
        trained: TrainedTableFlow,
        data: TrainingData,
        options: EvaluationOptions,
        directory: Path,
        prefix: str,
    ) -> EvaluationResult:
        options.reject_image_options()
        n = options.n or DEFAULT_POINT_COUNT
        name = f"n{n}-{options.solver_name}"
        diagnostics = evaluate_vectors(trained, data.data, n, options.solve_options)
        run_plots.save_diagnostic_plots(directory, f"{prefix}{name}-", diagnostics, trained.transform)
        return EvaluationResult(name, label_pooled_metrics(diagnostics))

    def summarize(
        self, trained: TrainedTableFlow, data: TrainingData, directory: Path, validation_loss: float | None
    ) -> Metrics:
        n = KERNEL_SUMMARY_POINT_COUNT if trained.flow.is_nonparametric else DEFAULT_POINT_COUNT
        diagnostics = evaluate_vectors(trained, data.data, n)
        if diagnostics.calibration is None:  # with conditions, these would show the prior
            run_plots.save_sample_plots(directory, trained, data.data)
        run_plots.save_diagnostic_plots(directory, "", diagnostics, trained.transform)
        return label_pooled_metrics(diagnostics)


def label_pooled_metrics(diagnostics: VectorDiagnostics) -> Metrics:
    """Return the metrics. Under conditions, those that pool the observations start with `pooled_`."""
    if diagnostics.calibration is None:
        return diagnostics.metrics
    pooled = {
        f"pooled_{name}": value for name, value in diagnostics.metrics.items() if POOLED_METRICS.match(name)
    }
    return {
        name: value for name, value in diagnostics.metrics.items() if not POOLED_METRICS.match(name)
    } | pooled


class SampleQuality:
    """Compares samples with the `test` points of `data`. `floor` is the mean distance of real points."""

    def __init__(self, data: Distribution, test: Tensor) -> None:
        self.data = data
        self.test = test
        with use_random_stream(0, "floor"):
            self.floor = statistics.mean(
                metrics.compute_sliced_w2(data.sample(len(test)), test) for _ in range(4)
            )
        self.test_log_prob = data.log_prob(test) if data.has_density else None

    def measure(self, samples: Tensor) -> Metrics:
        result = {"sliced_w2": metrics.compute_sliced_w2(samples[: len(self.test)], self.test)}
        if self.test_log_prob is not None:
            result["strays"] = metrics.compute_outlier_fraction(
                self.data.log_prob(samples), self.test_log_prob
            )
        return result


def evaluate_vectors(
    trained: TrainedTableFlow,
    data: Distribution,
    n: int = DEFAULT_POINT_COUNT,
    options: SolveOptions = FORWARD,
) -> VectorDiagnostics:
    """Measure `trained` on `n` new points or test rows of `data`. `options` affect only the samples."""
    flow = trained.flow
    quality = None
    with use_random_stream(0, "evaluation"):
        x0 = trained.source.get_points("test", n)
        cond = data.get_batch("test", n)[1] if trained.transform.condition_dim else None
        cond = None if cond is None else cond[torch.arange(len(x0)) % len(cond)]
        samples = trained.transport_standardized(x0, options, cond)
        result = VectorDiagnostics(cond=cond)
        if data.has_samples:
            result.test = data.get_points("test", n)
            if isinstance(data, EncodedRows):
                if not trained.density_error:
                    result.metrics |= tables.measure_likelihood(trained, data.original, n)
                if trained.conditions:
                    result.calibration = measure_calibration(trained, data.original, n, options)
                    result.metrics |= result.calibration.statistics.compute_metrics()
                result.table = tables.compare_with_table(trained, data.original, n, options)
                result.metrics |= result.table.metrics
                if not trained.transform.has_numbers:
                    result.metrics["n"] = len(result.test)
                    return result
            elif not trained.density_error:
                result.metrics |= measure_likelihood(trained, data, result.test)
            quality = SampleQuality(data, result.test[: len(x0)])
            result.metrics |= quality.measure(samples) | {"sliced_w2_floor": quality.floor}
        else:
            result.metrics |= measure_energy_fit(trained, data, x0)
    result.metrics["n"] = len(x0 if quality is None else quality.test)
    measure_transport_cost(result, x0, samples)
    if flow.has_velocity:
        result.metrics["network_calls"] = count_network_calls(trained, x0, options, cond)
    if flow.supports_any_step_count:
        terms = trained.map_batches(
            lambda flow, x: metrics.compute_straightness_terms(
                flow.compute_trajectory(x, STRAIGHTNESS_FRAME_COUNT)
            ),
            x0[:STRAIGHTNESS_POINT_COUNT],
            (STRAIGHTNESS_FRAME_COUNT,),
            cond,
        )
        result.straightness_by_time = terms.mean(0)
        result.metrics |= metrics.compute_mean_and_error("straightness", terms.mean(1))
    if quality is not None and flow.supports_any_step_count and Capability.INTERPOLANT in flow.capabilities:
        for count in STEP_COUNTS:
            is_solved = count == (options.steps or flow.fixed_step_count) and options.solver == "euler"
            x1 = samples if is_solved else trained.transport_standardized(x0, SolveOptions(steps=count), cond)
            result.samples_by_step_count[count] = x1
            result.metrics |= {f"{name}_at_{count}": value for name, value in quality.measure(x1).items()}
    return result


def measure_transport_cost(result: VectorDiagnostics, x0: Tensor, x1: Tensor) -> None:
    """Add to `result` the cost of the pairs (x0, x1) and, without conditions, its excess over the optimum."""
    costs = metrics.compute_squared_distances(x0, x1)
    result.metrics |= metrics.compute_mean_and_error("transport_cost", costs)
    result.costs["flow"] = costs[:ASSIGNMENT_SIZE]
    if result.cond is None:
        pairs = (x0[:ASSIGNMENT_SIZE], x1[:ASSIGNMENT_SIZE])
        result.costs["optimal"] = metrics.compute_optimal_costs(*pairs)
        result.metrics["relative_transport_cost"] = metrics.compute_excess_cost(
            *pairs, result.costs["optimal"]
        )


def count_network_calls(
    trained: TrainedTableFlow, x0: Tensor, options: SolveOptions, cond: Tensor | None
) -> int:
    """Return the number of function evaluations (NFE) for one batch of `x0`."""
    has_fixed_steps = options.steps or trained.flow.fixed_step_count
    with metrics.record_batch_sizes(trained.flow.get_submodule("field")) as batch_sizes:
        # Unlike `transport`, a trajectory never uses a kernel, which would bypass the hook.
        trained.map_batches(
            lambda flow, x: flow.compute_trajectory(x, 1, options)[-1],
            x0[: 1 if has_fixed_steps else min(1000, trained.batch_size)],
            x0.shape[1:],
            cond,
        )
    return len(batch_sizes)


def measure_likelihood(trained: TrainedTableFlow, data: Distribution, test: Tensor) -> Metrics:
    log_q = trained.compute_standardized_log_prob(test)
    log_scale = trained.transform.log_scale
    result = {}
    if data.has_density and data.log_z is not None:
        result = metrics.compute_mean_and_error("kl", data.log_prob(test) - data.log_z - log_q)
    gaussian_log_prob = metrics.compute_gaussian_log_prob(data.get_points("train", 100_000), test)
    result |= metrics.compute_mean_and_error("nll", log_scale - log_q)
    return result | {"gaussian_nll": log_scale - float(gaussian_log_prob.mean())}


def measure_energy_fit(trained: TrainedTableFlow, energy: Distribution, x0: Tensor) -> Metrics:
    """Return the free energy and importance estimates, and KL(q || p) if log Z is known."""
    x1 = trained.transport_standardized(x0)
    log_weights = energy.log_prob(x1) - trained.compute_standardized_log_prob(x1)
    result = {} if energy.log_z is None else metrics.compute_mean_and_error("kl", energy.log_z - log_weights)
    result |= metrics.compute_mean_and_error("free_energy", -log_weights)
    return result | metrics.compute_importance_estimates(log_weights)
