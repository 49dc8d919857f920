"""The Lightning module: a CycleGAN with an optional paired loss. It does not know what it translates."""

import copy
import itertools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from lightning.pytorch import LightningModule
from torch import Tensor, nn

from deeptof.models.filters import binomial
from deeptof.training.optimisers import Budget, build_optimiser, rate_factor
from deeptof.training.settings import Distance, LossSettings, OptimiserSettings

DOMAINS = ("source", "target")


class NotFiniteError(ArithmeticError):
    """A loss or gradient was not finite. The weights are as they were before that step."""


@dataclass
class Clock:
    """How far a run has come. `seconds` counts steps and their data, not validation or saving."""

    steps: int = 0
    seconds: float = 0.0


class ImagePool:
    """Earlier generated samples, shown to a discriminator half of the time so that it does not forget."""

    def __init__(self, size: int) -> None:
        self.size = size
        self.samples: list[Tensor] = []

    def exchange(self, batch: Tensor, rng: np.random.Generator) -> Tensor:
        shown = []
        for sample in batch.detach():
            if len(self.samples) < self.size:
                self.samples.append(sample.clone())
            elif self.size and rng.random() < 0.5:
                place = rng.integers(self.size)
                sample, self.samples[place] = self.samples[place].to(sample.device), sample.clone()
            shown.append(sample)
        return torch.stack(shown)


def distance(kind: Distance, difference: Tensor) -> Tensor:
    return difference.abs() if kind == "l1" else difference.square()


def peak_error(made: Tensor, reference: Tensor, spots: Tensor) -> Tensor:
    """The squared relative error of each numbered spot's maximum, summed, for each sample on average."""
    inside = spots.nonzero(as_tuple=True)
    numbers, members = (spots[inside].long() * len(spots) + inside[0]).unique(return_inverse=True)
    ours, theirs = (
        image.new_zeros(len(numbers)).scatter_reduce(0, members, image[inside], "amax")
        for image in (made, reference)
    )
    return ((ours - theirs) / theirs.where(theirs > 0, torch.inf)).square().sum() / len(spots)


