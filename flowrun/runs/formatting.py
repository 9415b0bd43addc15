"""Plain-text tables of runs and metrics."""

import re
from collections import defaultdict
from collections.abc import Sequence

from flowrun.core.types import Metrics
from flowrun.runs.metric_specs import get_unit


def format_table(rows: Sequence[Sequence[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)


def format_metrics(metrics: Metrics) -> str:
    """Return one metric a line, with its standard error and unit, then those for each step count."""
    rows = []
    by_step_count = defaultdict[str, dict[str, str]](dict)
    for name, value in metrics.items():
        match = re.fullmatch(r"(\w+)_at_(\d+)", name)
        if match:
            by_step_count[match[1]][match[2]] = f"{value:.3g}"
        elif not name.endswith("_error"):
            text = str(value) if isinstance(value, int) else f"{value:.5g}"
            if f"{name}_error" in metrics:
                text += f" ± {metrics[f'{name}_error']:.2g}"
            rows.append((name, text, get_unit(name)))
    if not by_step_count:
        return format_table(rows)
    header = ["Euler steps", *next(iter(by_step_count.values()))]
    step_rows = [[name, *values.values()] for name, values in by_step_count.items()]
    return f"{format_table(rows)}\n\n{format_table([header, *step_rows])}"
