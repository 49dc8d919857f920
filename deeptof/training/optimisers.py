"""Optimisers, and the schedule that drives them."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Self

import torch
from torch import Tensor, nn

from deeptof.training.settings import OptimiserSettings, TrainerSettings

_NEWTON_SCHULZ = (3.4445, -4.7750, 2.0315)


@dataclass(frozen=True)
class Budget:
    """A run ends at whichever limit it reaches first. A step is a batch, however many optimisers act."""

    steps: int | None
    seconds: float | None

    @classmethod
    def of(cls, limits: TrainerSettings, steps_per_epoch: int) -> Self:
        if limits.max_steps or limits.max_minutes:
            return cls(limits.max_steps, limits.max_minutes and 60 * limits.max_minutes)
        return cls(math.ceil(limits.max_epochs * steps_per_epoch), None)

    def spent(self, steps: int, seconds: float) -> float:
        by_steps = steps / self.steps if self.steps else 0.0
        return min(max(by_steps, seconds / self.seconds if self.seconds else 0.0), 1.0)


def rate_factor(settings: OptimiserSettings, spent: float) -> float:
    """The share of the learning rate: up in a line over the warm-up, then down in a line."""
    if spent < settings.warmup:
        return 0.05 + 0.95 * spent / settings.warmup
    final = settings.final_learning_rate / settings.learning_rate
    return 1 + (final - 1) * (spent - settings.warmup) / (1 - settings.warmup)


class Muon(torch.optim.AdamW):
    """Muon (Jordan et al., 2024) for kernels and matrices, and AdamW for biases.

    A kernel's momentum is replaced by the nearest orthogonal matrix, so that weak directions, here the fine
    detail, are learned as fast as strong ones. torch.optim.Muon takes only 2D parameters.
    """

    def __init__(self, groups: list[dict[str, Any]], bfloat16: bool, **options: Any) -> None:
        super().__init__(groups, **options)
        self.working_type = torch.bfloat16 if bfloat16 else torch.float32

    def step(self, closure: Any = None) -> Any:
        assert closure is None
        with torch.no_grad():
            for group in self.param_groups:
                for kernel in group["params"]:
                    if kernel.ndim > 1 and kernel.grad is not None:
                        self._step_kernel(kernel, group)
        # Adam skips parameters without a gradient.
        super().step()

    def _step_kernel(self, kernel: Tensor, group: dict[str, Any]) -> None:
        assert kernel.grad is not None
        state, beta = self.state[kernel], group["betas"][0]
        if not state:
            state.update(step=torch.tensor(0.0), momentum=torch.zeros_like(kernel))
        state["momentum"].lerp_(kernel.grad, 1 - beta)
        update = _orthogonalised(kernel.grad.lerp(state["momentum"], beta).flatten(1).to(self.working_type))
        # This gives the update the size of a typical Adam step, so that one learning rate serves both.
        size = 0.2 * max(update.shape) ** 0.5
        kernel.mul_(1 - group["lr"] * group["weight_decay"])
        kernel.add_(update.view(kernel.shape), alpha=-group["lr"] * size)
        kernel.grad = None


def _orthogonalised(matrix: Tensor) -> Tensor:
    if len(matrix) > matrix.shape[1]:
        return _orthogonalised(matrix.T).T.contiguous()
    a, b, c = _NEWTON_SCHULZ
    matrix = matrix / matrix.norm().clamp(min=1e-20)
    for _ in range(5):
        gram = matrix @ matrix.T
        matrix = torch.addmm(matrix, torch.addmm(gram, gram, gram, beta=b, alpha=c), matrix, beta=a)
    return matrix


def build_optimiser(
    name: str, parameters: Iterable[nn.Parameter], rate: float, settings: OptimiserSettings, bfloat16: bool
) -> torch.optim.Optimizer:
    group = {"params": list(parameters), "peak_lr": rate}
    options: dict[str, Any] = {
        "lr": rate,
        "betas": settings.betas,
        "weight_decay": settings.weight_decay,
        "foreach": True,
    }
    return Muon([group], bfloat16, **options) if name == "muon" else torch.optim.AdamW([group], **options)
