"""Raising the Poisson log-likelihood minus a quadratic prior. Every reconstruction runs through here."""

from collections.abc import Iterator, Mapping
from itertools import count, islice

import torch
from torch import Tensor

from deeptof.physics.prior import QuadraticPrior
from deeptof.physics.projector import BackRatio

LEAST_KEPT = 0.5
"""Momentum leaves a voxel at least this share of its value, since EM cannot lift one that has reached 0."""


class Sensitivities:
    """Each subset's back projection of the lines' gains, by its views. The tensors are taken over."""

    def __init__(self, by_views: Mapping[range, Tensor]) -> None:
        first, *others = by_views.values()
        self.total = sum(others, first.clone())
        # Added above and below the update's ratio, it leaves a voxel that a subset does not see unchanged.
        self.tiny = 1e-7 * float(self.total.max()) / len(by_views)
        self.by_views = {views: sensitivity.add_(self.tiny) for views, sensitivity in by_views.items()}

    def curvature(self, activity: Tensor) -> float:
        """Sensitivity over activity, where the activity is: the scale of the likelihood's curvature.

        A prior's strength is beta times this, so beta smooths alike in any unit and at any count level.
        """
        return float((self.total * activity).sum() / activity.square().sum())


class Optimiser:
    """OSEM or, with a prior, De Pierro's update. With a prior and one subset it adds Nesterov's momentum.

    The data enter only through `back_ratio`, so they may be binned or listed. Images start at `level` in
    `field`, and stay zero outside it.
    """

    def __init__(
        self,
        back_ratio: BackRatio,
        sensitivities: Sensitivities,
        prior: QuadraticPrior | None,
        field: Tensor,
        level: float,
    ) -> None:
        self._back_ratio, self._sensitivities, self._prior = back_ratio, sensitivities, prior
        self._field, self._level = field, level
        self._least = 1e-12 * level

    def estimates(self) -> Iterator[Tensor]:
        """The image after each iteration. The next iteration may overwrite it."""
        if self._prior and len(self._sensitivities.by_views) == 1:
            yield from (image for image, _ in self._accelerated())
        image = self._field * self._level
        while True:
            yield (image := self._update(image))

    def converge(self, tolerance: float, most_iterations: int) -> tuple[Tensor, int | None]:
        """Iterate until an update moves the image by less than `tolerance` of its norm.

        The update's only fixed point is the maximum, so its size measures the distance from there. Returns
        the image and the number of iterations, or None for that if they did not suffice.
        """
        for done, (image, step) in enumerate(islice(self._accelerated(), most_iterations), 1):
            if step.norm() < tolerance * image.norm():
                return image, done
        return image, None

    def _update(self, image: Tensor) -> Tensor:
        """One pass over the subsets, in place if there is no prior."""
        for views, sensitivity in self._sensitivities.by_views.items():
            factor = self._back_ratio(image, views).add_(self._sensitivities.tiny)
            if self._prior:
                image = self._prior.update(image, factor.mul_(image), sensitivity)
            else:
                image.mul_(factor.div_(sensitivity))
        # Values that sink into denormal numbers would slow some processors a hundredfold.
        return image.clamp_(min=self._least).mul_(self._field)

    def _accelerated(self) -> Iterator[tuple[Tensor, Tensor]]:
        """Each image, and the update that led to it from the extrapolated one."""
        assert self._prior
        previous = ahead = self._field * self._level
        run = 0
        for done in count(1):
            image = self._update(ahead)
            # EM moves a voxel in proportion to its value, so one that sank too early would take hundreds of
            # iterations to return. This floor lifts it by its gradient, and vanishes at the maximum. It
            # also fades, or a voxel that belongs just above zero would bounce on it for ever.
            growth = image.div(ahead.clamp(min=self._least)).sub_(1).clamp_(0, 1)
            image = torch.maximum(image, growth.mul_(2 * self._level / done))
            step, moved = image - ahead, image - previous
            yield image, step
            # Momentum starts anew once the update turns against it (O'Donoghue and Candes, 2015).
            run = run + 1 if torch.dot(step.ravel(), moved.ravel()) > 0 else 0
            ahead = torch.maximum(image.add(moved, alpha=run / (run + 3)), LEAST_KEPT * image)
            previous = image
