"""NIfTI images."""

import functools
import io
import math
import re
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import nibabel as nib
import numpy as np
from isal import igzip, isal_zlib
from nibabel.spatialimages import HeaderDataError
from nibabel.volumeutils import apply_read_scaling
from numpy.typing import NDArray

from deeptof.core.errors import InputError
from deeptof.core.output import staged
from deeptof.core.study import SYNTHETIC_MARK, Study, check_size
from deeptof.core.volume import UNKNOWN_UNIT, Grid, Volume
from deeptof.io import MAX_DEFLATE_RATIO
from deeptof.io.bids import Sidecar
from deeptof.io.suv import Found, Overrides

UNIT_PREFIX = "deeptof unit="

_MM_PER_UNIT = {1: 1000.0, 3: 0.001}
_PIECE_BYTES = 2**18
_MAX_EXTENSION_BYTES = 2**26
_DAMAGE: Any = (
    HeaderDataError,
    ValueError,
    OverflowError,
    EOFError,
    zlib.error,
    isal_zlib.error,
    igzip.BadGzipFile,
)


def is_nifti(path: Path) -> bool:
    return path.name.lower().endswith((".nii", ".nii.gz"))


def _is_packed(path: Path) -> bool:
    return path.suffix.lower() in (".gz", ".mgz")


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    try:
        with igzip.open(path) if _is_packed(path) else path.open("rb") as file:
            yield file
    except FileNotFoundError:
        raise InputError(f"{path} does not exist; check the path") from None
    except _DAMAGE as error:
        raise InputError(f"{path} is damaged or is not what its name says ({error}); copy it again") from None


@dataclass(frozen=True, eq=False)
class _File:
    """A checked header, and the voxels once they are asked for."""

    path: Path
    header: Any
    grid: Grid
    frame_count: int

    @property
    def unit(self) -> str:
        text = _description(self.header)
        return text.removeprefix(UNIT_PREFIX).split(";")[0] if text.startswith(UNIT_PREFIX) else UNKNOWN_UNIT

    @property
    def frame_bytes(self) -> int:
        return math.prod(self.grid.shape) * self.header.get_data_dtype().itemsize

    def _stored(self, first: int, count: int) -> NDArray:
        content = np.empty(count * self.frame_bytes, np.uint8)
        with _opened(self.path) as file:
            file.seek(self.header.get_data_offset() + first * self.frame_bytes)
            # In pieces, since gzip's reader makes a copy of each.
            for piece in np.split(content, range(_PIECE_BYTES, content.size, _PIECE_BYTES)):
                if file.readinto(piece.data) < piece.size:
                    raise EOFError("the voxels end early")
            # Reading on to the end makes gzip compare its checksum.
            file.read(2**16)
        return np.ndarray((*self.grid.shape, count), self.header.get_data_dtype(), content, order="F")

    @functools.cached_property
    def _all_frames(self) -> NDArray:
        return self._stored(0, self.frame_count)

    def read_frame(self, index: int, dtype: type | None = np.float32) -> NDArray:
        """Without a `dtype`, it has one that holds its values exactly."""
        # gzip cannot skip to a frame.
        is_kept = self.frame_count > 1 and _is_packed(self.path)
        index = range(self.frame_count)[index]
        stored = self._all_frames[..., index] if is_kept else self._stored(index, 1)[..., 0]
        with np.errstate(over="ignore", invalid="ignore"):
            values = apply_read_scaling(stored, *self.header.get_slope_inter())
            return values.astype(dtype or values.dtype, copy=is_kept)


def _description(header: Any) -> str:
    return header["descrip"].item().decode(errors="replace") if isinstance(header, nib.Nifti1Header) else ""


def _read_header(path: Path) -> Any:
    with _opened(path) as file, np.errstate(invalid="ignore"):
        block = file.read(nib.Nifti2Header.sizeof_hdr)
        if path.suffix.lower() in (".mgz", ".mgh") and len(block) > 90 and block.startswith(b"\0\0\0\1"):
            return nib.freesurfer.mghformat.MGHHeader(block[:90], check=False)
        for kind in (nib.Nifti1Header, nib.Nifti2Header):
            if kind.may_contain_header(block):
                header = kind(block[: kind.sizeof_hdr], check=False)
                header.check_fix(logger=_Unlogged())
                header["vox_offset"] = max(header.get_data_offset(), kind.single_vox_offset)
                header.get_slope_inter()
                header.get_best_affine()
                return header
        raise HeaderDataError("it has no NIfTI header")


class _Unlogged:
    """Keeps nibabel's remarks on the harmless faults that it mends off standard error."""

    def log(self, level: int, message: str) -> None:
        pass


