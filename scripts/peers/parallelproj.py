"""libparallelproj 1.10 through ctypes, on deeptof's rays and array layouts."""

import ctypes
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from deeptof.core.scanner import MM_PER_PS, Scanner
from deeptof.core.volume import Grid

CUTOFF_SIGMAS = 3.0


def rays(scanner: Scanner, views: range) -> NDArray[np.float64]:
    """The two ends of each ray, as [end, view, radial, plane, xyz], from the frame's definition alone."""
    angle = scanner.view_angles[views, None, None]
    s = scanner.radial_offsets_mm[:, None]
    middle = (scanner.plane_slices - (scanner.slices - 1) / 2) * scanner.slice_mm
    difference = np.concatenate(
        [
            np.full(len(each.slices), (each.min_difference + each.max_difference) / 2)
            for each in scanner.segments
        ]
    )
    ends = []
    for sign in (-1, 1):
        a = sign * np.sqrt(scanner.radius_mm**2 - s**2)
        x, y = s * np.cos(angle) + a * np.sin(angle), s * np.sin(angle) - a * np.cos(angle)
        z = middle - sign * difference * scanner.ring_pitch_mm / 2
        ends.append(np.stack(np.broadcast_arrays(x, y, z), axis=-1))
    return np.array(ends)


class Parallelproj:
    """Sinograms are in the library's order, [view, radial, plane, TOF bin]."""

    def __init__(self, prefix: Path, scanner: Scanner, grid: Grid, views: range) -> None:
        self._library = ctypes.CDLL(str(prefix / "lib" / "libparallelproj_c.so"))
        self._scanner, self._grid = scanner, grid
        self._ends = rays(scanner, views).astype(np.float32)
        self._shape: tuple[int, ...] = (*self._ends.shape[1:4], scanner.tof_bins)
        self._tof: tuple[str, object] = "_tof_sino", ctypes.c_short(scanner.tof_bins)

    def select(self, view: NDArray, radial: NDArray, tof: NDArray) -> None:
        """Switch to the list-mode projector. A "sinogram" is then one value for each of these events."""
        self._ends = np.ascontiguousarray(self._ends[:, view, radial, 0])
        self._shape = (len(view),)
        self._tof = "_tof_lm", (tof - self._scanner.tof_bins // 2).astype(np.int16)

    def forward(self, image: NDArray[np.float32]) -> NDArray[np.float32]:
        sinogram = np.zeros(self._shape, np.float32)
        self._call("fwd", image, sinogram)
        return sinogram

    def back(self, sinogram: NDArray[np.float32]) -> NDArray[np.float32]:
        image = np.zeros(self._grid.shape, np.float32)
        self._call("back", image, sinogram)
        return image

    def _call(self, direction: str, image: NDArray, sinogram: NDArray) -> None:
        voxel_mm = np.array(self._grid.voxel_mm, np.float32)
        origin_mm = (-(np.array(self._grid.shape) - 1) / 2 * voxel_mm).astype(np.float32)
        lines = ctypes.c_longlong(self._ends[0].size // 3)
        arguments = [
            *self._ends,
            image,
            origin_mm,
            voxel_mm,
            sinogram,
            lines,
            np.array(image.shape, np.int32),
        ]
        if timing := self._scanner.timing:
            direction += self._tof[0]
            arguments += [
                ctypes.c_float(timing.bin_ps * MM_PER_PS),
                np.array([timing.sigma_mm], np.float32),
                np.zeros(1, np.float32),
                ctypes.c_float(CUTOFF_SIGMAS),
                self._tof[1],
                ctypes.c_ubyte(0),
                ctypes.c_ubyte(0),
            ]
        pointers = [
            np.ctypeslib.as_ctypes(each) if isinstance(each, np.ndarray) else each for each in arguments
        ]
        getattr(self._library, f"joseph3d_{direction}")(*pointers)
