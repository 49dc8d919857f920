"""The tables that define the projector, whatever device applies them.

The projector is Joseph's method, factored for a cylinder, where every plane and TOF bin of a (view, radial)
line shares one transaxial path:

1. Walk the path once, interpolating a whole z column of the image at each step.
2. Share each column between the two nearest *knots*, which are spaced evenly along the line.
3. For each segment, shift each knot's column in z by that segment's climb.
4. Add the shifted columns into the TOF bins, each with its knot's weight for that bin.

A segment's knots include every point at which its rays cross a slice centre. Between two such points
Joseph's axial weights are linear, so steps 2 and 3 reproduce them exactly. Only the TOF kernel is
approximated, by straight lines between knots. Segments whose crossings coincide share their knots.
"""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtr

from deeptof.core.scanner import FWHM_PER_SIGMA, Scanner
from deeptof.core.volume import Grid

KNOT_SPACING_SIGMAS = 0.4
TOF_CUTOFF_SIGMAS = 3.5
HULL_SIDES = 16

Taps = tuple[NDArray[np.float32], ...]
"""A separable filter: symmetric weights for each of the three axes."""


@dataclass(frozen=True)
class Disc:
    """A circle in the scanner's x and y."""

    radius_mm: float
    x_mm: float = 0.0
    y_mm: float = 0.0

    def grown(self, margin_mm: float) -> Self:
        return replace(self, radius_mm=self.radius_mm + margin_mm)

    def crossing(self, cos: NDArray, sin: NDArray, offset_mm: NDArray) -> tuple[NDArray, NDArray]:
        """Where along each line it enters and leaves."""
        miss_mm = offset_mm - (self.x_mm * cos + self.y_mm * sin)
        half_mm = np.sqrt(np.maximum(self.radius_mm**2 - miss_mm**2, 0))
        nearest_mm = self.x_mm * sin - self.y_mm * cos
        return nearest_mm - half_mm, nearest_mm + half_mm


@dataclass(frozen=True, eq=False)
class Hull:
    """A convex polygon, which fits an oblong object more closely than a `Disc` does."""

    normals: NDArray[np.float64]
    distances_mm: NDArray[np.float64]

    @classmethod
    def around(cls, points_mm: NDArray) -> Self:
        angles = np.arange(HULL_SIDES) * 2 * np.pi / HULL_SIDES
        normals = np.stack([np.cos(angles), np.sin(angles)])
        return cls(normals, (points_mm @ normals).max(axis=0))

    def grown(self, margin_mm: float) -> Self:
        return replace(self, distances_mm=self.distances_mm + margin_mm)

    def crossing(self, cos: NDArray, sin: NDArray, offset_mm: NDArray) -> tuple[NDArray, NDArray]:
        x, y = self.normals[..., None, None]
        room_mm, slope = self.distances_mm[:, None, None] - offset_mm * (x * cos + y * sin), x * sin - y * cos
        limit_mm = room_mm / np.where(np.abs(slope) < 1e-9, 1e-9, slope)
        leaves = slope > -1e-9
        return limit_mm.max(0, where=~leaves, initial=-np.inf), limit_mm.min(0, where=leaves, initial=np.inf)


Support = Disc | Hull


class Walks(NamedTuple):
    """Each [view, radial] line's path over an image with a border of one column on every side.

    Step k lies between the columns `origin + k * along_stride + floor(c) * cross_stride` and the next one
    across, where c = cross + k * cross_step. It is `position + k * position_step` chords from the middle.
    """

    steps: NDArray[np.int64]
    origin: NDArray[np.int64]
    cross: NDArray[np.float64]
    position: NDArray[np.float64]
    position_step: NDArray[np.float64]
    # By view:
    along_stride: NDArray[np.int64]
    cross_stride: NDArray[np.int64]
    cross_step: NDArray[np.float64]
    step_mm: NDArray[np.float64]


class Knots(NamedTuple):
    """The knot sets and what each segment does with its own."""

    # By knot set. Its knot j lies (j - middle) / per_chord chords from the middle of the line.
    per_chord: NDArray[np.int64]
    middle: NDArray[np.int64]
    # By segment:
    knot_set: NDArray[np.int64]
    tilt: NDArray[np.int64]
    """The index into `weights`, which opposite segments share."""
    start: NDArray[np.float64]
    """[segment, knot]: the height in slices at which its first plane passes that knot."""
    weights: NDArray[np.float32]
    """[radial, tilt, knot, TOF bin], with the extra path length of an oblique ray."""


def chords_mm(scanner: Scanner) -> NDArray[np.float64]:
    return 2 * np.sqrt(scanner.radius_mm**2 - scanner.radial_offsets_mm**2)


