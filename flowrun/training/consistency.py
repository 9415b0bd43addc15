"""The objective of consistency tuning (Song et al. 2023)."""

from functools import partial

import torch

from flowrun.core import distributed
from flowrun.core.capabilities import Capability
from flowrun.core.seeding import use_random_stream
from flowrun.core.types import Positive
from flowrun.data.couplings.base import Batch
from flowrun.models.flows.consistency import ConsistencyFlow
from flowrun.models.flows.ode import ODEFlow
from flowrun.training.objectives import Losses, compute_pseudo_huber_loss

SOURCE_ODDS = 0.33  # of a time at the source, where sampling starts, against any later time


class ConsistencyLoss:
    """The distance between the ends that the flow predicts from two points of one trajectory of `teacher`.

    The first point lies between a source point and a data point, and one midpoint step of `teacher` gives the
    second. Its prediction is the target. The gap in time falls geometrically from `first_gap` to `last_gap`.

    Following the line to the data point, as Geng et al. (2024) do, requires no teacher. That target is
    noisy, and is biased unless the gap is too small for a short run or for bfloat16.
    """

    reverse = False
    requirements = ((Capability.CONSISTENCY, "objective=consistency requires `distill method=consistency`."),)

    def __init__(self, first_gap: Positive, last_gap: Positive, huber: Positive, teacher: ODEFlow) -> None:
        self.teacher = teacher
        self.first_gap = first_gap
        self.last_gap = last_gap
        self.huber = huber

    def __call__(self, flow: ConsistencyFlow, batch: Batch, progress: float) -> Losses:
        x0, x1, cond = batch
        assert x0 is not None and x1 is not None
        uniform = distributed.sample_local_shard(partial(torch.rand, device=x0.device), len(x0))
        t = flow.get_training_times(((1 + SOURCE_ODDS) * uniform - SOURCE_ODDS).clamp(min=0))
        gap = self.first_gap * (self.last_gap / self.first_gap) ** progress
        later = (t + gap).clamp(max=1)
        x = x0.lerp(x1, t[:, None])
        distributed.seed_per_rank()
        flow = flow.with_condition(cond)
        share_dropout = partial(use_random_stream, int(torch.randint(2**31, ())), "dropout", device=x0.device)
        with share_dropout(), torch.no_grad():
            velocity = self.teacher.with_condition(cond).evaluate_field
            h = (later - t)[:, None]
            midpoint = x + h / 2 * velocity(x, t)
            target = flow.predict_end(x + h * velocity(midpoint, (t + later) / 2), later)
        with share_dropout():
            prediction = flow.predict_end(x, t)
        return {"consistency": compute_pseudo_huber_loss(prediction - target, self.huber) / gap}
