"""Anatomy from a user's FreeSurfer-numbered label map or PET image."""

import numpy as np
from nibabel.affines import apply_affine
from numpy.typing import NDArray
from scipy import ndimage

from deeptof.core.errors import InputError
from deeptof.core.volume import SUV, Volume
from deeptof.phantoms import lattice, skull, tissues
from deeptof.phantoms.align import align, quarter
from deeptof.phantoms.atlas import WHITE_MATTER, fdg_template
from deeptof.phantoms.settings import AnatomyKind, UptakeSettings
from deeptof.phantoms.template import GRID, on_side, template
from deeptof.phantoms.tissues import AIR, BONE, CSF, SOFT, Anatomy
from deeptof.phantoms.uptake import tissue_suv

BRAIN_ML = (300, 3000)
LARGEST_HEAD_MM = 420
LEAST_CORRELATION = 0.75
HEAD_REACH_MM = 135
"""How much of a PET image is kept around the brain's centre."""
OUTLINE_LEVEL = 0.04
MASK_LEVEL = 0.25
"""Both are shares of the brain's mean uptake."""


def given_anatomy(volume: Volume, kind: AnatomyKind, rng: np.random.Generator) -> tuple[Anatomy, dict]:
    """A whole head with regions, and the record of how it was made."""
    volume = volume.to_ras()
    array = (
        volume.array if np.isfinite(volume.array).all() else np.nan_to_num(volume.array, posinf=0, neginf=0)
    )
    if not (filled := array > 0).any():
        raise InputError("the anatomy is empty: give a FreeSurfer label map or a brain PET image")
    box = lattice.bounding_box(filled)
    array, affine = array[box], lattice.rebased(volume.grid.affine, [part.start for part in box])
    kind = recognise(array) if kind == "auto" else kind
    head, record = (_from_labels if kind == "labels" else _from_activity)(array, affine, volume.unit, rng)
    return head, {"kind": kind, **record}


def recognise(array: NDArray) -> AnatomyKind:
    """Labels are whole numbers that mostly equal their neighbours; PET values, even whole ones, do not.

    A PET image that was enlarged by repeating voxels has equal neighbours too, but no white matter label.
    """
    rows = array[::2, ::2]
    inside = rows[:, :, 1:] > 0
    if not inside.any() or not np.array_equal(rows, np.rint(rows)):
        return "activity"
    values = rows[:, :, 1:][inside]
    _, counts = np.unique(values, return_counts=True)
    flat = np.mean(values == rows[:, :, :-1][inside])
    if flat > 0.4 and _has_cerebrum(values):
        return "labels"
    if flat < 0.4 or (len(counts) > 200 and counts.max() < 0.1 * len(values)):
        return "activity"
    raise InputError(
        "the anatomy holds patches of whole numbers, but not FreeSurfer's for cortex and white matter: "
        "renumber a label map, or set anatomy_kind to activity if it is a PET image"
    )


def _has_cerebrum(values: NDArray) -> bool:
    """Whether both hemispheres have a fair share of FreeSurfer's labels for cortex, beside white matter."""
    codes = _codes(values)
    counts = np.bincount(codes.ravel(), minlength=tissues.CODES)
    cortex = counts * tissues.IS_CORTEX
    left = cortex[: tissues.PER_SIDE + 1].sum() + cortex[tissues.UNNAMED_LEFT_CORTEX]
    return bool(min(left, cortex.sum() - left, counts[WHITE_MATTER] / 2) > 0.015 * counts[1:].sum())


def _codes(values: NDArray) -> NDArray[np.uint8]:
    return tissues.FROM_FREESURFER[np.clip(values, 0, 2**16 - 1).astype(np.uint16, order="C")]


def _from_labels(
    array: NDArray, affine: NDArray, unit: str, rng: np.random.Generator
) -> tuple[Anatomy, dict]:
    if not np.array_equal(array, np.rint(array)):
        raise InputError(
            "the label map holds fractions: resample labels by nearest neighbour, not by interpolation"
        )
    if not _has_cerebrum(array[::2, ::2, ::2]):
        raise InputError(
            "the label map lacks cortex or white matter: number it as FreeSurfer does (2, 3, 41, 42)"
        )
    labels, affine = _at_1mm(_codes(array), affine, order=0)
    brain, coarse_affine = quarter(tissues.IS_BRAIN[labels], affine)
    _check_size(float(brain.sum()) * 0.064)
    uptake, _ = quarter((tissue_suv(UptakeSettings()) * tissues.IS_BRAIN)[labels], affine)
    to_mni, record = _aligned(uptake, lattice.closed(brain > 0.5, 2), coarse_affine)

    unnamed = np.nonzero(labels >= tissues.UNNAMED_LEFT_CORTEX)
    index = apply_affine(np.linalg.inv(GRID.affine) @ to_mni @ affine, np.transpose(unnamed))
    parcels = template().parcels[*np.clip(np.rint(index).astype(int), 0, np.subtract(GRID.shape, 1)).T]
    labels[unnamed] = on_side(parcels, labels[unnamed] == tissues.UNNAMED_RIGHT_CORTEX)

    if skull.has_head(labels):
        return skull.with_neck(Anatomy(labels, affine)), record
    head, drawn = skull.enclose(Anatomy(labels, affine), skull.depth_outside(labels), to_mni, rng)
    return head, record | drawn


def _from_activity(
    array: NDArray, affine: NDArray, unit: str, rng: np.random.Generator
) -> tuple[Anatomy, dict]:
    raise InputError("PET images cannot be used as anatomy yet: give FreeSurfer label maps")


def _at_1mm(array: NDArray, affine: NDArray, order: int) -> tuple[NDArray, NDArray]:
    size_mm = array.shape * np.linalg.norm(affine[:3, :3], axis=0)
    if size_mm.max() > LARGEST_HEAD_MM:
        raise InputError(
            f"the anatomy is {size_mm.max():.0f} mm long, and a head at most {LARGEST_HEAD_MM}: "
            "crop it to the head, or correct the voxel size in its header"
        )
    shape = np.maximum(np.rint(size_mm), 4).astype(int)
    if tuple(shape) == array.shape:
        return array, affine
    step = array.shape / shape
    resampled = ndimage.zoom(array, 1 / step, order=order, mode="nearest", grid_mode=True)
    return resampled, lattice.rebased(affine, (step - 1) / 2, step)


def _check_size(brain_ml: float) -> None:
    if not BRAIN_ML[0] <= brain_ml <= BRAIN_ML[1]:
        raise InputError(
            f"the anatomy's brain measures {brain_ml:.0f} mL, not {BRAIN_ML[0]} to {BRAIN_ML[1]}: "
            "give a whole human brain, with the right voxel size in its header"
        )


def _aligned(uptake: NDArray, brain: NDArray[np.bool_], affine: NDArray) -> tuple[NDArray, dict]:
    to_mni, correlation = align(uptake, brain, affine)
    stretch = np.linalg.svd(to_mni[:3, :3], compute_uv=False)
    if correlation < LEAST_CORRELATION or not 0 < stretch.max() < 1.6 * stretch.min():
        raise InputError(
            f"the anatomy does not match a brain (correlation {correlation:.2f} with the template): "
            "give a label map or an FDG image of a whole brain, with the right orientation in its header"
        )
    return to_mni, {"template_correlation": round(correlation, 3)}
