"""Selection of the transform that suits a data set: fitting a new one, or restoring a stored one."""

from typing import Any

from flowrun.core.errors import ConfigError
from flowrun.data.distributions import Distribution
from flowrun.data.images.dataset import get_image_transform
from flowrun.data.images.transform import ImageTransform
from flowrun.data.tables.fitting import align_source_columns, fit_table_transform
from flowrun.data.tables.transform import TableTransform
from flowrun.data.transforms import TrainingData, Transform


def prepare_training_data(
    data: Distribution,
    source: Distribution,
    task_name: str,
    transform: Transform | None = None,
    dry_run: bool = False,
) -> TrainingData:
    """Standardize `data` and `source` with `transform`, which by default is fitted to them.

    A `dry_run` skips the slow part of that fit.
    """
    if not source.has_samples:
        raise ConfigError(
            "An energy cannot be sampled, so it cannot be the source. Choose another data@source."
        )
    if "image" in (data.kind, source.kind):
        transform = transform or get_image_transform(data, source, task_name)
    else:
        source = align_source_columns(source, data)
        transform = transform or fit_table_transform(data, source, dry_run)
    return TrainingData(
        transform, transform.standardize_source(source), transform.standardize_data(data), source
    )


def restore_transform(state: dict[str, Any]) -> Transform:
    """Return the transform whose `state_dict` is `state`."""
    fields = {name: value for name, value in state.items() if name != "kind"}
    return ImageTransform(**fields) if state["kind"] == "image" else TableTransform.from_state_dict(fields)
