import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import linalg, stats

from deeptof.observers import hotelling, roc, theory
from deeptof.observers.channels import PAPER_SIGMAS_MM, channels

COVARIANCE = np.array([[2.0, 0.9, -0.3], [0.9, 1.0, 0.1], [-0.3, 0.1, 0.5]])
SIGNAL = np.array([0.3, 1.0, -0.2])
SNR = np.sqrt(SIGNAL @ np.linalg.inv(COVARIANCE) @ SIGNAL)


def gaussian(pairs, rng, variants=1):
    """Channel outputs with the lesion at the first variant."""
    outputs = 7 + rng.multivariate_normal(np.zeros(3), COVARIANCE, (2, pairs, variants))
    outputs[1, :, 0] += SIGNAL
    return outputs


def test_the_observer_reaches_the_known_snr_of_a_gaussian_problem():
    pairs = 40_000
    observer = hotelling.Observer(
        gaussian(pairs, np.random.default_rng(0), 5), np.arange(pairs), one_signal=True
    )
    (absent, present), _ = observer.scores()
    assert hotelling.snr(absent[:, 0], present[:, 0], np.ones(pairs)) == pytest.approx(SNR, rel=0.02)
    assert roc.area(absent[:, 0], present[:, 0]) == pytest.approx(stats.norm.cdf(SNR / 2**0.5), abs=0.005)
    assert roc.area(*roc.searched(absent, present)) == pytest.approx(roc.gaussian_area(SNR, 5), abs=0.007)


def test_raw_scores_are_the_templates_product_with_the_outputs():
    outputs = gaussian(40_000, np.random.default_rng(0))
    scores, _ = hotelling.Observer(outputs, np.arange(40_000)).scores(raw=True)
    assert scores == pytest.approx(outputs @ np.linalg.solve(COVARIANCE, SIGNAL), abs=0.7)


def test_a_known_background_is_discounted():
    rng, pairs = np.random.default_rng(0), 20_000
    outputs = gaussian(pairs, rng) + rng.normal(0, 50, (pairs, 1, 3))
    (absent, present), _ = hotelling.Observer(outputs, np.arange(pairs), known_background=True).scores()
    assert hotelling.difference_snr((present - absent)[:, 0], np.ones(pairs)) == pytest.approx(SNR, rel=0.02)
    assert np.mean(present > absent) == pytest.approx(roc.auc_of_snr(SNR), abs=0.01)


def test_neither_training_nor_choosing_a_variant_flatters_pure_noise():
    rng, areas = np.random.default_rng(0), []
    for _ in range(100):
        scores, best = hotelling.Observer(rng.normal(size=(2, 40, 20, 6)), np.arange(40)).scores()
        areas.append(roc.area(*scores[:, np.arange(40), best]))
    assert np.mean(areas) == pytest.approx(0.5, abs=0.03)


def test_the_variant_with_the_lesion_is_chosen():
    outputs = gaussian(200, np.random.default_rng(0), 4)[:, :, ::-1]
    assert set(hotelling.Observer(outputs, np.arange(200)).scores()[1]) == {3}


@pytest.mark.parametrize(("groups", "size"), [(100, 1), (5, 30)])
def test_the_intervals_cover_the_known_snr(groups, size):
    rng, covered = np.random.default_rng(0), 0
    for _ in range(60):
        observer = hotelling.Observer(gaussian(groups * size, rng), np.arange(groups).repeat(size))

        def measure(weights, observer=observer):
            return {"snr": hotelling.snr(*observer.scores(weights)[0][..., 0], weights)}

        covered += SNR in hotelling.bootstrap(measure, observer.groups, 100, rng)["snr"]
    assert covered >= 52


def test_copies_within_a_group_do_not_narrow_an_interval():
    values = np.random.default_rng(0).normal(size=12)

    def interval(copies):
        def measure(weights):
            return {"mean": np.average(values.repeat(copies), weights=weights)}

        found = hotelling.bootstrap(measure, np.arange(12).repeat(copies), 3000, np.random.default_rng(1))
        return found["mean"].low, found["mean"].high

    assert interval(1) == pytest.approx(interval(20))
    assert interval(1) == pytest.approx(tuple(stats.ttest_1samp(values, 0).confidence_interval()), abs=0.02)


@given(st.lists(st.tuples(*[st.integers(-3, 3)] * 2, st.integers(1, 3)), min_size=1, max_size=20))
def test_the_area_is_mann_and_whitneys_and_lies_under_the_curve(rows):
    absent, present, weights = np.array(rows, float).T
    repeated = [each.repeat(weights.astype(int)) for each in (present, absent)]
    statistic = (np.sign(np.subtract.outer(*repeated)).mean() + 1) / 2
    assert roc.area(absent, present, weights) == pytest.approx(statistic)
    false, true = roc.curve(*repeated[::-1])
    assert np.trapezoid(true, false) == pytest.approx(statistic)


@given(st.floats(0, 30))
def test_one_site_is_the_roc_and_more_are_harder(snr):
    assert roc.gaussian_area(snr, 1) == pytest.approx(roc.auc_of_snr(snr), abs=1e-4)
    assert roc.gaussian_area(snr, 23) <= roc.gaussian_area(snr, 2) + 1e-9


def test_the_papers_aucs_follow_from_its_snrs():
    assert [roc.auc_of_snr(3.72), roc.auc_of_snr(1.73)] == pytest.approx([0.9957, 0.8894], abs=1e-4)
    assert roc.gaussian_area(0, 23) == pytest.approx(1 / 46, abs=1e-4)


def test_channels_are_differences_of_unit_gaussians():
    axis = np.arange(-50, 51.0)
    distance = np.hypot(axis[:, None], axis)
    densities = [
        stats.norm.pdf(distance, 0, sigma) * stats.norm.pdf(0, 0, sigma) for sigma in PAPER_SIGMAS_MM
    ]
    assert channels(distance, PAPER_SIGMAS_MM) == pytest.approx(np.diff(np.stack(densities, -1)), abs=1e-9)


def test_for_circulant_matrices_the_fourier_form_is_exact():
    size, rng = 9, np.random.default_rng(0)
    steps = np.minimum(np.arange(size), size - np.arange(size))

    def blur(sigma):
        return np.kron(*[linalg.circulant(np.exp(-0.5 * (steps / sigma) ** 2))] * 2)

    def operator(matrix):
        return lambda stack: (matrix @ stack.reshape(size**2, -1)).reshape(stack.shape)

    second = linalg.circulant([2, -1, *[0] * (size - 3), -1])
    fisher, mismatched = 3 * blur(0.9), 2 * blur(0.7)
    penalty = np.kron(second, np.eye(size)) + np.kron(np.eye(size), second)
    bands, lesion = rng.normal(size=(size, size, 3)), rng.random((size, size))
    rows = bands.reshape(-1, 3).T @ np.linalg.inv(fisher + penalty)
    signal = rows @ mismatched @ lesion.ravel()
    covariance = rows @ (fisher + mismatched @ blur(1) @ mismatched) @ rows.T + 0.2**2 * np.eye(3)
    expected = np.sqrt(signal @ np.linalg.solve(covariance, signal))

    def background(stack):
        return stack.reshape(-1, 3).T @ blur(1) @ stack.reshape(-1, 3)

    system = theory.System(*map(operator, (fisher, mismatched, penalty)))
    for method, tolerance in ((theory.stationary, 1e-9), (theory.solved, 2e-3)):
        assert method(system, bands, (2, 6)).snr(lesion, 0.2, background) == pytest.approx(
            expected, tolerance
        )
