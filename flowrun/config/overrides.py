"""Overrides from the command line or from Python, and their quoting in Hydra's grammar."""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

from hydra.core.override_parser.types import Quote, QuotedString

from flowrun.core.errors import ConfigError

TEXT_KEY = re.compile(
    r"\+*(run|name|input|given|sort|out|output_dir|from|label|inception_weights|translation"
    r"|(data|source)\.(path|root|label|sheet))"
)
TEXT_LIST_KEY = re.compile(
    r"\+*((data|source)\.(classes|columns|exclude|condition|categorical|discrete|grid|bounds|warp|missing|suffixes)"
    r"|runs|where|show|what|labelled|shifted)"
)


@dataclass(frozen=True)
class Overrides:
    """What the user sets for one command.

    `arguments` are in Hydra's grammar. `values` maps options and groups to Python values, which are never
    parsed or interpolated and take precedence. `config_dir` is searched before the packaged configs.
    """

    arguments: Sequence[str] = ()
    values: Mapping[str, Any] = field(default_factory=dict)
    config_dir: str | None = None

    def get_choice(self, group: str) -> str | None:
        """Return the choice for `group`, or None if the user made none."""
        if group in self.values:
            return self.values[group]
        choices = [item.partition("=")[2] for item in self.arguments if item.startswith(f"{group}=")]
        return choices[-1] if choices else None

    def with_values(self, values: Mapping[str, Any]) -> Self:
        return replace(self, values={**self.values, **values})

    def with_defaults(self, values: Mapping[str, Any]) -> Self:
        """Return a copy that also has each of `values` whose key is not already set."""
        keys = {argument.partition("=")[0].lstrip("+") for argument in self.arguments}
        defaults = {key: value for key, value in values.items() if key not in keys}
        return replace(self, values={**defaults, **self.values})


def quote_text(text: str) -> str:
    """Return `text` as a string literal of Hydra's grammar. Interpolations in it still apply."""
    return QuotedString(text, Quote.single).with_quotes()


def has_interpolation(text: str) -> bool:
    """Return whether `text` has a `${` that no backslash escapes."""
    return re.search(r"(?<!\\)(\\\\)*\$\{", text) is not None


def escape_interpolations(value: Any) -> Any:
    """Return `value` with each `${` escaped, so that OmegaConf resolves it to itself."""
    if isinstance(value, os.PathLike):
        value = os.fspath(value)
    if isinstance(value, str):
        return re.sub(r"(\\*)\$\{", r"\1\1\\${", value)
    if isinstance(value, Mapping):
        return {key: escape_interpolations(item) for key, item in value.items()}
    if hasattr(value, "tolist"):  # a NumPy or torch value, or a pandas index
        return escape_interpolations(value.tolist())
    if isinstance(value, list | tuple):
        return [escape_interpolations(item) for item in value]
    return value


def quote_override(argument: str, is_sweep: bool) -> str:
    """Quote the paths and names in `argument`, which Hydra would reject, split or read as numbers."""
    key, separator, value = argument.partition("=")
    if not separator and not key.startswith("~"):
        raise ConfigError(f"'{argument}' is not an option. Write options as key=value, as in run={argument}.")
    if value.startswith(("'", '"')) or value == "null":
        return argument
    if TEXT_LIST_KEY.fullmatch(key) and not re.search(r"""[\[,]\s*['"]|\],""", value):
        items = value.removeprefix("[").removesuffix("]").split(",")
        return f"{key}=[{','.join(quote_text(item.strip()) for item in items if item)}]"
    if not TEXT_KEY.fullmatch(key):
        return argument
    is_single = not is_sweep or os.path.exists(os.path.expanduser(value))
    items = [value] if is_single else value.split(",")
    return f"{key}={','.join(quote_text(os.path.expanduser(item)) for item in items)}"
