"""What a simulated head looks like. The defaults are the benchmark protocol's."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from deeptof.core.validation import Settings

AnatomyKind = Literal["auto", "labels", "activity"]
Dementia = Literal["none", "alzheimer", "frontotemporal", "lewy_body"]
Suv = Annotated[float, Field(ge=0, le=100)]
Diameter = Annotated[float, Field(ge=2, le=40)]


class ShapeSettings(Settings):
    """Changes to the head's own shape. The defaults leave it as it is."""

    size: float = Field(default=1.0, ge=0.6, le=1.3)
    """Factor on every length."""
    warp_mm: float = Field(default=0.0, ge=0, le=6)
    """Root mean square, per axis, of a smooth random displacement."""
    flip: bool = False
    """Mirror the head. Regions are named for the side on which they end up."""
    atrophy: float = Field(default=0.0, ge=0, le=0.25)
    """Share of cerebral cortex and white matter that is lost to wider sulci."""
    ventricle_scale: float = Field(default=1.0, ge=0.3, le=5)
    """Factor on the volume of the ventricles."""
    cortical_thickness_scale: float = Field(default=1.0, ge=0.6, le=1.4)
    """Factor on the volume of the cortex, gained from or lost to white matter."""


class PoseSettings(Settings):
    """How the head lies, starting with the brain's centroid at the centre of the field of view."""

    rotation_sd_deg: float = Field(default=5.0, ge=0, le=20)
    shift_sd_mm: float = Field(default=3.0, ge=0, le=20)
    off_centre_mm: float = Field(default=0.0, ge=0, le=250)
    """A further transaxial shift, in a random direction."""
    tilt_deg: float = Field(default=0.0, ge=0, le=45)
    """A further tilt of the head's long axis, in a random direction."""


class UptakeSettings(Settings):
    """FDG uptake of everything but lesions."""

    cortex_suv: Suv = 7.0
    striatum_suv: Suv = 7.8
    thalamus_suv: Suv = 6.6
    cerebellum_suv: Suv = 5.8
    hippocampus_amygdala_suv: Suv = 4.6
    pallidum_brainstem_suv: Suv = 3.8
    white_matter_suv: Suv = 2.0
    csf_suv: Suv = 0.1
    bone_suv: Suv = 0.3
    other_suv: Suv = 0.9
    level: float = Field(default=1.0, ge=0.05, le=10)
    """Factor on all of the above."""
    grey_white_contrast: float = Field(default=1.0, ge=0.3, le=3)
    """Factor on the ratio of grey to white matter; white matter is divided by it."""
    field_sd: float = Field(default=0.1, ge=0, le=0.5)
    """Relative SD of a smooth random field that multiplies the uptake."""
    regional_sd: float = Field(default=0.0, ge=0, le=0.5)
    """Relative SD of a random factor on each atlas region, largely shared by left and right."""
    dementia: Dementia = "none"
    dementia_severity: float = Field(default=0.5, ge=0, le=1)
    """At 1, the pattern's worst regions lose half of their uptake."""


class LesionSettings(Settings):
    """Spheres; each one's diameter and added uptake are uniform between the two limits."""

    hot_count: int = Field(default=8, ge=0, le=50)
    hot_min_mm: Diameter = 6.0
    hot_max_mm: Diameter = 12.0
    hot_min_suv: Suv = 8.0
    hot_max_suv: Suv = 16.0
    cold_count: int = Field(default=2, ge=0, le=10)
    cold_min_mm: Diameter = 15.0
    cold_max_mm: Diameter = 25.0
    cold_fraction: float = Field(default=0.6, ge=0, lt=1)
    """Share of the normal uptake that a defect keeps."""

    @model_validator(mode="after")
    def _limits_are_in_order(self) -> Self:
        for low in ("hot_min_mm", "hot_min_suv", "cold_min_mm"):
            high = low.replace("min", "max")
            if getattr(self, low) > getattr(self, high):
                raise ValueError(f"{low}={getattr(self, low):g} is above {high}={getattr(self, high):g}")
        return self


class PhantomSettings(Settings):
    anatomy_kind: AnatomyKind = "auto"
    """Whether a user's anatomy holds FreeSurfer labels or PET activity; `auto` tells from the values."""
    shape: ShapeSettings = ShapeSettings()
    pose: PoseSettings = PoseSettings()
    uptake: UptakeSettings = UptakeSettings()
    lesions: LesionSettings = LesionSettings()
