"""Runs as rows of fields: filtering them, and arranging them as a tree."""

import operator
import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Self

from flowrun.core.errors import ConfigError, UserError, suggest_choice
from flowrun.core.types import flatten_config
from flowrun.runs.directory import RunDirectory

LISTED_FIELDS = ("command", "model", "dataset_name", "parent", "step", "seconds", "validation")
OPERATORS = {
    "=": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}


class RunSummary:
    """The fields of one run. A run with a corrupt file has the status "unreadable".

    `record` has the name, the status, the listed manifest fields and the `metrics`. The config is read only
    if `config_values` or `fields` is used.
    """

    def __init__(self, run: RunDirectory) -> None:
        self.run = run
        self.record: dict[str, Any] = {"name": run.name, "status": "unreadable"}
        self.metrics: dict[str, Any] = {}
        with suppress(UserError, OSError):
            self.record |= {"stale": run.is_stale()}
            self.record |= {key: getattr(run.manifest, key) for key in LISTED_FIELDS}
            status = run.get_status()
            if status == "finished":
                self.metrics = run.read_metrics()
            self.record |= self.metrics | self.record | {"status": status}  # no metric replaces a field

    @cached_property
    def config_values(self) -> dict[str, Any]:
        with suppress(UserError, OSError, RecursionError):
            return flatten_config(self.run.config)
        return {}

    @cached_property
    def fields(self) -> dict[str, Any]:
        return self.record | self.config_values

    @cached_property
    def real_path(self) -> str:
        """The key of the run. Runs in different directories may have the same name."""
        return os.path.realpath(self.run.path)

    @cached_property
    def parent_path(self) -> str | None:
        parent = self.record.get("parent")
        if parent is not None:
            with suppress(ValueError):  # the path has a null byte or a surrogate
                return os.path.realpath(os.path.join(os.path.dirname(self.real_path), parent))
        return None

    def __getitem__(self, key: str) -> Any:
        return self.record[key] if key in self.record else self.fields.get(key)


def format_value(value: Any) -> str:
    """Return `value` as it is written in an override."""
    return {"None": "null", "True": "true", "False": "false"}.get(str(value), str(value))


@dataclass(frozen=True)
class Filter:
    """A comparison of one field with a constant, such as kl<0.01."""

    key: str
    symbol: str
    operand: str

    @classmethod
    def parse(cls, text: str) -> Self:
        match = re.fullmatch(r"\s*([\w.]+)\s*(!=|<=?|>=?|=)\s*(.*?)\s*", text)
        if match is None:
            raise ConfigError(f"'{text}' is not a comparison. Write them as in 'where=[model=cnf,kl<0.01]'.")
        return cls(*match.groups())

    def matches(self, summary: RunSummary) -> bool:
        value = summary[self.key]
        compare = OPERATORS[self.symbol]
        if type(value) in (int, float):
            with suppress(ValueError):
                return compare(value, float(self.operand))
        return self.symbol in ("=", "!=") and compare(format_value(value), self.operand)


def check_field_names(names: Iterable[str], summaries: list[RunSummary]) -> None:
    """Raise a `ConfigError` for the first of `names` that no run has."""
    for name in names:
        if not any(name in summary.record or name in summary.fields for summary in summaries):
            valid_names = {field for summary in summaries for field in summary.fields}
            raise ConfigError(f"No run has an option or metric '{name}'. {suggest_choice(name, valid_names)}")


def filter_runs(summaries: list[RunSummary], where: list[str]) -> list[RunSummary]:
    """Return the runs that satisfy every comparison in `where`."""
    filters = [Filter.parse(text) for text in where]
    check_field_names((run_filter.key for run_filter in filters), summaries)
    return [summary for summary in summaries if all(run_filter.matches(summary) for run_filter in filters)]


def add_relatives(selected: list[RunSummary], output_dir: str) -> list[RunSummary]:
    """Return `selected`, their descendants beside them or under `output_dir`, and their ancestors."""
    by_path = {summary.real_path: summary for summary in selected}
    children = defaultdict(list)
    for directory in sorted({os.path.realpath(output_dir), *map(os.path.dirname, by_path)}):
        for summary in map(RunSummary, RunDirectory.list_all(directory)):
            children[summary.parent_path].append(summary)
    queue = list(selected)
    for summary in queue:
        for child in children[summary.real_path]:
            if child.real_path not in by_path:
                by_path[child.real_path] = child
                queue.append(child)
    for summary in queue:
        path = summary.parent_path
        if path is not None and path not in by_path and RunDirectory(Path(path)).exists:
            by_path[path] = RunSummary(RunDirectory(Path(path)))
            queue.append(by_path[path])
    return queue


def walk_tree(summaries: list[RunSummary]) -> Iterator[tuple[str, RunSummary]]:
    """Yield each run after its parent, with the tree-drawing prefix of its name."""
    unvisited = set(summaries)
    paths = {summary.real_path for summary in summaries}
    children = defaultdict(list)
    for summary in summaries:
        children[summary.parent_path if summary.parent_path in paths else None].append(summary)

    def visit(summary: RunSummary, prefix: str, indent: str) -> Iterator[tuple[str, RunSummary]]:
        if summary not in unvisited:
            return
        unvisited.remove(summary)
        yield prefix, summary
        siblings = children[summary.real_path]
        for child in siblings:
            if child is siblings[-1]:
                yield from visit(child, indent + "└─ ", indent + "   ")
            else:
                yield from visit(child, indent + "├─ ", indent + "│  ")

    for summary in children[None] + summaries:  # renamed directories can form a cycle, which has no root
        yield from visit(summary, "", "")
