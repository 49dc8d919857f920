"""2D objects for the single-ring study: an ellipse, a thorax, a user's slice, and lumps on any of them.

Arrays are [x, y] about the ring's centre, with x to the patient's left and y backwards.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray
from pydantic import Field
from scipy import ndimage

from deeptof.core.errors import InputError
from deeptof.core.validation import Settings
from deeptof.core.volume import Volume

SAMPLES = 8
"""Along each side of a pixel, to find the share of it that a shape covers."""
OUTLINE_SHARE = 0.05
"""Of the typical activity: less than this, outside a user's object, is haze."""


class ObjectSettings(Settings):
    shape: Literal["ellipse", "thorax"] = "ellipse"
    width_mm: float = Field(default=300, ge=10, le=2000)
    height_mm: float = Field(default=200, ge=10, le=2000)
    slice_mm: float = Field(default=0, description="of a user's image: how far above its middle to cut")


class DiscSettings(Settings):
    diameter_mm: float = Field(default=12, ge=0.5, le=200)
    ratio: float = Field(default=1.5, ge=0, le=100, description="to the uptake that would be there")
    x_mm: float = 0
    y_mm: float = 0


class LumpSettings(Settings):
    """Gaussian lumps at uniformly random places. Their number is Poisson."""

    count: float = Field(default=150, gt=0, le=1e6)
    sigma_mm: float = Field(default=9, ge=0.1, le=200)
    strength_mm2: float = Field(
        default=45, gt=0, le=1e5, description="background area with a lump's activity"
    )


class _Tissue(NamedTuple):
    activity: float
    per_mm: float


WATER = _Tissue(1, 0.0096)
_MYOCARDIUM, _MUSCLE, _BLOOD = _Tissue(14, 0.0098), _Tissue(4, 0.0099), _Tissue(4, 0.0100)
_LUNG, _BONE, _SKIN = _Tissue(3, 0.0025), _Tissue(2, 0.0197), _Tissue(2, 0.0113)

# Ellipses, painted in turn: the centre's x and y and the two half axes, in halves of the width and height.
_RIBS = [(0.88 * np.cos(a), 0.85 * np.sin(a), 0.035, 0.05) for a in np.radians(np.arange(0, 360, 36))]
_SHAPES: dict[str, list[tuple[_Tissue, tuple[float, ...]]]] = {
    "ellipse": [(WATER, (0, 0, 1, 1))],
    "thorax": [
        (_SKIN, (0, 0, 1, 1)),
        (_MUSCLE, (0, 0, 0.975, 0.965)),
        (_LUNG, (-0.45, 0.03, 0.32, 0.62)),
        (_LUNG, (0.45, 0.03, 0.32, 0.62)),
        (_MUSCLE, (0.06, -0.26, 0.32, 0.42)),
        (_MYOCARDIUM, (0.13, -0.27, 0.21, 0.30)),
        (_BLOOD, (0.13, -0.27, 0.14, 0.20)),
        (_BLOOD, (0.08, 0.28, 0.07, 0.10)),
        (_BONE, (0, 0.56, 0.11, 0.16)),
        (_BONE, (0, -0.82, 0.10, 0.05)),
        *((_BONE, rib) for rib in _RIBS),
    ],
}


@dataclass(frozen=True, eq=False)
class Slice:
    activity: NDArray[np.float32]
    attenuation_per_mm: NDArray[np.float32]
    inside: NDArray[np.float32]
    """The share of each pixel that the object covers."""
    pixel_mm: float

    @property
    def positions_mm(self) -> NDArray[np.float64]:
        return _positions(len(self.inside), self.pixel_mm)

    def distance_mm(self, x_mm: float, y_mm: float) -> NDArray[np.float64]:
        return np.hypot(self.positions_mm[:, None] - x_mm, self.positions_mm - y_mm)

    def disc(self, lesion: DiscSettings) -> NDArray[np.float32]:
        """The share of each pixel that a lesion covers, which must lie wholly in the object."""
        radius_mm, fine = (
            lesion.diameter_mm / 2,
            _positions(len(self.inside) * SAMPLES, self.pixel_mm / SAMPLES),
        )
        distance_mm = np.hypot(fine[:, None] - lesion.x_mm, fine - lesion.y_mm)
        share = _pooled(distance_mm <= max(radius_mm, distance_mm.min()))
        beyond = max(abs(lesion.x_mm), abs(lesion.y_mm)) + radius_mm > len(share) * self.pixel_mm / 2
        if beyond or (share > self.inside + 1e-6).any():
            raise InputError(
                f"a lesion of {lesion.diameter_mm:g} mm at x={lesion.x_mm:g}, y={lesion.y_mm:g} mm reaches "
                "outside the object; change lesion.x_mm, lesion.y_mm or lesion.diameter_mm"
            )
        # Scaling to the exact area keeps a small lesion's activity from depending on the sampling.
        return share * np.float32(np.pi * (radius_mm / self.pixel_mm) ** 2 / share.sum())


