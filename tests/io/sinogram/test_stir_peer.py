"""STIR on one side and deeptof on the other, through the files and the commands that users have."""

import numpy as np
import pytest

from deeptof.cli.main import run
from deeptof.core.volume import Grid
from deeptof.io.nifti import read_nifti
from deeptof.io.sinogram.hdf5 import write_hdf5
from deeptof.io.sinogram.interfile import companions
from deeptof.models.store import save_model
from scripts.peers.stir_runner import run_stir, write_template
from tests.physics.objects import SMALL, cylinder, positions_mm, scan, sphere
from tests.training.synthetic import random_sinogram_model

# An odd size puts STIR's axis and ours through the same voxel.
SCANNER = SMALL.model_copy(update={"image_size": 63, "rings": 12, "max_ring_difference": 10})
GRID = SCANNER.image_grid()
SPOTS_MM = [(70, -25, 20), (20, 45, -15)]


def phantom(grid):
    return (
        cylinder(grid, 85, 35, 10) + 8 * sphere(grid, 13, SPOTS_MM[0]) + 4 * sphere(grid, 13, SPOTS_MM[1])
    ).astype(np.float32)


def assert_same_object(image, grid):
    truth = phantom(grid)
    assert np.corrcoef(image.ravel(), truth.ravel())[0, 1] > 0.95
    level = np.median(image[truth == 1])
    for spot_mm in SPOTS_MM:
        near = sphere(grid, 22, spot_mm)
        centres = [
            np.average(positions_mm(grid)[:, near], 1, each[near].clip(0))
            for each in (image / level - 1.5, truth - 1.5)
        ]
        assert np.linalg.norm(centres[0] - centres[1]) < 0.8


@pytest.mark.parametrize(
    "change",
    [
        {"timing": None},
        {"timing": None, "span": 1, "max_ring_difference": 4},
        {"timing": None, "span": 2, "views": 96},
        {"timing": None, "views": 36},
        {"timing": None, "arc_bin_mm": 5.0},
        {"max_ring_difference": 1},
    ],
    ids=["all-segments", "span-1", "ge-span", "uneven-mashing", "arc-corrected", "tof-segment-0"],
)
def test_we_reconstruct_what_stir_projects(stir_prefix, tmp_path, change):
    scanner = SCANNER.model_copy(update=change)
    np.save(tmp_path / "image.npy", phantom(GRID).T.copy())
    header, image = tmp_path / "stir.hs", tmp_path / "image.nii"
    lps_step = run_stir(
        stir_prefix,
        "project",
        write_template(scanner, tmp_path),
        GRID,
        image=tmp_path / "image.npy",
        out=header,
    )
    assert np.multiply(lps_step, (-1, -1, 1)) == pytest.approx(np.diag(GRID.affine)[:3])
    assert (
        run(["reconstruct", str(header), str(image), "size=63", "voxel_mm=5", "psf_mm=0", "iterations=8"])
        == 0
    )
    volume = read_nifti(image)
    assert_same_object(volume.array, volume.grid)


@pytest.mark.parametrize("tof", [None, "measured", "predicted"])
def test_stir_reconstructs_what_we_write(stir_prefix, tmp_path, tof):
    scanner = (
        SCANNER.model_copy(update={"max_ring_difference": 1, "ring_gap_every": None}) if tof else SCANNER
    )
    data = scan(phantom(GRID), scanner, trues=3e8).measured
    write_hdf5(data if tof == "measured" else data.tof_summed(), tmp_path / "ours.h5")
    header = tmp_path / "ours.hs"
    command = ["convert"]
    if tof == "predicted":
        save_model(random_sinogram_model(scanner, size=0.01), tmp_path / "model")
        command = ["predict", f"--model={tmp_path / 'model'}"]
    assert run([*command, str(tmp_path / "ours.h5"), str(header)]) == 0
    run_stir(
        stir_prefix,
        "reconstruct",
        header,
        GRID,
        out=tmp_path / "out.npy",
        subsets=6,
        iterations=6,
        corrections=companions(header),
    )
    image = np.load(tmp_path / "out.npy").T
    assert_same_object(image, Grid(image.shape, GRID.affine))
    # STIR measures lines in voxels, not in millimetres.
    assert np.median(image[phantom(GRID) == 1]) / GRID.voxel_mm[0] == pytest.approx(1, rel=0.03)
