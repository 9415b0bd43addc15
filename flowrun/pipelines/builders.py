"""From a run's config to its objects: the data, the flow, the coupling and the loss."""

import inspect
import os
import re
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import nn

from flowrun.config.instantiate import instantiate, resolve_target
from flowrun.core import distributed
from flowrun.core.capabilities import Capability, check_requirements
from flowrun.core.devices import CPU
from flowrun.core.errors import ConfigError, DataError, import_optional
from flowrun.core.seeding import use_random_stream
from flowrun.core.types import MAX_COLUMNS, Config
from flowrun.core.validation import call_with_options
from flowrun.data.couplings.base import Coupling
from flowrun.data.distributions import Distribution
from flowrun.data.transforms import TrainingData, Transform
from flowrun.models.embeddings import ConditionEncoder
from flowrun.models.flows.base import Flow
from flowrun.models.masking import mask_flow
from flowrun.models.pretrained import embed_images
from flowrun.runs.directory import get_task_name
from flowrun.training.config import TrainerConfig
from flowrun.training.loss_module import LossModule
from flowrun.training.objectives import FeatureMetric, Objective

MAX_BATCH_VALUES = 2**26


@dataclass(frozen=True)
class TrainingSetup:
    """A `model` and what fits it. A kernel or an imported flow has no `loss_module` or `trainer_config`."""

    model: nn.Module
    coupling: Coupling | None = None
    loss_module: LossModule | None = None
    trainer_config: TrainerConfig | None = None


def create_slug(text: str) -> str:
    """Return `text` as a short part of a run name."""
    return re.sub(r"[^a-z0-9]+", "-", text.lower())[:30].strip("-") or "data"


def make_paths_absolute(node: Config) -> Config:
    return node | {
        key: os.path.abspath(node[key]) for key in ("path", "root") if isinstance(node.get(key), str)
    }


def has_normal_source(config: Config) -> bool:
    return getattr(resolve_target(config["source"], "source"), "is_standard_normal", False)


def build_distribution(config: Config, role: str, device: torch.device = CPU, **context: Any) -> Distribution:
    """Build the `role`, "data" or "source", of `config`. `device` is where images are embedded."""
    is_paired = not has_normal_source(config)
    embed = partial(embed_images, device=device)
    with distributed.main_process_first():
        distribution = instantiate(
            config[role], role, role=role, is_paired=is_paired, embed_images=embed, **context
        )
    if not isinstance(distribution, Distribution) or not (
        distribution.has_samples or distribution.has_density
    ):
        raise ConfigError(
            f"{config[role]['_target_']} must subclass flowrun.data.Distribution and define sample or "
            "log_prob, or subclass flowrun.data.Energy and define energy."
        )
    if distribution.dim > MAX_COLUMNS and distribution.limits_dimension:
        raise DataError(f"The {role} has {distribution.dim:,} dimensions, and the limit is {MAX_COLUMNS:,}.")
    if distribution.has_samples:
        with use_random_stream(0, "check"):
            shape = tuple(distribution.sample(3).shape)
        if shape != (3, distribution.dim):
            raise DataError(
                f"The {role}'s sample(3) must have shape (3, dim={distribution.dim}), got {shape}."
            )
    return distribution


def is_trained_in_reverse(config: Config) -> bool:
    return "objective" in config and resolve_target(config["objective"], "objective").reverse


