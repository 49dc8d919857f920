"""From a study to what a network sees, and back. Training and prediction share this code.

The network works along the study's own axes, put in the order nearest to right, anterior, superior. An
oblique study is therefore never rotated, and its noise keeps the texture that reconstruction gave it.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from deeptof.core.errors import InputError
from deeptof.core.volume import SUV, UNKNOWN_UNIT, Volume
from deeptof.models.card import Normalisation
from deeptof.models.context import BRAIN_THRESHOLD, Context, describe
from deeptof.models.filters import along_axes, gaussian_matrix, lanczos_matrix, sample_points

SAME_VOXEL_TOLERANCE = 0.05
"""Heads differ in size by more than this, so resampling would only cost noise texture."""
MAX_WORKING_VOXELS = 40_000_000
MAX_PLAUSIBLE_SUV = 100.0

_SMOOTHING_MM = 4.0
_HOTTEST_ML = 25.0
_HEAD_THRESHOLD = 0.06
_MARGIN_MM = 6.0
_SEARCH_MARGIN_MM = 30.0

Box = tuple[slice, ...]


@dataclass(frozen=True)
class Window:
    """The part of a study, in RAS order, that the network sees, and the voxels that it sees it on."""

    box: Box
    shape: tuple[int, ...]
    steps: tuple[float, ...]
    """The network's voxel size over the study's; exactly 1 along an axis that is not resampled."""

    def take(self, array: NDArray) -> Tensor:
        """Cut the box from an array in RAS order and resample it."""
        matrices = [
            None if step == 1 else lanczos_matrix(part.stop - part.start, length, step)
            for part, length, step in zip(self.box, self.shape, self.steps, strict=True)
        ]
        return along_axes(_as_tensor(array[self.box]), matrices)

    def take_labels(self, labels: NDArray) -> NDArray:
        """The same for a label map, by nearest neighbour."""
        labels = labels[self.box]
        for axis, (length, step) in enumerate(zip(self.shape, self.steps, strict=True)):
            nearest = np.rint(sample_points(labels.shape[axis], length, step)).astype(int)
            labels = labels.take(nearest, axis, mode="clip")
        return labels

    def give_back(self, residual: Tensor) -> NDArray[np.float32]:
        """Resample onto the study's voxels in the box."""
        matrices = [
            None if step == 1 else lanczos_matrix(length, part.stop - part.start, 1 / step)
            for part, length, step in zip(self.box, self.shape, self.steps, strict=True)
        ]
        return along_axes(residual, matrices).numpy()


@dataclass(frozen=True)
class Prepared:
    image: Tensor
    """(x, y, z) on the network's voxels, divided by `level`."""
    context: Context
    level: float
    """The brain's typical value, in the study's unit."""
    window: Window


def prepare(volume: Volume, voxel_mm: Sequence[float], slice_voxels: int | None = None) -> Prepared:
    """Find the head, bring it onto the network's voxels, and divide it by its level."""
    volume = volume.to_ras()
    native_mm = np.array(volume.grid.voxel_mm)
    level, box = find_head(volume.array, native_mm)
    steps = np.divide(voxel_mm, native_mm)
    steps[np.abs(steps - 1) <= SAME_VOXEL_TOLERANCE] = 1
    if slice_voxels is not None:
        lengths = [math.floor(slice_voxels * step) for step in steps[:2]]
        box = (*map(_around, box, lengths, volume.grid.shape), slice(0, volume.grid.shape[2]))
    shape = tuple(math.ceil((part.stop - part.start) / step) for part, step in zip(box, steps, strict=True))
    if math.prod(shape) > MAX_WORKING_VOXELS:
        extent = " x ".join(f"{length * size:.0f}" for length, size in zip(shape, voxel_mm, strict=True))
        raise InputError(f"the activity spans {extent} mm, far more than a head; check the voxel size")
    window = Window(box, shape, tuple(steps.tolist()))
    image = window.take(volume.array) / level
    return Prepared(image, describe(image, voxel_mm, native_mm.tolist()), level, window)


def network_scale(normalisation: Normalisation, level: float, unit: str) -> float:
    """The factor from an image divided by its level to the network's input."""
    if normalisation.scale == "study_level":
        return 1.0
    if unit not in (SUV, UNKNOWN_UNIT) or level > MAX_PLAUSIBLE_SUV:
        raise InputError(
            f"this model needs SUV, but the brain's level is {level:.4g} (unit: {unit}); "
            "use `deeptof convert` first"
        )
    assert normalisation.cohort_max_suv is not None
    return level / normalisation.cohort_max_suv


def find_head(array: NDArray, voxel_mm: NDArray) -> tuple[float, Box]:
    """The brain's level and the head's box.

    A coarse search keeps large fields of view cheap. The second pass looks at every voxel near the head,
    so neither result depends on how much background surrounds it.
    """
    strides = np.maximum(_SMOOTHING_MM // voxel_mm, 1).astype(int)
    _, near = _search(array, voxel_mm, strides, _SEARCH_MARGIN_MM)
    level, box = _search(array[near], voxel_mm, np.ones(3, int), _MARGIN_MM)
    return level, tuple(slice(a.start + b.start, a.start + b.stop) for a, b in zip(near, box, strict=True))


def _search(array: NDArray, voxel_mm: NDArray, strides: NDArray, margin_mm: float) -> tuple[float, Box]:
    matrices = list(map(gaussian_matrix, array.shape, _SMOOTHING_MM / voxel_mm, strides))
    smooth = along_axes(_as_tensor(array), matrices).numpy()
    level = _level(smooth, float(np.prod(voxel_mm * strides)) / 1000)
    head = smooth > _HEAD_THRESHOLD * level
    box = []
    for axis, stride in enumerate(strides.tolist()):
        found = np.flatnonzero(head.any(axis=tuple({0, 1, 2} - {axis}))) * stride
        margin = math.ceil(margin_mm / voxel_mm[axis])
        box.append(slice(max(int(found[0]) - margin, 0), min(int(found[-1]) + 1 + margin, array.shape[axis])))
    return level, tuple(box)


def _level(smooth: NDArray, voxel_ml: float) -> float:
    """The median of the voxels above half of that median: grey matter, whatever lies around it."""
    peak = float(smooth.max())
    if not 0 < peak < math.inf:
        raise InputError("the image holds no activity, or values that are not finite; check the file")
    values = np.sort(smooth[smooth > 1e-4 * peak])
    # Start where half of the activity lies above, which no amount of background changes. The hottest
    # voxels count for less, so that a lesion or an injection site cannot pass for the brain.
    cap = values[-1 - min(int(_HOTTEST_ML / voxel_ml), values.size // 10)]
    activity = np.minimum(values, cap).cumsum(dtype=np.float64)
    level = float(values[np.searchsorted(activity, activity[-1] / 2)])
    for _ in range(8):
        first = np.searchsorted(values, np.float32(BRAIN_THRESHOLD * level))
        level = float(values[(first + values.size) // 2])
    return level


def _around(part: slice, length: int, limit: int) -> slice:
    start = max(min((part.start + part.stop - length) // 2, limit - length), 0)
    return slice(start, min(start + length, limit))


def _as_tensor(array: NDArray) -> Tensor:
    return torch.from_numpy(np.require(array, np.float32, ["C", "W"]))
