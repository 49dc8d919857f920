"""An analytic model of scattered coincidences.

A line's source of scatter is its TOF projection times the chance that a pair on it scatters once, m exp(-m)
for an attenuation integral m. The source is spread across lines and slices by an exponential kernel, and
along the line by a Gaussian for the photon's detour. Oblique planes take the value of the direct plane at
their axial position, as in scanners' own scatter corrections.
"""

import numpy as np
from numpy.typing import NDArray

from deeptof.core.scanner import Scanner
from deeptof.physics.geometry import chords_mm

SPREAD_MM = 75.0
DETOUR_SIGMA_MM = 40.0


def scatter_shape(scanner: Scanner, projection: NDArray, attenuation: NDArray) -> NDArray[np.float32]:
    """Scatter in arbitrary units as [view, radial, TOF bin, slice], from the same views of a sinogram."""
    direct = np.asarray(scanner.segments[0].slices)
    survival = attenuation[:, :, None, : len(direct)].clip(1e-12)
    source = projection[..., : len(direct)] * survival * -np.log(survival)

    offsets_mm = scanner.radial_offsets_mm
    bin_widths = 1 if scanner.arc_bin_mm else chords_mm(scanner) / (2 * scanner.radius_mm)
    across = np.exp(-np.abs(offsets_mm[:, None] - offsets_mm) / SPREAD_MM) * bin_widths
    axial = np.exp(-np.abs(direct[:, None] - np.arange(scanner.slices)) * scanner.slice_mm / SPREAD_MM)
    bins_mm = scanner.timing.edges_mm[1:] if scanner.timing else np.zeros(1)
    along = np.exp(-0.5 * ((bins_mm[:, None] - bins_mm) / DETOUR_SIGMA_MM) ** 2)

    spread = along.astype(np.float32) @ (source @ axial.astype(np.float32))
    return (across.astype(np.float32) @ spread.reshape(*spread.shape[:2], -1)).reshape(spread.shape)