class CycleGan(LightningModule):
    """Trains `generator` from the source domain to the target domain; `average` is the result.

    A batch holds `source`, `target` and `source_context`, which generators take as their second argument.
    An unpaired batch adds `target_context`. A paired one adds `weight`, for each element's loss, and
    `error_size`, the unit in which each sample's error is counted. The peak loss also takes `spots`, a
    label map, and `spot_reference`.
    """

    def __init__(
        self,
        generator: nn.Module,
        make_reverse: Callable[[], nn.Module],
        make_discriminator: Callable[[], nn.Module],
        loss: LossSettings,
        optimiser: OptimiserSettings,
        budget: Budget,
        seed: int,
        bfloat16: bool = False,
    ) -> None:
        super().__init__()
        self.automatic_optimization = False
        self.loss, self.optimiser, self.budget = loss, optimiser, budget
        self.seed, self.use_bfloat16 = seed, bfloat16
        self.average = copy.deepcopy(generator).requires_grad_(False)
        self.generators = nn.ModuleDict({"target": generator})
        if loss.has_gan:
            self.generators["source"] = make_reverse()
        self.discriminators = nn.ModuleDict({d: make_discriminator() for d in DOMAINS if loss.adversarial})
        self.pools = {domain: ImagePool(loss.pool_size) for domain in self.discriminators}
        self.clock = Clock()
        self._saved_optimisers: list[dict[str, Any]] = []

    @property
    def spent(self) -> float:
        return self.budget.spent(self.clock.steps, self.clock.seconds)

    @property
    def _with_gan(self) -> bool:
        # From the second step, as the first one's generator returns its input.
        return self.loss.has_gan and (self.clock.steps - 1) % self.loss.gan_every == 0

    def accelerate(self, compiled: bool) -> None:
        """Lay kernels out channels-last, as the fast convolutions want them, and compile if asked."""
        for layer in self.modules():
            if isinstance(layer, nn.Conv2d | nn.ConvTranspose2d):
                layer.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
            elif isinstance(layer, nn.Conv3d):
                layer.to(memory_format=torch.channels_last_3d)  # type: ignore[call-overload]
        if compiled:
            for network in itertools.chain(self.generators.values(), self.discriminators.values()):
                network.compile(dynamic=False)

    def configure_optimizers(self) -> list[torch.optim.Optimizer]:
        settings = self.optimiser
        parts = [(settings.name, self.generators.parameters(), settings.learning_rate)]
        if self.discriminators:
            parts.append(("adam", self.discriminators.parameters(), settings.discriminator_learning_rate))
        optimisers = [build_optimiser(*part, settings, self.use_bfloat16) for part in parts]
        for optimiser, state in zip(optimisers, self._saved_optimisers, strict=False):
            optimiser.load_state_dict(state)
        self._saved_optimisers = []
        return optimisers

    def training_step(self, batch: dict[str, Any]) -> dict[str, Tensor]:
        with torch.autocast(self.device.type, torch.bfloat16, self.use_bfloat16, cache_enabled=False):
            losses = self.losses(batch)
        weights = {"discriminator": 1.0, **self.loss.model_dump()}
        total = torch.stack([weights[name.split("/")[0]] * loss for name, loss in losses.items()]).sum()
        self._backward(total)
        limit = self.optimiser.max_gradient_norm or torch.inf
        sides = (self.generators, self.discriminators)
        norms = sum(nn.utils.clip_grad_norm_(side.parameters(), limit) for side in sides if len(side))
        if not torch.isfinite(torch.as_tensor(self.trainer.strategy.reduce(total.detach() + norms))):
            raise NotFiniteError
        factor = rate_factor(self.optimiser, self.spent)
        for optimiser in self.trainer.optimizers:
            for group in optimiser.param_groups:
                group["lr"] = factor * group["peak_lr"]
            optimiser.step()
            optimiser.zero_grad()
        self._update_average()
        self.clock.steps += 1
        return {name: loss.detach() for name, loss in losses.items()}

    def _backward(self, total: Tensor) -> None:
        """Each loss reaches only its own side's weights, so one pass serves both optimisers."""
        idle: list[nn.Parameter] = []
        if self.trainer.world_size > 1 and self.loss.has_gan and not self._with_gan:
            # DDP waits for a gradient of every parameter, also of the networks that sit this step out.
            idle = [*self.generators["source"].parameters(), *self.discriminators.parameters()]
            total = total + 0 * torch.stack([weight.sum() for weight in idle]).sum()
        self.manual_backward(total)
        for weight in idle:
            weight.grad = None

    def losses(self, batch: dict[str, Any]) -> dict[str, Tensor]:
        """This step's unweighted losses, named `kind/domain` after the domain that they are measured in."""
        settings, with_gan, losses = self.loss, self._with_gan, {}
        contexts = {domain: batch.get(f"{domain}_context", batch["source_context"]) for domain in DOMAINS}
        rng = np.random.default_rng([self.seed, self.global_rank, self.clock.steps])
        for start, end in [DOMAINS, DOMAINS[::-1]][: 1 + with_gan]:
            made = self.generators[end](batch[start], contexts[start])
            if settings.paired:
                difference = (made - batch[end]) / batch["error_size"]
                with torch.autocast(self.device.type, enabled=False):
                    difference = binomial(difference) if settings.paired_smoothing else difference
                error = distance(settings.paired_distance, difference)
                losses[f"paired/{end}"] = (batch["weight"] * error).mean()
            if settings.peak and end == "target":
                losses["peak/target"] = peak_error(made, batch["spot_reference"], batch["spots"])
            if with_gan and settings.cycle:
                back = self.generators[start](made, contexts[start])
                losses[f"cycle/{start}"] = (back - batch[start]).abs().mean()
            if with_gan and settings.identity:
                same = self.generators[end](batch[end], contexts[end])
                losses[f"identity/{end}"] = (same - batch[end]).abs().mean()
            if with_gan and settings.adversarial:
                judge = self.discriminators[end]
                losses[f"adversarial/{end}"] = self._against(1, judge.requires_grad_(False)(made))
                real = self._against(1, judge.requires_grad_(True)(batch[end]))
                fake = self._against(0, judge(self.pools[end].exchange(made, rng)))
                losses[f"discriminator/{end}"] = (real + fake) / 2
        return losses

    def _against(self, label: int, scores: Tensor) -> Tensor:
        return distance(self.loss.adversarial_distance, scores - label).mean()

    @torch.no_grad()
    def _update_average(self) -> None:
        # Early on the average forgets faster, or a short run would end near its initial weights.
        decay = min(self.optimiser.ema_decay, self.clock.steps / (self.clock.steps + 20))
        torch._foreach_lerp_(
            list(self.average.parameters()), list(self.generators["target"].parameters()), 1 - decay
        )

    def pool_state(self) -> dict[str, list[Tensor]]:
        """This process's pools; each process has its own."""
        return {domain: [sample.cpu() for sample in pool.samples] for domain, pool in self.pools.items()}

    def shared_state(self) -> dict[str, Any]:
        """All else that the next step depends on, as tensors and plain types."""
        return {
            "weights": self.state_dict(),
            "optimisers": [optimiser.state_dict() for optimiser in self.trainer.optimizers],
            "steps": self.clock.steps,
            "seconds": self.clock.seconds,
        }

    def restore(self, state: dict[str, Any], pools: dict[str, list[Tensor]]) -> None:
        self.load_state_dict(state["weights"])
        self._saved_optimisers = state["optimisers"]
        self.clock = Clock(state["steps"], state["seconds"])
        for domain, samples in pools.items():
            self.pools[domain].samples = list(samples)
