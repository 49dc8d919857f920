"""Anatomy from a user's FreeSurfer-numbered label map or PET image."""

import numpy as np
from nibabel.affines import apply_affine
from numpy.typing import NDArray

from deeptof.core.errors import InputError
from deeptof.core.volume import Grid, Volume
from deeptof.phantoms import align, lattice, skull, tissues
from deeptof.phantoms.atlas import CEREBELLUM, PER_SIDE, WHITE_MATTER
from deeptof.phantoms.measured import measured_anatomy
from deeptof.phantoms.settings import AnatomyKind, UptakeSettings
from deeptof.phantoms.template import GRID, on_side, template
from deeptof.phantoms.tissues import Anatomy
from deeptof.phantoms.uptake import tissue_suv

LARGEST_HEAD_MM = 420
FLAT_SHARE = 0.3
"""Of the voxels of a label map, more than this equal their neighbour, even at 3 mm."""
CEREBELLUM_MNI_MM = (0, -62, -35)
CEREBELLUM_TOLERANCE_MM = 30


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
    if kind == "labels":
        head, record = _from_labels(array, affine, rng)
    else:
        head, record = measured_anatomy(Volume(array, Grid(array.shape, affine), volume.unit), rng)
    return head, {"kind": kind, **record}


def recognise(array: NDArray) -> AnatomyKind:
    """Labels are whole numbers that mostly equal their neighbours; PET values, even whole ones, do not.

    A PET image that was enlarged by repeating voxels has equal neighbours too, but no white matter label.
    """
    rows = array[::2, ::2]
    inside = rows[:, :, 1:] > 0
    values = rows[:, :, 1:][inside]
    whole = values == np.rint(values)
    flat = whole & (values == rows[:, :, :-1][inside])
    if flat.sum() <= FLAT_SHARE * len(values):
        return "activity"
    if _has_cerebrum(values[whole]):
        return "labels"
    _, counts = np.unique(values, return_counts=True)
    if len(counts) > 200 and counts.max() < 0.1 * len(values):
        return "activity"
    raise InputError(
        "the anatomy holds patches of whole numbers, but not FreeSurfer's for cortex and white matter: "
        "renumber a label map, or set phantom.anatomy_kind=activity if it is a PET image"
    )


def _has_cerebrum(values: NDArray) -> bool:
    """Whether both hemispheres have a fair share of FreeSurfer's labels for cortex, beside white matter."""
    codes = _codes(values)
    counts = np.bincount(codes.ravel(), minlength=tissues.CODES)
    cortex = counts * tissues.IS_CORTEX
    left = cortex[: PER_SIDE + 1].sum() + cortex[tissues.UNNAMED_LEFT_CORTEX]
    return bool(min(left, cortex.sum() - left, counts[WHITE_MATTER] / 2) > 0.015 * counts[1:].sum())


def _codes(values: NDArray) -> NDArray[np.uint8]:
    return tissues.FROM_FREESURFER[np.clip(values, 0, 2**16 - 1).astype(np.uint16, order="C")]


def _from_labels(array: NDArray, affine: NDArray, rng: np.random.Generator) -> tuple[Anatomy, dict]:
    if not np.array_equal(array, np.rint(array)):
        raise InputError(
            "the label map holds fractions: resample it by nearest neighbour, not by interpolation"
        )
    if not _has_cerebrum(array[::2, ::2, ::2]):
        raise InputError(
            "the label map lacks cortex or white matter: number it as FreeSurfer does (2, 3, 41, 42)"
        )
    labels, affine = _at_1mm(_codes(array), affine)
    uptake, coarse_affine = align.coarse((tissue_suv(UptakeSettings()) * tissues.IS_BRAIN)[labels], affine)
    brain = lattice.closed(align.coarse(tissues.IS_BRAIN[labels], affine)[0] > 0.5, 2)
    align.check_brain_size(brain)
    to_mni, correlation = align.to_template(uptake, brain, coarse_affine)
    _name_cortex(labels, np.linalg.inv(GRID.affine) @ to_mni @ affine)
    _check_orientation(labels[::3, ::3, ::3], lattice.rebased(to_mni @ affine, [0, 0, 0], 3))

    record = {"template_correlation": correlation}
    if skull.has_head(labels):
        return skull.with_neck(Anatomy(labels, affine)), record
    head, drawn = skull.enclose(Anatomy(labels, affine), skull.depth_outside(labels), to_mni, rng)
    return head, record | drawn


def _name_cortex(labels: NDArray[np.uint8], to_template: NDArray) -> None:
    """Give cortex without a parcel the template's nearest one, on the side that its label says, in place."""
    unnamed = np.nonzero(labels >= tissues.UNNAMED_LEFT_CORTEX)
    index = np.rint(apply_affine(to_template, np.transpose(unnamed))).astype(int)
    parcels = template().parcels[*np.clip(index, 0, np.subtract(GRID.shape, 1)).T]
    labels[unnamed] = on_side(parcels, labels[unnamed] == tissues.UNNAMED_RIGHT_CORTEX)


def _check_orientation(labels: NDArray[np.uint8], to_mni: NDArray) -> None:
    """A brain is round enough to be aligned back to front, but its own labels then show that."""
    left = apply_affine(to_mni, np.argwhere((labels > 0) & (labels <= PER_SIDE)))
    cerebellum = apply_affine(to_mni, np.argwhere(labels == CEREBELLUM))
    if (
        cerebellum.size
        and np.linalg.norm(cerebellum.mean(axis=0) - CEREBELLUM_MNI_MM) > CEREBELLUM_TOLERANCE_MM
    ):
        raise InputError("the label map's cerebellum is out of place: correct the orientation in its header")
    if left[:, 0].mean() > 0:
        raise InputError(
            "the label map's left labels lie on the right: correct the orientation in its header"
        )


def _at_1mm(labels: NDArray[np.uint8], affine: NDArray) -> tuple[NDArray[np.uint8], NDArray]:
    size_mm = labels.shape * np.linalg.norm(affine[:3, :3], axis=0)
    if size_mm.max() > LARGEST_HEAD_MM:
        raise InputError(
            f"the label map is {size_mm.max():.0f} mm long, and a head at most {LARGEST_HEAD_MM}: "
            "crop it to the head, or correct the voxel size in its header"
        )
    shape = np.maximum(np.rint(size_mm), 8).astype(int)
    step = labels.shape / shape
    for axis in np.flatnonzero(step != 1):
        labels = labels.take(((np.arange(shape[axis]) + 0.5) * step[axis]).astype(int), axis)
    return labels, lattice.rebased(affine, (step - 1) / 2, step)
