"""Export of a fixed-step sampler, with its transform, to a file that runs without flowrun."""

import contextlib
import io
import json
import logging
import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Annotated, Any

import torch
from msgspec import Meta
from torch import Tensor, nn

from flowrun.core.errors import ConfigError, UnsupportedOperationError, import_optional, reject_options
from flowrun.core.files import open_atomic
from flowrun.core.logging import logger
from flowrun.core.precision import full_precision
from flowrun.core.types import FixedStepSolver, NonNegative, OptionGroup
from flowrun.inference.dispatch import AnyTrainedFlow
from flowrun.inference.images import TrainedImageFlow
from flowrun.inference.table_files import check_suffix
from flowrun.inference.tables import TrainedTableFlow
from flowrun.models.flows.base import SolveOptions

METADATA_NAME = "flowrun.json"
EXAMPLE_BATCH_SIZE = 3


@dataclass(frozen=True)
class ExportOptions(OptionGroup):
    steps: Annotated[int, Meta(ge=1, le=1000)] | None
    solver: FixedStepSolver
    rounded: bool
    guidance: NonNegative


class Sampler(nn.Module):
    """`transport`, with no branch that depends on the values or on the batch size."""

    example_inputs: dict[str, Tensor]
    metadata: dict[str, Any]

    def describe_inputs(self) -> list[str]:
        lines = []
        for name, example in self.example_inputs.items():
            shape = ", ".join(map(str, example.shape[1:]))
            line = f"Input {name}: {str(example.dtype).removeprefix('torch.')} (batch, {shape})"
            lines.append(
                f"{line} for {', '.join(self.metadata[name][:12])}" if name in self.metadata else line
            )
        return lines


class TableSampler(Sampler):
    def __init__(self, trained: TrainedTableFlow, options: SolveOptions, rounded: bool) -> None:
        super().__init__()
        self.flow = trained.flow
        self.options = options
        self.rounded = rounded
        self.transform = trained.transform
        self.source_transform = trained.source_transform
        names = [column.name for column in self.source_transform.columns if not column.is_condition]
        dtype = torch.float32 if trained.source.is_standard_normal else self.transform.dtype
        self.example_inputs = {"noise": torch.zeros(EXAMPLE_BATCH_SIZE, len(names), dtype=dtype)}
        self.metadata = {"noise": names, "columns": trained.columns, "categories": trained.categories}
        if trained.conditions:
            self.example_inputs["given"] = torch.zeros(
                EXAMPLE_BATCH_SIZE, len(trained.conditions), dtype=self.transform.dtype
            )
            self.metadata["given"] = trained.conditions

    def forward(self, noise: Tensor, given: Tensor | None = None) -> Tensor:
        rows = noise if given is None else self.source_transform.merge_conditions(noise, given)
        z, template = self.source_transform.split_rows(rows)
        z = self.flow.with_condition(self.transform.expand_template(template)).transport(z, self.options)
        return self.transform.join_rows(z, template, quantize=self.rounded).to(self.transform.dtype)


class ImageSampler(Sampler):
    def __init__(self, trained: TrainedImageFlow, options: SolveOptions, guidance: float) -> None:
        super().__init__()
        self.flow = trained.flow
        self.options = options
        self.guidance = guidance
        self.transform = trained.transform
        self.source_transform = trained.source_transform
        self.example_inputs = {"noise": torch.zeros(EXAMPLE_BATCH_SIZE, *self.transform.shape)}
        self.metadata = {"classes": trained.classes}
        if trained.classes:
            self.example_inputs["label"] = torch.zeros(EXAMPLE_BATCH_SIZE, dtype=torch.int64)

    def forward(self, noise: Tensor, label: Tensor | None = None) -> Tensor:
        flow = self.flow.with_condition(label, self.guidance)
        return self.transform.decode(flow.transport(self.source_transform.encode(noise), self.options))


def create_sampler(trained: AnyTrainedFlow, options: ExportOptions) -> Sampler:
    if trained.flow.export_error:
        raise UnsupportedOperationError(trained.flow.export_error)
    steps = options.steps or trained.flow.fixed_step_count
    solve_options = trained.create_solve_options(False, steps, options.solver)
    if solve_options.steps is None:
        raise ConfigError(
            "An exported sampler takes a fixed number of steps. Pass steps=50, or distill first."
        )
    trained.check_guidance(options.guidance)
    if isinstance(trained, TrainedImageFlow):
        reject_options("applies only to tables", rounded=options.rounded or None)
        return ImageSampler(trained, solve_options, options.guidance)
    if not options.rounded and any(column.step for column in trained.transform.continuous_columns.values()):
        logger.info(
            "Values are not quantized, as in `transport`. rounded=true quantizes them as `sample` does."
        )
    return TableSampler(trained, solve_options, options.rounded)


def export_sampler(trained: AnyTrainedFlow, options: ExportOptions, path: Path) -> None:
    """Write the sampler of `trained` to `path`, with its networks in float32 so that it runs anywhere."""
    check_suffix(path, (".pt2", ".onnx"))
    sampler = create_sampler(trained, options).eval()
    is_onnx = path.suffix.lower() == ".onnx"
    if is_onnx:
        import_optional("onnxscript", "onnx")
    batch = torch.export.Dim("batch")
    examples = tuple(sampler.example_inputs.values())
    with full_precision(), torch.no_grad():
        program = torch.export.export(sampler, examples, dynamic_shapes=[{0: batch}] * len(examples))
    for node in program.graph.nodes:
        node.meta.pop("stack_trace", None)  # it has paths of this machine
    metadata = json.dumps(sampler.metadata, ensure_ascii=False)
    with open_atomic(path) as file:
        if is_onnx:
            write_onnx(program, list(sampler.example_inputs), metadata, file)
        else:
            torch.export.save(program, file, extra_files={METADATA_NAME: metadata})
    for line in sampler.describe_inputs():
        logger.info(line)


def write_onnx(
    program: torch.export.ExportedProgram, input_names: list[str], metadata: str, file: IO[bytes]
) -> None:
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"), contextlib.redirect_stdout(io.StringIO()):
        converted = torch.onnx.export(
            program, input_names=input_names, output_names=["samples"], verbose=False
        )
    assert converted is not None
    converted.model.metadata_props[METADATA_NAME] = metadata
    file.write(converted.model_proto.SerializeToString())
