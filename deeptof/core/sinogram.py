"""Measured counts with what is needed to reconstruct them."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import NDArray

from deeptof.core.scanner import Scanner
from deeptof.core.volume import UNKNOWN_UNIT, Grid

PATIENT_POSITIONS = {"HFS": (1, 1, 1), "HFP": (-1, -1, 1), "FFS": (-1, 1, -1), "FFP": (1, -1, -1)}
"""Head or feet first, supine or prone: how each turns the patient's axes about in the scanner."""


@dataclass(frozen=True, eq=False)
class Background:
    """Expected scatter and randoms per unit efficiency.

    They are smooth, so neighbouring views, and planes at one axial position, may share their samples:
    bin [v, r, t, p] has `samples[view_index[v], r, t, plane_index[p]]`.
    """

    samples: NDArray[np.float32]
    view_index: NDArray[np.int64]
    plane_index: NDArray[np.int64]

    @classmethod
    def dense(cls, values: NDArray[np.float32]) -> Self:
        return cls(values, np.arange(values.shape[0]), np.arange(values.shape[-1]))

    @classmethod
    def none(cls, scanner: Scanner) -> Self:
        views, *per_view = scanner.sinogram_shape
        return cls(np.zeros((1, *per_view), np.float32), np.zeros(views, np.int64), np.arange(per_view[-1]))

    def view(self, view: int) -> NDArray[np.float32]:
        """One view, as [radial, TOF bin, plane]."""
        return self.samples[self.view_index[view]].take(self.plane_index, axis=-1)


@dataclass(frozen=True, eq=False)
class Sinogram:
    """Prompts and their corrections. With P the projection of the activity in mm, the prompts' mean is

    line_efficiency[v, r] * plane_efficiency[p] * (transmission[v, r, p] * calibration * P + background).
    """

    scanner: Scanner
    prompts: NDArray
    """[view, radial, TOF bin, plane], as int16 or float32."""
    line_efficiency: NDArray[np.float32]
    plane_efficiency: NDArray[np.float32]
    attenuation: NDArray[np.float32]
    """[view, radial, plane]: the share of photon pairs that leave the patient unscattered."""
    background: Background
    calibration: float = 1.0
    unit: str = UNKNOWN_UNIT
    patient_position: str = "HFS"
    residual_efficiency: NDArray[np.float32] | None = None
    """[view, radial, plane]: what a measured normalisation adds to the two efficiencies."""
    synthetic: bool = False
    """Whether `deeptof predict` made its TOF bins."""

    @classmethod
    def uncorrected(cls, scanner: Scanner, prompts: NDArray) -> Self:
        views, radial, _, planes = scanner.sinogram_shape
        ones = [np.ones(shape, np.float32) for shape in ((views, radial), planes, (views, radial, planes))]
        return cls(scanner, prompts, ones[0], ones[1], ones[2], Background.none(scanner))

    @property
    def transmission(self) -> NDArray[np.float32]:
        residual = self.residual_efficiency
        return self.attenuation if residual is None else self.attenuation * residual

    @property
    def missing_corrections(self) -> list[str]:
        """Those that change nothing."""
        equal = (self.line_efficiency == 1).all() and (self.plane_efficiency == 1).all()
        missing = {
            "attenuation": (self.attenuation == 1).all(),
            "norm": equal and self.residual_efficiency is None and self.calibration == 1,
            "background": not self.background.samples.any(),
        }
        return [name for name, absent in missing.items() if absent]

    @property
    def total_prompts(self) -> float:
        return float(np.sum([view.sum(dtype=np.float32) for view in self.prompts], dtype=np.float64))

    def patient_grid(self, grid: Grid) -> Grid:
        """Where one of the scanner's image grids lies in this patient."""
        return Grid(grid.shape, np.diag([*PATIENT_POSITIONS[self.patient_position], 1]) @ grid.affine)

    def efficiency(self, view: int) -> NDArray[np.float32]:
        """One view's, as [radial, plane]."""
        return np.outer(self.line_efficiency[view], self.plane_efficiency)

    def tof_summed(self) -> Self:
        """The same counts as a scanner without timing would record them."""
        if self.scanner.tof_bins == 1:
            return self
        samples = self.background.samples.sum(axis=2, keepdims=True)
        fits = self.prompts.dtype == np.int16 and int(self.prompts.max()) * self.scanner.tof_bins < 2**15
        return replace(
            self,
            scanner=self.scanner.tof_summed(),
            prompts=self.prompts.sum(axis=2, keepdims=True, dtype=np.int16 if fits else np.float32),
            background=replace(self.background, samples=samples),
        )
