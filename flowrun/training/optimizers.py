"""The optimizers. `torch.optim` would add a quarter to the step of a small model, and a second to start-up.

Each has `step(learning_rate)`, and a `state` with the layout of its counterpart in `torch.optim`.
"""

import math
from abc import ABC, abstractmethod
from collections import defaultdict
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim.rmsprop import rmsprop

from flowrun.core.precision import supports_bfloat16

MOMENTUM = 0.95
MIN_BFLOAT16_VALUES = 2**15  # for fewer, the overhead of its kernels exceeds the gain
NEWTON_SCHULZ_STEPS = 5


class Optimizer(ABC):
    """Updates `parameters` from their gradients. `state` has the tensors for each of their indices."""

    def __init__(self, parameters: list[nn.Parameter], weight_decay: float) -> None:
        self.parameters = parameters
        self.weight_decay = weight_decay
        self.state: dict[int, dict[str, Tensor]] = {}

    @abstractmethod
    def step(self, learning_rate: float) -> None:
        """Take one step. Gradient mode must be off."""

    def state_dict(self) -> dict[str, Any]:
        return {"state": self.state}

    def load_state_dict(self, checkpoint: dict[str, Any]) -> None:
        device = self.parameters[0].device
        self.state = {
            index: {name: tensor.to(device) for name, tensor in tensors.items()}
            for index, tensors in checkpoint["state"].items()
        }

    def list_tensors(self, *buffer_names: str) -> list[list[Tensor]]:
        """Return the parameters that have gradients, the gradients, each named buffer and the step counts."""
        rows = []
        for index, parameter in enumerate(self.parameters):
            if parameter.grad is None:
                continue
            if index not in self.state:
                self.state[index] = {name: torch.zeros_like(parameter) for name in buffer_names}
                self.state[index]["step"] = torch.zeros((), device=parameter.device)
            state = self.state[index]
            rows.append([parameter, parameter.grad, *(state[name] for name in buffer_names), state["step"]])
        return [list(column) for column in zip(*rows, strict=True)]


class AdamW(Optimizer):
    def __init__(
        self, parameters: list[nn.Parameter], weight_decay: float, betas: tuple[float, float]
    ) -> None:
        super().__init__(parameters, weight_decay)
        self.betas = betas

    def step(self, learning_rate: float) -> None:
        *tensors, step_counts = self.list_tensors("exp_avg", "exp_avg_sq")
        torch._foreach_add_(step_counts, 1)
        options: dict[str, Any] = {
            "weight_decay": self.weight_decay,
            "eps": 1e-8,
            "amsgrad": False,
            "maximize": False,
        }
        torch._fused_adamw_(
            *tensors, [], step_counts, lr=learning_rate, beta1=self.betas[0], beta2=self.betas[1], **options
        )  # type: ignore[call-overload]


class RMSprop(Optimizer):
    """RMSprop with a momentum of 0.9, as Rezende and Mohamed (2015) use it."""

    def step(self, learning_rate: float) -> None:
        parameters, gradients, squares, momenta, step_counts = self.list_tensors(
            "square_avg", "momentum_buffer"
        )
        options: dict[str, Any] = {
            "alpha": 0.99,
            "eps": 1e-8,
            "momentum": 0.9,
            "centered": False,
            "foreach": True,
        }
        step_counts = [count.cpu() for count in step_counts]  # they do not affect the update
        rmsprop(
            parameters,
            gradients,
            squares,
            [],
            momenta,
            step_counts,
            lr=learning_rate,
            weight_decay=self.weight_decay,
            **options,
        )


def get_gradient(parameter: Tensor) -> Tensor:
    return torch.zeros_like(parameter) if parameter.grad is None else parameter.grad


def clip_gradients(parameters: list[nn.Parameter], max_norm: float) -> None:
    """Scale the gradients so that their joint norm is at most `max_norm`."""
    gradients = [parameter.grad for parameter in parameters if parameter.grad is not None]
    norm = torch.linalg.vector_norm(torch.stack(torch._foreach_norm(gradients)))
    if not norm.is_cpu:  # reading the norm would stall the device
        torch._foreach_mul_(gradients, (max_norm / (norm + 1e-6)).clamp(max=1))
    elif float(norm) > max_norm:
        torch._foreach_mul_(gradients, max_norm / (float(norm) + 1e-6))


def is_hidden_matrix(parameter: Tensor) -> bool:
    """Return whether Muon suits `parameter`. Input and output layers, which are narrow, use Adam."""
    return parameter.ndim >= 2 and min(parameter.shape[:2]) >= 16


def orthogonalize(matrices: Tensor) -> Tensor:
    """Return `matrices`, of shape (count, rows, columns), with their singular values moved close to 1."""
    if matrices.shape[1] > matrices.shape[2]:
        return orthogonalize(matrices.mT).mT
    # In float32, the squares of a tiny or huge gradient would underflow or overflow.
    norms = matrices.double().square().sum((1, 2), keepdim=True).sqrt()
    x = matrices / norms.to(matrices.dtype).clamp(min=torch.finfo(matrices.dtype).tiny)
    if x.numel() > MIN_BFLOAT16_VALUES and supports_bfloat16(x.device):
        x = x.bfloat16()
    for _ in range(NEWTON_SCHULZ_STEPS):
        gram = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=-4.7750, alpha=2.0315), x, beta=3.4445)
    return x.to(matrices.dtype)


class Muon(Optimizer):
    """Momentum, with the update of each matrix approximately orthogonalized (Jordan et al. 2024).

    Updates are scaled to the RMS of Adam's, so that both can share one learning rate. Unlike torch's
    implementation, this takes convolution kernels, and uses bfloat16 only where that is faster.
    """

    def step(self, learning_rate: float) -> None:
        parameters_by_shape = defaultdict(list)
        for parameter in self.parameters:
            parameters_by_shape[parameter.shape].append(parameter)
        index = 0
        for parameters in parameters_by_shape.values():
            # With the input channels last, a channels-last kernel is a matrix without a copy.
            weights = [parameter.movedim(1, -1) for parameter in parameters]
            gradients = torch.stack(
                [get_gradient(parameter).movedim(1, -1) for parameter in parameters]
            ).flatten(2)
            if index not in self.state:
                self.state[index] = {"momentum": torch.zeros_like(gradients)}
            momentum = self.state[index]["momentum"].lerp_(gradients, 1 - MOMENTUM)
            updates = orthogonalize(gradients.lerp_(momentum, MOMENTUM))
            if self.weight_decay:
                torch._foreach_mul_(weights, 1 - learning_rate * self.weight_decay)
            scale = 0.2 * math.sqrt(max(updates.shape[1:]))
            torch._foreach_add_(
                weights, updates.reshape(-1, *weights[0].shape).unbind(), alpha=-learning_rate * scale
            )
            index += len(parameters)
