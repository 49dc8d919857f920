"""A head in the scanner: activity, attenuation and the labels that evaluation needs."""

from dataclasses import asdict, dataclass

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from deeptof.core.volume import SUV, Grid, Volume
from deeptof.phantoms import lattice, lesions, placement, reshape, tissues, uptake
from deeptof.phantoms.generated import generated_anatomy
from deeptof.phantoms.given import given_anatomy
from deeptof.phantoms.settings import PhantomSettings, UptakeSettings
from deeptof.phantoms.tissues import Anatomy

PER_MM = "1/mm"
GENERATED_WARP_MM = 2.5
FIELD_SIGMA_MM = 15.0


@dataclass(frozen=True, eq=False)
class Phantom:
    activity: Volume
    """SUV, averaged over each voxel, without scanner blur."""
    attenuation: Volume
    """Per mm, at 511 keV."""
    mask: Volume
    """Grey and white matter, with the hot lesions."""
    regions: Volume
    """The numbers of `deeptof.phantoms.atlas`; 0 elsewhere."""
    lesions: Volume
    """Hot lesions are 1, 2, ... and cold defects -1, -2, ..."""
    offset_mm: float
    """Distance of the brain's centroid from the scanner's axis."""
    draws: dict
    """What was drawn, as plain JSON."""


def make_phantom(
    settings: PhantomSettings, grid: Grid, rng: np.random.Generator, anatomy: Volume | None = None
) -> Phantom:
    """Draw one subject on a grid that is centred on the origin, from the user's `anatomy` or a generated one.

    The same state of `rng` gives the same head, pose and lesions on every grid. An `InputError` about the
    anatomy does not name its file, which only the caller knows.
    """
    # A stream for each part, so that changing one setting leaves the other draws as they were.
    head_rng, warp_rng, pose_rng, uptake_rng, lesion_rng = map(
        np.random.default_rng, rng.integers(2**63, size=5)
    )
    shape = settings.shape
    if anatomy is None:
        head, head_record = generated_anatomy(head_rng)
        warp_mm = float(np.hypot(shape.warp_mm, GENERATED_WARP_MM))
    else:
        head, head_record = given_anatomy(anatomy, settings.anatomy_kind, head_rng)
        warp_mm = shape.warp_mm
    if head.measured_suv is None:
        head = reshape.reshaped(head, shape.atrophy, shape.ventricle_scale, shape.cortical_thickness_scale)
    if shape.flip:
        head = reshape.mirrored(head)

    pose, pose_record = placement.draw_pose(settings.pose, pose_rng)
    placed = placement.place(head, shape.size, placement.draw_warp(head, warp_mm, warp_rng), pose)
    factors, uptake_record = uptake.draw_factors(settings.uptake, uptake_rng)
    gain = _draw_gain(head, settings.uptake.field_sd, uptake_rng)
    spheres = lesions.draw_lesions(settings.lesions, head, placed, lesion_rng)

    suv = _suv(head, settings.uptake, factors)
    activity, attenuation, codes = placement.render(head.labels, suv, gain, placed, grid)
    mask = tissues.IS_BRAIN[codes]
    lesion_labels = lesions.paint(spheres, activity, mask, grid)
    return Phantom(
        activity=Volume(activity, grid, SUV),
        attenuation=Volume(attenuation, grid, PER_MM),
        mask=Volume(mask | (lesion_labels > 0), grid),
        regions=Volume(tissues.REGION[codes], grid),
        lesions=Volume(lesion_labels, grid),
        offset_mm=float(np.hypot(*pose[:2, 3])),
        draws={
            "anatomy": head_record,
            "pose": pose_record,
            "uptake": uptake_record,
            "lesions": [asdict(sphere) for sphere in spheres],
        },
    )


def _draw_gain(head: Anatomy, relative_sd: float, rng: np.random.Generator) -> NDArray[np.float32]:
    """The smooth field on the uptake, with mean 1 and the given SD over the brain."""
    score = lattice.random_field(rng, placement.field_shape(head), FIELD_SIGMA_MM / placement.FIELD_STEP)
    in_brain = score[*np.rint(placement.brain_nodes(head) / placement.FIELD_STEP).astype(int).T]
    return uptake.log_normal((score - in_brain.mean()) / in_brain.std(), relative_sd)


def _suv(head: Anatomy, settings: UptakeSettings, factors: NDArray[np.float32]) -> NDArray[np.float32]:
    if head.measured_suv is None:
        return (uptake.tissue_suv(settings) * factors)[head.labels]
    # A measured image is blurred and its regions are approximate, so the factors get no sharp edges either.
    return head.measured_suv * ndimage.uniform_filter(factors[head.labels], 7, mode="nearest")
