"""The quadratic prior of MAP reconstruction."""

import numpy as np
import torch
from torch import Tensor

from deeptof.physics.projector import Projector


class QuadraticPrior:
    """U(x) = strength / 4 * sum over voxels j and their 26 neighbours k of w_jk (x_j - x_k)^2.

    The weights sum to one and are separable: 1/sqrt(2) for each axis along which k is displaced. In a
    single slice that makes them inversely proportional to distance. Only voxels in `field` take part.
    With `planar`, each slice is an image of its own, with 8 neighbours.
    """

    def __init__(self, strength: float, field: Tensor, projector: Projector, planar: bool = False) -> None:
        self._blur, self._field = projector.blur, field
        sizes = (*field.shape[:2], 1) if planar else field.shape
        self._taps = tuple(
            np.array([0.5**0.5, 1, 0.5**0.5] if size > 1 else [1], np.float32) for size in sizes
        )
        self._scale = strength / (float(np.prod([taps.sum() for taps in self._taps])) - 1)
        self._weight = self._neighbours(field)

    def _neighbours(self, image: Tensor) -> Tensor:
        return self._blur(image, self._taps).sub_(image).mul_(self._field).mul_(self._scale)

    def gradient(self, image: Tensor) -> Tensor:
        return self._weight * image - self._neighbours(image)

    def value(self, image: Tensor) -> float:
        return float((image * self.gradient(image)).sum(dtype=torch.float64)) / 2

    def update(self, image: Tensor, emitted: Tensor, sensitivity: Tensor) -> Tensor:
        """De Pierro's step: maximise emitted log x - sensitivity x - a separable bound on U."""
        linear = sensitivity - self._neighbours(image).addcmul_(self._weight, image)
        root = (emitted * self._weight).mul_(8).addcmul_(linear, linear).sqrt_().add_(linear.abs())
        # Of the two forms of a quadratic's positive root, each voxel takes the one that does not cancel.
        return torch.where(linear > 0, 2 * emitted / root, root / (4 * self._weight))
