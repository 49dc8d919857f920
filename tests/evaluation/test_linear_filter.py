import numpy as np
import pytest
from scipy import ndimage

from deeptof.core.volume import Grid, Volume
from deeptof.evaluation.linear_filter import LinearFilter, normal_equations
from tests.evaluation.synthetic import GRID, ball, blur

MASK = ball((0, 0, 0), 60)


def texture(seed):
    return (blur(np.random.default_rng(seed).normal(5, 10, GRID.shape), 0.7) * MASK).astype(np.float32)


def known_filter(image):
    """A shift, a sharpening and a wide halo: one from each part of the kernel."""
    sharpening = image - ndimage.gaussian_filter(image, 1.5, radius=5)
    return (
        image
        + 0.2 * np.roll(image, (1, -2), (0, 2))
        + sharpening
        - 0.3 * ndimage.gaussian_filter(image, 8, mode="constant")
    )


@pytest.fixture(scope="module")
def fitted():
    rng = np.random.default_rng(0)
    shares = (
        normal_equations(texture(seed), known_filter(texture(seed)), MASK, 3000, rng) for seed in (0, 1)
    )
    return LinearFilter.solve(sum(shares))


def test_a_known_filter_is_recovered_on_a_new_image(fitted):
    image = texture(2)
    np.testing.assert_allclose(fitted(Volume(image, GRID)).array[MASK], known_filter(image)[MASK], atol=2e-3)


def test_the_files_axis_order_does_not_matter(fitted):
    volume = Volume(texture(2), GRID)
    turned = volume.oriented_like(Grid(GRID.shape, np.diag([-1, 1, -1, 1])[:, [2, 0, 1, 3]]))
    np.testing.assert_allclose(fitted(turned).array, fitted(volume).array, atol=1e-4)
