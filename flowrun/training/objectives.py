"""Training objectives. Each returns named loss terms, which are summed. The first measures the fit."""

import math
import warnings
from collections.abc import Callable
from functools import partial
from typing import Annotated, Any, Literal, Protocol

import torch
from msgspec import Meta
from torch import Tensor
from torch.nn.functional import mse_loss

from flowrun.core import distributed
from flowrun.core.capabilities import Capability
from flowrun.core.devices import move_to_device
from flowrun.core.errors import ConfigError
from flowrun.core.types import Fraction, NonNegative, Positive, UnitInterval
from flowrun.data.couplings.base import Batch
from flowrun.data.distributions import Distribution
from flowrun.data.transforms import Transform
from flowrun.models.flows.base import FORWARD, REVERSE, Flow
from flowrun.models.flows.rectified import RectifiedFlow
from flowrun.models.pretrained import LPIPS

Losses = dict[str, Tensor]
SOURCE_DENSITY_REQUIREMENT = (
    Capability.SOURCE_DENSITY,
    "This objective requires a source with a known density, such as data@source=normal.",
)
REFERENCE_REQUIREMENTS = (Capability.NORMAL_SOURCE, Capability.INDEPENDENT_PAIRS, Capability.NO_CONDITIONS)
# The distributions of the training time, as quantile functions.
TIME_DISTRIBUTIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "uniform": lambda u: u,
    "logit_normal": lambda u: torch.special.ndtri(u).sigmoid(),  # Esser et al. 2024
    # The density exp(4t) + exp(4 (1 - t)) of Lee et al. 2024.
    "u_shaped": lambda u: (0.5 + torch.asinh((2 * u - 1) * math.sinh(2)) / 4).clamp(0, 1),
    "late": lambda u: u**0.6,  # the fine structure of the data appears near t = 1
}


class Objective(Protocol):
    """An objective may also list `requirements`, pairs of a `Capability` and an error message."""

    reverse: bool  # whether it solves the flow from the data to the source

    def __call__(self, flow: Any, batch: Batch, progress: float) -> Losses:
        """Return the scalar loss terms. `progress` is the completed fraction of training."""


class Likelihood:
    """Maximum likelihood: -E log q(x1), with log q(x1) = log p0(x0) + log |dx0/dx1|, in the data's units."""

    reverse = True
    requirements = (
        SOURCE_DENSITY_REQUIREMENT,
        (Capability.DATA_SAMPLES, "This data is an energy and has no samples. Use objective=reverse_kl."),
    )

    def __init__(self, source: Distribution, space: Transform) -> None:
        self.source = source
        self.log_scale = space.log_scale

    def __call__(self, flow: Flow, batch: Batch, progress: float) -> Losses:
        assert batch.x1 is not None
        x0, logdet, penalty = flow.with_condition(batch.cond).transport_with_logdet(batch.x1, REVERSE)
        losses = {"nll": self.log_scale - (self.source.log_prob(x0) + logdet).mean()}
        return losses if penalty is None else losses | {"penalty": penalty}


class ReverseKL:
    """Density matching: the free energy E_q[log q + U], which is KL(q || p) - log Z.

    Reverse KL tends to drop modes. For the first fraction `anneal` of training, the target is therefore
    p^beta p0^(1 - beta) with beta rising to 1, so that the modes separate while q already covers them.
    """

    reverse = False
    requirements = (
        SOURCE_DENSITY_REQUIREMENT,
        (Capability.DATA_DENSITY, "This data has no density to match. Use objective=likelihood."),
    )

    def __init__(self, source: Distribution, data: Distribution, anneal: Fraction = 0.5) -> None:
        self.source = source
        self.data = data
        self.anneal = anneal

    def __call__(self, flow: Flow, batch: Batch, progress: float) -> Losses:
        assert batch.x0 is not None
        x1, logdet, penalty = flow.transport_with_logdet(batch.x0, FORWARD)
        log_p = self.data.log_prob(x1)
        if x1.requires_grad and not log_p.requires_grad:
            raise ConfigError("The energy has no gradient. Compute it with torch operations on x.")
        source_weight = max(0.0, 1 - progress / self.anneal) if self.anneal else 0.0  # 1 - beta
        losses = {
            "free_energy": (self.source.log_prob(batch.x0) - logdet - log_p).mean(),
            "annealing": source_weight * (log_p - self.source.log_prob(x1)).mean(),
        }
        return losses if penalty is None else losses | {"penalty": penalty}


class FeatureMetric:
    """The squared norm of J e, where J is the Jacobian of `extract_features` (Liu et al. 2022, 5.3).

    It is scaled so that, on the pairs `x0` and `x1`, a zero velocity has the same loss as in pixels.
    """

    def __init__(self, extract_features: Callable[[Tensor], Tensor], x0: Tensor, x1: Tensor) -> None:
        self.extract_features = extract_features
        with warnings.catch_warnings(action="ignore"):  # torch warns about its own internals on first use
            self.scale = float((x1 - x0).square().mean() / self.compute_unscaled((x0 + x1) / 2, x1 - x0))

    def compute_unscaled(self, x: Tensor, error: Tensor) -> Tensor:
        return torch.func.jvp(self.extract_features, (x,), (error,))[1].square().mean()

    def __call__(self, x: Tensor, error: Tensor) -> Tensor:
        return self.scale * self.compute_unscaled(x, error)


