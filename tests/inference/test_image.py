import itertools
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage
from scipy.spatial.transform import Rotation

from deeptof.core.errors import InputError
from deeptof.core.volume import BQ_PER_ML, Grid, Volume
from deeptof.inference.image import predict_volume
from deeptof.io.study import read_image
from deeptof.models.card import ModelCard, Normalisation, ResNetSettings
from deeptof.models.preparation import prepare
from deeptof.models.store import new_model, save_model
from tests.training.synthetic import head, random_model

MODEL = random_model()
STUDY = head()["non_tof"]
PREDICTION = predict_volume(MODEL, STUDY)
PAPER = Normalisation(scale="cohort_max", cohort_max_suv=20, slice_voxels=48, max_total_change=None)


def test_the_model_under_test_changes_its_input_but_not_the_callers_array():
    assert np.abs(PREDICTION.array - STUDY.array).max() > 0.1
    assert np.array_equal(STUDY.array, head()["non_tof"].array)
    assert (PREDICTION.grid, PREDICTION.unit, PREDICTION.array.dtype) == (STUDY.grid, STUDY.unit, np.float32)


@given(st.floats(-12, 12))
def test_scaling_the_input_scales_the_output(exponent):
    factor = np.float32(10**exponent)
    scaled = predict_volume(MODEL, STUDY.with_array(STUDY.array * factor))
    np.testing.assert_allclose(scaled.array / factor, PREDICTION.array, atol=2e-4)


@given(st.sampled_from(list(itertools.permutations(range(3)))), st.tuples(*[st.sampled_from([-1, 1])] * 3))
def test_axis_order_and_flips_do_not_matter(order, signs):
    affine = np.eye(4)
    affine[:3, :3] = np.eye(3)[list(order)] * signs
    turned = STUDY.oriented_like(Grid(STUDY.grid.shape, affine))
    np.testing.assert_allclose(predict_volume(MODEL, turned).to_ras().array, PREDICTION.array, atol=1e-6)


def test_an_oblique_study_is_not_resampled():
    turn = np.eye(4)
    turn[:3, :3] = Rotation.from_euler("xz", [20, 15], degrees=True).as_matrix()
    oblique = Volume(STUDY.array, Grid(STUDY.grid.shape, turn @ STUDY.grid.affine))
    np.testing.assert_allclose(predict_volume(MODEL, oblique).array, PREDICTION.array, atol=1e-5)


def test_the_amount_of_background_does_not_matter():
    results = []
    for before in (12, 25):
        array = np.pad(STUDY.array, (before, 40), constant_values=0.01)
        result = predict_volume(MODEL, Volume(array, Grid.centred(array.shape, (2, 2, 2)))).array
        results.append(result[before:-40, before:-40, before:-40])
        assert np.array_equal(result[-20:], array[-20:])
    np.testing.assert_allclose(*results, atol=1e-5)


