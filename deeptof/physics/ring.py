"""One detector ring, on which many 2D images are projected and reconstructed at once.

The projector's vectors run along z. A scanner with only direct planes keeps its slices apart, so a stack of
noise realisations, or of any other images, can take the place of z. Stacks are [x, y, image], and hold an
odd number of images, as a scanner has an odd number of slices.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from deeptof.core.scanner import Scanner, Timing
from deeptof.core.sinogram import Sinogram
from deeptof.core.volume import Volume
from deeptof.physics.acquisition import attenuation_factors, project_views, scatter_background
from deeptof.physics.counting import draw_repeats
from deeptof.physics.devices import make_projector
from deeptof.physics.geometry import KNOT_SPACING_SIGMAS, TOF_CUTOFF_SIGMAS, Hull
from deeptof.physics.kernels import SMALLEST_MEAN
from deeptof.physics.listmode import Events, events_back_ratio
from deeptof.physics.optimiser import Optimiser, Sensitivities
from deeptof.physics.prior import QuadraticPrior
from deeptof.physics.projector import Projector
from deeptof.physics.settings import Device

COLD_SHARE = 0.05
"""In the Fisher information, no bin's mean is below that of this share of the lesion's background.

Bins that see only empty pixels would have unbounded weights, though those pixels are held at zero.
"""

Operator = Callable[[NDArray], NDArray]


def stacked(scanner: Scanner, images: int) -> Scanner:
    """One ring of `scanner`, with a direct plane for each image."""
    rings = (images + 1) // 2
    axial = {"rings": rings, "span": 3, "max_ring_difference": min(rings - 1, 1), "ring_gap_every": None}
    return scanner.model_copy(update=axial)


@dataclass(frozen=True, eq=False)
class Plane:
    """The image space: square pixels about the ring's centre, of which those in `field` may be active."""

    field: NDArray[np.bool_]
    pixel_mm: float
    blur_mm: float = 0.0
    device: Device = "auto"

    @cached_property
    def _points_mm(self) -> NDArray[np.float64]:
        return (np.argwhere(self.field) - (len(self.field) - 1) / 2) * self.pixel_mm

    @property
    def reach_mm(self) -> float:
        """How far from the centre the blur and the interpolation can carry activity."""
        return float(np.hypot(*self._points_mm.T).max()) + 2 * self.blur_mm + 2 * self.pixel_mm

    def projector(self, scanner: Scanner, images: int = 1) -> Projector:
        scanner = stacked(scanner, images)
        grid = scanner.image_grid(len(self.field), self.pixel_mm)
        projector = make_projector(scanner, grid, self.blur_mm, Hull.around(self._points_mm), self.device)
        projector.taps = (*projector.taps[:2], np.ones(1, np.float32))
        return projector

    def crop(self, scanner: Scanner, widest_sigma_mm: float) -> Scanner:
        """The scanner with only the lines and TOF bins that can tell anything about the field."""
        assert scanner.timing
        offsets_mm = scanner.radial_offsets_mm
        radial = 2 * np.count_nonzero((offsets_mm > 0) & (offsets_mm < self.reach_mm)) + 1
        reach_mm = self.reach_mm + (TOF_CUTOFF_SIGMAS + KNOT_SPACING_SIGMAS) * widest_sigma_mm
        unused = np.count_nonzero(scanner.timing.edges_mm[1:] < -reach_mm)
        return scanner.model_copy(update={"radial_bins": int(radial)}).gated(
            scanner.tof_bins - 2 * int(unused)
        )


