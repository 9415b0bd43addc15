"""Construction of objects from config nodes that have a `_target_`."""

import os
import pkgutil
import re
import sys
from collections.abc import Iterator
from functools import cache, partial
from importlib.resources import files
from pathlib import Path
from typing import Any

from flowrun.core.errors import ConfigError, UntrustedRunError
from flowrun.core.types import Config
from flowrun.core.validation import call_with_options


def get_packaged_config_directory() -> Path:
    return Path(str(files("flowrun.conf")))


@cache
def get_builtin_targets() -> dict[str, str]:
    """Return the full name of each component in the packaged configs, by its class name."""
    texts = [path.read_text(encoding="utf-8") for path in get_packaged_config_directory().rglob("*.yaml")]
    targets = re.findall(r"_target_: (flowrun\.\S+)", "\n".join(texts))
    return {target.rpartition(".")[2]: target for target in targets}


def find_builtin_target(target: str) -> str | None:
    """Return the current full name of the built-in component `target`, or None for any other code.

    Only the class name counts, so a stored run still opens after a module has moved.
    """
    return get_builtin_targets().get(target.rpartition(".")[2]) if target.startswith("flowrun.") else None


def iter_targets(node: Any) -> Iterator[str]:
    if isinstance(node, dict) and "_target_" in node:
        yield str(node["_target_"])
    if isinstance(node, dict | list):
        for child in node.values() if isinstance(node, dict) else node:
            yield from iter_targets(child)


def check_trust(config: Config, trust: bool) -> None:
    """Unless `trust` is true, reject a stored `config` that would import code other than flowrun's."""
    external = sorted({target for target in iter_targets(config) if find_builtin_target(target) is None})
    if external and not trust:
        raise UntrustedRunError(
            f"This run names code that is not part of flowrun: {', '.join(external)}. "
            "If you trust it, pass trust=true (in Python, trust=True)."
        )


def resolve_target(node: Any, key: str) -> Any:
    """Return the class or function that `node` names. User modules may be in the working directory."""
    target = node.get("_target_") if isinstance(node, dict) else None
    if not isinstance(target, str):
        raise ConfigError(f"'{key}' requires a _target_ that names a class. See `flowrun train --help`.")
    builtin_target = find_builtin_target(target)
    if builtin_target is not None:
        return pkgutil.resolve_name(builtin_target)
    working_directory = os.getcwd()
    is_on_path = working_directory in sys.path
    if not is_on_path:
        sys.path.append(working_directory)
    try:
        return pkgutil.resolve_name(target)
    except (ImportError, AttributeError, ValueError) as error:
        raise ConfigError(
            f"Cannot import {target} for '{key}': {error}. "
            "Put its module in the working directory or on PYTHONPATH."
        ) from error
    finally:
        if not is_on_path:
            sys.path.remove(working_directory)


def instantiate(node: Any, key: str, /, **context: Any) -> Any:
    """Build `node` and any nodes nested in it, passing each `context` value that the constructor names.

    Unlike Hydra's function, this validates the options and never interpolates strings.
    """
    function = resolve_target(node, key)
    options = {
        name: instantiate_nested(value, f"{key}.{name}") for name, value in node.items() if name != "_target_"
    }
    if options.pop("_partial_", False):
        return partial(function, **options)
    return call_with_options(function, options, f"{key}.", **context)


def instantiate_nested(value: Any, key: str) -> Any:
    if isinstance(value, list):
        return [instantiate_nested(item, key) for item in value]
    return instantiate(value, key) if isinstance(value, dict) and "_target_" in value else value
