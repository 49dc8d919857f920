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
from torch.nn import functional

from deeptof.models.filters import along_axes, binomial_matrix, gaussian

MAP_COUNT = 6
HANDED_MAP = 5
"""This map changes sign when the study is mirrored left to right, or front to back."""
DESCRIPTOR_COUNT = 8

BRAIN_THRESHOLD = 0.5
"""Of the study's level: above scalp and white matter, below cortex."""
_SCALP = 0.08
_BAND_ORDERS = (1, 2, 4)
_LEAST_BAND = 1e-5
_TOF_WINDOW_MM = 35.0


class Context(NamedTuple):
    maps: Tensor
    """(..., MAP_COUNT, x, y, z): near activity, depth in the head, local noise, then `_far_activity`."""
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
    far, *lopsided = _far_activity(smooth(image, 3, 6), voxel_mm)
    maps = [
        3 * smooth(image, 10, 4) - 2,
        5 * depth - 4,
        2 * noise - 2,
        far / 16 - 3.5,
        *(m / 8 for m in lopsided),
    ]
    return Context(torch.stack(maps).clamp(-8, 8), descriptors)


def _far_activity(image: Tensor, voxel_mm: Sequence[float]) -> list[Tensor]:
    """The activity, in mm, that a transaxial line through each voxel crosses beyond the reach of TOF.

    It is what slows a non-TOF reconstruction, and it slows most the detail that runs along the lines with
    most of it. So this gives its mean over the lines' angle a, and its means times cos 2a and sin 2a.
    """
    # The maps are smooth, so every second voxel will do; padding to twice the size avoids wrapping.
    to_even = [side for length in image.shape[::-1] for side in (0, length % 2)]
    coarse = functional.avg_pool3d(functional.pad(image[None], to_even, "replicate"), 2)[0]
    size = [2 * length for length in coarse.shape[:2]]
    x, y = (
        2 * step * length * torch.fft.fftfreq(length) for step, length in zip(voxel_mm, size, strict=False)
    )
    offset = torch.complex(*torch.meshgrid(x, y, indexing="ij"))
    radius = offset.abs().clamp(min=1e-3)
    mean = (
        -torch.expm1(-0.5 * (radius / _TOF_WINDOW_MM) ** 2)
        * 4
        * voxel_mm[0]
        * voxel_mm[1]
        / (torch.pi * radius)
    )
    turning = mean * (offset / radius) ** 2
    spectra = torch.fft.rfft2(torch.stack([mean, turning.real, turning.imag]))[..., None]
    maps = torch.fft.irfft2(spectra * torch.fft.rfft2(coarse, size, (0, 1)), size, (1, 2))
    maps = functional.interpolate(
        maps[None, :, : len(coarse), : coarse.shape[1]], scale_factor=2, mode="trilinear"
    )
    width, height, depth = image.shape
    return list(maps[0, :, :width, :height, :depth])
