"""The channelized Hotelling observer, trained and scored on different cases.

A *pair* is a lesion-absent case and a lesion-present one. Pairs that are not independent, such as those of
one subject, form a *group*, which is held out and resampled whole.
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray
from scipy.special import stdtrit

FOLDS = 10
CONFIDENCE = 0.95
FEWEST_GROUPS, MANY_GROUPS = 3, 50

Name = TypeVar("Name")


def fewest_pairs(channels: int) -> int:
    """With fewer, the estimated covariance costs the template over a tenth of its squared SNR."""
    return 5 * (channels + 1)


def hotelling_snr(signal: NDArray, covariance: NDArray) -> float:
    return float(np.sqrt(signal @ np.linalg.solve(covariance, signal)))


class Observer:
    """Scores each pair with a template from the other folds, in SDs from the lesion-absent mean.

    `outputs` are the channels' outputs as [absent or present, pair, variant, channel]. A variant is a site
    or a filter, and has its own covariance. With `one_signal`, all variants look for the first one's lesion.
    With `known_background`, both cases of a pair share a background, which the observer discounts.
    """

    def __init__(
        self, outputs: NDArray, groups: NDArray, one_signal: bool = False, known_background: bool = False
    ) -> None:
        self.groups = np.unique(groups, return_inverse=True)[1]
        self._fold = self.groups % FOLDS
        self._training = self._fold != np.arange(self._fold.max() + 1)[:, None]
        self._one_signal = one_signal
        if known_background:
            # What is left is the lesion and the noise. Only a pair's difference in score then has meaning.
            outputs = outputs - outputs.mean(axis=0)
        self._centre = outputs.mean(axis=(0, 1))
        self._outputs = outputs - self._centre
        self._products = np.einsum("cpvi,cpvj->pvij", self._outputs, self._outputs) / 2

    def scores(self, weights: NDArray | None = None, raw: bool = False) -> tuple[NDArray, NDArray]:
        """Scores as [absent or present, pair, variant], and each pair's best variant in its training folds.

        `weights` tell how often each pair is in a bootstrap sample. Its copies all stay in one fold.
        `raw` scores are the template's product with the outputs, on a scale that differs between variants.
        """
        shares = self._training * (1.0 if weights is None else weights)
        shares /= shares.sum(axis=1, keepdims=True)
        means = np.stack([np.tensordot(shares, each, 1) for each in self._outputs])
        covariance = np.tensordot(shares, self._products, 1) - np.einsum("cfvi,cfvj->fvij", means, means) / 2
        signal = means[1] - means[0]
        if self._one_signal:
            signal = np.broadcast_to(signal[:, :1], signal.shape)
        # The ridge only keeps channels that are alike to rounding from making the matrix singular.
        ridge = 1e-12 * np.trace(covariance, axis1=2, axis2=3)[..., None, None] * np.eye(signal.shape[-1])
        template = np.linalg.solve(covariance + ridge, signal[..., None])[..., 0]
        snr = np.sqrt((template * signal).sum(axis=-1))
        origin = -self._centre if raw else means[0]
        if not raw:
            template /= snr[..., None]
        scores = np.einsum("cpvi,pvi->cpv", self._outputs, template[self._fold])
        return scores - (origin * template).sum(axis=-1)[self._fold], snr.argmax(axis=1)[self._fold]


def snr(absent: NDArray, present: NDArray, weights: NDArray) -> float:
    """The distance between the two means, over the root of the mean variance."""
    (low, low_variance), (high, high_variance) = (_moments(each, weights) for each in (absent, present))
    return float((high - low) / np.sqrt((low_variance + high_variance) / 2))


def difference_snr(difference: NDArray, weights: NDArray) -> float:
    """The same from each pair's difference in score, whose variance is that of two cases."""
    mean, variance = _moments(difference, weights)
    return float(mean / np.sqrt(variance / 2))


def _moments(values: NDArray, weights: NDArray) -> tuple[float, float]:
    mean = weights @ values / weights.sum()
    return mean, weights @ (values - mean) ** 2 / (weights.sum() - 1)


@dataclass(frozen=True)
class Interval:
    """A measured value with its 95 % interval."""

    value: float
    low: float
    high: float

    def __contains__(self, value: float) -> bool:
        return self.low <= value <= self.high

    def as_share(self) -> "Interval":
        return Interval(self.value, max(self.low, 0.0), min(self.high, 1.0))


def bootstrap(
    measure: Callable[[NDArray], Mapping[Name, float]],
    groups: NDArray,
    samples: int,
    rng: np.random.Generator,
) -> dict[Name, Interval]:
    """Intervals of what `measure` makes of the pairs' weights, from resampling whole groups.

    They are percentile intervals. Those cover too little when groups are few, so then the resampled SD is
    used with Student's t.
    """
    count = int(groups.max()) + 1
    values = measure(np.ones(len(groups)))
    resampled = np.array([list(measure(times[groups]).values()) for times in _resamples(count, samples, rng)])
    tail = (1 - CONFIDENCE) / 2
    if count >= MANY_GROUPS:
        ends = np.quantile(resampled, [tail, 1 - tail], axis=0)
    else:
        half = stdtrit(count - 1, 1 - tail) * np.sqrt(count / (count - 1)) * resampled.std(axis=0)
        ends = np.array(list(values.values())) + np.outer([-1, 1], half)
    lows, highs = ends.tolist()
    return {name: Interval(*each) for name, *each in zip(values, values.values(), lows, highs, strict=True)}


def _resamples(groups: int, samples: int, rng: np.random.Generator) -> Iterator[NDArray]:
    if groups < FEWEST_GROUPS:
        raise ValueError(f"{groups} groups are too few to resample")
    while samples:
        drawn = rng.integers(groups, size=groups)
        # A sample that lies in one fold leaves nothing to train on.
        if np.ptp(drawn % FOLDS):
            samples -= 1
            yield np.bincount(drawn, minlength=groups).astype(np.float64)
