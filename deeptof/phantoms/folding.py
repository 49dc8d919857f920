"""New folds for the template's cerebrum and cerebellum.

Only the envelope, the deep structures and the interhemispheric and Sylvian fissures are kept. A labyrinth
grown from noise divides the outer brain into blades of white matter and sulci, which end at a depth that
varies along them. The cortex is a ribbon laid on that white matter, and CSF fills what is left.
"""

from dataclasses import dataclass
from functools import cache

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from deeptof.phantoms.atlas import BRAINSTEM, CEREBELLUM, VENTRICLES, WHITE_MATTER, both_sides
from deeptof.phantoms.lattice import (
    bounding_box,
    closed,
    double,
    filtered,
    gaussian_band,
    halve,
    largest_part,
    near,
    random_field,
    squared_distance,
)
from deeptof.phantoms.template import X, Y, Z, template
from deeptof.phantoms.tissues import AIR, CEREBELLAR_WHITE, CSF, DIENCEPHALON, IS_CORTEX, IS_NUCLEUS, among

GROWTH_STEPS = 6
WAVINESS_MM = 1.1
CROWN_RADIUS_MM = 0.8
FUNDUS_MM = 4.0
"""A sulcus closes over this much of its depth."""
CORE_CLEARANCE_MM = 4.0
"""How near a sulcus comes to the ventricles, nuclei and corpus callosum."""
FASTIGIUM_MM = -52.0, -30.0
"""MNI y and z of the line from which the cerebellar fissures fan out."""
TEMPORAL_LOBE = ("superiortemporal", "transversetemporal", "temporalpole", "middletemporal", "bankssts")


@dataclass(frozen=True)
class Folds:
    """Lengths are in the template's millimetres, which are about a tenth longer than a typical head's."""

    spacing_mm: float
    """From one sulcus to the next."""
    depth_mm: float
    width_mm: float
    """Mean width of the CSF in a sulcus. Where the local width falls to zero, the banks touch."""
    thickness_mm: float


@dataclass(frozen=True, eq=False)
class _Scaffold:
    kept: NDArray[np.bool_]
    """Where the template's labels stay."""
    stalks: NDArray[np.bool_]
    """White matter that stays, so that sulci from two sides do not meet and cut a lobe loose."""
    surface_mm: NDArray[np.float32]
    """Depth below the envelope and its fissures, valid near them."""
    depth_mm: NDArray[np.float32]
    """The same at any depth. This and the rest are on the 2 mm lattice."""
    core_mm: NDArray[np.float32]
    along_normal: NDArray[np.intp]
    """Shape (n, ...): the flat index of voxels above and below each one."""


