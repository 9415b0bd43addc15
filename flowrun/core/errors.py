"""Exceptions that the command line reports in one line, and helpers that format their messages."""

import difflib
import importlib
from collections.abc import Iterable
from typing import Any

MAX_LISTED_CHOICES = 20


class UserError(ValueError):
    """The base class of errors that the user can correct. The message names the cause and the fix."""


class ConfigError(UserError):
    """An option is unknown, out of range, or incompatible with another option."""


class DataError(UserError):
    """Input data is missing, unreadable, ambiguous or of the wrong shape."""


class DataChangedError(DataError):
    """The data differs from the data that a run was trained on."""


class OutputError(UserError):
    """An output cannot be written, or writing it would replace a file that must be kept."""


class UnsupportedOperationError(UserError):
    """The flow does not support the operation, such as `log_prob` of a distilled model."""


class MissingDependencyError(UserError):
    """An optional library or a pretrained model is not available."""


class RunNotFoundError(UserError):
    """No run has the given name or path."""


class RunConflictError(UserError):
    """The state of an existing run conflicts with the request."""


class CorruptRunError(UserError):
    """A file of a run is missing or corrupt."""


class UntrustedRunError(UserError):
    """A run's config names code outside flowrun, and `trust` is false."""


class DivergenceError(UserError):
    """A loss or an ODE solve is not finite, or a solve cannot meet its tolerance."""


class StepLimitError(DivergenceError):
    """An adaptive training solve took more than `solver.max_steps` steps."""


def import_optional(module: str, extra: str) -> Any:
    """Import and return `module`, which flowrun's optional `extra` installs."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise MissingDependencyError(
            f"This requires {error.name or module}, from the '{extra}' extra. "
            f"In flowrun's checkout, run: pip install '.[{extra}]'"
        ) from error


def format_choices(choices: Iterable[str]) -> str:
    """Return a sentence that lists the valid `choices`."""
    ordered = sorted(choices)
    if not ordered:
        return "There are no valid choices."
    ending = ", ..." if len(ordered) > MAX_LISTED_CHOICES else "."
    return f"Choose from: {', '.join(ordered[:MAX_LISTED_CHOICES])}{ending}"


def suggest_choice(value: str, choices: Iterable[str]) -> str:
    """Return a sentence that names the choice closest to `value`, or lists `choices` if none is close."""
    ordered = sorted(choices)
    matches = difflib.get_close_matches(value, ordered, n=1)
    return f"Did you mean '{matches[0]}'?" if matches else format_choices(ordered)


def reject_options(reason: str, **options: object) -> None:
    """Raise a `ConfigError` for the first of `options` whose value is not None."""
    for name, value in options.items():
        if value is not None:
            raise ConfigError(f"{name}={value} {reason}. Remove the option.")
