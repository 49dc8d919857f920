import numpy as np
import pytest
import torch
from scipy import optimize, sparse
from scipy.spatial.distance import pdist

from deeptof.cli.detectability import ring_cases
from deeptof.core.errors import InputError
from deeptof.detectability.ring import monte_carlo
from deeptof.detectability.ring.case import METHODS, Case
from deeptof.physics.devices import make_projector
from deeptof.physics.listmode import Events, events_back_ratio
from tests.detectability.small import case
from tests.detectability.test_closed_form import dense, laplacian
from tests.physics.test_projector import error


def rng(seed=0):
    return np.random.default_rng(seed)


def test_the_scan_has_the_counts_that_were_asked_for():
    def total(scatter, randoms):
        # This object fills the scanner's field, so that no line is left out.
        wide = (
            "object.width_mm=270",
            f"counts.scatter_fraction={scatter}",
            f"counts.random_fraction={randoms}",
        )
        return case(*wide).scan.non_tof.mean.total_prompts

    assert [total(0, 0), total(0.2, 0), total(0.2, 0.5)] == pytest.approx([5e4, 6.25e4, 12.5e4], rel=1e-4)


@pytest.mark.parametrize("trues", [5e4, 1e9])
def test_counts_are_poisson_and_non_tof_counts_are_the_same_ones(trues):
    small = case("lesion.ratio=1.0001", f"counts.trues={trues}")
    counts = monte_carlo.draw_pairs(small, 31, rng())
    for method, model in small.models.items():
        mean = model.mean.prompts.astype(np.float64)
        scores = (counts[method][..., :-1] - mean) / np.sqrt(mean)
        assert scores.mean() == pytest.approx(0, abs=4 / np.sqrt(scores.size))
        assert scores.var() == pytest.approx(1, abs=0.03)
    assert (counts["non_tof"] >= counts["tof"].sum(axis=2, keepdims=True)).all()


@pytest.mark.parametrize("method", METHODS)
def test_map_reaches_the_maximum_that_l_bfgs_b_finds(method):
    small = case("object.width_mm=108", "object.height_mm=84")
    model, field, scale = small.models[method], small.plane.field, small.scan.calibration
    counts = monte_carlo.draw_pairs(small, 1, rng())[method]
    gains = np.broadcast_to(model.gain, model.mean.prompts.shape).reshape(-1, 1) * scale
    matrix = sparse.csr_array(gains * dense(model.projector(int(field.sum()) | 1), field))
    mean = model.mean
    background = np.array([mean.background.view(view) * mean.efficiency(view)[:, None] for view in range(48)])
    prompts, penalty = counts[..., 1].ravel(), small.strength * scale**2 * laplacian(field)

    def cost(image):
        means = matrix @ image + background.ravel()
        value = means.sum() - prompts @ np.log(means) + image @ penalty @ image / 2
        return value, matrix.T @ (1 - prompts / means) + penalty @ image

    start = np.ones(field.sum())
    best = optimize.minimize(
        cost, start, jac=True, bounds=[(0, None)] * len(start), options={"ftol": 1e-14}
    ).x
    images, _ = monte_carlo.reconstruct(small, method, counts, rng())
    inside = small.object.inside[field] == 1
    assert error(images[field, 1][inside], best[inside]) < 2e-3
    # The last to settle are pixels near zero in the margin.
    assert error(images[field, 1], best) < 1e-2
    tight = case("object.width_mm=108", "object.height_mm=84", "reconstruction.tolerance=1e-6")
    assert (
        error(monte_carlo.reconstruct(tight, method, counts, rng())[0][field, 1][inside], best[inside]) < 2e-4
    )
    assert not images[~field].any()


@pytest.mark.parametrize("method", METHODS)
def test_list_mode_and_binned_map_give_the_same_image(method):
    overrides = "reconstruction.kernel_fwhm_ps=300", "counts.trues=1e4"
    binned, listed = case(*overrides), case(*overrides, "reconstruction.data=list_mode")
    counts = monte_carlo.draw_pairs(binned, 1, rng())[method]
    images = [monte_carlo.reconstruct(each, method, counts, rng())[0] for each in (listed, binned)]
    assert error(*images) < 1e-5


