"""Validation of options against the annotations of the parameters that receive them."""

import inspect
import re
from collections.abc import Callable, Iterable
from typing import Any

import msgspec

from flowrun.core.errors import ConfigError, suggest_choice
from flowrun.core.types import Config, OptionGroup


def is_option_group(annotation: Any) -> bool:
    return inspect.isclass(annotation) and issubclass(annotation, OptionGroup)


def get_named_parameters(function: Callable[..., Any]) -> dict[str, inspect.Parameter]:
    """Return the parameters of `function`, without *args and **kwargs."""
    variadic = (inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD)
    parameters = inspect.signature(function).parameters
    return {name: parameter for name, parameter in parameters.items() if parameter.kind not in variadic}


def get_option_parameters(function: Callable[..., Any]) -> dict[str, inspect.Parameter]:
    """Return the named parameters of `function`, with each `OptionGroup` replaced by its fields."""
    parameters = {}
    for name, parameter in get_named_parameters(function).items():
        if is_option_group(parameter.annotation):
            parameters.update(get_option_parameters(parameter.annotation))
        else:
            parameters[name] = parameter
    return parameters


def convert_option(value: Any, annotation: Any, key: str) -> Any:
    """Return `value` converted to `annotation`. `key` names the option in the error message."""
    if annotation is inspect.Parameter.empty or isinstance(annotation, str) or callable(value):
        return value
    if getattr(value, "ndim", None) == 0:  # a NumPy or torch scalar
        value = value.item()
    try:
        return msgspec.convert(value, annotation, strict=False)
    except msgspec.ValidationError as error:
        choices = re.findall(r"'(\w+)'", str(annotation)) if "enum" in str(error) else []
        reason = suggest_choice(str(value), choices) if choices else f"{str(error).replace('`', '')}."
        raise ConfigError(f"{key}={value} is not valid. {reason}") from None


def validate_options(
    function: Callable[..., Any], options: Config, prefix: str = "", internal: Iterable[str] = ()
) -> Config:
    """Return `options`, each converted to the annotation of its parameter in `function`.

    Error messages put `prefix` before option names, and do not suggest the `internal` parameters.
    """
    parameters = get_option_parameters(function)
    kinds = [parameter.kind for parameter in inspect.signature(function).parameters.values()]
    arguments = {}
    for name, value in options.items():
        key = f"{prefix}{name}"
        if name in parameters:
            arguments[name] = convert_option(value, parameters[name].annotation, key)
        elif inspect.Parameter.VAR_KEYWORD in kinds:
            arguments[name] = value
        else:
            valid_keys = [f"{prefix}{other}" for other in parameters if other not in internal]
            raise ConfigError(f"There is no option '{key}'. {suggest_choice(key, valid_keys)}")
    return arguments


def call_with_options(
    function: Callable[..., Any], options: Config, prefix: str = "", /, **context: Any
) -> Any:
    """Call `function` with the validated `options`, and with each `context` value that it names."""
    parameters = get_option_parameters(function)
    arguments = {name: value for name, value in context.items() if name in parameters}
    arguments |= validate_options(function, options, prefix, context)
    for name, parameter in parameters.items():
        if parameter.default is parameter.empty and name not in arguments:
            raise ConfigError(f"'{prefix}{name}' is required and has no value. Check the group choices.")
    return function(**bundle_option_groups(function, arguments))


def bundle_option_groups(function: Callable[..., Any], arguments: Config) -> Config:
    """Return the flat `arguments`, with the fields of each `OptionGroup` parameter made an instance."""
    bundled = dict(arguments)
    for name, parameter in get_named_parameters(function).items():
        group = parameter.annotation
        if is_option_group(group):
            fields = {key: bundled.pop(key) for key in get_option_parameters(group) if key in bundled}
            bundled[name] = group(**bundle_option_groups(group, fields))
    return bundled
