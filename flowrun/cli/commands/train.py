"""Fit a flow to data or to an energy."""

from flowrun.cli.jobs import Job, JobResult
from flowrun.pipelines.train import train_run


def main(job: Job) -> JobResult:
    run = train_run(job.composition, job.dry_run)
    if not job.dry_run:
        print(run.path)
    return JobResult(run)