@dataclass(frozen=True, eq=False)
class Model:
    """A system model with its expected counts: a one-plane sinogram whose prompts are their own means."""

    plane: Plane
    mean: Sinogram
    kernel: Timing | None
    """The timing that the reconstruction assumes. `mean.scanner` has the true one."""

    def projector(self, images: int) -> Projector:
        return self.plane.projector(self.mean.scanner.with_timing(self.kernel), images)

    @cached_property
    def gain(self) -> NDArray[np.float32]:
        return self.mean.line_efficiency[:, :, None, None] * self.mean.attenuation[:, :, None]

    @cached_property
    def _sensitivity(self) -> Tensor:
        projector = self.projector(1)
        gain = torch.from_numpy(self.gain).expand(self.mean.prompts.shape).to(projector.device)
        return projector.back(gain, range(len(gain)))

    def curvature(self, activity: NDArray) -> float:
        """What turns beta into a prior's strength, for a 2D activity in counts per mm."""
        image = torch.from_numpy(activity[..., None]).to(self._sensitivity.device)
        return Sensitivities({range(0): self._sensitivity.clone()}).curvature(image)

    def operators(self, strength: float, images: int, level: float) -> tuple[Operator, Operator, Operator]:
        """F = P' diag(1 / mean) P, the same with the true P' on the left, and R; each on stacks.

        `level` is the activity around the lesion.
        """
        projector, views = self.projector(images), range(self.mean.scanner.views)
        matched = self.kernel == self.mean.scanner.timing
        true = projector if matched else self.plane.projector(self.mean.scanner, images)
        field = self._field(projector)
        cold = self.gain * projector.forward(field * (COLD_SHARE * level), views)[..., :1].cpu().numpy()
        means = np.maximum(self.mean.prompts, cold)
        weights = np.divide(self.gain**2, means, out=np.zeros_like(means), where=means > SMALLEST_MEAN)
        weight = torch.from_numpy(weights).to(projector.device)

        def on_arrays(apply: Callable[[Tensor], Tensor]) -> Operator:
            return lambda stack: (apply(field * torch.from_numpy(stack).to(field)) * field).cpu().numpy()

        return (
            on_arrays(lambda stack: projector.back(projector.forward(stack, views).mul_(weight), views)),
            on_arrays(lambda stack: true.back(projector.forward(stack, views).mul_(weight), views)),
            on_arrays(QuadraticPrior(strength, field, projector, planar=True).gradient),
        )

    def optimiser(self, counts: NDArray | list[Events], strength: float, level: float) -> Optimiser:
        """MAP for a stack of sinograms, [view, radial, TOF bin, image], or for each image's events."""
        images = len(counts) if isinstance(counts, list) else counts.shape[-1]
        projector, single = self.projector(images), self.mean
        samples = single.background.samples.repeat(images, axis=-1)
        data = replace(
            single,
            scanner=projector.scanner,
            plane_efficiency=np.ones(images, np.float32),
            attenuation=single.attenuation.repeat(images, axis=-1),
            background=replace(single.background, samples=samples, plane_index=np.arange(images)),
        )
        if isinstance(counts, list):
            back_ratio = events_back_ratio(projector, counts, data)
        else:
            back_ratio = projector.back_ratio(replace(data, prompts=counts))
        field = self._field(projector)
        sensitivities = Sensitivities({range(data.scanner.views): self._sensitivity.repeat(1, 1, images)})
        prior = QuadraticPrior(strength, field, projector, planar=True)
        return Optimiser(back_ratio, sensitivities, prior, field, level)

    def _field(self, projector: Projector) -> Tensor:
        field = torch.from_numpy(self.plane.field[..., None]).to(projector.device, torch.float32)
        return field.repeat(1, 1, projector.grid.shape[2])


