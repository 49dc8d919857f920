import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from deeptof.cli import config
from deeptof.core.errors import InputError
from deeptof.phantoms.slices import DiscSettings, Lumps, LumpSettings, ObjectSettings, drawn_slice

ELLIPSE = drawn_slice(ObjectSettings(), 108, 3)


def test_the_ellipse_has_its_area_and_is_water():
    assert ELLIPSE.activity.sum() * 9 == pytest.approx(np.pi * 150 * 100, rel=1e-3)
    assert ELLIPSE.attenuation_per_mm[54].sum() * 3 == pytest.approx(0.0096 * 200, rel=2e-3)


def test_the_thorax_has_the_papers_tissues_and_its_heart_on_the_left():
    thorax = drawn_slice(ObjectSettings(shape="thorax", width_mm=360, height_mm=250), 128, 3)
    lung = thorax.disc(DiscSettings(x_mm=90, y_mm=18)) > 0
    assert thorax.activity[lung] == pytest.approx(3)
    assert thorax.attenuation_per_mm[lung] == pytest.approx(0.0025)
    x_mm, y_mm = thorax.positions_mm[np.argwhere(thorax.activity == 14)].mean(axis=0)
    assert x_mm > 0 > y_mm


@given(st.floats(0.5, 60), st.floats(-400, 400), st.floats(-200, 200))
def test_a_lesion_is_whole_or_refused(diameter_mm, x_mm, y_mm):
    angles = np.linspace(0, 2 * np.pi, 200)
    rim = np.hypot(
        (x_mm + diameter_mm / 2 * np.cos(angles)) / 150, (y_mm + diameter_mm / 2 * np.sin(angles)) / 100
    )
    lesion = DiscSettings(diameter_mm=diameter_mm, x_mm=x_mm, y_mm=y_mm)
    if rim.max() < 0.99:
        assert ELLIPSE.disc(lesion).sum() * 9 == pytest.approx(np.pi * diameter_mm**2 / 4, rel=1e-4)
    elif rim.max() > 1.03:
        with pytest.raises(InputError, match="outside the object"):
            ELLIPSE.disc(lesion)


def test_drawn_lumps_have_the_stated_mean_and_covariance():
    rng = np.random.default_rng(0)
    lumps = Lumps(LumpSettings(count=20), drawn_slice(ObjectSettings(width_mm=60, height_mm=50), 24, 3))
    draws, templates = lumps.draw(4000, rng), rng.random((24, 24, 2))
    assert draws.mean(axis=-1) == pytest.approx(lumps.mean, abs=0.02)
    assert np.cov(np.tensordot(templates, draws, ((0, 1), (0, 1)))) == pytest.approx(
        lumps.covariance(templates), rel=0.07
    )


def test_four_of_the_papers_lumpy_backgrounds_share_a_variance():
    centre = np.zeros((108, 108, 1))
    centre[54, 54] = 1
    cases = config.load("detectability", "lumpy")["cases"]
    variances = {
        label[0]: Lumps(LumpSettings(**each["lumps"]), ELLIPSE).covariance(centre).item()
        for label, each in cases.items()
        if each
    }
    # 150 lumps of 5 pixels' activity and a sigma of 3 pixels, in 5236 pixels.
    assert [variances[case] for case in "adef"] == pytest.approx(
        [150 / 5236 * 25 / (36 * np.pi)] * 4, rel=0.01
    )
    assert variances["c"] > variances["b"] > variances["a"]
