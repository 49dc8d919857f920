"""The projector as sparse and dense torch products. It is meant for a GPU, and runs on any device."""

import warnings
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from deeptof.core.sinogram import Sinogram
from deeptof.physics.geometry import Taps
from deeptof.physics.kernels import SMALLEST_MEAN
from deeptof.physics.projector import BackRatio, Projector


@dataclass(frozen=True)
class _SegmentTables:
    knots: slice
    """Its set's rows among all knots."""
    window: Tensor
    """[knot, slice]: the stretch of each knot's padded column that the segment's rays pass between."""
    weights: Tensor
    """[radial, 2 x TOF bins, knot]: for the slice below each ray, then for the slice above."""
    planes: slice
    step: int


class TorchProjector(Projector):
    """One sparse product takes the image to every knot; one batched product a segment takes them to bins."""

    def forward(self, image: Tensor, views: range) -> Tensor:
        self._check(views, image=image)
        padded = torch.nn.functional.pad(self.blur(image, self.taps), (self._gap, self._gap, 1, 1, 1, 1))
        columns = (self._matrices(views)[0] @ padded.flatten(0, 1)).view(self._columns_shape(views))
        sinogram = image.new_zeros(len(views), *self._view_shape)
        for segment in self._segments:
            window = columns[:, segment.knots].gather(3, self._window(segment, views))
            both = (segment.weights @ window.flatten(2)).unflatten(2, window.shape[2:])
            below, above = both.chunk(2, dim=1)
            planes = below[..., : -1 : segment.step] + above[..., 1 :: segment.step]
            sinogram[:, self._radial, :, segment.planes] = planes.permute(2, 0, 1, 3)
        return sinogram

    def back(self, sinogram: Tensor, views: range) -> Tensor:
        self._check(views, sinogram=sinogram)
        columns = sinogram.new_zeros(self._columns_shape(views))
        for segment in self._segments:
            planes = sinogram[:, self._radial, :, segment.planes].permute(1, 2, 0, 3)
            both = planes.new_zeros(*segment.weights.shape[:2], len(views), segment.window.shape[1])
            below, above = both.chunk(2, dim=1)
            below[..., : -1 : segment.step] = planes
            above[..., 1 :: segment.step] = planes
            window = (segment.weights.mT @ both.flatten(2)).unflatten(2, both.shape[2:])
            columns[:, segment.knots].scatter_add_(3, self._window(segment, views), window)
        padded = (self._matrices(views)[1] @ columns.flatten(0, 2)).unflatten(0, (self.grid.shape[0] + 2, -1))
        return self.blur(padded[1:-1, 1:-1, self._gap : -self._gap], self.taps)

    def back_ratio(self, data: Sinogram) -> BackRatio:
        prompts, transmission, lines, planes, background, sample_views, sample_planes = map(
            self._tensor,
            (
                data.prompts,
                data.transmission,
                data.line_efficiency,
                data.plane_efficiency,
                data.background.samples,
                data.background.view_index,
                data.background.plane_index,
            ),
        )

        def apply(image: Tensor, views: range) -> Tensor:
            chosen = slice(views.start, views.stop, views.step)
            efficiency = lines[chosen, :, None, None] * planes
            gain = efficiency * transmission[chosen, :, None]
            mean = self.forward(image, views).mul_(gain)
            mean.addcmul_(efficiency, background[sample_views[chosen]].index_select(3, sample_planes))
            return self.back(
                torch.where(mean > float(SMALLEST_MEAN), gain * prompts[chosen] / mean, 0), views
            )

        return apply

    def blur(self, image: Tensor, taps: Taps) -> Tensor:
        # Each product filters the first axis and makes it the last, so three restore the order.
        for weights in taps:
            key = (weights.tobytes(), len(image))
            if key not in self._kept:
                distance = np.abs(np.subtract.outer(*[np.arange(len(image))] * 2)) + len(weights) // 2
                self._kept[key] = self._tensor(np.append(weights, np.float32(0)).take(distance, mode="clip"))
            image = torch.tensordot(image, self._kept[key], dims=([0], [0]))
        return image

    def _tensor(self, array: NDArray) -> Tensor:
        return torch.from_numpy(np.require(array, requirements="W")).to(self.device)

    @cached_property
    def _kept(self) -> dict:
        """Matrices, by the views or the filter that they were built for."""
        return {}

    @cached_property
    def _radial(self) -> slice:
        """The radial bins whose lines meet the image in any view."""
        used = np.flatnonzero(self.walks.steps.any(axis=0))
        return slice(int(used[0]), int(used[-1]) + 1)

    @cached_property
    def _set_starts(self) -> list[int]:
        return np.cumsum([0, *(2 * self.knots.middle + 1)]).tolist()

    @property
    def _gap(self) -> int:
        """Zero slices above and below the image, for rays that leave it."""
        return self.scanner.span // 2 + 3

    def _columns_shape(self, views: range) -> tuple[int, ...]:
        radial = self._radial.stop - self._radial.start
        return radial, self._set_starts[-1], len(views), self.grid.shape[2] + 2 * self._gap

    def _window(self, segment: _SegmentTables, views: range) -> Tensor:
        return segment.window[None, :, None].expand(len(segment.weights), -1, len(views), -1)

    @cached_property
    def _segments(self) -> list[_SegmentTables]:
        tables, plane = [], 0
        for index, segment in enumerate(self.scanner.segments):
            knot_set = self.knots.knot_set[index]
            rows = slice(self._set_starts[knot_set], self._set_starts[knot_set + 1])
            whole, above = np.divmod(self.knots.start[index, : rows.stop - rows.start], 1)
            window = whole[:, None] + self._gap + np.arange(segment.slices[-1] - segment.slices[0] + 2)
            window = window.clip(0, self.grid.shape[2] + 2 * self._gap - 1).astype(np.int64)
            weights = self.knots.weights[self._radial, self.knots.tilt[index], : len(above)].swapaxes(1, 2)
            both = np.concatenate([weights * (1 - above), weights * above], axis=1, dtype=np.float32)
            planes = slice(plane, plane := plane + len(segment.slices))
            tables.append(
                _SegmentTables(rows, self._tensor(window), self._tensor(both), planes, segment.slices.step)
            )
        return tables

    def _matrices(self, views: range) -> tuple[Tensor, Tensor]:
        """The sparse matrix from padded image columns to [radial, knot, view] columns, and its transpose."""
        if views not in self._kept:
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", "Sparse")  # torch calls its CSR layout a beta
                matrix = self._assemble(views)
                self._kept[views] = tuple(each.coalesce().to_sparse_csr() for each in (matrix, matrix.t()))
        return self._kept[views]

    def _assemble(self, views: range) -> Tensor:
        def table(values: NDArray) -> Tensor:
            chosen = values[views]
            return self._tensor(chosen[:, self._radial] if chosen.ndim == 2 else chosen)

        walks = self.walks
        taken = torch.arange(self.grid.shape[0], device=self.device) < table(walks.steps)[..., None]
        view, radial, step = taken.nonzero(as_tuple=True)
        cross = table(walks.cross)[view, radial] + step * table(walks.cross_step)[view]
        across = table(walks.cross_stride)[view]
        near = (
            table(walks.origin)[view, radial] + step * table(walks.along_stride)[view] + cross.long() * across
        )
        pixels = torch.stack([near, near + across])
        lengths = torch.stack([1 - cross.frac(), cross.frac()]) * table(walks.step_mm)[view]

        position = table(walks.position)[view, radial] + step * table(walks.position_step)[view, radial]
        middles = self._tensor(self.knots.middle + self._set_starts[:-1])
        knot = position * self._tensor(self.knots.per_chord)[:, None] + middles[:, None]
        knots = torch.cat([knot.long(), knot.long() + 1])
        shares = torch.cat([1 - knot.frac(), knot.frac()])

        rows = (radial * self._set_starts[-1] + knots) * len(views) + view
        index = torch.stack(torch.broadcast_tensors(rows[:, None], pixels[None])).flatten(1)
        shape = int(np.prod(self._columns_shape(views)[:3])), (self.grid.shape[0] + 2) ** 2
        return torch.sparse_coo_tensor(
            index, (shares[:, None] * lengths).flatten().float(), shape, check_invariants=False
        )
