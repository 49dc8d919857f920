"""Simple objects to scan, and what is needed to judge their images."""

import numpy as np

from deeptof.core.scanner import Scanner, Timing
from deeptof.core.volume import SUV, Volume
from deeptof.physics.acquisition import acquire
from deeptof.physics.reconstruction import Reconstructor
from deeptof.physics.settings import AcquisitionSettings, ReconstructionSettings

SMALL = Scanner(
    name="Small",
    face_radius_mm=293,
    depth_mm=7,
    crystals_per_ring=192,
    crystal_gap_every=12,
    rings=8,
    ring_gap_every=5,
    ring_pitch_mm=10,
    radial_bins=80,
    views=48,
    span=3,
    max_ring_difference=7,
    timing=Timing(fwhm_ps=300, bin_ps=250, bins=13),
    sensitivity_cps_per_kbq=10,
    image_size=64,
    voxel_mm=5,
    subsets=6,
)


def positions_mm(grid):
    """The RAS position of every voxel, as [axis, i, j, k]."""
    return np.tensordot(grid.affine[:3, :3], np.indices(grid.shape), 1) + grid.affine[:3, 3, None, None, None]


def cylinder(grid, radius_mm, x_mm=0.0, y_mm=0.0):
    x, y, _ = positions_mm(grid)
    return np.hypot(x - x_mm, y - y_mm) <= radius_mm


def sphere(grid, radius_mm, centre_mm):
    return radius_mm >= np.linalg.norm(positions_mm(grid).T - centre_mm, axis=-1).T


def scan(activity, scanner=SMALL, seed=0, **settings):
    """Scan an array on the scanner's grid, with water wherever it has activity."""
    grid = scanner.image_grid()
    water = Volume(np.float32(0.0096) * (activity > 0), grid)
    volume = Volume(activity.astype(np.float32), grid, SUV)
    return acquire(
        volume, water, scanner, AcquisitionSettings(**settings), np.random.default_rng(seed), "cpu"
    )


def reconstruct(data, device="cpu", **settings):
    """The image in the order of the scanner's grid."""
    reconstructor = Reconstructor(data, ReconstructionSettings(**settings), device)
    return reconstructor.reconstruct(data).oriented_like(reconstructor.grid).array
