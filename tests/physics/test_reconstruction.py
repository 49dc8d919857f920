from dataclasses import replace
from itertools import islice

import numpy as np
import pytest
import torch

from deeptof.core.volume import Volume
from deeptof.physics.acquisition import attenuation_factors
from deeptof.physics.prior import QuadraticPrior
from deeptof.physics.reconstruction import Reconstructor
from deeptof.physics.settings import ReconstructionSettings
from tests.physics.objects import SMALL, cylinder, reconstruct, scan, sphere
from tests.physics.test_projector import DEVICES, error

GRID = SMALL.image_grid()
WATER = 3.0 * cylinder(GRID, 110)
SPOT = sphere(GRID, 12, (15, -10, 0))


@pytest.fixture(scope="module")
def noisy():
    return scan(WATER + 9 * SPOT, trues=3e6).measured


def log_likelihood(reconstructor, data, image):
    """Computed from the forward projection alone, apart from the code that reconstructs."""
    projection = (
        reconstructor.projector(data.scanner).forward(image, range(data.scanner.views)).double().numpy()
    )
    background = np.stack([data.background.view(view) for view in range(data.scanner.views)])
    efficiency = data.line_efficiency[:, :, None, None] * data.plane_efficiency
    mean = efficiency * (data.attenuation[:, :, None] * projection + background)
    return float((data.prompts * np.log(mean, where=mean > 0, out=np.zeros_like(mean)) - mean).sum())


@pytest.mark.parametrize("tof", [True, False])
@pytest.mark.parametrize("strength", [0, 50.0])
def test_each_full_iteration_raises_the_objective(noisy, tof, strength):
    data = noisy if tof else noisy.tof_summed()
    reconstructor = Reconstructor(data, ReconstructionSettings(subsets=1), "cpu")
    prior = QuadraticPrior(strength, reconstructor.field, reconstructor.projector(data.scanner))
    estimates = islice(reconstructor.estimates(data, strength), 10)
    values = [log_likelihood(reconstructor, data, image) - prior.value(image) for image in estimates]
    assert np.all(np.diff(values) > 0)


def test_map_ends_where_the_gradient_vanishes(tiny_scanner):
    data = scan(3.0 * cylinder(tiny_scanner.image_grid(), 90), tiny_scanner, trues=1e6).measured
    reconstructor = Reconstructor(data, ReconstructionSettings(subsets=1), "cpu")
    projector, views = reconstructor.projector(data.scanner), range(tiny_scanner.views)
    *_, image = islice(reconstructor.estimates(data, 2e4), 300)
    gain = (data.line_efficiency[:, :, None] * data.plane_efficiency * data.attenuation)[:, :, None]
    sensitivity = projector.back(torch.from_numpy(gain).expand(data.prompts.shape), views)
    penalty = QuadraticPrior(2e4, reconstructor.field, projector).gradient(image)
    gradient = projector.back_ratio(data)(image, views) - sensitivity - penalty
    assert (gradient * image).norm() < 0.01 * (penalty * image).norm()


def test_the_prior_is_the_weighted_sum_over_neighbours(noisy):
    projector = Reconstructor(noisy, ReconstructionSettings(), "cpu").projector(noisy.scanner)
    image = torch.rand(5, 4, 3, generator=torch.Generator().manual_seed(0))
    total = weights = 0
    for offset in np.argwhere(np.ones((3, 3, 3))) - 1:
        weight = 0.5 ** (np.count_nonzero(offset) / 2) * offset.any()
        weights += weight
        for voxel in np.ndindex(image.shape):
            other = voxel + offset
            if ((other >= 0) & (other < image.shape)).all():
                total += weight * float(image[voxel] - image[tuple(other)]) ** 2
    assert QuadraticPrior(3, torch.ones(5, 4, 3), projector).value(image) == pytest.approx(
        3 * total / weights / 4, rel=1e-4
    )


@pytest.mark.parametrize("tof", [True, False])
@pytest.mark.parametrize(("x_mm", "tof_bins"), [(0, "all"), (45, 7)])
def test_a_uniform_cylinder_is_recovered(tof, x_mm, tof_bins):
    data = scan(3.0 * cylinder(GRID, 100, x_mm), trues=3e8, tof_bins=tof_bins).measured
    image = reconstruct(data if tof else data.tof_summed(), iterations=8)
    for centre_mm in (-55, 0, 55):
        slice_means = image[cylinder(GRID, 30, x_mm + centre_mm)[..., 0]].mean(axis=0)
        assert slice_means[2:-2] == pytest.approx(3, rel=0.02)


def test_tof_converges_faster():
    data = scan(WATER + 9 * SPOT, trues=1e9).measured

    def recovery(data, iterations):
        return (reconstruct(data, iterations=iterations)[SPOT].mean() - 3) / 9

    converged = recovery(data, 20)
    assert recovery(data.tof_summed(), 40) == pytest.approx(converged, rel=0.05)
    assert converged - recovery(data, 2) < 0.5 * (converged - recovery(data.tof_summed(), 2))


@pytest.mark.parametrize("fault", ["shifted", "false air"])
def test_tof_is_less_biased_by_a_wrong_attenuation_map(fault):
    right = scan(WATER, trues=1e9).measured
    tissue = cylinder(GRID, 110, 12) if fault == "shifted" else cylinder(GRID, 110) & ~cylinder(GRID, 20, 30)
    wrong = replace(right, attenuation=attenuation_factors(Volume(0.0096 * tissue, GRID), SMALL, "cpu"))

    def bias(right, wrong):
        difference = reconstruct(wrong, iterations=10) - reconstruct(right, iterations=10)
        return np.linalg.norm(difference[cylinder(GRID, 100)])

    assert bias(right, wrong) < 0.9 * bias(right.tof_summed(), wrong.tof_summed())


def test_map_smooths_alike_at_any_scale(noisy):
    flat = cylinder(GRID, 40, -50, 0)
    image = reconstruct(noisy, algorithm="map", beta=0.1, iterations=10)
    assert image[flat].std() < 0.5 * reconstruct(noisy, iterations=10)[flat].std()
    assert image[flat].mean() == pytest.approx(3, rel=0.03)
    background = replace(noisy.background, samples=noisy.background.samples * 50)
    scaled = replace(noisy, prompts=noisy.prompts * np.float32(50), background=background)
    assert error(reconstruct(scaled, algorithm="map", beta=0.1, iterations=10) / 50, image) < 1e-4


@pytest.mark.parametrize("device", DEVICES[1:])
@pytest.mark.parametrize("algorithm", ["osem", "map"])
def test_the_gpu_code_reconstructs_the_same_image(noisy, device, algorithm):
    settings = {"algorithm": algorithm, "iterations": 3}
    assert error(reconstruct(noisy, device, **settings), reconstruct(noisy, **settings)) < 1e-4


def test_one_view_a_subset_leaves_no_holes(noisy):
    image = reconstruct(
        replace(noisy, prompts=noisy.prompts + np.int16(1)), subsets=48, iterations=1, psf_mm=0
    )
    assert image[WATER > 0].min() > 0


def test_momentum_brings_map_to_its_maximum_in_tens_of_iterations(tiny_scanner):
    data = scan(3.0 * cylinder(tiny_scanner.image_grid(), 90), tiny_scanner, trues=1e6).measured.tof_summed()
    reconstructor = Reconstructor(data, ReconstructionSettings(subsets=1), "cpu")
    images = list(islice(reconstructor.estimates(data, 2e4), 300))
    assert error(images[59].numpy(), images[-1].numpy()) < 2e-3