def folded_brain(folds: Folds, rng: np.random.Generator) -> NDArray[np.uint8]:
    """Labels on the template's grid."""
    scaffold = _scaffold()

    def smooth(sigma_mm: float) -> NDArray[np.float32]:
        return double(random_field(rng, tuple(n // 2 for n in scaffold.depth_mm.shape), sigma_mm / 4))

    thickness_mm = folds.thickness_mm * (
        1 + 0.1 * smooth(8) - 0.012 * (np.minimum(scaffold.depth_mm, 16) - 8)
    )
    width_mm = folds.width_mm * (1 + 0.3 * smooth(10))
    # These are depths into white matter: from the bank of a sulcus, from its floor, and from the surface.
    # A sulcus takes at least half of the spacing, or it would break up into pits.
    bank_mm = _labyrinth(folds.spacing_mm, rng)
    bank_mm += np.minimum(folds.spacing_mm / 4 - thickness_mm - width_mm / 2, -0.15)
    floor_mm = scaffold.depth_mm - folds.depth_mm * (1 + 0.17 * smooth(5))
    floor_mm = np.maximum(floor_mm, CORE_CLEARANCE_MM - scaffold.core_mm)
    sulcus_mm = double(bank_mm + np.square(np.maximum(floor_mm + FUNDUS_MM, 0)) * (3 / FUNDUS_MM**2))
    crown_mm = scaffold.surface_mm - double(
        thickness_mm + np.maximum(width_mm * (0.6 + 0.3 * smooth(7)), 0) - 0.4
    )

    # Joining the two depths on a circle rounds the crowns of the gyri.
    white = _hypot(*(np.maximum(CROWN_RADIUS_MM - mm, 0) for mm in (crown_mm, sulcus_mm))) < CROWN_RADIUS_MM
    white = ~largest_part(~(white | scaffold.stalks))
    cortex = (squared_distance(white, 5) <= np.square(double(thickness_mm + 0.1))) & (scaffold.surface_mm > 0)
    labels = np.where(cortex, template().parcels, np.uint8(CSF))
    labels[white] = WHITE_MATTER
    np.copyto(labels, template().labels, where=scaffold.kept)
    _foliate(labels, folds.width_mm, rng)
    return labels


def _labyrinth(spacing_mm: float, rng: np.random.Generator) -> NDArray[np.float32]:
    """Winding, branching sheets, upright on the surface, as a signed distance in mm from their faces.

    Stripes of even width grow from noise under repeated band-pass filtering and saturation, as in the
    Swift-Hohenberg equation. Averaging along the surface's normal starves those that would lie flat.
    """
    along_normal = _scaffold().along_normal
    shape = along_normal.shape[1:]
    band = gaussian_band(shape, 0.42 * spacing_mm / 2, spacing_mm / 2)
    field = rng.standard_normal(shape, np.float32)
    for _ in range(GROWTH_STEPS):
        field = filtered(np.clip(field, -1, 1).take(along_normal).sum(axis=0), band)
        field *= 6 / field.std()
    # The phase of a wave is a distance, whatever its amplitude.
    radian_mm = np.float32(spacing_mm / (2 * np.pi))
    slope = np.sqrt(sum(np.square(part) for part in np.gradient(field, 2 / radian_mm)))
    distance_mm = radian_mm * np.arctan2(field, slope + 0.5)
    # Real banks are not flat: they wave and interlock.
    waves = [WAVINESS_MM / 2 * random_field(rng, shape, 1.7) for _ in range(3)]
    return ndimage.map_coordinates(
        distance_mm, np.indices(shape, np.float32) + waves, order=1, mode="nearest"
    )


def _foliate(labels: NDArray[np.uint8], width_mm: float, rng: np.random.Generator) -> None:
    """Cut transverse fissures into the cerebellum in place, with blades of white matter between them."""
    box = bounding_box(labels == CEREBELLUM, 1)
    labels = labels[box]
    cortex = labels == CEREBELLUM
    y, z = Y[:, box[1]] - FASTIGIUM_MM[0], Z[:, :, box[2]] - FASTIGIUM_MM[1]
    lobules = rng.uniform(11, 17)
    phase = (
        np.arctan2(z, -y) * (lobules / (2 * np.pi)) + 0.35 * random_field(rng, labels.shape, 7) + rng.random()
    )
    spacing_mm = _hypot(y, z) * (2 * np.pi / lobules)
    fissure_mm = np.abs(phase - np.rint(phase)) * spacing_mm
    roughness = random_field(rng, labels.shape, 2.5)
    outside = (labels == CSF) | (labels == AIR)
    labels[cortex & (spacing_mm / 2 - fissure_mm < 0.15 + 0.35 * roughness) & ~near(outside, 4)] = (
        CEREBELLAR_WHITE
    )
    open_part = near(outside, 9) & ~near(labels == CEREBELLAR_WHITE, 2)
    labels[cortex & open_part & (fissure_mm < 0.25 * width_mm + 0.25 * roughness)] = CSF


def _hypot(a: NDArray, b: NDArray) -> NDArray[np.float32]:
    # np.hypot is not vectorised, and takes several times longer.
    return np.sqrt(a * a + b * b)


@cache
def _scaffold() -> _Scaffold:
    labels, parcels = template().labels, template().parcels
    cortex, white = IS_CORTEX[labels], labels == WHITE_MATTER
    deep = IS_NUCLEUS[labels] | among([VENTRICLES, DIENCEPHALON, BRAINSTEM])[labels]
    core = deep | (white & (np.abs(X) < 2))
    cerebellum = among([CEREBELLUM, CEREBELLAR_WHITE])[labels]
    envelope = closed(cortex | white | deep, 8) & ~near(cerebellum, 1)

    lobe = (among(both_sides(*TEMPORAL_LOBE)) + 2 * among(both_sides("insula"))).astype(np.uint8)[parcels]
    insula = near(cortex & (lobe == 2), 7)
    lateral_fissure = (Y > -42) & (Z > -0.5 * Y - 24) & (np.abs(X) > 28)
    between_lobes = (near(lobe == 1, 1) & (lobe != 1) & lateral_fissure) | (
        near(lobe == 2, 1) & (lobe != 2) & insula
    )
    near_core = near(core, 4)
    fissures = ((between_lobes | (X == 0)) & ~near(white | deep, 2)) | (
        (labels == CSF) & (insula | near_core)
    )
    outside = ~envelope | fissures
    surface_mm = np.sqrt(squared_distance(outside, 8), dtype=np.float32)

    stalks = (near(insula, 6) & ~near(~white, 2)) | ~near(~white, 5)
    coarse = halve(outside) < 0.3
    depth_mm = _distance_mm(coarse)
    slope = np.array(np.gradient(ndimage.gaussian_filter(depth_mm - _distance_mm(~coarse), 2), np.float32(2)))
    normal = slope / (np.linalg.norm(slope, axis=0) + 0.1)
    here = np.indices(coarse.shape)
    along_normal = [
        np.ravel_multi_index(np.rint(here + normal * step_mm / 2).astype(int), coarse.shape, mode="clip")
        for step_mm in (-4.5, 0, 4.5)
    ]
    return _Scaffold(
        kept=~envelope & ~cortex | (near_core & ~cortex),
        stalks=stalks,
        surface_mm=surface_mm,
        depth_mm=ndimage.gaussian_filter(depth_mm, 1),
        core_mm=np.minimum(_distance_mm(halve(core) < 0.5), _distance_mm(halve(stalks) < 0.5) + 4),
        along_normal=np.array(along_normal),
    )


def _distance_mm(inside: NDArray[np.bool_]) -> NDArray[np.float32]:
    return ndimage.distance_transform_edt(inside, sampling=2.0).astype(np.float32)
