"""Selection of the classes that implement inference for a table or for images."""

import torch

from flowrun.data.distributions import Distribution
from flowrun.data.images.transform import ImageTransform
from flowrun.data.tables.transform import TableTransform
from flowrun.data.transforms import Transform
from flowrun.inference.base import RunTraits
from flowrun.inference.files import FileInterface, InputOptions
from flowrun.inference.image_files import ImageFiles
from flowrun.inference.images import TrainedImageFlow
from flowrun.inference.table_files import PlotSamples, TableFiles
from flowrun.inference.tables import TrainedTableFlow
from flowrun.models.flows.base import Flow

AnyTrainedFlow = TrainedTableFlow | TrainedImageFlow


def create_trained_flow(
    flow: Flow,
    transform: Transform,
    source: Distribution,
    device: torch.device,
    traits: RunTraits | None = None,
) -> AnyTrainedFlow:
    if isinstance(transform, ImageTransform):
        return TrainedImageFlow(flow, transform, source, device, traits)
    assert isinstance(transform, TableTransform)
    return TrainedTableFlow(flow, transform, source, device, traits)


def create_file_interface(
    trained: AnyTrainedFlow, input_options: InputOptions, plot_samples: PlotSamples
) -> FileInterface:
    if isinstance(trained, TrainedImageFlow):
        return ImageFiles(trained, input_options)
    return TableFiles(trained, input_options, plot_samples)