def trace(scanner: Scanner, grid: Grid, support: Support | None) -> Walks:
    """Find the steps of each line that lie in the image, between the detectors and in the support."""
    size, voxel_mm = grid.shape[0], grid.voxel_mm[0]
    centre = (size - 1) / 2
    cos, sin = np.cos(scanner.view_angles)[:, None], np.sin(scanner.view_angles)[:, None]
    offset_mm, chord_mm = scanner.radial_offsets_mm, chords_mm(scanner)

    # Step along the image axis nearest to the line, in the direction in which a grows.
    along_x = np.abs(sin) > np.abs(cos)
    along_slope, cross_slope = np.where(along_x, sin, -cos), np.where(along_x, -cos, sin)
    along_mm, cross_mm = np.where(along_x, cos, sin) * offset_mm, np.where(along_x, sin, cos) * offset_mm
    direction = np.sign(along_slope).astype(np.int64)
    step_mm = voxel_mm / np.abs(along_slope)
    a_mm = (-direction * centre * voxel_mm - along_mm) / along_slope
    cross = (cross_mm + a_mm * cross_slope) / voxel_mm + centre + 1
    cross_step = step_mm * cross_slope / voxel_mm

    low_mm, high_mm = -chord_mm / 2, chord_mm / 2
    if support:
        enters_mm, leaves_mm = support.crossing(cos, sin, offset_mm)
        low_mm, high_mm = np.maximum(low_mm, enters_mm), np.minimum(high_mm, leaves_mm)
    margin = 1e-6  # keeps rounding from stepping past the border
    drift = np.where(np.abs(cross_step) < 1e-12, 1e-12, cross_step)
    edges = (margin - cross) / drift, (size + 1 - margin - cross) / drift
    first = np.ceil(np.maximum(np.minimum(*edges), (low_mm - a_mm) / step_mm)).clip(0, size)
    stop = np.ceil(np.minimum(np.maximum(*edges), (high_mm - a_mm) / step_mm)).clip(0, size)

    along_stride = np.where(along_x, size + 2, 1)
    along_index = np.where(direction > 0, first, size - 1 - first).astype(np.int64) + 1
    return Walks(
        steps=np.maximum(stop - first, 0).astype(np.int64),
        origin=along_index * along_stride,
        cross=cross + first * cross_step,
        position=(a_mm + first * step_mm) / chord_mm,
        position_step=step_mm / chord_mm,
        along_stride=(direction * along_stride).ravel(),
        cross_stride=np.where(along_x, 1, size + 2).ravel(),
        cross_step=cross_step.ravel(),
        step_mm=step_mm.ravel(),
    )


def place_knots(scanner: Scanner, walks: Walks) -> Knots:
    """Choose the knots that `walks` can reach, and tabulate each segment's shifts and TOF weights."""
    climbs = [segment.slices_climbed for segment in scanner.segments]
    tilts = sorted({abs(climb) for climb in climbs})
    fewest = 2 * scanner.radius_mm / (KNOT_SPACING_SIGMAS * scanner.timing.sigma_mm) if scanner.timing else 1
    sets: list[int] = []
    set_of_tilt = {}
    for tilt in reversed(tilts):
        period = max(tilt, 1)
        if all(count % period for count in sets):
            sets.append(period * math.ceil(fewest / period))
        set_of_tilt[tilt] = sets.index(min(count for count in sets if count % period == 0))

    ends = np.maximum(-walks.position, walks.position + (walks.steps - 1) * walks.position_step)
    per_chord = np.array(sets)
    middle = (ends.max(where=walks.steps > 0, initial=0) * per_chord).astype(np.int64) + 2
    # Smaller sets are padded to the longest with knots that no step reaches.
    positions = (np.arange(2 * middle.max() + 1) - middle[:, None]) / per_chord[:, None]

    chord_mm = chords_mm(scanner)[:, None, None]
    weights = []
    for tilt in tilts:
        length_mm = np.hypot(chord_mm, tilt * scanner.slice_mm)
        distance_mm = positions[set_of_tilt[tilt], :, None] * length_mm
        spacing_mm = length_mm / per_chord[set_of_tilt[tilt]]
        weights.append(_bin_shares(scanner, distance_mm, spacing_mm) * length_mm / chord_mm)

    knot_set = np.array([set_of_tilt[abs(climb)] for climb in climbs])
    first_slices = np.array([segment.slices.start for segment in scanner.segments])
    start = first_slices[:, None] - np.array(climbs)[:, None] * positions[knot_set]
    tilt_index = np.searchsorted(tilts, np.abs(climbs))
    return Knots(
        per_chord, middle, knot_set, tilt_index, start.round(9), np.stack(weights, 1, dtype=np.float32)
    )


def _bin_shares(scanner: Scanner, distance_mm: NDArray, spacing_mm: NDArray) -> NDArray[np.float64]:
    """The share of the pairs emitted at each distance from a line's middle that each TOF bin records."""
    if scanner.timing is None:
        return np.ones_like(distance_mm)
    # Interpolating between knots adds a variance of spacing^2 / 6, so the kernel is narrowed by as much.
    sigma_mm = np.sqrt(scanner.timing.sigma_mm**2 - spacing_mm**2 / 6)
    tail = ndtr(-TOF_CUTOFF_SIGMAS)
    below_edge = (ndtr((scanner.timing.edges_mm - distance_mm) / sigma_mm) - tail) / (1 - 2 * tail)
    return np.diff(below_edge.clip(0, 1))


def gaussian_taps(fwhm_mm: float, grid: Grid) -> Taps:
    """A Gaussian sampled to three sigmas, with unit sum."""
    taps = []
    for voxel_mm in grid.voxel_mm:
        sigma = max(fwhm_mm / FWHM_PER_SIGMA / voxel_mm, 1e-3)
        radius = int(3 * sigma + 0.5)
        weights = np.exp(-0.5 * (np.arange(-radius, radius + 1) / sigma) ** 2)
        taps.append((weights / weights.sum()).astype(np.float32))
    return tuple(taps)


def resolution_taps(scanner: Scanner, grid: Grid, fwhm_mm: float) -> Taps:
    """The blur that comes before projection."""
    x, y, z = gaussian_taps(fwhm_mm, grid)
    if scanner.segments[0].slices.step == 2 and scanner.rings > 1:
        # Without axial compression, planes lie two slices apart, and each is two slices thick.
        z = np.convolve(z, np.array([0.25, 0.5, 0.25], np.float32))
    return x, y, z
