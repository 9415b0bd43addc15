"""Measure a run."""

from flowrun.cli.jobs import Job, JobResult
from flowrun.core.logging import logger
from flowrun.pipelines.evaluate import RunEvaluation, evaluate_run
from flowrun.runs.formatting import format_metrics, format_table


def main(job: Job) -> JobResult | None:
    return print_evaluation(evaluate_run(job.composition, job.dry_run))


def print_evaluation(evaluation: RunEvaluation | None) -> JobResult | None:
    if evaluation is None:
        return None
    if evaluation.path.suffix == ".png":  # one row for each snapshot
        names = evaluation.main_metric_names
        rows = [
            [str(step), *(f"{metrics[name]:.4g}" for name in names)]
            for step, metrics in evaluation.metrics_by_checkpoint.items()
        ]
        print(format_table([["step", *names], *rows]))
    else:
        print(format_metrics(evaluation.metrics))
    for key, value in evaluation.protocol.items():
        logger.info(f"{key}: {'; '.join(value) if isinstance(value, list) else value}")
    logger.info(f"Saved as {evaluation.path}")
    return JobResult(evaluation.run, evaluation.metrics)
