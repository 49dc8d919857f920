"""Difference-of-Gaussian channels: radially symmetric bands, in any number of dimensions."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike, NDArray

PAPER_SIGMAS_MM = (7.959, 4.776, 2.865, 1.719)
"""2.653, 1.592, 0.955 and 0.573 pixels of 3 mm."""


def channels(distance_mm: NDArray, sigmas_mm: Sequence[float] | NDArray, voxels: ArrayLike = 1) -> NDArray:
    """Each Gaussian less the one before it, along a new last axis.

    Every Gaussian sums to one, so a channel ignores a flat background and answers in the image's unit. A
    distance may stand for a shell of several `voxels`; the channel then applies to that shell's sum.
    """
    squared = distance_mm[..., None] ** 2
    gaussians = np.exp((squared.min() - squared) / (2 * np.square(sigmas_mm)))
    totals = (gaussians * np.asarray(voxels)[..., None]).reshape(-1, len(sigmas_mm)).sum(axis=0)
    return np.diff(gaussians / totals, axis=-1)
