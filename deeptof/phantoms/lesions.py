"""Hot spheres and cold cortical defects. They are drawn in the scanner's space, so no warp distorts them."""

from dataclasses import dataclass

import numpy as np
from nibabel.affines import apply_affine
from numpy.typing import NDArray

from deeptof.core.errors import InputError
from deeptof.core.volume import Grid
from deeptof.phantoms import tissues
from deeptof.phantoms.placement import Placement, brain_nodes, sample_offsets
from deeptof.phantoms.settings import LesionSettings
from deeptof.phantoms.tissues import Anatomy

GAP_MM = 6.0
"""Between the surfaces of two lesions, so that a scanner can tell them apart."""
HOT_BRAIN_SHARE = 0.85
COLD_BRAIN_SHARE = 0.6
COLD_CORTEX_SHARE = 0.3
CANDIDATES, ROUNDS = 32, 150
STRICT_ROUNDS, THIN_CORTEX_LENIENCE = 75, 0.6
"""A thin, atrophic cortex fills no sphere as a healthy one does, so later rounds ask less of a defect."""

_CUBE = np.indices((9, 9, 9)).reshape(3, -1).T / 4 - 1
_BALL = _CUBE[np.linalg.norm(_CUBE, axis=1) <= 1]
_IS_OUTSIDE = tissues.among([tissues.AIR, tissues.BONE])


@dataclass(frozen=True)
class Lesion:
    """Inside the sphere, uptake becomes `normal * fraction + added_suv`."""

    label: int
    centre_mm: list[float]
    diameter_mm: float
    added_suv: float
    fraction: float


def draw_lesions(
    settings: LesionSettings, anatomy: Anatomy, placement: Placement, rng: np.random.Generator
) -> list[Lesion]:
    """Defects, then hot spheres, each anywhere in the brain where it fits."""
    nodes_mm = apply_affine(np.linalg.inv(placement.to_index), brain_nodes(anatomy))
    lesions: list[Lesion] = []
    for label in [*range(-1, -settings.cold_count - 1, -1), *range(1, settings.hot_count + 1)]:
        if label > 0:
            diameter_mm = rng.uniform(settings.hot_min_mm, settings.hot_max_mm)
            contrast = rng.uniform(settings.hot_min_suv, settings.hot_max_suv), 1.0
        else:
            diameter_mm = rng.uniform(settings.cold_min_mm, settings.cold_max_mm)
            contrast = 0.0, settings.cold_fraction
        for attempt in range(ROUNDS):
            centres = rng.choice(nodes_mm, CANDIDATES) + rng.uniform(-1.5, 1.5, (CANDIDATES, 3))
            around = placement.labels_at(anatomy.labels, centres[:, None] + _BALL * diameter_mm / 2)
            fits = _fits(around, label > 0, 1 if attempt < STRICT_ROUNDS else THIN_CORTEX_LENIENCE)
            for other in lesions:
                apart_mm = np.linalg.norm(centres - other.centre_mm, axis=1)
                fits &= apart_mm >= (diameter_mm + other.diameter_mm) / 2 + GAP_MM
            if fits.any():
                lesions.append(Lesion(label, centres[fits.argmax()].tolist(), diameter_mm, *contrast))
                break
        else:
            raise InputError(
                f"the brain has no room for {settings.hot_count} hot lesions and {settings.cold_count} "
                "defects of these sizes: ask for fewer or smaller ones"
            )
    return lesions


def _fits(around: NDArray[np.uint8], hot: bool, lenience: float) -> NDArray[np.bool_]:
    """Which spheres lie well, given the tissue at each one's `_BALL` of points."""
    centre = around[:, len(_BALL) // 2]
    inside = ~_IS_OUTSIDE[around].any(axis=1)
    brain = tissues.IS_BRAIN[around].mean(axis=1)
    if hot:
        return inside & tissues.IS_BRAIN[centre] & (brain >= HOT_BRAIN_SHARE)
    cortex = tissues.IS_CORTEX[around].mean(axis=1)
    filled = (brain >= lenience * COLD_BRAIN_SHARE) & (cortex >= lenience * COLD_CORTEX_SHARE)
    return inside & tissues.IS_CORTEX[centre] & filled


def paint(lesions: list[Lesion], activity: NDArray, mask: NDArray[np.bool_], grid: Grid) -> NDArray[np.int16]:
    """Add the lesions to `activity` in place, and return their label map.

    A lesion labels the voxels that it half fills, or on a coarse grid its fullest one. A defect labels only
    voxels of `mask`.
    """
    labels = np.zeros(grid.shape, np.int16)
    for lesion in lesions:
        radius_mm = lesion.diameter_mm / 2
        centre = apply_affine(np.linalg.inv(grid.affine), lesion.centre_mm)
        reach = radius_mm / np.array(grid.voxel_mm)
        first = np.maximum(np.rint(centre - reach), 0).astype(int)
        end = np.minimum(np.rint(centre + reach) + 1, grid.shape).astype(int)
        if (end <= first).any():
            continue
        box = tuple(map(slice, first, end))
        voxels_mm = apply_affine(grid.affine, np.mgrid[box].reshape(3, -1).T) - lesion.centre_mm
        offsets_mm = sample_offsets(grid, radius_mm / 10, 24) @ grid.affine[:3, :3].T
        squared = sum((voxels_mm[:, None, n] + offsets_mm[:, n]) ** 2 for n in range(3))
        share = np.mean(squared <= radius_mm**2, axis=1).reshape(end - first)
        activity[box] *= 1 - share * (1 - lesion.fraction)
        activity[box] += share * lesion.added_suv
        share *= (labels[box] == 0) & (mask[box] | (lesion.label > 0))
        labels[box][(share > 0) & (share >= min(0.5, share.max()))] = lesion.label
    return labels
