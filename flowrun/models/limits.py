"""The limit on the size of a model, which is checked before any memory is allocated."""

from flowrun.core.errors import ConfigError

MAX_PARAMETERS = 2 * 10**9


def check_parameter_count(count: int, options: str) -> None:
    """Raise a `ConfigError` that names `options` if the estimated parameter `count` exceeds the limit."""
    if count > MAX_PARAMETERS:
        raise ConfigError(f"{options} give about {count:,} parameters, and the limit is {MAX_PARAMETERS:,}.")
