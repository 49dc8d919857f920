"""Figures by which simulated heads are compared with real ones."""

from itertools import pairwise

import numpy as np
from scipy import fft

from deeptof.phantoms import lattice, tissues
from deeptof.phantoms.atlas import CEREBELLUM, VENTRICLES, WHITE_MATTER
from deeptof.phantoms.settings import UptakeSettings
from deeptof.phantoms.tissues import Anatomy
from deeptof.phantoms.uptake import tissue_suv

WAVELENGTHS_MM = (48, 24, 16, 12, 8, 6, 4)


def describe(head: Anatomy) -> dict[str, float]:
    """Tissue volumes, the size of the cortical sheet, and the spectrum of the brain's activity."""
    labels = head.labels[lattice.bounding_box(tissues.IS_BRAIN[head.labels], 1)]
    voxel_mm = abs(np.linalg.det(head.affine[:3, :3])) ** (1 / 3)
    ml = np.bincount(labels.ravel(), minlength=tissues.CODES) * voxel_mm**3 / 1000
    sheet = tissues.IS_CORTEX[labels] + np.int8(3) * (labels == WHITE_MATTER)
    # Voxel faces overstate a surface of random orientation by 3/2.
    faces = sum(np.count_nonzero(np.abs(np.diff(sheet, axis=axis)) == 2) for axis in range(3))
    area_cm2 = faces / 1.5 * voxel_mm**2 / 100
    figures = {
        "Cerebral cortex, mL": ml[tissues.IS_CORTEX].sum(),
        "Cerebral white matter, mL": ml[WHITE_MATTER],
        "Nuclei, mL": ml[tissues.IS_NUCLEUS].sum(),
        "Cerebellar cortex, mL": ml[CEREBELLUM],
        "Cerebellar white matter, mL": ml[tissues.CEREBELLAR_WHITE],
        "Ventricles, mL": ml[VENTRICLES],
        "Grey-white surface, cm2": area_cm2,
        "Cortical volume over that surface, mm": 10 * ml[tissues.IS_CORTEX].sum() / area_cm2,
    }

    suv = (tissue_suv(UptakeSettings()) * tissues.IS_BRAIN)[labels]
    shape = [fft.next_fast_len(size) for size in suv.shape]
    power = np.abs(fft.fftn(suv, shape)) ** 2 / np.prod(shape) / tissues.IS_BRAIN[labels].sum()
    frequency = np.sqrt(sum(axis**2 for axis in np.ix_(*(fft.fftfreq(size, voxel_mm) for size in shape))))
    for long, short in pairwise(WAVELENGTHS_MM):
        band = (frequency >= 1 / long) & (frequency < 1 / short)
        figures[f"RMS SUV at wavelengths of {short} to {long} mm"] = np.sqrt(power[band].sum())
    return {name: float(value) for name, value in figures.items()}
