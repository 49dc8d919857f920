"""Skull, scalp, face and neck for a brain that has none."""

import numpy as np
from nibabel.affines import apply_affine
from numpy.typing import NDArray
from scipy import ndimage

from deeptof.phantoms import lattice
from deeptof.phantoms.tissues import AIR, BONE, CSF, IS_BRAIN, SOFT, Anatomy

MARGINS_MM = ((28, 28), (28, 36), (64, 28))
"""Room around the brain: left and right, behind and in front, below and above."""
NECK_JOIN_MM = 10

Ellipsoid = tuple[tuple[float, float, float], tuple[float, float, float]]
FACE: list[tuple[int, Ellipsoid]] = [
    (SOFT, ((0, -28, -115), (62, 66, 125))),  # neck
    (SOFT, ((0, 22, -70), (68, 62, 82))),  # cheeks and jaw
    (SOFT, ((0, 82, -55), (14, 20, 26))),  # nose
    (BONE, ((0, 48, -80), (34, 30, 9))),  # palate and teeth
    (BONE, ((0, 40, -118), (40, 34, 10))),  # mandible
    (BONE, ((48, 2, -80), (5, 16, 36))),  # its ramus
    (BONE, ((54, 42, -44), (7, 20, 9))),  # cheekbone
    (BONE, ((0, -6, -48), (16, 24, 18))),  # clivus
    (BONE, ((44, -24, -48), (26, 14, 13))),  # petrous bone
    (BONE, ((0, -42, -105), (21, 25, 42))),  # upper spine
    (CSF, ((0, -46, -98), (10, 9, 40))),  # spinal canal
    (AIR, ((25, 48, -58), (12, 17, 14))),  # maxillary sinus
    (AIR, ((6, 50, -55), (4, 36, 18))),  # nasal cavity
    (AIR, ((0, 14, -40), (13, 12, 8))),  # sphenoid sinus
    (AIR, ((11, 74, -10), (11, 4, 10))),  # frontal sinus
    (AIR, ((56, -32, -48), (7, 9, 10))),  # mastoid cells
    (AIR, ((0, 2, -92), (11, 8, 34))),  # pharynx
]
"""Centres and semi-axes in MNI millimetres, painted in order. One beside the midline has a mirror image."""


def depth_outside(labels: NDArray[np.uint8]) -> NDArray[np.float32]:
    """Distance in mm from the brain's smooth envelope, on the 2 mm lattice of the head around it."""
    envelope = lattice.closed(lattice.halve(_with_room(labels) != AIR) > 0.4, 10)
    # Measuring from a wide blur of the envelope leaves the skull without the brain's dents.
    envelope |= ndimage.gaussian_filter(envelope, 5, output=np.float32) > 0.42
    distance = ndimage.distance_transform_edt(~ndimage.binary_fill_holes(envelope), sampling=2.0)
    return ndimage.gaussian_filter(distance.astype(np.float32), 1.5)


def enclose(
    brain: Anatomy, outside_mm: NDArray[np.float32], to_mni: NDArray, rng: np.random.Generator
) -> tuple[Anatomy, dict]:
    """A whole head around `brain`, and the record of what was drawn.

    `outside_mm` is the brain's `depth_outside`; `to_mni` takes its millimetres to the template's.
    """
    drawn = {"csf_mm": rng.uniform(1.5, 4), "skull_mm": rng.uniform(5, 8), "scalp_mm": rng.uniform(4, 8)}
    unevenness = lattice.double(lattice.random_field(rng, tuple(n // 2 for n in outside_mm.shape), 5))
    beyond_mm = (outside_mm - drawn["csf_mm"]) * (1 + 0.1 * np.clip(unevenness, -2, 2))
    beyond_mm = lattice.double(beyond_mm)
    affine = lattice.rebased(brain.affine, [-low for low, _ in MARGINS_MM])

    head = (beyond_mm < drawn["skull_mm"] + drawn["scalp_mm"]) * np.uint8(SOFT)
    cranium = beyond_mm < drawn["skull_mm"]
    inner_table = beyond_mm < 2
    head[cranium] = BONE
    for tissue, (centre, semi_axes) in FACE:
        size = rng.uniform(0.92, 1.08, 3) * (rng.uniform(0.7, 1.2) if tissue == AIR else 1)
        for x in sorted({centre[0], -centre[0]}):
            box, inside = _ellipsoid(head.shape, to_mni @ affine, (x, *centre[1:]), size * semi_axes)
            if tissue != CSF:
                inside &= ~(cranium if tissue == SOFT else inner_table)[box]
            head[box][inside] = tissue
    head[beyond_mm < 0] = CSF
    own = _with_room(brain.labels)
    np.copyto(head, own, where=own != AIR)
    return with_neck(Anatomy(head, affine)), drawn


def with_neck(head: Anatomy) -> Anatomy:
    """Continue the head downwards with soft tissue from wherever the scan cut it off."""
    first = int(np.flatnonzero(head.labels.any(axis=(0, 1)))[0])
    labels = np.pad(head.labels[:, :, first:], ((0, 0), (0, 0), (1, 0)))
    stump = labels[:, :, : NECK_JOIN_MM + 1]
    # The opening keeps specks and the rim of an ear or chin from being drawn out into rods.
    section = ndimage.binary_opening(ndimage.binary_fill_holes(stump.any(axis=2)), iterations=4)
    stump[section[:, :, None] & ~np.logical_or.accumulate(stump != AIR, axis=2)] = SOFT
    return Anatomy(labels, lattice.rebased(head.affine, [0, 0, first - 1]))


def has_head(labels: NDArray[np.uint8]) -> bool:
    """Whether a label map holds more than a brain and its vessels."""
    counts = np.bincount(labels[::2, ::2, ::2].ravel(), minlength=len(IS_BRAIN))
    return bool(counts[BONE] + counts[SOFT] > 0.2 * counts[IS_BRAIN].sum())


def _with_room(labels: NDArray[np.uint8]) -> NDArray[np.uint8]:
    # Sizes are rounded up to a multiple of 4, so that they can be halved twice.
    room = [
        (low, high + -(size + low + high) % 4)
        for size, (low, high) in zip(labels.shape, MARGINS_MM, strict=True)
    ]
    return np.pad(labels, room)


def _ellipsoid(
    shape: tuple[int, ...], to_mni: NDArray, centre: tuple[float, ...], semi_axes: NDArray
) -> tuple[lattice.Box, NDArray[np.bool_]]:
    to_ball = (to_mni[:3, :3] / semi_axes[:, None]).astype(np.float32)
    middle = apply_affine(np.linalg.inv(to_mni), centre)
    reach = np.linalg.norm(np.linalg.inv(to_ball), axis=1)
    first, end = (np.clip(edge, 0, shape).astype(int) for edge in (middle - reach, middle + reach + 1))
    i, j, k = np.ix_(
        *(np.arange(a - m, b - m - 0.5, dtype=np.float32) for a, b, m in zip(first, end, middle, strict=True))
    )
    squared = sum((a * i + b * j + c * k) ** 2 for a, b, c in to_ball)
    return tuple(map(slice, first, end)), np.asarray(squared) < 1
