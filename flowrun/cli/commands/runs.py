"""List the runs."""

from pathlib import Path
from typing import Any

from flowrun.cli.output_paths import guard_output
from flowrun.core.errors import OutputError
from flowrun.core.files import write_json
from flowrun.core.logging import logger
from flowrun.runs.directory import RunDirectory
from flowrun.runs.formatting import format_table
from flowrun.runs.metric_specs import select_headline_metrics
from flowrun.runs.query import Filter, RunSummary, check_field_names, filter_runs, format_value, walk_tree


def main(
    where: list[str],
    sort: str | None,
    show: list[str],
    out: str | None,
    overwrite: bool,
    output_dir: str,
    device: str,
) -> None:
    if out and not out.lower().endswith((".csv", ".json")):
        raise OutputError(f"out={out} must end in .csv or .json.")
    filter_keys = [Filter.parse(text).key for text in where]
    sort_key = (sort or "").removeprefix("-")
    all_summaries = [RunSummary(run) for run in RunDirectory.list_all(output_dir)]
    if not all_summaries:
        return logger.warning(f"There are no runs under {output_dir}. Create one with `flowrun train`.")
    field_names = list(dict.fromkeys(filter(None, [*filter_keys, sort_key, *show])))
    check_field_names(field_names, all_summaries)
    summaries = filter_runs(all_summaries, where)
    if sort:
        summaries = sort_runs(summaries, sort_key, descending=sort.startswith("-"))
    if out:
        data_paths = {summary[key] for summary in all_summaries for key in ("data.path", "source.path")}
        with guard_output(
            Path(out), overwrite, [path for path in data_paths if isinstance(path, str)]
        ) as path:
            save_fields(path, [summary.fields for summary in summaries])
        return print(out)
    extra_names = [name for name in field_names if name not in ("name", "status", "step")]
    prefixed = [("", summary) for summary in summaries] if sort else walk_tree(summaries)
    rows = [format_row(prefix, summary, extra_names) for prefix, summary in prefixed]
    print(format_table([["RUN", "STATUS", "STEP", *extra_names, "RESULT"], *rows]))


def sort_runs(summaries: list[RunSummary], key: str, descending: bool) -> list[RunSummary]:
    """Sort by the field `key`, with numbers before text, and the runs without that field last."""

    def get_sort_key(summary: RunSummary) -> tuple[bool, Any]:
        value = summary[key]
        return (False, value) if isinstance(value, int | float) else (True, str(value))

    with_value = [summary for summary in summaries if summary[key] is not None]
    return sorted(with_value, key=get_sort_key, reverse=descending) + [s for s in summaries if s[key] is None]


def format_row(prefix: str, summary: RunSummary, extra_names: list[str]) -> list[str]:
    record = summary.record
    status = record["status"] + (", stale" if record.get("stale") else "")
    extra_values = [summary[name] for name in extra_names]
    extra_cells = [
        f"{value:.4g}" if isinstance(value, float) else format_value(value) for value in extra_values
    ]
    result = ", ".join(
        f"{name} {value:.4g}" for name, value in select_headline_metrics(summary.metrics).items()
    )
    return [prefix + summary.run.name, status, str(record.get("step") or 0), *extra_cells, result]


def save_fields(path: Path, rows: list[dict[str, Any]]) -> None:
    if path.suffix.lower() == ".json":
        return write_json(path, rows)
    import polars as pl  # slow to import

    from flowrun.core.table_writer import write_table

    names = dict.fromkeys(name for row in rows for name in row) or ["name"]
    cells = {
        name: [None if row.get(name) is None else format_value(row[name]) for row in rows] for name in names
    }
    write_table(path, [pl.DataFrame(cells, schema=dict.fromkeys(names, pl.String))])
