"""The projection operator that the simulator and the reconstructors are written against."""

from abc import ABC, abstractmethod
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from deeptof.core.scanner import Scanner
from deeptof.core.sinogram import Sinogram
from deeptof.core.volume import Grid
from deeptof.physics.geometry import Support, Taps, place_knots, resolution_taps, trace

BackRatio = Callable[[Tensor, range], Tensor]


class Projector(ABC):
    """A = P B: a Gaussian blur B, then line integrals P in mm, shared among the scanner's TOF bins.

    Images are float32 [x, y, z] on a grid from `Scanner.image_grid`. Sinograms are float32
    [view, radial, TOF bin, plane] and hold only the `views` asked for. Activity outside `support` is
    taken to be zero, which saves tracing it.
    """

    def __init__(
        self,
        scanner: Scanner,
        grid: Grid,
        blur_mm: float = 0.0,
        support: Support | None = None,
        device: torch.device | str = "cpu",
    ) -> None:
        if not grid.matches(scanner.image_grid(grid.shape[0], grid.voxel_mm[0])):
            raise ValueError(f"{grid} is not an image grid of the {scanner.name}")
        self.scanner, self.grid, self.device = scanner, grid, torch.device(device)
        self.taps = resolution_taps(scanner, grid, blur_mm)
        if support:
            # The blur spreads activity outwards, and a step reads columns up to a voxel from its line.
            margin_mm = (len(self.taps[0]) // 2 * np.sqrt(2) + 1) * grid.voxel_mm[0]
            support = support.grown(margin_mm)
        self.walks = trace(scanner, grid, support)
        self.knots = place_knots(scanner, self.walks)
        self._view_shape = scanner.sinogram_shape[1:]

    @abstractmethod
    def forward(self, image: Tensor, views: range) -> Tensor:
        """A x."""

    @abstractmethod
    def back(self, sinogram: Tensor, views: range) -> Tensor:
        """A' y, the exact adjoint."""

    @abstractmethod
    def back_ratio(self, data: Sinogram) -> BackRatio:
        """The function from an image x and views to A' (g y / (g A x + b)).

        Here y are the prompts, g is efficiency times transmission and b the expected background. It is the
        data's part of the Poisson likelihood's gradient, with x in counts per mm.
        """

    @abstractmethod
    def blur(self, image: Tensor, taps: Taps) -> Tensor:
        """Any separable filter, with zeros beyond the image's edges."""

    def _check(self, views: range, image: Tensor | None = None, sinogram: Tensor | None = None) -> None:
        """The compiled loops trust their shapes, so a wrong one must stop here."""
        if not views or min(views) < 0 or max(views) >= self.scanner.views:
            raise ValueError(f"{views} is not among the {self.scanner.views} views")
        for array, shape in ((image, self.grid.shape), (sinogram, (len(views), *self._view_shape))):
            if array is not None and (array.shape != shape or array.dtype != torch.float32):
                raise ValueError(
                    f"expected float32 of shape {shape}, not {array.dtype} of {tuple(array.shape)}"
                )
