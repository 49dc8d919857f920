import numpy as np
import pytest
import torch
from scipy import ndimage
from torch import nn

from deeptof.models.card import CompactSettings, ResNetSettings
from deeptof.models.context import HANDED_MAP, MAP_COUNT, Context, describe
from deeptof.models.discriminators import PaperDiscriminator
from deeptof.models.filters import along_axes, binomial, gaussian, lanczos_matrix, sample_points
from deeptof.models.generators import build_generator, depth_to_space, space_to_depth
from tests.training.synthetic import head, random_model


def noise(*shape):
    return torch.rand(shape, generator=torch.Generator().manual_seed(0))


def context_for(image):
    return Context(torch.zeros(len(image), MAP_COUNT, *image.shape[2:]), torch.zeros(len(image), 8))


def test_filters_agree_with_scipy():
    array = noise(9, 14, 11)
    expected = ndimage.gaussian_filter(array.numpy(), (1, 2, 3), mode="constant")
    np.testing.assert_allclose(gaussian(array, (1, 2, 3)), expected, atol=1e-6)
    kernel = np.einsum("i,j,k", *[[0.25, 0.5, 0.25]] * 3)
    np.testing.assert_allclose(binomial(array), ndimage.convolve(array, kernel, mode="nearest"), atol=1e-6)


@pytest.mark.parametrize("step", [0.62, 1.7])
def test_resampling_keeps_a_wave_in_place_and_at_full_height(step):
    length = int(60 / step)
    wave = torch.sin(0.6 * torch.arange(60.0))[None, None]
    result = along_axes(wave, [None, None, lanczos_matrix(60, length, step)])[0, 0]
    np.testing.assert_allclose(result[6:-6], np.sin(0.6 * sample_points(60, length, step))[6:-6], atol=0.02)


def test_depth_to_space_undoes_space_to_depth():
    array = noise(2, 1, 4, 6, 8)
    assert torch.equal(depth_to_space(space_to_depth(array)), array)


@pytest.mark.parametrize("settings", [CompactSettings(width=4), ResNetSettings(width=2, depth=1)])
def test_an_untrained_generator_returns_its_input_even_in_bfloat16(settings):
    image = 50 * noise(2, 1, 16, 16, 12)
    with torch.autocast("cpu"):
        assert torch.equal(build_generator(settings)(image, context_for(image)), image)


@pytest.mark.parametrize(("depth", "levels"), [(1, 1), (3, 1), (2, 2), (1, 3)])
def test_the_stated_reach_covers_the_receptive_field(depth, levels):
    network = random_model(CompactSettings(width=4, depth=depth, levels=levels)).network
    image = noise(1, 1, 128, 8, 8).requires_grad_()
    reaches = []
    for place in range(64, 64 + network.multiple[0]):
        (gradient,) = torch.autograd.grad(network(image, context_for(image))[0, 0, place].sum(), image)
        reaches.append(int((gradient.abs().sum((0, 1, 3, 4)).nonzero() - place).abs().max()))
    assert 0.6 * network.reach[0] < max(reaches) <= network.reach[0]


def test_a_coarse_level_that_runs_away_cannot_swamp_the_result():
    network, image = random_model(CompactSettings(width=4, depth=6)).network, noise(1, 1, 16, 16, 16)
    with torch.no_grad():
        usual = network.residual(image, context_for(image)).abs().max()
        for weight in network.body.coarser.parameters():
            weight *= 100
        assert network.residual(image, context_for(image)).abs().max() < 3 * usual


def test_the_papers_networks_have_the_stated_layers():
    # Zhu et al. give 11.378 M weights for three channels; one channel has 12,546 fewer.
    assert sum(weight.numel() for weight in build_generator(ResNetSettings()).parameters()) == 11_365_633
    discriminator = PaperDiscriminator(4)
    kinds = [type(layer) for layer in discriminator.layers]
    assert (kinds.count(nn.Conv2d), kinds.count(nn.BatchNorm2d), kinds[-1]) == (9, 8, nn.Conv2d)
    scores = discriminator(100 * noise(2, 1, 32, 32, 1))
    assert 0 < scores.min() < scores.max() < 1


@pytest.mark.parametrize("axis", [0, 1, 2])
def test_mirroring_a_study_mirrors_its_maps_and_negates_the_handed_one(axis):
    image = torch.from_numpy(head()["non_tof"].array / 5)
    expected = describe(image, (4, 4, 4), (4, 4, 4)).maps.flip(axis + 1)
    expected[HANDED_MAP] *= 1 if axis == 2 else -1
    torch.testing.assert_close(
        describe(image.flip(axis), (4, 4, 4), (4, 4, 4)).maps, expected, atol=1e-3, rtol=0
    )


def test_far_activity_points_along_the_lines_that_cross_most_of_it():
    x, y, _ = np.indices((64, 64, 8))
    along_x, diagonal = (torch.from_numpy(np.abs(offset) < 6).float() for offset in (y - 32, x - y))
    cosine, sine = describe(along_x, (3, 3, 3), (3, 3, 3)).maps[-2:, 32, 32, 4]
    assert cosine > 0.2 > 10 * abs(sine)
    cosine, sine = describe(diagonal, (3, 3, 3), (3, 3, 3)).maps[-2:, 32, 32, 4]
    assert sine > 0.2 > 10 * abs(cosine)


def test_descriptors_tell_noise_and_blur_apart():
    image = torch.from_numpy(head()["non_tof"].array / 5)
    plain, noisy, blurred = (
        describe(array, (2, 2, 2), (2, 2, 2)).descriptors[:6]
        for array in (image, image + 0.2 * noise(*image.shape), binomial(image))
    )
    assert (blurred < plain).all()
    assert (noisy - plain)[2] > (noisy - plain)[0] > 0
