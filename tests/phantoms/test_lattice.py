import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

from deeptof.core.volume import Grid
from deeptof.phantoms import lattice, placement, tissues
from deeptof.phantoms.settings import PoseSettings
from deeptof.phantoms.tissues import Anatomy

shapes = st.tuples(*[st.integers(2, 14)] * 3)
seeds = st.integers(0, 2**32)


@given(shapes, seeds, st.integers(1, 10))
def test_squared_distance_agrees_with_scipy(shape, seed, reach):
    mask = np.random.default_rng(seed).random(shape) < 0.01
    mask[0, 0, 0] = True
    exact = np.rint(ndimage.distance_transform_edt(~mask) ** 2)
    assert (lattice.squared_distance(mask, reach) == np.minimum(exact, reach**2 + 1)).all()


@given(shapes, seeds)
def test_double_agrees_with_scipy_and_halve_keeps_the_mean(shape, seed):
    array = np.random.default_rng(seed).random(shape, np.float32)
    fine = lattice.double(array)
    assert np.allclose(fine, ndimage.zoom(array, 2, order=1, mode="nearest", grid_mode=True), atol=1e-5)
    assert lattice.halve(fine).mean() == pytest.approx(array.mean(), rel=1e-4)


@given(seeds, st.tuples(*[st.sampled_from([-3.27, -2.0, 1.0, 2.036, 5.0])] * 3), st.floats(0.6, 1.3))
def test_a_rendered_ball_has_its_volume_and_place(seed, step_mm, size):
    rng = np.random.default_rng(seed)
    inside = np.linalg.norm(np.indices((49, 49, 49)) - 24, axis=0) <= 20
    ball = Anatomy(inside * np.uint8(1), np.eye(4))
    pose, _ = placement.draw_pose(PoseSettings(rotation_sd_deg=20), rng)
    placed = placement.place(ball, size, placement.draw_warp(ball, 0, rng), pose)
    grid = Grid.centred(tuple(int(90 / abs(step)) for step in step_mm), step_mm)
    gain = np.full(placement.field_shape(ball), 2, np.float32)

    activity, attenuation, _ = placement.render(ball.labels, inside * np.float32(3), gain, placed, grid)

    volume_ml = inside.sum() * size**3 / 1000
    assert activity.sum() * grid.voxel_ml == pytest.approx(6 * volume_ml, rel=0.005)
    assert np.allclose(attenuation, activity / 6 * tissues.ATTENUATION_PER_MM[1], atol=1e-7)
    assert grid.affine @ [*ndimage.center_of_mass(activity), 1] == pytest.approx(pose[:, 3], abs=0.05)


def test_the_pose_has_the_protocols_spread():
    rng = np.random.default_rng(0)
    poses = np.array([placement.draw_pose(PoseSettings(), rng)[0] for _ in range(1000)])
    assert poses[:, :3, 3].std(axis=0) == pytest.approx([3] * 3, rel=0.08)
    assert np.degrees(poses[:, [0, 0, 1], [1, 2, 2]]).std(axis=0) == pytest.approx([5] * 3, rel=0.08)
