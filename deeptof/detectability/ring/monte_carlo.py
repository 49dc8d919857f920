"""The single-ring study by sampling: scans, converged MAP images, and the observer's scores on them."""

from collections.abc import Iterable, Mapping

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from deeptof.core.errors import InputError
from deeptof.detectability.ring.case import METHODS, Case
from deeptof.observers import hotelling, roc
from deeptof.physics.listmode import Events

STACK_IMAGES = 63
"""Four of the projector's vectors."""
STACK_BINS = 2**28
STACK_EVENTS = 2**25
EXAMPLES = 2


def search_sites(case: Case) -> NDArray:
    """The lesion's place, then others on the widest hexagonal lattice that keeps them inside the object."""
    lesion, count = case.settings.lesion, case.settings.observer.sites
    # Closer than this, two sites would see each other's noise, or a site the object's edge.
    apart_mm = max(lesion.diameter_mm, 2 * case.settings.observer.sigmas_mm[0])
    depth_mm = ndimage.distance_transform_edt(np.pad(case.object.inside == 1, 1), case.pixel_mm)
    size = len(case.object.inside)
    for spacing_mm in np.arange(max(size * case.pixel_mm / 2, apart_mm), apart_mm - 1e-9, -0.5):
        most = int(2 * size * case.pixel_mm / spacing_mm)
        along, up = np.mgrid[-most : most + 1, -most : most + 1].reshape(2, -1)
        offsets = spacing_mm * np.stack([along + up / 2, up * 0.75**0.5], axis=1)
        offsets = offsets[np.argsort(np.hypot(*offsets.T).round(6), kind="stable")]
        places = offsets + np.array([lesion.x_mm, lesion.y_mm])
        fits = (
            ndimage.map_coordinates(depth_mm, places.T / case.pixel_mm + (size + 1) / 2, order=1) > apart_mm
        )
        fits[0] = True
        if fits.sum() >= count:
            return places[fits][:count]
    raise InputError(
        f"the object has no room for {count} sites {apart_mm:.0f} mm apart; set observer.sites to "
        f"{fits.sum()} or fewer"
    )


def reconstruct(case: Case, method: str, counts: NDArray, rng: np.random.Generator) -> tuple[NDArray, int]:
    """A stack of converged images in the object's unit, and the iterations that it took."""
    settings, scale = case.settings.reconstruction, case.scan.calibration
    data: NDArray | list[Events] = counts
    if settings.data == "list_mode":
        data = [Events.listed(counts[..., image], rng) for image in range(counts.shape[-1])]
    optimiser = case.models[method].optimiser(data, case.strength, case.level * scale)
    images, iterations = optimiser.converge(settings.tolerance, settings.most_iterations)
    if iterations is None:
        raise InputError(
            f"MAP has not converged in {settings.most_iterations} iterations; raise reconstruction.beta or "
            "reconstruction.most_iterations"
        )
    return images.cpu().numpy() / np.float32(scale), iterations


