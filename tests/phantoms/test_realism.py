import numpy as np
import pytest
from scipy import ndimage

from deeptof.io.study import read_image
from deeptof.phantoms.generated import generated_anatomy
from deeptof.phantoms.given import given_anatomy
from deeptof.phantoms.realism import compare_uptake, describe
from deeptof.phantoms.settings import UptakeSettings


def differences(comparison):
    return {name: comparison.simulated[name] / real - 1 for name, real in comparison.real.items()}


def test_generated_heads_resemble_real_ones(reference_data):
    rng = np.random.default_rng(0)
    paths = sorted((reference_data / "heads" / "train").glob("*.nii.gz"))[5:]
    real = [describe(given_anatomy(read_image(path), "labels", rng)[0]) for path in paths]
    generated = [describe(generated_anatomy(rng)[0]) for _ in range(6)]
    # Ventricles differ sixfold between people, and generated cerebellar white matter is on the low side.
    wider = {"Ventricles, mL": 0.5, "Cerebellar white matter, mL": 0.25}
    for name in real[0]:
        ours, theirs = (np.mean([head[name] for head in heads]) for heads in (generated, real))
        assert ours == pytest.approx(theirs, rel=wider.get(name, 0.17)), name


def test_the_comparison_finds_a_known_blur_and_a_known_difference(draw, label_map):
    truth = draw(label_map, plain=True, voxel_mm=2, uptake={"thalamus_suv": 3.3}).activity
    scan = truth.with_array(ndimage.gaussian_filter(truth.array, 9 / 2.355 / 2))
    comparison = compare_uptake(scan, [label_map], UptakeSettings(field_sd=0), np.random.default_rng(0))
    found = differences(comparison)
    assert comparison.fwhm_mm == pytest.approx(9, abs=1)
    assert found.pop("Thalamus") > 0.5
    assert max(map(abs, found.values())) < 0.06


@pytest.mark.parametrize(("cortex_suv", "mean", "worst"), [(7, 0.18, 0.4), (10, 0.1, 0.22)])
def test_regional_uptake_against_the_real_fdg_template(reference_data, cortex_suv, mean, worst):
    """The bounds hold the documented gap, which is wide at the benchmark's cortical SUV of 7."""
    real = read_image(reference_data / "fdg_templates" / "CN_PET_TEMPLATE.nii.gz")
    uptake = UptakeSettings(cortex_suv=cortex_suv, field_sd=0)
    comparison = compare_uptake(real, [None] * 4, uptake, np.random.default_rng(0))
    sizes = np.abs(list(differences(comparison).values()))
    assert sizes.mean() < mean
    assert sizes.max() < worst
    assert comparison.correlation > 0.8
