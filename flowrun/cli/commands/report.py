"""Compare runs on one HTML page."""

from pathlib import Path

from flowrun.cli.output_paths import guard_output
from flowrun.core.errors import ConfigError, OutputError, RunNotFoundError
from flowrun.core.files import open_atomic
from flowrun.reporting.html.run_content import count_content_bytes
from flowrun.runs.directory import RunDirectory
from flowrun.runs.query import RunSummary, add_relatives, filter_runs

MAX_RUNS = 100
MAX_BYTES = 100 * 10**6
GENERATOR_TAG = b'<meta name="generator" content="flowrun report">'
GENERATOR_TAG_SEARCH_BYTES = 1000
SELECTION_HINT = "Select fewer with runs=[a,b] or where="


def main(
    runs: list[str],
    where: list[str],
    chains: bool,
    pictures: bool,
    out: str | None,
    overwrite: bool,
    output_dir: str,
    device: str,
) -> None:
    path = Path(output_dir, "report.html") if out is None else Path(out)
    if path.suffix.lower() != ".html" or path.is_dir():
        raise OutputError(f"out={path} must be a file whose name ends in .html.")
    with guard_output(path, overwrite or is_report(path)):
        summaries = select_runs(runs, where, output_dir)
        check_report_size(summaries, pictures, SELECTION_HINT)
        if chains:
            summaries = add_relatives(summaries, output_dir)
            check_report_size(summaries, pictures, f"{SELECTION_HINT}, or pass chains=false")

        from flowrun.reporting.html.page import render_page  # matplotlib is slow to import

        page = render_page(summaries, pictures)
        with open_atomic(path) as file:
            file.write(page.encode(errors="replace"))  # a directory's name may not be valid Unicode
    print(path)


def is_report(path: Path) -> bool:
    """Return whether `path` is a page that this command wrote, in any release and on any machine."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return GENERATOR_TAG in file.read(GENERATOR_TAG_SEARCH_BYTES)


def select_runs(references: list[str], where: list[str], output_dir: str) -> list[RunSummary]:
    """Return the runs in `references`, by default all under `output_dir`, that satisfy `where`."""
    runs = [RunDirectory.find(reference, output_dir) for reference in references]
    runs = runs or RunDirectory.list_all(output_dir)
    if not runs:
        raise RunNotFoundError(
            f"There are no runs under {output_dir}. Create one with `flowrun train`, or set output_dir=."
        )
    summaries_by_path = {summary.real_path: summary for summary in map(RunSummary, runs)}
    summaries = filter_runs(list(summaries_by_path.values()), where)
    if not summaries:
        raise RunNotFoundError(f"No run matches {' and '.join(where)}. `flowrun runs` lists all of them.")
    return summaries


def check_report_size(summaries: list[RunSummary], include_plots: bool, hint: str) -> None:
    """Raise a `ConfigError` that ends with `hint` if the page would exceed `MAX_RUNS` or `MAX_BYTES`."""
    if len(summaries) > MAX_RUNS:
        raise ConfigError(f"A report holds up to {MAX_RUNS} runs, got {len(summaries):,}. {hint}.")
    byte_count = sum(count_content_bytes(summary.run, include_plots) for summary in summaries)
    if byte_count > MAX_BYTES:
        if include_plots:
            hint += ", or pass pictures=false"
        raise ConfigError(
            f"A report holds up to {MAX_BYTES / 1e6:,.0f} MB of plots and loss histories, and these runs "
            f"have {byte_count / 1e6:,.0f} MB. {hint}."
        )
