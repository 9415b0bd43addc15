"""The training loop. It owns the optimizers and the EMA, and knows nothing about flows."""

import copy
import math
import time
from contextlib import ExitStack, nullcontext
from typing import Any, Protocol

import torch
from torch import nn

from flowrun.core import distributed
from flowrun.core.errors import DivergenceError
from flowrun.core.logging import create_progress_bar, logger
from flowrun.core.seeding import use_random_stream
from flowrun.core.signals import SignalAction, defer_signals
from flowrun.core.types import Metrics
from flowrun.models.solvers.adaptive import translate_solver_failures
from flowrun.training.config import TrainerConfig
from flowrun.training.loss_module import LossModule
from flowrun.training.model_selection import ModelSelection
from flowrun.training.optimizers import clip_gradients
from flowrun.training.state import TrainerState

MAX_RELATIVE_LOSS_INCREASE = 100


class TrainerCallbacks(Protocol):
    def save_checkpoint(self, trainer: "Trainer") -> None: ...

    def save_snapshot(self, trainer: "Trainer") -> None: ...


class Trainer:
    """Fits the model of `loss_module`. Each step seeds itself, so resuming changes no result."""

    def __init__(self, config: TrainerConfig, loss_module: LossModule, seed: int) -> None:
        self.config = config
        self.loss_module = loss_module
        self.seed = seed
        self.model = loss_module.model
        self.ema_model = copy.deepcopy(self.model).eval().requires_grad_(False)
        self.parameters = list(self.model.parameters())
        self.ema_parameters = list(self.ema_model.parameters())
        self.device = self.parameters[0].device
        self.optimizers = config.create_optimizers(self.parameters)
        self.state = TrainerState(total_steps=config.steps)
        self.selection = ModelSelection(config, loss_module.row_count)
        self.log_interval = min(100, max(10, config.steps // 200))
        self.snapshot_interval = math.ceil(config.steps / max(1, config.snapshots))
        if config.uses_compilation:
            loss_module.compile_training()
        self.compute_losses: Any = loss_module
        self.is_distributed = distributed.get_world_size() > 1
        if self.is_distributed:  # DDP expects one forward call for each backward, so it wraps the whole loss
            self.compute_losses = nn.parallel.DistributedDataParallel(loss_module)

    def state_dict(self) -> dict[str, Any]:
        return {
            "weights": self.model.state_dict(),
            "ema_weights": self.ema_model.state_dict(),
            "optimizers": [optimizer.state_dict() for optimizer in self.optimizers],
            "state": vars(self.state),
        }

    def load_state_dict(self, checkpoint: dict[str, Any]) -> None:
        self.model.load_state_dict(checkpoint["weights"])
        self.ema_model.load_state_dict(checkpoint["ema_weights"])
        for optimizer, optimizer_state in zip(self.optimizers, checkpoint["optimizers"], strict=True):
            optimizer.load_state_dict(optimizer_state)
        self.state = TrainerState(**checkpoint["state"])
        if self.state.total_steps != self.config.steps:
            self.state.total_steps = self.config.steps
            self.state.validations_since_best = 0

    @property
    def is_finished(self) -> bool:
        return self.state.step >= self.config.steps or self.selection.should_stop_early(self.state)

    def fit(self, callbacks: TrainerCallbacks) -> None:
        """Train to the end. A deferred signal stops the loop after a checkpoint."""
        state = self.state
        self.model.train()
        checkpoint_time = time.monotonic()
        start_time = checkpoint_time - state.seconds
        with (
            defer_signals() as signals,
            translate_solver_failures(),
            create_progress_bar(self.config.steps, "step", state.step) as bar,
            ExitStack() as compiler_stance,
        ):
            if not state.best_weights:
                state.history.append({"step": 0, "validation": self.validate()})
            while not self.is_finished:
                loss_names = self.take_step_with_fallback(compiler_stance)
                bar.update()
                action = signals.poll_action()
                is_validation_due = self.selection.is_validation_due(state.step)
                if is_validation_due or state.step % self.log_interval == 0:
                    row = self.log_losses(loss_names, is_validation_due)
                    bar.set_postfix_str(f"{loss_names[0]} {row[loss_names[0]]:.3f}", refresh=False)
                if self.config.snapshots and (self.is_finished or state.step % self.snapshot_interval == 0):
                    callbacks.save_snapshot(self)
                now = time.monotonic()
                if action or self.is_finished or now - checkpoint_time >= self.config.checkpoint_seconds:
                    if not all(parameter.isfinite().all() for parameter in self.parameters):
                        raise DivergenceError("The weights are not finite.")
                    state.seconds = now - start_time
                    checkpoint_time = now
                    callbacks.save_checkpoint(self)
                if action >= SignalAction.STOP:
                    distributed.barrier()
                    break

    def take_step_with_fallback(self, compiler_stance: ExitStack) -> list[str]:
        """Take a step. If compilation fails, repeat it, and stay eager until `compiler_stance` closes."""
        if not self.config.uses_compilation:
            return self.take_step()
        try:
            return self.take_step()
        except torch._dynamo.exc.TorchDynamoException as error:
            lines = str(error).strip().splitlines()
            reason = next(
                (line for line in lines if "error:" in line.lower() and "CppCompileError" not in line),
                lines[0],
            )
            logger.warning(
                f"Training without compilation, because torch.compile failed: {reason.strip()[-200:]}"
            )
            compiler_stance.enter_context(torch.compiler.set_stance("force_eager"))
            return self.take_step()

    def take_step(self) -> list[str]:
        """Take one optimizer step without synchronizing the device, and return the loss terms' names."""
        config = self.config
        step = self.state.step
        for parameter in self.parameters:
            parameter.grad = None
        microbatch_losses = []
        for index in range(config.accumulate):
            defers_sync = self.is_distributed and index + 1 < config.accumulate
            with (
                use_random_stream(self.seed, "train", step * config.accumulate + index, self.device),
                self.compute_losses.no_sync() if defers_sync else nullcontext(),
            ):
                losses = self.compute_losses(config.batch_size // config.accumulate, step / config.steps)
                terms = list(losses.values())
                total = sum(terms[1:], terms[0])
                (total if config.accumulate == 1 else total / config.accumulate).backward()
            microbatch_losses.append(terms)
        with torch.no_grad():
            if config.clip:
                clip_gradients(self.parameters, config.clip)
            for optimizer in self.optimizers:
                optimizer.step(config.get_learning_rate(step) * 0.5**self.state.rollback_count)
            torch._foreach_lerp_(self.ema_parameters, self.parameters, 1 - config.get_ema_decay(step))  # type: ignore[arg-type]
            stacked = [torch.stack(terms) for terms in microbatch_losses]
            self.state.pending_losses.append(torch.stack(stacked).mean(0) if stacked[1:] else stacked[0])
        self.state.step += 1
        return list(losses)

    def log_losses(self, names: list[str], with_validation: bool) -> Metrics:
        """Append the mean of the pending losses to the history, after checking them for divergence."""
        state = self.state
        terms = torch.stack([step_terms.cpu() for step_terms in state.pending_losses])
        terms = torch.stack(distributed.all_gather(terms)).mean(0)
        state.pending_losses.clear()
        if not terms.isfinite().all():
            raise DivergenceError("The loss is not finite.")
        totals = terms.sum(1)
        if state.first_loss == math.inf:
            state.first_loss = float(totals[0])
        median_loss = float(totals.median())
        if median_loss > state.first_loss + MAX_RELATIVE_LOSS_INCREASE * (1 + abs(state.first_loss)):
            raise DivergenceError(f"The loss rose from {state.first_loss:.3g} to {median_loss:.3g}.")
        row = {"step": state.step, **dict(zip(names, terms.mean(0).tolist(), strict=True))}
        if with_validation:
            row["validation"] = self.validate()
        state.history.append(row)
        return row

    @torch.no_grad()
    def validate(self) -> float:
        """Return the loss of the EMA weights on the fixed validation batch, and apply model selection."""
        for ema_buffer, buffer in zip(self.ema_model.buffers(), self.model.buffers(), strict=True):
            ema_buffer.copy_(buffer)
        with use_random_stream(self.seed, "validation", device=self.device):
            loss = distributed.run_on_main_and_broadcast(
                lambda: self.loss_module.compute_validation_loss(self.ema_model)
            )
        if self.selection.record_validation(self.state, loss, self.ema_model):
            self.roll_back()
        return loss

    def roll_back(self) -> None:
        """Restore the best weights, reset the optimizers, and halve the learning rate."""
        self.model.load_state_dict(self.state.best_weights)
        for optimizer in self.optimizers:
            optimizer.state.clear()
        torch._foreach_copy_(self.ema_parameters, self.parameters)  # type: ignore[arg-type]
        self.state.rollback_count += 1
