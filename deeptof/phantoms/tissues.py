"""One byte per voxel for a whole head: the atlas's regions, then the tissues that it does not name."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from deeptof.phantoms.atlas import (
    BRAINSTEM,
    CEREBELLUM,
    CORTICAL_PARCELS,
    NUCLEI,
    PER_SIDE,
    VENTRICLES,
    WHITE_MATTER,
    both_sides,
)

AIR = 0
CEREBELLAR_WHITE = 87
DIENCEPHALON = 88
"""FreeSurfer's ventral diencephalon. It takes up FDG like the brainstem and belongs to no region."""
CSF = 89
BONE = 90
SOFT = 91
UNNAMED_LEFT_CORTEX = 92
UNNAMED_RIGHT_CORTEX = 93
CODES = 94


@dataclass(frozen=True, eq=False)
class Anatomy:
    """A head on a lattice of 1 mm whose axes lie nearest to right, anterior and superior.

    The lowest slice is the neck's cross section, and stands for everything below it.
    """

    labels: NDArray[np.uint8]
    affine: NDArray[np.float64]
    measured_suv: NDArray[np.float32] | None = None
    """The user's PET image, where that replaces uptake by tissue."""


def among(codes: Iterable[int]) -> NDArray[np.bool_]:
    """A table that, indexed with labels, tells which are one of `codes`."""
    return np.isin(np.arange(CODES), list(codes))


IS_CORTEX = among([*both_sides(*CORTICAL_PARCELS), UNNAMED_LEFT_CORTEX, UNNAMED_RIGHT_CORTEX])
IS_NUCLEUS = among(both_sides(*NUCLEI))
IS_WHITE = among([WHITE_MATTER, CEREBELLAR_WHITE])
IS_BRAIN = ~among([AIR, VENTRICLES, CSF, BONE, SOFT])
"""Grey and white matter."""

REGION = np.where(np.arange(CODES) <= CEREBELLUM, np.arange(CODES), 0).astype(np.int16)
REGION[CEREBELLAR_WHITE] = WHITE_MATTER

MIRRORED = np.arange(CODES, dtype=np.uint8)
MIRRORED[1:BRAINSTEM] = np.roll(MIRRORED[1:BRAINSTEM], PER_SIDE)

ATTENUATION_PER_MM = np.where(IS_BRAIN, 0.0099, 0.0096).astype(np.float32)
"""At 511 keV. Bone is a skull's mixture of compact and spongy bone."""
ATTENUATION_PER_MM[[AIR, BONE]] = 0.0, 0.0143


def _freesurfer_codes() -> dict[int, int]:
    # FreeSurfer's parcels come in the atlas's order, but 0 is "unknown" and 4 the corpus callosum.
    parcels = [1, 2, 3, *range(5, 36)]
    numbers = [base + parcel for base in (1000, 2000) for parcel in parcels]
    nuclei = [10, 11, 12, 13, 26, 17, 18, 49, 50, 51, 52, 58, 53, 54]
    groups: dict[int, Iterable[int]] = {
        AIR: [0, 130, 142, 517],
        UNNAMED_LEFT_CORTEX: [3, 19, *range(1000, 1213), *range(11100, 11176)],
        UNNAMED_RIGHT_CORTEX: [42, 55, *range(2000, 2213), *range(12100, 12176)],
        WHITE_MATTER: [2, 41, 25, 57, *range(77, 83), 85, 99, 192, *range(250, 256), *range(3000, 5003)],
        CEREBELLUM: [8, 47, 172],
        CEREBELLAR_WHITE: [7, 46],
        BRAINSTEM: [16, 170, 173, 174, 175, 178],
        DIENCEPHALON: [28, 60],
        VENTRICLES: [4, 5, 14, 15, 43, 44, 72],
        CSF: [24, 122, 257],
        BONE: [141, 165, 515, 516],
        both_sides("thalamus")[0]: [9],
        both_sides("thalamus")[1]: [48],
    }
    codes = {number: code for code, members in groups.items() for number in members}
    return codes | dict(
        zip(numbers + nuclei, both_sides(*CORTICAL_PARCELS) + both_sides(*NUCLEI), strict=True)
    )


FROM_FREESURFER = np.full(2**16, SOFT, np.uint8)
"""The code of each FreeSurfer label. Any that is not listed, such as skin or a vessel, is soft tissue."""
for _number, _code in _freesurfer_codes().items():
    FROM_FREESURFER[_number] = _code