def test_list_mode_matches_libparallelproj(parallelproj_prefix):
    from scripts.peers.parallelproj import Parallelproj

    small = case("blur_mm=0", "lesion.x_mm=40", "lesion.ratio=20")
    model, views = small.scan.tof, range(48)
    projector, mean = model.projector(1), model.mean
    events = Events.listed(monte_carlo.draw_pairs(small, 1, rng())["tof"][..., 1], rng())
    image = (small.background + small.lesion)[..., None] * np.float32(small.scan.calibration)
    peer = Parallelproj(parallelproj_prefix, projector.scanner, projector.grid, views)
    peer.select(*events)
    background = mean.background.samples[mean.background.view_index][*events, 0]
    expected = peer.back(1 / (peer.forward(image) + background / mean.attenuation[*events[:2], 0]))
    found = events_back_ratio(projector, [events], mean)(torch.from_numpy(image), views).numpy()
    assert error(found[small.plane.field], expected[small.plane.field]) < 0.01


def test_an_event_outside_the_sinogram_is_refused():
    model = case().scan.tof
    with pytest.raises(ValueError, match="outside the sinogram"):
        events_back_ratio(model.projector(1), [Events(*np.int16([[0], [500], [0]]))], model.mean)


def test_a_realisation_does_not_depend_on_its_neighbours_in_the_stack():
    small = case("reconstruction.tolerance=1e-6")
    counts = monte_carlo.draw_pairs(small, 2, rng())["tof"]
    together, _ = monte_carlo.reconstruct(small, "tof", counts, rng())
    alone, _ = monte_carlo.reconstruct(small, "tof", counts[..., 2:3].copy(), rng())
    assert error(together[..., 2:3], alone) < 3e-4


def test_map_that_has_not_converged_is_not_scored():
    small = case("reconstruction.most_iterations=3")
    with pytest.raises(InputError, match="has not converged in 3 iterations"):
        monte_carlo.sample(small, 1, rng(), rng())


@pytest.mark.parametrize("overrides", [(), ("lumps={count: 60, sigma_mm: 10, strength_mm2: 100}",)])
def test_monte_carlo_agrees_with_the_closed_form(overrides):
    small = case("realisations=300", "observer.internal_noise=0.03", *overrides)
    scans = rng()
    stacks = [monte_carlo.sample(small, pairs, *scans.spawn(2)) for pairs in monte_carlo.stack_sizes(small)]
    measured, _ = monte_carlo.score(small, monte_carlo.joined(stacks), rng(1))
    expected = small.closed_form()
    for name in ("snr_tof", "snr_non_tof", "auc_non_tof", "lroc_non_tof"):
        # Three standard errors.
        slack = 0.75 * (measured[name].high - measured[name].low)
        assert measured[name].value == pytest.approx(expected[name], abs=slack)


def test_the_base_case_is_drawn_in_full_stacks():
    # Each stack has its own random stream, so other sizes would also change the figures in the docs.
    cases, headline = ring_cases({})
    assert monte_carlo.stack_sizes(Case(cases[headline], device="cpu")) == [31] * 6 + [14]


def test_the_sites_are_apart_and_inside_the_object():
    small = case("object.width_mm=270", "object.height_mm=200", "lesion.x_mm=30", "observer.sites=23")
    sites = monte_carlo.search_sites(small)
    assert sites.shape == (23, 2)
    assert sites[0].tolist() == [30, 0]
    assert pdist(sites).min() >= 32 - 1e-6
    assert np.hypot(*(sites / [135 - 16, 100 - 16]).T).max() < 1


def test_tracing_only_the_fields_hull_loses_nothing():
    small = case("object.width_mm=200", "object.height_mm=60")
    near = small.plane.projector(small.scanner)
    whole = make_projector(near.scanner, near.grid, 6, None, "cpu")
    whole.taps = near.taps
    image = torch.from_numpy(small.plane.field[..., None]).float()
    assert near.walks.steps.sum() < 0.6 * whole.walks.steps.sum()
    assert error(near.forward(image, range(48)).numpy(), whole.forward(image, range(48)).numpy()) < 1e-6
