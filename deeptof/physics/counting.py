"""Drawing Poisson counts."""

import numpy as np
from numba import njit
from numpy.typing import NDArray

MANY_COUNTS = 40.0


@njit(nogil=True, cache=True, error_model="numpy")
def draw_view(
    projection: NDArray[np.float32],
    gain: NDArray[np.float32],
    efficiency: NDArray[np.float32],
    background: NDArray[np.float32],
    rng: np.random.Generator,
    prompts: NDArray,
    split: NDArray,
    split_scale: float,
) -> None:
    """Fill one view's zeroed `prompts`, whose mean is gain * projection + efficiency * background.

    Most bins are empty, so each line of response draws its total once and then deals the counts to its TOF
    bins, which gives the same distribution as a draw for each bin. `split` receives `split_scale` times that
    total, shared by the bins' true fractions instead.
    """
    radial_bins, bins, planes = projection.shape
    mean = np.empty((bins, planes), np.float32)
    total_mean, per_mean = np.empty(planes, np.float32), np.empty(planes, np.float32)
    for radial in range(radial_bins):
        total_mean[:] = 0
        for tof in range(bins):
            for plane in range(planes):
                trues = gain[radial, plane] * projection[radial, tof, plane]
                mean[tof, plane] = trues + efficiency[radial, plane] * background[radial, tof, plane]
                total_mean[plane] += mean[tof, plane]
        for plane in range(planes):
            if total_mean[plane] < MANY_COUNTS:
                total = rng.poisson(total_mean[plane])
                for _ in range(total):
                    remaining, chosen = np.float32(rng.random()) * total_mean[plane], 0
                    for tof in range(bins - 1):
                        remaining -= mean[tof, plane]
                        chosen += remaining >= 0
                    prompts[radial, chosen, plane] += 1
            else:
                total = 0
                for tof in range(bins):
                    counts = rng.poisson(mean[tof, plane])
                    prompts[radial, tof, plane] = counts
                    total += counts
            per_mean[plane] = split_scale * total / total_mean[plane] if total else 0
        for tof in range(bins):
            for plane in range(planes):
                split[radial, tof, plane] = np.rint(per_mean[plane] * mean[tof, plane])


@njit(nogil=True, cache=True, error_model="numpy")
def draw_repeats(means: NDArray[np.float32], uniform: NDArray[np.float32], rng: np.random.Generator) -> None:
    """Turn each row of `uniform` into Poisson counts with that row's mean.

    Inverting the distribution lets a row share one exponential, and the comparisons are vectors.
    """
    repeats = uniform.shape[1]
    counts = np.empty(repeats, np.float32)
    for row in range(len(means)):
        mean, values = np.float64(means[row]), uniform[row]
        if mean >= MANY_COUNTS:
            for index in range(repeats):
                values[index] = rng.poisson(mean)
            continue
        counts[:] = 0
        below = chance = np.exp(-mean)
        count, above = 0, 1
        while above:
            above = 0
            for index in range(repeats):
                more = values[index] >= np.float32(below)
                counts[index] += np.float32(more)
                above |= more
            count += 1
            chance *= mean / count
            below += chance
        for index in range(repeats):
            values[index] = counts[index]