def build_flow(config: Config, transform: Transform) -> Flow:
    """Build the flow of `config` for the points of `transform`, with seeded initial weights."""
    parameters = inspect.signature(resolve_target(config.get("field") or config["model"], "field")).parameters
    if transform.class_count and "classes" not in parameters:
        raise ConfigError("This field takes no labels. Use a U-Net, or pass data.labels=false.")
    is_conditional = "conditions" in parameters
    if transform.requires_condition and not is_conditional:
        raise ConfigError("This field takes no conditions. Remove data.condition, or use field=mlp.")
    context: Config = {"dim": transform.dim, "conditions": transform.condition_dim}
    with use_random_stream(config["seed"], "weights"):
        if "embedding" in config and transform.numeric_condition_dim:
            embedding = instantiate(
                config["embedding"], "embedding", conditions=transform.numeric_condition_dim
            )
            encoder = ConditionEncoder(embedding, transform.numeric_condition_dim, transform.condition_dim)
            context |= {"encoder": encoder, "conditions": encoder.output_dim}
        for key in ("field", "solver", "interpolant"):
            if key in config:
                context[key] = instantiate(
                    config[key], key, shape=transform.shape, classes=transform.class_count, **context
                )
        flow = instantiate(config["model"], "model", reverse=is_trained_in_reverse(config), **context)
        if transform.masked_dims or (transform.condition_dim and not is_conditional):
            return mask_flow(flow, transform.masked_dims, is_conditional)
        return flow


def collect_capabilities(config: Config, data: TrainingData, *components: object) -> set[Capability]:
    """Return the capabilities of the task, of `data` and of `components`."""
    conditions = {
        Capability.NORMAL_SOURCE: data.source.is_standard_normal,
        Capability.SOURCE_DENSITY: data.source.has_density and data.source.log_z == 0,
        Capability.DATA_SAMPLES: data.data.has_samples,
        Capability.DATA_DENSITY: data.data.has_density,
        Capability.NO_CONDITIONS: not (data.transform.condition_dim or data.transform.class_count),
        Capability.TRANSLATION: get_task_name(config) == "translate",
    }
    capabilities = {capability for capability, holds in conditions.items() if holds}
    return capabilities.union(
        *(getattr(component, "capabilities", ()) for component in (data.transform, *components))
    )


def build_training_setup(
    config: Config,
    data: TrainingData,
    device: torch.device,
    coupling: Coupling | None = None,
    feature_metric: FeatureMetric | None = None,
    teacher: Flow | None = None,
) -> TrainingSetup:
    """Build all that `config` describes, and check compatibility. A child passes its `teacher` and pairs."""
    flow = build_flow(config, data.transform)
    context = {"source": data.source, "data": data.data, "space": data.transform}
    if coupling is None and "coupling" in config:
        with use_random_stream(config["seed"], "coupling"):
            coupling = instantiate(
                config["coupling"], "coupling", reverse=is_trained_in_reverse(config), **context
            )
    if coupling is None or not data.transform.has_numbers:
        return TrainingSetup(flow)
    objective = None
    if "objective" in config:
        objective = instantiate(
            config["objective"], "objective", feature_metric=feature_metric, teacher=teacher, **context
        )
    capabilities = collect_capabilities(config, data, flow, coupling)
    for component in (coupling, objective, flow):
        check_requirements(component, capabilities)
    if objective is None:
        return TrainingSetup(flow, coupling)
    if Capability.RESAMPLED_PAIRS in capabilities:
        data.data.cache_on_device(device)
        data.source.cache_on_device(device)
    return combine_training_parts(config, flow.to(device), coupling, objective, data.transform.dim)


def combine_training_parts(
    config: Config, model: nn.Module, coupling: Coupling, objective: Objective, dim: int
) -> TrainingSetup:
    if not isinstance(config.get("trainer"), dict):
        raise ConfigError("This model requires trainer options. Remove the override of `trainer`.")
    trainer_config: TrainerConfig = call_with_options(TrainerConfig, config["trainer"], "trainer.")
    microbatch_size = trainer_config.batch_size // trainer_config.accumulate
    if microbatch_size * dim > MAX_BATCH_VALUES:
        raise ConfigError(
            f"trainer.batch_size / trainer.accumulate must be at most {MAX_BATCH_VALUES // dim:,} for this "
            f"data, got {microbatch_size:,}."
        )
    if trainer_config.tensorboard:
        import_optional("tensorboard", "tensorboard")
    return TrainingSetup(model, coupling, LossModule(model, coupling, objective), trainer_config)
