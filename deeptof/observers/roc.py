"""ROC and localisation ROC (LROC) curves, from scores and for Gaussian scores of a known SNR."""

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtr

_THRESHOLDS = np.linspace(8, -8, 3201)


def area(absent: NDArray, present: NDArray, weights: NDArray | None = None) -> float:
    """The chance that a present score beats an absent one, with ties at half: the area under `curve`.

    `weights` count each pair of cases. A present score of minus infinity is a lesion found in the wrong
    place, which makes this the area under the LROC curve.
    """
    weights = np.ones(len(absent)) if weights is None else weights
    order = np.argsort(absent)
    below = np.concatenate([[0], np.cumsum(weights[order])])
    ranked = absent[order]
    beaten = (below[ranked.searchsorted(present, "left")] + below[ranked.searchsorted(present, "right")]) / 2
    return float(weights @ beaten / weights.sum() ** 2)


def curve(absent: NDArray, present: NDArray) -> tuple[NDArray, NDArray]:
    """The false and true positive rates as the threshold falls."""
    thresholds = np.unique([*absent, *present[np.isfinite(present)], np.inf])[::-1]
    false, true = (1 - np.searchsorted(np.sort(each), thresholds) / len(each) for each in (absent, present))
    return false, true


def searched(absent: NDArray, present: NDArray) -> tuple[NDArray, NDArray]:
    """From scores of [case, site], the best of each case. The lesion is at the first site."""
    return absent.max(axis=1), np.where(present.argmax(axis=1) == 0, present[:, 0], -np.inf)


def auc_of_snr(snr: float) -> float:
    return float(ndtr(snr / np.sqrt(2)))


def gaussian_curve(snr: float, sites: int = 1) -> tuple[NDArray, NDArray]:
    """The LROC curve for independent sites with Gaussian scores. For one site it is the ROC curve."""
    thresholds = np.concatenate([[np.inf], snr + _THRESHOLDS[snr + _THRESHOLDS > 8], _THRESHOLDS])
    quiet = ndtr(thresholds)
    wins = np.diff(ndtr(snr - thresholds), prepend=0) * ((quiet + np.roll(quiet, 1)) / 2) ** (sites - 1)
    return 1 - quiet**sites, np.cumsum(wins)


def gaussian_area(snr: float, sites: int) -> float:
    false, true = gaussian_curve(snr, sites)
    return float(np.trapezoid(true, false))