@dataclass(frozen=True, eq=False)
class Scan:
    """One scan of an object, seen with and without its timing. Images are in counts per mm."""

    tof: Model
    non_tof: Model
    calibration: float
    """Counts per mm for each unit of the object's activity."""

    @classmethod
    def expected(
        cls,
        scanner: Scanner,
        plane: Plane,
        activity: NDArray,
        attenuation_per_mm: NDArray,
        counts: tuple[float, float, float],
        kernel_fwhm_ps: float | None = None,
    ) -> Self:
        """`counts` are the trues, scatters and randoms in the whole sinogram. Randoms are flat in it."""
        scanner, (trues, scatters, randoms) = stacked(scanner, 1), counts
        assert scanner.timing
        projector, lines = plane.projector(scanner), scanner.crystal_pairs()
        attenuation = Volume(attenuation_per_mm[..., None], projector.grid)
        survival = attenuation_factors(attenuation, scanner, plane.device)
        mean = np.concatenate([values for _, values in project_views(projector, activity[..., None])])
        mean *= survival[:, :, None]
        calibration = trues / float((mean.sum(axis=(2, 3)) * lines).sum(dtype=np.float64))
        scatter = scatter_background(projector, activity[..., None], survival, scatters)
        samples = scatter.samples + np.float32(randoms / (float(lines.sum()) * scanner.tof_bins))
        mean = (mean * np.float32(calibration) + samples[scatter.view_index]) * lines[:, :, None, None]

        kernel = scanner.timing.model_copy(update={"fwhm_ps": kernel_fwhm_ps or scanner.timing.fwhm_ps})
        kept = plane.crop(scanner, max(kernel.sigma_mm, scanner.timing.sigma_mm))
        first = scanner.radial_bins // 2 - kept.radial_bins // 2
        unused = (scanner.tof_bins - kept.tof_bins) // 2
        radial, bins = slice(first, first + kept.radial_bins), slice(unused, unused + kept.tof_bins)
        whole = Sinogram(
            kept.gated(scanner.tof_bins),
            mean[:, radial],
            lines[:, radial].copy(),
            np.ones(1, np.float32),
            survival[:, radial].copy(),
            replace(scatter, samples=samples[:, radial]),
        )
        gated = replace(
            whole,
            scanner=kept,
            prompts=mean[:, radial, bins].copy(),
            background=replace(scatter, samples=samples[:, radial, bins]),
        )
        summed = whole.tof_summed()
        if unused:
            # The window loses no true pair, so the timing drops out, and with it most of the knots.
            summed = replace(summed, scanner=kept.with_timing(None))
        tof = Model(plane, gated, kernel.model_copy(update={"bins": kept.tof_bins}))
        return cls(tof, Model(plane, summed, summed.scanner.timing), calibration)

    def draw(self, activities: NDArray, repeats: int, rng: np.random.Generator) -> tuple[NDArray, NDArray]:
        """TOF counts, and the same counts without timing, for `repeats` scans in a row of each activity.

        An even number of scans is followed by a copy of the first. Scatter and randoms keep their means.
        """
        truth, kinds = self.tof.mean, activities.shape[-1]
        drawn = kinds * repeats
        projector = self.tof.plane.projector(truth.scanner, kinds | 1)
        longest = float(activities.max() * self.tof.gain.max()) * 2 * self.tof.plane.reach_mm
        peak = float(self.non_tof.mean.prompts.max()) + longest
        dtype = np.int16 if peak + 10 * math.sqrt(peak) < np.iinfo(np.int16).max else np.float32
        tof = np.empty((*truth.prompts.shape[:3], drawn | 1), dtype)
        non_tof = np.empty((*tof.shape[:2], 1, drawn | 1), dtype)
        outside = (self.non_tof.mean.prompts[:, :, 0] - truth.prompts.sum(axis=2)).clip(0)
        for views, projection in project_views(projector, activities[..., np.arange(kinds | 1) % kinds]):
            background = truth.background.samples[truth.background.view_index[views]]
            means = self.tof.gain[views] * projection[..., :kinds]
            means += truth.line_efficiency[views, :, None, None] * background
            for view, mean in zip(range(len(tof))[views], means, strict=True):
                tof[view, ..., :drawn] = counts = _poisson(mean, repeats, rng)
                non_tof[view, :, 0, :drawn] = counts.sum(axis=1) + _poisson(outside[view], drawn, rng)
        for stack in (tof, non_tof):
            stack[..., drawn:] = stack[..., :1]
        return tof, non_tof


def _poisson(means: NDArray[np.float32], repeats: int, rng: np.random.Generator) -> NDArray[np.float32]:
    """`repeats` draws in a row for each mean, along the last axis."""
    counts = rng.random((means.size, repeats), np.float32)
    draw_repeats(means.ravel(), counts, rng)
    return counts.reshape(*means.shape[:-1], -1)
