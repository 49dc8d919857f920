"""Atrophy, ventricle size, cortical thickness and mirroring, on any labelled head."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from deeptof.phantoms import lattice
from deeptof.phantoms.atlas import VENTRICLES, WHITE_MATTER
from deeptof.phantoms.tissues import CSF, IS_BRAIN, IS_CORTEX, MIRRORED, Anatomy

PUSH_REACH_MM = 24
LEAST_VENTRICLE_VOXELS = 100


def reshaped(
    head: Anatomy, atrophy: float, ventricle_scale: float, cortical_thickness_scale: float
) -> Anatomy:
    """Move the borders between tissues until each has its new volume. The skull stays where it is."""
    if (atrophy, ventricle_scale, cortical_thickness_scale) == (0, 1, 1):
        return head
    whole = head.labels.copy()
    box = lattice.bounding_box(IS_CORTEX[whole], 3)
    labels = whole[box].copy()
    cortex, white = IS_CORTEX[labels], labels == WHITE_MATTER
    parcels = labels * cortex
    cerebrum = cortex | white
    wanted_cortex = cortex.sum() * cortical_thickness_scale * (1 - atrophy)
    if atrophy:
        # Cortex is ranked by how far out it lies, so that sulci with touching banks open too.
        outwards = _smooth(~cerebrum, 1.0) - _smooth(white, 1.5)
        labels[_best(outwards, cortex, atrophy * cerebrum.sum())] = CSF
        cortex = IS_CORTEX[labels]
    change = wanted_cortex - cortex.sum()
    if change > 0:
        gained = _best(_smooth(parcels > 0, 1.5), white, change)
        labels[gained] = _nearby(parcels, gained)
    elif change < 0:
        labels[_best(_smooth(white, 1.0), cortex, -change)] = WHITE_MATTER
    scale_ventricles(labels, ventricle_scale)
    whole[box] = labels
    return replace(head, labels=whole)


def scale_ventricles(labels: NDArray[np.uint8], factor: float) -> None:
    """Change the ventricles' volume in place. As they grow, they push the brain near them aside."""
    if factor == 1 or np.count_nonzero(labels == VENTRICLES) < LEAST_VENTRICLE_VOXELS:
        return
    labels = labels[lattice.bounding_box(labels == VENTRICLES, PUSH_REACH_MM)]
    labels = labels[tuple(slice(size - size % 2) for size in labels.shape)]
    ventricles = labels == VENTRICLES
    change = (factor - 1) * ventricles.sum()
    if change < 0:
        labels[_best(_smooth(labels == WHITE_MATTER, 2.0), ventricles, -change)] = WHITE_MATTER
        return

    share = lattice.halve(ventricles)
    distance_mm, nearest = ndimage.distance_transform_edt(share < share.max() / 2, 2.0, return_indices=True)
    distance_mm = _smooth(distance_mm, 0.8)
    # The wide lateral ventricles grow more than the slits between them.
    width = _smooth(_smooth(share, 2.5)[*nearest], 2.0)
    push = lattice.double(width * np.maximum(1 - distance_mm / PUSH_REACH_MM, 0))
    moved = (push > 0) & ~ventricles & (IS_BRAIN[labels] | (labels == CSF))
    # A voxel becomes ventricle once the strength of the push exceeds this.
    strengths = lattice.double(distance_mm)[moved] / push[moved]
    strength = np.quantile(strengths, min(change / len(strengths), 0.5))
    outwards = np.array(np.gradient(_smooth(distance_mm, 1.5), np.float32(2)))
    source = [
        np.clip(np.rint(index - strength * push[moved] * lattice.double(slope)[moved]), 0, size - 1).astype(
            int
        )
        for index, slope, size in zip(np.nonzero(moved), outwards, labels.shape, strict=True)
    ]
    arriving = labels[*source]
    arriving[arriving == VENTRICLES] = WHITE_MATTER
    labels[moved] = np.where(strengths < strength, VENTRICLES, arriving)


def mirrored(head: Anatomy) -> Anatomy:
    """The head seen in a mirror, with left regions still on the left."""
    affine = np.diag([-1, 1, 1, 1]) @ lattice.rebased(
        head.affine, [len(head.labels) - 1, 0, 0], np.array([-1, 1, 1])
    )
    return Anatomy(
        MIRRORED[head.labels[::-1]], affine, None if head.measured_suv is None else head.measured_suv[::-1]
    )


def _smooth(array: NDArray, sigma: float) -> NDArray[np.float32]:
    return ndimage.gaussian_filter(array, sigma, output=np.float32, truncate=3)


def _best(score: NDArray[np.float32], among: NDArray[np.bool_], count: float) -> NDArray[np.bool_]:
    """The `count` voxels of `among` with the highest score; fewer where scores tie."""
    scores = score[among]
    if not scores.size:
        return among
    rank = max(scores.size - round(count) - 1, 0)
    return among & (score > np.partition(scores, rank)[rank])


def _nearby(parcels: NDArray[np.uint8], where: NDArray[np.bool_]) -> NDArray[np.uint8]:
    return lattice.nearest_labels(parcels[::2, ::2, ::2])[tuple(index // 2 for index in np.nonzero(where))]
