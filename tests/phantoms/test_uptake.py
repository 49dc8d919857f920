import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from deeptof.phantoms import tissues
from deeptof.phantoms.atlas import CEREBELLUM, PER_SIDE, WHITE_MATTER, both_sides
from deeptof.phantoms.settings import UptakeSettings
from deeptof.phantoms.uptake import draw_factors


def factors(seed=0, **settings):
    return draw_factors(UptakeSettings(**settings), np.random.default_rng(seed))[0]


def test_the_defaults_change_nothing():
    assert (factors() == 1).all()


@pytest.mark.parametrize(
    ("dementia", "worst", "spared"),
    [
        ("alzheimer", ("precuneus", "inferiorparietal"), ("precentral", "pericalcarine", "putamen")),
        ("frontotemporal", ("frontalpole", "temporalpole"), ("precuneus", "lateraloccipital")),
        ("lewy_body", ("lateraloccipital", "cuneus"), ("posteriorcingulate", "hippocampus")),
    ],
)
@given(severity=st.floats(0, 1), seed=st.integers(0, 1000))
def test_dementia_takes_its_pattern(dementia, worst, spared, severity, seed):
    drawn = factors(seed, dementia=dementia, dementia_severity=severity)
    assert drawn.min() == drawn[both_sides(*worst)].min() == pytest.approx(1 - severity / 2)
    assert drawn[both_sides(*worst)].max() <= 1 - 0.3 * severity + 1e-6
    assert (drawn[[*both_sides(*spared), CEREBELLUM, WHITE_MATTER]] == 1).all()


def test_regional_factors_have_their_sd_and_are_nearly_symmetric():
    drawn = np.array([factors(seed, regional_sd=0.15) for seed in range(100)])
    left, right = drawn[:, 1 : PER_SIDE + 1], drawn[:, PER_SIDE + 1 : 2 * PER_SIDE + 1]
    assert (left.mean(), left.std()) == pytest.approx((1, 0.15), abs=0.01)
    assert 0.85 < np.corrcoef(left.ravel(), right.ravel())[0, 1] < 0.95


def test_level_and_contrast():
    drawn = factors(level=2, grey_white_contrast=1.25)
    assert drawn[[1, WHITE_MATTER, tissues.SOFT]] == pytest.approx([2, 1.6, 2])


def test_a_phantom_shows_the_factors_that_it_records(draw):
    healthy = draw(plain=True, voxel_mm=2)
    ill = draw(
        plain=True, voxel_mm=2, uptake={"dementia": "alzheimer", "dementia_severity": 1, "regional_sd": 0.1}
    )
    for region in both_sides("precuneus", "precentral", "thalamus"):
        inside = healthy.regions.array == region
        ratio = np.median(ill.activity.array[inside] / healthy.activity.array[inside])
        assert ratio == pytest.approx(ill.draws["uptake"]["region_factors"][str(region)], abs=0.04)
