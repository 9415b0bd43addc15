"""Rendering of the comparison page: its tables and galleries, and the template that shows them."""

import base64
import hashlib
import math
from collections import Counter, defaultdict
from dataclasses import dataclass
from importlib.metadata import version
from importlib.resources import files
from statistics import mode
from typing import Any

import jinja2

from flowrun.reporting.html.charts import create_loss_charts
from flowrun.reporting.html.run_content import RunContent
from flowrun.runs.metric_specs import HEADLINE_METRICS, get_unit, select_headline_metrics
from flowrun.runs.query import RunSummary, format_value, walk_tree


@dataclass(frozen=True)
class MetricRow:
    label: str
    note: str
    metrics: dict[str, Any]


@dataclass(frozen=True)
class GalleryItem:
    label: str
    note: str
    url: str


def render_page(summaries: list[RunSummary], include_plots: bool) -> str:
    """Return the self-contained HTML page that compares the runs in `summaries`."""
    contents = read_contents(summaries, include_plots)
    configs = {content.label: content.options for content in contents if content.options}
    script = (files(__package__) / "templates" / "page.js").read_text(encoding="utf-8")
    template = create_environment().get_template("page.html")
    return template.render(
        version=version("flowrun"),
        contents=contents,
        metric_rows=[MetricRow(content.label, "", content.summary.metrics) for content in contents],
        evaluation_rows=list_evaluation_rows(contents),
        config_labels=list(configs),
        config_differences=find_config_differences(configs),
        charts=create_loss_charts(contents),
        galleries=group_plots(contents),
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )


def create_environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "format_cell": format_cell,
        "get_unit": get_unit,
        "list_metric_columns": list_metric_columns,
        "mode": mode,
        "select_headline_metrics": select_headline_metrics,
    }
    environment.tests["finite_number"] = is_finite_number
    return environment


def read_contents(summaries: list[RunSummary], include_plots: bool) -> list[RunContent]:
    """Read each run, with parents before their children. Runs that share a name are labeled by path."""
    name_counts = Counter(summary.run.name for summary in summaries)
    contents = []
    for tree_prefix, summary in walk_tree(summaries):
        run = summary.run
        label = run.name if name_counts[run.name] == 1 else str(run.path)
        contents.append(RunContent(summary, label, tree_prefix, include_plots))
    return contents


def is_finite_number(value: Any) -> bool:
    return type(value) is int or (type(value) is float and math.isfinite(value))


def format_cell(value: Any, digits: int = 4) -> str:
    """Return `value` as the text of a table cell. A float has at least `digits` significant digits."""
    if value is None:
        return ""
    if type(value) is int:
        return f"{value:,}"
    if isinstance(value, float):
        return f"{value:,.0f}" if 10**digits <= abs(value) < 1e9 else f"{value:.{digits}g}"
    return format_value(value)


def list_evaluation_rows(contents: list[RunContent]) -> list[MetricRow]:
    rows = []
    for content in contents:
        for evaluation in content.evaluations:
            note = f"{evaluation.name}, of earlier weights" if evaluation.is_outdated else evaluation.name
            rows.append(MetricRow(content.label, note, evaluation.metrics))
    return rows


def list_metric_columns(rows: list[MetricRow]) -> list[str]:
    """Return the numeric metrics of `rows`, headlines first. A standard error shares its metric's column."""
    names = dict.fromkeys(
        name for row in rows for name, value in row.metrics.items() if is_finite_number(value)
    )
    error_names = {f"{name}_error" for name in names}
    ordered = dict.fromkeys([*(name for name in HEADLINE_METRICS if name in names), *names])
    # A name such as marginal_distance[age] is of one run's worst column, so runs rarely share it.
    return [name for name in ordered if name not in error_names and "[" not in name]


def find_config_differences(configs: dict[str, dict[str, str]]) -> dict[str, dict[str, str]]:
    """Return each option that differs among the flat `configs`, with its value by run label.

    An option that differs only because some runs lack it comes last. A `_target_` shows as its class name.
    """
    values_by_key = defaultdict[str, dict[str, str]](dict)
    for label, config in configs.items():
        for key, text in config.items():
            if key.endswith("._target_"):
                values_by_key[key.removesuffix("._target_")][label] = text.rpartition(".")[2]
            else:
                values_by_key[key][label] = text
    keys = [
        key
        for key, values in values_by_key.items()
        if len({values.get(label, "null") for label in configs}) > 1
    ]
    keys.sort(key=lambda key: (len(set(values_by_key[key].values())) == 1, key))
    return {key: values_by_key[key] for key in keys}


def group_plots(contents: list[RunContent]) -> dict[str, list[GalleryItem]]:
    """Return the plots of all runs by kind, with the samples first and the plots of `evaluate` last."""
    galleries = defaultdict(list)
    for content in contents:
        for path, url in content.plot_urls.items():
            if path.parent.name == "plots":
                galleries[path.stem].append(GalleryItem(content.label, "", url))
            else:
                galleries[path.parent.name].append(GalleryItem(content.label, path.stem, url))
    kinds = sorted(galleries, key=lambda kind: (kind != "samples", kind == "eval", kind))
    return {kind: galleries[kind] for kind in kinds}