def test_another_voxel_size_gives_the_same_residual_in_patient_space():
    model = random_model()
    model.network.from_descriptors.weight.data.zero_()
    # A residual that does not depend on a voxel's place in its 2 x 2 x 2 block, as after training.
    for parameter in model.network.head.parameters():
        parameter.data[:] = parameter.data[:1].clone()
    residuals = []
    for zoom in (1, 3):
        array = ndimage.zoom(STUDY.array, (zoom, zoom, 1), grid_mode=True, mode="nearest")
        study = Volume(array, Grid.centred(array.shape, (2 / zoom, 2 / zoom, 2)))
        residual = predict_volume(model, study).array - array
        residuals.append(residual[zoom // 2 :: zoom, zoom // 2 :: zoom].ravel())
    assert np.corrcoef(*residuals)[0, 1] > 0.95


@pytest.mark.parametrize("voxel_mm", [(1, 1, 3.27), (4.07, 4.07, 2), (2.73, 2.73, 3.27)])
def test_only_the_residual_is_resampled(voxel_mm):
    array = STUDY.array + np.random.default_rng(0).normal(0, 0.3, STUDY.grid.shape).astype(np.float32)
    study = Volume(array, Grid.centred(array.shape, voxel_mm))
    assert np.array_equal(predict_volume(new_model(ModelCard()), study).array, array)


@pytest.mark.parametrize("shape", [(1, 1, 1), (5, 3, 1), (13, 7, 9)])
def test_any_shape_is_accepted(shape):
    result = predict_volume(MODEL, Volume(np.ones(shape, np.float32), Grid.centred(shape, (3, 2, 1))))
    assert result.array.mean() == pytest.approx(1, abs=0.0101)


def test_masked_background_stays_zero_and_leaves_the_level_alone():
    study = head(shape=(64, 72, 60))
    brain = ndimage.binary_dilation(study["mask"].array, iterations=2)
    stripped = study["non_tof"].with_array(study["non_tof"].array * brain)
    assert not predict_volume(MODEL, stripped).array[~brain].any()
    levels = [prepare(volume, (2, 2, 2)).level for volume in (study["non_tof"], stripped)]
    assert levels[1] == pytest.approx(levels[0], rel=0.03)


def test_a_very_hot_spot_leaves_the_level_alone():
    study = head(shape=(64, 72, 60))["non_tof"]
    hot = study.with_array(study.array.copy())
    hot.array[30:35, 30:35, 30:35] = 5000
    assert prepare(hot, (2, 2, 2)).level == pytest.approx(prepare(study, (2, 2, 2)).level, rel=0.02)


def test_small_negative_values_are_kept():
    result = predict_volume(MODEL, STUDY.with_array(STUDY.array - np.float32(0.05)))
    assert result.array[0, 0, 0] == pytest.approx(-0.04, rel=0.05)


def test_a_study_without_negative_values_gains_none():
    assert predict_volume(random_model(size=1.0), STUDY).array.min() == 0


def test_total_activity_is_kept_whatever_the_network_does():
    model = random_model()
    model.network.head.bias.data.fill_(5)
    assert predict_volume(model, STUDY).array.sum() / STUDY.array.sum() == pytest.approx(1.01, abs=1e-4)


def test_total_activity_of_the_real_template_is_kept(reference_data):
    study = read_image(reference_data / "fdg_templates/CN_PET_TEMPLATE.nii.gz")
    assert predict_volume(MODEL, study).array.sum() / study.array.sum() == pytest.approx(1, abs=0.0101)


@pytest.mark.parametrize(
    "model", [MODEL, random_model(ResNetSettings(width=2, depth=1), normalisation=PAPER)]
)
def test_tiles_agree_with_the_whole_volume(model):
    study, shapes = head(shape=(70, 66, 31))["non_tof"], []
    first = next(layer for layer in model.network.modules() if hasattr(layer, "kernel_size"))
    with first.register_forward_hook(lambda _, inputs, __: shapes.append(inputs[0].shape)):
        whole, tiled = predict_volume(model, study), predict_volume(model, study, tile_voxels=20_000)
    assert len(shapes) > 3
    assert np.abs(whole.array - study.array).max() > 0.1
    np.testing.assert_allclose(tiled.array, whole.array, atol=1e-4)


def test_a_model_scaled_by_the_cohort_needs_suv():
    model = random_model(ResNetSettings(width=2, depth=1), normalisation=PAPER)
    with pytest.raises(InputError, match="needs SUV"):
        predict_volume(model, Volume(STUDY.array, STUDY.grid, BQ_PER_ML))


def test_an_empty_volume_and_an_absurd_extent_are_refused():
    with pytest.raises(InputError, match="no activity"):
        predict_volume(MODEL, STUDY.with_array(0 * STUDY.array))
    with pytest.raises(InputError, match="check the voxel size"):
        predict_volume(MODEL, Volume(STUDY.array, Grid.centred(STUDY.grid.shape, (2000, 2000, 2000))))


def test_prediction_imports_nothing_heavy_but_torch(tmp_path):
    save_model(MODEL, tmp_path / "model")
    script = """
import sys, pathlib, numpy
from deeptof.core.volume import Grid, Volume
from deeptof.inference.image import predict_volume
from deeptof.models.store import load_model
volume = Volume(numpy.ones((9, 9, 9), "f4"), Grid.centred((9, 9, 9), (3, 3, 3)))
predict_volume(load_model(pathlib.Path(sys.argv[1])), volume)
print(*{"monai", "lightning", "numba", "scipy.ndimage", "sympy", "torch._dynamo"} & set(sys.modules))
"""
    assert subprocess.check_output([sys.executable, "-c", script, tmp_path / "model"], text=True) == "\n"
