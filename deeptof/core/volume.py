"""A 3D image with its place in the patient and its unit."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from nibabel import orientations
from numpy.typing import NDArray

SUV = "SUV"
"""Body-weight standardised uptake value, in g/mL."""
BQ_PER_ML = "Bq/mL"
UNKNOWN_UNIT = "unknown"

SAME_GRID_TOLERANCE_MM = 0.01


@dataclass(frozen=True, eq=False)
class Grid:
    """A voxel lattice. `affine` takes an index (i, j, k, 1) to that voxel's centre in RAS+ millimetres."""

    shape: tuple[int, int, int]
    affine: NDArray[np.float64]

    @classmethod
    def centred(cls, shape: tuple[int, int, int], step_mm: tuple[float, float, float]) -> Self:
        """An axis-aligned grid about the origin. A negative step runs left, backwards or down."""
        affine = np.diag([*step_mm, 1.0])
        affine[:3, 3] = -np.multiply(step_mm, np.subtract(shape, 1)) / 2
        return cls(shape, affine)

    @property
    def voxel_mm(self) -> tuple[float, float, float]:
        i, j, k = np.linalg.norm(self.affine[:3, :3], axis=0).tolist()
        return i, j, k

    @property
    def voxel_ml(self) -> float:
        return abs(float(np.linalg.det(self.affine[:3, :3]))) / 1000

    def matches(self, other: "Grid") -> bool:
        """Whether both have the same voxels in the same order and place."""
        if self.shape != other.shape:
            return False
        corners = np.array([[*np.multiply(corner, self.shape), 1] for corner in np.ndindex(2, 2, 2)])
        return bool(np.abs((self.affine - other.affine) @ corners.T).max() <= SAME_GRID_TOLERANCE_MM)

    def __str__(self) -> str:
        sizes = " x ".join(f"{size:.4g}" for size in self.voxel_mm)
        return f"{' x '.join(map(str, self.shape))} at {sizes} mm"


@dataclass(frozen=True, eq=False)
class Volume:
    """Values on a grid: float32 for activity, integers or booleans for labels."""

    array: NDArray
    grid: Grid
    unit: str = UNKNOWN_UNIT

    def __post_init__(self) -> None:
        if self.array.shape != self.grid.shape:
            raise ValueError(f"an array of shape {self.array.shape} does not fit the grid {self.grid}")

    def with_array(self, array: NDArray) -> Self:
        return replace(self, array=array)

    def to_ras(self) -> Self:
        """A view with its axes swapped and flipped to lie nearest to right, anterior, superior."""
        return self.oriented_like(Grid(self.grid.shape, np.eye(4)))

    def oriented_like(self, grid: Grid) -> Self:
        """A view with the axis order and directions of `grid`. Nothing is resampled."""
        turn = orientations.ornt_transform(
            orientations.io_orientation(self.grid.affine), orientations.io_orientation(grid.affine)
        )
        array = orientations.apply_orientation(self.array, turn)
        affine = self.grid.affine @ orientations.inv_ornt_aff(turn, self.grid.shape)
        return replace(self, array=array, grid=Grid(array.shape, affine))
