"""Straighten a rectified flow by fitting the next one to its pairs."""

from flowrun.cli.jobs import Job, JobResult
from flowrun.pipelines.reflow import reflow_run


def main(job: Job) -> JobResult:
    runs = reflow_run(job.composition, job.dry_run)
    if not job.dry_run:
        print(*(run.path for run in runs), sep="\n")
    return JobResult(runs[-1])
