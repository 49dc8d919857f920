"""What a generator is told about the whole study, so that a patch or a tile is enough to work on.

Without TOF, OSEM converges more slowly where the lines through a voxel cross more activity and more
tissue, and how much of the missing detail is worth restoring depends on the noise. None of that can be
seen in a small patch.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from deeptof.models.filters import along_axes, binomial_matrix, gaussian

MAP_COUNT = 4
DESCRIPTOR_COUNT = 8

BRAIN_THRESHOLD = 0.5
"""Of the study's level: above scalp and white matter, below cortex."""
_SCALP = 0.08
_BAND_ORDERS = (1, 2, 4)
_LEAST_BAND = 1e-5


class Context(NamedTuple):
    maps: Tensor
    """(..., MAP_COUNT, x, y, z): near and far activity, depth in the head, and local noise."""
    descriptors: Tensor
    """(..., DESCRIPTOR_COUNT): the logarithms of detail in six bands and of the study's own voxel size."""


def describe(image: Tensor, voxel_mm: Sequence[float], native_voxel_mm: Sequence[float]) -> Context:
    """The context of an (x, y, z) image whose brain level is 1."""

    def smooth(array: Tensor, across_mm: float, axial_mm: float) -> Tensor:
        return gaussian(array, np.divide((across_mm, across_mm, axial_mm), voxel_mm))

    local = smooth(image, 3, 3)
    brain = local >= min(BRAIN_THRESHOLD, float(local.max()))
    x, y, z = map(binomial_matrix, image.shape)
    bands = []
    for matrices in ([None, None, z], [x, y, None]):
        detail = image
        for order in range(1, max(_BAND_ORDERS) + 1):
            detail = detail - along_axes(detail, matrices)
            if order in _BAND_ORDERS:
                # A median ignores lesions and the cut edge of a skull-stripped image.
                bands.append(float(detail[brain].abs().median()) + _LEAST_BAND)
    across_mm = (native_voxel_mm[0] + native_voxel_mm[1]) / 2
    descriptors = torch.tensor([*bands, across_mm, native_voxel_mm[2]]).log()

    # Each map is shifted and scaled to vary by about 1 over a brain.
    noise = smooth((detail.abs() / bands[-1]).clamp(max=10), 10, 6)
    depth = smooth((local / _SCALP).clamp(0, 1), 35, 4)
    maps = [3 * smooth(image, 10, 4) - 2, 6 * smooth(image, 35, 4) - 3, 5 * depth - 4, 2 * noise - 2]
    return Context(torch.stack(maps).clamp(-8, 8), descriptors)
