"""Distill a rectified flow into a generator of a few steps."""

from flowrun.cli.jobs import Job, JobResult
from flowrun.pipelines.reflow import distill_run


def main(job: Job) -> JobResult:
    run = distill_run(job.composition, job.dry_run)
    if not job.dry_run:
        print(run.path)
    return JobResult(run)
