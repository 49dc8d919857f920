"""From TOF sinograms to what the estimator and the bins' networks train on, by prediction's own steps."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from deeptof.core.errors import InputError
from deeptof.core.progress import progress
from deeptof.core.sinogram import Sinogram
from deeptof.core.volume import Grid, Volume
from deeptof.data.plan import read_protocol
from deeptof.data.training_cache import cache_entry, filtered, read_training_image
from deeptof.data.training_cohort import REFERENCE, SOURCE, Selection
from deeptof.data.training_planes import CachedPlanes, Planes, cached_planes
from deeptof.data.training_sinograms import sinogram_path
from deeptof.inference.sinogram import bin_contexts, expect, first_image
from deeptof.io.manifest import Row
from deeptof.io.nifti import read_nifti, write_nifti
from deeptof.io.sinogram.hdf5 import read_hdf5
from deeptof.models.card import Splitting
from deeptof.models.store import Model
from deeptof.physics.settings import AcquisitionSettings, Device
from deeptof.physics.splitting import pooled_counts, scanner_grid

_IMAGES = {SOURCE: "non_tof.nii", REFERENCE: "target.nii"}


@dataclass(frozen=True)
class Preparation:
    splitting: Splitting
    target: str
    """`truth`, or `tof` for a TOF reconstruction of the row's own sinogram."""
    cache: Path
    device: Device

    def images(self, selection: Selection, digests: Sequence[str]) -> Selection:
        """The same rows with an image pair each: the non-TOF reconstruction, and what to estimate."""
        rows = []
        for row, digest in zip(
            progress([*selection.train, *selection.val], "Reconstructing", "study"), digests, strict=True
        ):
            folder = self._pair(row, digest)
            cells = {
                name: row.cells[name] for name in ("simulated", "anatomy_id", "seed") if name in row.cells
            }
            cells |= {column: str((folder / name).absolute()) for column, name in _IMAGES.items()}
            if self.target == "truth" and "lesions" in row.cells:
                cells["lesions"] = row.cells["lesions"]
            rows.append(replace(row, cells=cells))
        count = len(selection.train)
        return Selection(tuple(rows[:count]), tuple(rows[count:]), REFERENCE, selection.notes)

    def _pair(self, row: Row, digest: str) -> Path:
        def fill(folder: Path) -> None:
            data = _read_counts(row)
            if truth_path := self.target == "truth" and row.path("truth"):
                truth = read_training_image(truth_path)
                if (grid := scanner_grid(data, truth.grid)) is None:
                    raise InputError(
                        f"{truth_path} ({truth.grid}) is not on a grid that `deeptof reconstruct` gives for "
                        f"{sinogram_path(row)}; resample it, or set data.target=tof"
                    )
                target = filtered(truth, self._rest_of_blur_mm(row))
            else:
                grid = data.scanner.image_grid()
                target = self._reconstructed(data, grid, row)
            write_nifti(self._reconstructed(data.tof_summed(), grid, row), folder / _IMAGES[SOURCE])
            write_nifti(target, folder / _IMAGES[REFERENCE])

        settings = self.splitting.model_dump(include={"iterations", "psf_mm", "blur_mm"})
        return cache_entry(self.cache, f"images {digest} {self.target} {settings}", fill)

    def _reconstructed(self, data: Sinogram, grid: Grid, row: Row) -> Volume:
        try:
            return first_image(data, grid, self.splitting, self.device)
        except InputError as error:
            raise InputError(f"{sinogram_path(row)}: {error}") from None

    def _rest_of_blur_mm(self, row: Row) -> float:
        """Detail that the scanner blurs away cannot be estimated and does not matter, so it is left out."""
        protocol = read_protocol(row)
        whole_mm = (protocol.acquisition if protocol else AcquisitionSettings()).blur_mm
        return max(whole_mm**2 - self.splitting.blur_mm**2, 0) ** 0.5

    def planes(self, row: Row, digest: str, estimator: Model | None, estimator_digest: str) -> CachedPlanes:
        splitting = self.splitting

        def make() -> Planes:
            data = _read_counts(row)
            scanner, measured = data.scanner, pooled_counts(data, splitting.pool)
            first = (scanner.tof_bins - splitting.bins) // 2
            planes = Planes(measured.sum(2), measured.unbind(2)[first : first + splitting.bins], ())
            if estimator is None:
                return planes
            data, image = data.tof_summed(), read_nifti(self._pair(row, digest) / _IMAGES[SOURCE])
            expected = expect(data, scanner, image, estimator, splitting, self.device)
            pooled = pooled_counts(expected, splitting.pool, per_efficiency=True)
            return replace(planes, contexts=list(bin_contexts(pooled, splitting.bins)))

        return cached_planes(self.cache, f"planes {digest} {splitting} {estimator_digest}", make)


def _read_counts(row: Row) -> Sinogram:
    data = read_hdf5(sinogram_path(row))
    if not data.prompts.any():
        raise InputError(f"{sinogram_path(row)} holds no counts; list measured prompts, not a template")
    return data
