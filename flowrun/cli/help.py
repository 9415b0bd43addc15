"""`--help` and the reference page, built from the config files and their comments."""

import re
import textwrap
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from flowrun.config.compose import MISSING_VALUE, Composer, get_choices, get_composer
from flowrun.config.instantiate import get_packaged_config_directory
from flowrun.config.overrides import Overrides
from flowrun.pipelines.composition import find_parent, get_implied_arguments
from flowrun.runs.formatting import format_table

COMMANDS = (
    "train",
    "reflow",
    "distill",
    "chain",
    "sample",
    "score",
    "transport",
    "edit",
    "interpolate",
    "evaluate",
    "runs",
    "report",
    "figure",
    "animate",
    "export",
    "import",
    "fetch",
)
FLAGS = """\
Flags:
  -m, --multirun    Sweep over comma-separated values, as in seed=0,1,2.
  -j N              Sweep with N parallel jobs, which share the cores and the GPUs.
  --cfg job         Print the composed config and exit.
  --config-dir DIR  Search DIR for YAML files before the packaged ones."""
LINE_WIDTH = 110


@dataclass(frozen=True)
class OptionHelp:
    key: str
    default: str
    description: str


def read_header(config_path: str) -> list[str]:
    """Return the comment at the top of a packaged file: a summary, then any examples."""
    lines = (get_packaged_config_directory() / f"{config_path}.yaml").read_text(encoding="utf-8").splitlines()
    comments = []
    for line in lines:
        if not line.startswith("#"):
            break
        if not line.startswith("# @package"):
            comments.append(line[2:])
    return comments


def iter_descriptions(path: Path, package: str) -> Iterator[tuple[str, str]]:
    """Yield the dotted key and the trailing comment of each option in the YAML file at `path`."""
    parents: dict[int, str] = {}
    for line in path.read_text(encoding="utf-8").splitlines():
        match = re.fullmatch(r"( *)(\w+):.*?(?:  # (.*))?", line)
        if match:
            indent, name, comment = match.groups()
            parents = {depth: parent for depth, parent in parents.items() if depth < len(indent)}
            parents[len(indent)] = name
            if comment:
                yield ".".join(filter(None, [package, *parents.values()])), comment


def format_default(value: Any) -> str:
    if value == MISSING_VALUE:
        return "(required)"
    if isinstance(value, str):
        return value or "''"
    return yaml.safe_dump([value], default_flow_style=True, width=10**6).strip()[1:-1].replace(", ", ",")


def list_options(composer: Composer, arguments: list[str]) -> list[OptionHelp]:
    """Return every option of the config that `arguments` compose, with its current value."""
    composed = composer.load_config(arguments)
    descriptions: dict[str, str] = {}
    for path, package in composer.list_config_files(composed, arguments):
        descriptions.update(iter_descriptions(path, package))
    values = composer.list_values(composed)
    return [
        OptionHelp(key, format_default(values[key]), descriptions.get(key, ""))
        for key in sorted(values, key=lambda key: "." in key)
        if not key.endswith("_target_")
    ]


def format_groups(composer: Composer, arguments: list[str]) -> list[str]:
    lines = []
    for group, current in sorted(get_choices(composer.load_config(arguments)).items()):
        choices = [f"[{choice}]" if choice == current else choice for choice in composer.list_choices(group)]
        if len(choices) > 1:
            lines.append(
                textwrap.fill(
                    f"{group}: {', '.join(choices)}",
                    LINE_WIDTH,
                    initial_indent="  ",
                    subsequent_indent=" " * 6,
                )
            )
    return (
        ["\n".join(["Groups, selected as group=choice (the current choice is in brackets):", *lines])]
        if lines
        else []
    )


def format_overview(config_dir: str | None) -> str:
    commands = format_table([(f"  {command}", read_header(command)[0]) for command in COMMANDS])
    examples = "\n".join(line for command in COMMANDS for line in read_header(command)[2:3])
    sections = [
        "Usage: flowrun COMMAND [key=value ...]",
        commands,
        f"Examples:\n{examples}",
        *format_groups(get_composer("train", config_dir), []),
        FLAGS,
        "`flowrun COMMAND --help` lists the options of a command.",
    ]
    return "\n\n".join(sections)


def format_command_help(command: str, overrides: Overrides) -> str:
    """Return the help of `command`, with the options of the choices that `overrides` select."""
    composer = get_composer(command, overrides.config_dir)
    arguments = composer.get_arguments(
        overrides, get_implied_arguments(command, overrides, find_parent(command, overrides))
    )
    lines = ["Options:"]
    for option in list_options(composer, arguments):
        setting = f"  {option.key}={option.default}"
        wrapped = textwrap.fill(
            option.description, LINE_WIDTH, initial_indent=" " * 34, subsequent_indent=" " * 34
        )
        lines.append(setting + wrapped[len(setting) :] if len(setting) < 33 else f"{setting}\n{wrapped}")
    return "\n\n".join(
        ["\n".join(read_header(command)), "\n".join(lines), *format_groups(composer, arguments), FLAGS]
    )