def _open(path: Path) -> _File:
    header = _read_header(path)
    sizes = [*map(int, header.get_data_shape()), 1, 1, 1, 1]
    shape, frames = (sizes[0], sizes[1], sizes[2]), sizes[3]
    check_size(path, shape, frames)
    if set(sizes[4:]) != {1} or header.get_data_dtype().kind not in "iuf":
        raise InputError(f"{path} holds vectors, colours or complex values; give a 3D or 4D image of numbers")
    with np.errstate(invalid="ignore"):
        affine = header.get_best_affine().astype(np.float64)
    if isinstance(header, nib.Nifti1Header):
        affine[:3] *= _MM_PER_UNIT.get(int(header["xyzt_units"]) & 7, 1.0)
    if not np.isfinite(affine).all() or np.linalg.matrix_rank(affine[:3, :3]) < 3:
        raise InputError(f"{path} has no usable position in its sform or qform; export it again")
    file, offset = _File(path, header, Grid(shape, affine), frames), header.get_data_offset()
    room = path.stat().st_size * (MAX_DEFLATE_RATIO if _is_packed(path) else 1)
    if offset > _MAX_EXTENSION_BYTES or offset + frames * file.frame_bytes > room:
        raise InputError(f"{path} is too short for the {file.grid} that it claims; copy it again")
    return file


def read_grid(path: Path) -> Grid:
    """The grid of an image, from its header alone."""
    return _open(path).grid


def is_from_deeptof(path: Path) -> bool:
    try:
        return _description(_read_header(path)).startswith(UNIT_PREFIX)
    except InputError:
        return False


def read_nifti(path: Path, dtype: type | None = np.float32) -> Volume:
    """One 3D image."""
    file = _open(path)
    if file.frame_count > 1:
        raise InputError(f"{path} has {file.frame_count} frames; give a 3D image")
    return Volume(file.read_frame(0, dtype), file.grid, file.unit)


def read_labels(path: Path) -> Volume:
    """One 3D label map or mask as int32. NaN is background."""
    # Single precision would merge neighbouring labels above 2^24, such as the Allen atlases have.
    volume = read_nifti(path, None)
    array = volume.array
    if array.dtype.kind == "f":
        array = np.rint(np.where(np.isfinite(array), array, 0))
    if max(int(array.max()), -int(array.min())) >= 2**31:
        raise InputError(f"{path} has labels beyond {2**31 - 1:,}; give a label map, or number it anew")
    return volume.with_array(array.astype(np.int32))


def read_nifti_study(path: Path, overrides: Overrides) -> Study:
    """A 3D or 4D image, with what its BIDS sidecar says."""
    file, sidecar = _open(path), Sidecar(path)
    # deeptof's own unit comes before a sidecar's, which may be left from the image before conversion.
    if file.unit != UNKNOWN_UNIT:
        unit = Found(file.unit, "the NIfTI description")
    else:
        unit = Found(sidecar.unit(), sidecar.source("Units") if sidecar.values else f"no {sidecar.path.name}")
    if overrides.unit:
        unit = Found(overrides.unit, "--unit")
    return Study(
        path=path,
        format="NIfTI" if is_nifti(path) else "MGH",
        grid=file.grid,
        unit=unit.value,
        frame_count=file.frame_count,
        read_frame=file.read_frame,
        suv=sidecar.suv_scale(unit, file.frame_count, overrides),
        labels=sidecar.labels(SYNTHETIC_MARK in _description(file.header)),
        header=file.header,
    )


def write_nifti(volume: Volume, path: Path, overwrite: bool = False, synthetic: bool = False) -> None:
    """Write the array in its own type (a mask as uint8). The same volume gives the same bytes."""
    array = volume.array.astype(np.uint8) if volume.array.dtype == bool else volume.array
    header = _new_header(volume.grid, array.shape)
    _write(header, [array], array.dtype, volume.unit, synthetic, path, overwrite)


def write_nifti_study(study: Study, frames: Iterable[NDArray], path: Path, overwrite: bool = False) -> None:
    """Write its frames as float32. A study from NIfTI keeps its header, with both qform and sform."""
    if isinstance(study.header, nib.Nifti1Header):
        header = study.header.copy()
        header["cal_min"] = header["cal_max"] = 0
        header["magic"] = header.single_magic
    else:
        fourth_axis = () if study.frame_count == 1 else (study.frame_count,)
        header = _new_header(study.grid, (*study.grid.shape, *fourth_axis))
    _write(header, frames, np.dtype(np.float32), study.unit, study.labels.synthetic, path, overwrite)


def _new_header(grid: Grid, shape: tuple[int, ...]) -> nib.Nifti1Header:
    header = nib.Nifti1Header()
    header.set_data_shape(shape)
    header.set_qform(grid.affine, "scanner")
    header.set_sform(grid.affine, "scanner")
    # Frames are seldom equally long, so their step has no unit.
    header.set_xyzt_units("mm", "sec" if len(shape) == 3 else "unknown")
    return header


def _write(
    header: Any,
    frames: Iterable[NDArray],
    dtype: np.dtype,
    unit: str,
    synthetic: bool,
    path: Path,
    overwrite: bool,
) -> None:
    header.set_data_dtype(dtype.newbyteorder("="))
    header.set_slope_inter(1, 0)
    header["vox_offset"] = header.single_vox_offset
    unit = re.sub(r"[^ -:<-~]", "?", unit)[:32]
    header["descrip"] = UNIT_PREFIX + unit + f"; {SYNTHETIC_MARK}" * synthetic
    start = io.BytesIO()
    header.write_to(start)
    with staged(path, overwrite) as draft, draft.open("wb") as file:
        out = igzip.IGzipFile("", "wb", 1, file, mtime=0) if _is_packed(path) else file
        with out:
            out.write(start.getvalue())
            for frame in frames:
                out.write(np.asfortranarray(frame, header.get_data_dtype()).T.data.cast("B"))
