"""A toy brain in which every answer is known, and cohorts of it with planted faults."""

import numpy as np
from scipy import ndimage

from deeptof.core.volume import SUV, Grid, Volume
from deeptof.io.manifest import Row, write_manifest
from deeptof.io.nifti import write_nifti
from deeptof.phantoms.atlas import VENTRICLES, WHITE_MATTER, both_sides

GRID = Grid.centred((48, 52, 44), (2.0, 2.0, 2.0))
X, Y, Z = (2.0 * (axis - axis.mean()) for axis in np.indices(GRID.shape))
HOT_MM, COLD_MM, SPOT_MM = (1, 23, 1), (-35, 1, 1), (1, -23, 1)


def ball(centre_mm, diameter_mm):
    x, y, z = centre_mm
    return (X - x) ** 2 + (Y - y) ** 2 + (Z - z) ** 2 <= (diameter_mm / 2) ** 2


def blur(image, sigma_voxels):
    return ndimage.gaussian_filter(image, sigma_voxels)


def toy_subject(seed, faults=False):
    """Arrays by manifest column. `good` is a prediction a little worse than the floor."""
    rng = np.random.default_rng(seed)
    radius = np.sqrt((X / 40) ** 2 + (Y / 44) ** 2 + (Z / 36) ** 2)
    regions = np.where(radius < 1, WHITE_MATTER, 0)
    cortex = (radius < 1) & (radius > 0.78)
    regions[cortex] = np.where(X < 0, *both_sides("precentral"))[cortex]
    for label, x in zip(both_sides("putamen"), (-17, 17), strict=True):
        regions[ball((x, 0, 0), 12)] = label
    regions[ball((0, 0, 0), 16)] = VENTRICLES
    mask = (regions > 0) & (regions != VENTRICLES)
    normal = np.select([regions == VENTRICLES, regions == WHITE_MATTER, regions > 0], [0.5, 2.0, 7.0])
    lesions = ball(HOT_MM, 9) * 1 + ball((1, 1, 19), 7) * 2 - (ball(COLD_MM, 20) & mask)
    truth = np.where(lesions < 0, 0.6, 1) * normal + 10 * (lesions > 0)

    def noise(sd):
        return blur(rng.normal(0, 5 * sd, GRID.shape), 0.8) * (radius < 1.1)

    floor = blur(truth, 0.8) + noise(0.1)
    # An error that varies across the head, which no shift-invariant filter removes.
    shading = floor * 0.08 * np.sin(Y / 15)
    images = {
        "tof": floor + noise(0.1),
        "non_tof": 0.5 * (floor + blur(floor, 0.8)) + shading,
        "non_tof_long": floor + shading,
        "non_tof_long_b": floor + shading + noise(0.3),
        "floor": floor,
        "truth": truth,
        "good": floor + 0.2 * shading,
    }
    if faults:
        good = images["good"]
        images |= {
            "biased": 1.05 * good,
            "eraser": good - 0.5 * blur(10.0 * (lesions == 1), 0.8),
            "filler": good + blur(0.3 * normal * (lesions < 0), 0.8),
            "inventor": good + 1.5 * ball(SPOT_MM, 7),
            "blurred": blur(good, 1.0),
            "banded": good * (1 + 0.01 * (-1) ** np.arange(GRID.shape[2])),
            "same": images["non_tof"],
        }
    labels = {"mask": mask, "regions": regions.astype(np.int16), "lesions": lesions.astype(np.int16)}
    return {name: image.astype(np.float32) for name, image in images.items()} | labels


def write_subject(folder, name, split, seed, arrays=None, unit=SUV, **cells):
    files = {}
    for column, array in (arrays or toy_subject(seed)).items():
        files[column] = f"{seed}_{column}.nii"
        write_nifti(array if isinstance(array, Volume) else Volume(array, GRID, unit), folder / files[column])
    return Row(name, split, folder, {**files, "simulated": "yes", "offset_mm": "0", **cells})


def save(rows, name="manifest.csv"):
    write_manifest(rows, rows[0].folder / name, overwrite=True)
    return rows[0].folder / name