def _positions(size: int, step_mm: float) -> NDArray[np.float64]:
    return (np.arange(size) - (size - 1) / 2) * step_mm


def _pooled(fine: NDArray) -> NDArray[np.float32]:
    size = len(fine) // SAMPLES
    return fine.reshape(size, SAMPLES, size, SAMPLES).mean(axis=(1, 3), dtype=np.float32)


def drawn_slice(settings: ObjectSettings, size: int, pixel_mm: float) -> Slice:
    fine = _positions(size * SAMPLES, pixel_mm / SAMPLES)
    x, y = 2 * fine[:, None] / settings.width_mm, 2 * fine / settings.height_mm
    maps = np.zeros((2, len(fine), len(fine)), np.float32)
    for tissue, (centre_x, centre_y, half_x, half_y) in _SHAPES[settings.shape]:
        within = ((x - centre_x) / half_x) ** 2 + ((y - centre_y) / half_y) ** 2 <= 1
        maps[0][within], maps[1][within] = tissue
    return Slice(_pooled(maps[0]), _pooled(maps[1]), _pooled(maps[0] > 0), pixel_mm)


def given_slice(
    activity: Volume, attenuation_per_mm: Volume | None, slice_mm: float, size: int, pixel_mm: float
) -> Slice:
    """A transverse slice, with the image's middle on the ring's axis. Without a map, the object is water."""
    middle_mm = (activity.grid.affine @ [*np.subtract(activity.grid.shape, 1) / 2, 1])[:3]
    to_patient = np.diag([-pixel_mm / SAMPLES] * 2 + [1, 1])
    half_mm = (size * SAMPLES - 1) / 2 * pixel_mm / SAMPLES
    to_patient[:3, 3] = middle_mm + np.array([half_mm, half_mm, slice_mm])

    def cut(volume: Volume) -> NDArray[np.float32]:
        to_index, shape = np.linalg.inv(volume.grid.affine) @ to_patient, (size * SAMPLES,) * 2 + (1,)
        fine = ndimage.affine_transform(volume.array, to_index, 0, shape, np.float32, 0, "grid-constant")
        return _pooled(np.nan_to_num(fine[..., 0]).clip(0))

    values = cut(activity)
    if not values.any():
        raise InputError(
            f"the image has no activity {slice_mm:g} mm above its middle; change object.slice_mm"
        )
    inside = values > OUTLINE_SHARE * np.median(values[values >= values[values > 0].mean() / 2])
    if attenuation_per_mm:
        per_mm = cut(attenuation_per_mm)
        if not (per_mm[inside] > 0).mean() > 0.5:
            raise InputError("the attenuation map misses most of the activity; give both in one frame")
    inside = ndimage.binary_fill_holes(ndimage.binary_opening(inside) if inside.sum() > 100 else inside)
    water = np.float32(WATER.per_mm) * inside
    return Slice(
        values * inside, per_mm if attenuation_per_mm else water, inside.astype(np.float32), pixel_mm
    )


@dataclass(frozen=True, eq=False)
class Lumps:
    """The paper's equation 28, with lumps centred on pixels. They multiply the object's own activity."""

    settings: LumpSettings
    base: Slice

    @cached_property
    def _rate(self) -> NDArray:
        """The mean number of lumps on each pixel."""
        return (self.settings.count * self.base.inside / self.base.inside.sum())[..., None]

    def _spread(self, stack: NDArray) -> NDArray:
        sigma, pixel_mm = self.settings.sigma_mm / self.base.pixel_mm, self.base.pixel_mm
        blurred = ndimage.gaussian_filter(stack.astype(np.float64), sigma, mode="constant", axes=(0, 1))
        return blurred * self.settings.strength_mm2 / pixel_mm**2

    def _activity(self, numbers: NDArray) -> NDArray[np.float32]:
        return (self.base.activity[..., None] * (1 + self._spread(numbers))).astype(np.float32)

    @property
    def mean(self) -> NDArray[np.float32]:
        return self._activity(self._rate)[..., 0]

    def draw(self, count: int, rng: np.random.Generator) -> NDArray[np.float32]:
        """Activities as [x, y, draw]."""
        return self._activity(rng.poisson(self._rate, (*self._rate.shape[:2], count)))

    def covariance(self, templates: NDArray) -> NDArray:
        """Of the draws' products with templates of [x, y, template]. It is exact, by Campbell's theorem."""
        seen = self._spread(templates * self.base.activity[..., None])
        return np.tensordot(seen * self._rate, seen, ((0, 1), (0, 1)))
