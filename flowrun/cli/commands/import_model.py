"""Import a pretrained model as a run."""

from flowrun.cli.jobs import Job, JobResult
from flowrun.pipelines.import_model import import_run


def main(job: Job) -> JobResult:
    run = import_run(job.composition, job.dry_run)
    if not job.dry_run:
        print(run.path)
    return JobResult(run)