def compute_pseudo_huber_loss(error: Tensor, threshold: float) -> Tensor:
    """Return the mean of sqrt(e^2 + threshold^2) - threshold, where e is the RMS of a row of `error`.

    Where the targets jump, as between modes, this makes the network choose one side instead of their mean.
    """
    return (error.square().mean(1) + threshold**2).sqrt().mean() - threshold


def compute_averaged_loss(
    flow: RectifiedFlow, x0: Tensor, x1: Tensor, t: Tensor, references: Tensor
) -> Tensor:
    """Return the squared error against targets that are averaged over `references`, points of the data.

    The variance that averaging removes is added as a constant, so the loss stays comparable with validation.
    """
    prediction, target = flow.regression(*flow.interpolant.average_pairs(x0, x1, t, references), t)
    return mse_loss(prediction, target) + mse_loss(target, flow.compute_regression_pair(x0, x1, t)[1])


class FlowMatchingLoss:
    """E |v(xt, t) - dxt/dt|^2 for each coordinate: the loss of rectified flow, reflow and distillation.

    `huber` or `lpips` replaces the squared error. The fraction `features` of the loss is measured by
    `feature_metric`. conf/objective/matching.yaml describes every option.
    """

    reverse = False

    def __init__(
        self,
        source: Distribution,
        data: Distribution | None = None,
        space: Transform | None = None,
        feature_metric: FeatureMetric | None = None,
        times: Literal["uniform", "logit_normal", "u_shaped", "late"] | None = None,
        huber: Positive | None = None,
        l2: NonNegative = 0.0,
        lpips: bool = False,
        features: UnitInterval = 0.0,
        label_dropout: Fraction = 0.0,
        references: Annotated[int, Meta(ge=0, le=4096)] = 0,
    ) -> None:
        self.time_distribution = TIME_DISTRIBUTIONS[
            times or ("late" if source.is_standard_normal else "u_shaped")
        ]
        self.data = data
        self.reference_count = references
        self.huber = huber
        self.l2 = l2
        self.label_dropout = label_dropout
        self.feature_weight = features
        self.feature_metric = feature_metric
        self.perceptual_distance: LPIPS | None = None
        self.requirements = [
            (Capability.INTERPOLANT, "objective=matching requires a rectified flow. Use model=rf.")
        ]
        if huber:  # with resampled pairs, only the mean of the targets is the right velocity
            self.requirements.append(
                (
                    Capability.FIXED_PAIRS,
                    "objective.huber would bias a first flow. It is for reflow and distill.",
                )
            )
        if references:
            message = (
                "objective.references requires the normal source, coupling=independent and no conditions. "
                "Pass objective.references=0."
            )
            self.requirements += [(capability, message) for capability in REFERENCE_REQUIREMENTS]
        if features:
            message = "objective.features applies only to the first flow of task=translate. Remove it."
            self.requirements += [(Capability.TRANSLATION, message), (Capability.RESAMPLED_PAIRS, message)]
        if lpips:
            self.requirements += [
                (Capability.LARGE_IMAGES, "objective.lpips requires images of at least 16 pixels a side."),
                (
                    Capability.ONE_STEP,
                    "objective.lpips requires distill steps=1. Pass objective.lpips=false.",
                ),
            ]
            if space is not None and Capability.LARGE_IMAGES in space.capabilities:
                self.perceptual_distance = LPIPS(space.shape)

    def __call__(self, flow: RectifiedFlow, batch: Batch, progress: float) -> Losses:
        x0, x1, cond = batch
        assert x0 is not None and x1 is not None
        sample_uniform = partial(
            distributed.sample_local_shard, partial(torch.rand, device=x0.device), len(x0)
        )
        t = flow.get_training_times(self.time_distribution(sample_uniform())).to(x0.dtype)
        if cond is not None and self.label_dropout:  # guidance also requires the unconditional velocity
            cond = cond.masked_fill(sample_uniform() < self.label_dropout, -1)
        references = self.sample_references(x1.device) if self.reference_count and flow.training else None
        distributed.seed_per_rank()
        if references is not None:
            return self.add_l2_penalty({"mse": compute_averaged_loss(flow, x0, x1, t, references)}, flow)
        prediction, target = flow.with_condition(cond).regression(x0, x1, t)
        if self.perceptual_distance:
            losses = {"lpips": self.perceptual_distance(x0 + prediction, x1).mean()}
        elif self.huber:
            losses = {"huber": compute_pseudo_huber_loss(prediction - target, self.huber)}
        else:
            losses = {"mse": mse_loss(prediction, target)}
        if self.feature_metric:
            feature_loss = self.feature_metric(
                flow.interpolant.interpolate(x0, x1, t)[0], prediction - target
            )
            losses = {"mixed": torch.lerp(losses["mse"], feature_loss, self.feature_weight)}
        return self.add_l2_penalty(losses, flow)

    def sample_references(self, device: torch.device) -> Tensor:
        assert self.data is not None
        return move_to_device(self.data.sample(self.reference_count), device)

    def add_l2_penalty(self, losses: Losses, flow: Flow) -> Losses:
        if self.l2:
            losses["l2"] = self.l2 * torch.stack([p.square().sum() for p in flow.parameters()]).sum()
        return losses
