"""Separable filters and resampling of 3D arrays, as one small matrix per axis."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

LANCZOS_LOBES = 3


def along_axes(array: Tensor, matrices: Sequence[Tensor | None]) -> Tensor:
    """Multiply each of the last three axes by its (new length, old length) matrix; None leaves it alone."""
    first, second, third = matrices
    if first is not None:
        array = (first.to(array) @ array.flatten(-2)).unflatten(-1, array.shape[-2:])
    if second is not None:
        array = second.to(array) @ array
    if third is not None:
        array = array @ third.to(array).T
    return array


def gaussian_matrix(length: int, sigma: float, stride: int = 1) -> Tensor:
    """A Gaussian of `sigma` voxels, at every `stride`-th voxel, with nothing beyond the ends."""
    reach = math.ceil(4 * sigma)
    offsets = np.arange(0, length, stride)[:, None] - np.arange(length)
    area = np.exp(-0.5 * (np.arange(-reach, reach + 1) / sigma) ** 2).sum()
    weights = np.where(np.abs(offsets) <= reach, np.exp(-0.5 * (offsets / sigma) ** 2), 0) / area
    return torch.from_numpy(weights).float()


def gaussian(array: Tensor, sigma: Sequence[float] | NDArray) -> Tensor:
    """Smooth by `sigma` voxels along each axis."""
    return along_axes(array, [gaussian_matrix(*axis) for axis in zip(array.shape[-3:], sigma, strict=True)])


def binomial_matrix(length: int, device: torch.device | None = None) -> Tensor:
    """The filter (1, 2, 1) / 4 with its ends repeated, so that a constant stays constant."""
    rows = torch.eye(length, device=device)
    return (torch.cat([rows[:1], rows[:-1]]) + 2 * rows + torch.cat([rows[1:], rows[-1:]])) / 4


def binomial(array: Tensor) -> Tensor:
    return along_axes(array, [binomial_matrix(length, array.device) for length in array.shape[-3:]])


def sample_points(length: int, new_length: int, step: float) -> NDArray:
    """`new_length` places, `step` voxels apart, about the centre of an axis."""
    return (length - 1) / 2 + step * (np.arange(new_length) - (new_length - 1) / 2)


def lanczos_matrix(length: int, new_length: int, step: float) -> Tensor:
    """Interpolate at the sample points.

    A windowed sinc keeps the noise texture, which linear interpolation would blur by an amount that
    changes from voxel to voxel. It is widened when the new points are further apart, against aliasing.
    """
    offsets = (sample_points(length, new_length, step)[:, None] - np.arange(length)) / max(step, 1.0)
    weights = np.sinc(offsets) * np.sinc(offsets / LANCZOS_LOBES) * (np.abs(offsets) < LANCZOS_LOBES)
    return torch.from_numpy(weights / weights.sum(axis=1, keepdims=True)).float()