def draw_pairs(case: Case, pairs: int, rng: np.random.Generator) -> dict[str, NDArray]:
    """Each method's counts: `pairs` scans without the lesion, as many with it, and a spare."""
    backgrounds = case.lumps.draw(2 * pairs, rng) if case.lumps else case.background[..., None].repeat(2, -1)
    backgrounds[..., backgrounds.shape[-1] // 2 :] += case.lesion[..., None]
    counts = case.scan.draw(backgrounds * np.float32(case.scan.calibration), 1 if case.lumps else pairs, rng)
    return dict(zip(METHODS, counts, strict=True))


def stack_sizes(case: Case) -> list[int]:
    """The pairs in each stack of realisations that is reconstructed at once."""
    images = min(STACK_IMAGES, STACK_BINS // case.scan.tof.mean.prompts.size)
    if case.settings.reconstruction.data == "list_mode":
        images = min(images, int(STACK_EVENTS / sum(case.settings.counts.expected)))
    total, at_once = case.settings.realisations, max(images // 2, 1)
    return [min(at_once, total - first) for first in range(0, total, at_once)]


def sample(
    case: Case, pairs: int, counts_rng: np.random.Generator, order_rng: np.random.Generator
) -> dict[str, NDArray]:
    """One stack: each method's channel outputs as [absent or present, pair, site, channel], and pictures."""
    bands = np.stack([case.channels_at(*place) for place in search_sites(case)], axis=2).astype(np.float32)
    stack = {}
    for method, counts in draw_pairs(case, pairs, counts_rng).items():
        images, iterations = reconstruct(case, method, counts, order_rng)
        images = images[..., :-1].reshape(*images.shape[:2], 2, pairs)
        stack[method] = np.tensordot(images, bands, ((0, 1), (0, 1)))
        stack[f"{method}_iterations"] = np.array(iterations)
        stack[f"{method}_examples"] = images[:, :, 1, :EXAMPLES].copy()
        stack[f"{method}_sum"] = images[:, :, 1].sum(axis=-1, keepdims=True)
    return stack


def joined(stacks: Iterable[Mapping[str, NDArray]]) -> dict[str, NDArray]:
    """For each method, all outputs, the most iterations, and the first examples before the mean image."""
    outputs: dict[str, list[NDArray]] = {method: [] for method in METHODS}
    whole: dict[str, NDArray] = {}
    for stack in stacks:
        for method in METHODS:
            outputs[method].append(stack[method])
            whole.setdefault(f"{method}_examples", stack[f"{method}_examples"])
            for key, join in ((f"{method}_sum", np.add), (f"{method}_iterations", np.maximum)):
                whole[key] = join(whole.get(key, 0), stack[key])
    for method in METHODS:
        whole[method] = np.concatenate(outputs[method], axis=1)
        mean = whole.pop(f"{method}_sum") / whole[method].shape[1]
        whole[f"{method}_images"] = np.concatenate([whole.pop(f"{method}_examples"), mean], axis=-1)
    return whole


def score(
    case: Case, sampled: Mapping[str, NDArray], rng: np.random.Generator
) -> tuple[dict[str, hotelling.Interval], dict[str, tuple[NDArray, NDArray]]]:
    """Cross-validated figures with bootstrap intervals, and the curves."""
    settings, pairs = case.settings.observer, np.arange(sampled[METHODS[0]].shape[1])
    observers = {}
    for method in METHODS:
        noise = rng.normal(0, settings.internal_noise * case.level, sampled[method].shape)
        observers[method] = hotelling.Observer(sampled[method] + noise, pairs, one_signal=True)

    def searched(
        observer: hotelling.Observer, scores: NDArray, weights: NDArray | None
    ) -> tuple[NDArray, NDArray]:
        return roc.searched(*(observer.scores(weights, raw=True)[0] if settings.raw_search else scores))

    def measure(weights: NDArray) -> dict[str, float]:
        values = {}
        for method, observer in observers.items():
            absent, present = scores = observer.scores(weights)[0]
            best, found = searched(observer, scores, weights)
            values[f"snr_{method}"] = hotelling.snr(absent[:, 0], present[:, 0], weights)
            values[f"auc_{method}"] = roc.area(absent[:, 0], present[:, 0], weights)
            values[f"lroc_{method}"] = roc.area(best, found, weights)
            values[f"localised_{method}"] = float(np.average(np.isfinite(found), weights=weights))
        return values | {"snr_gain": values["snr_tof"] / values["snr_non_tof"]}

    curves = {}
    for method, observer in observers.items():
        absent, present = scores = observer.scores()[0]
        curves[f"roc_{method}"] = roc.curve(absent[:, 0], present[:, 0])
        curves[f"lroc_{method}"] = roc.curve(*searched(observer, scores, None))
    intervals = hotelling.bootstrap(measure, pairs, settings.bootstrap, rng)
    return {name: each if "snr" in name else each.as_share() for name, each in intervals.items()}, curves
