"""Train, reflow, distill and evaluate as one job."""

from flowrun.cli.commands.evaluate import print_evaluation
from flowrun.cli.jobs import Job, JobResult
from flowrun.pipelines.chain import run_chain


def main(job: Job) -> JobResult | None:
    overrides = job.overrides.with_values({"device": "cpu"}) if job.dry_run else job.overrides
    return print_evaluation(run_chain(overrides, job.dry_run, lambda run: print(run.path, flush=True)))
