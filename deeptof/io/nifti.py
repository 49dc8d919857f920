"""NIfTI images."""

from pathlib import Path

import nibabel as nib
import numpy as np
from isal import igzip

from deeptof.core.output import staged
from deeptof.core.volume import UNKNOWN_UNIT, Grid, Volume

UNIT_PREFIX = "deeptof unit="


def read_nifti(path: Path) -> Volume:
    """One 3D image as float32."""
    image = nib.Nifti1Image.from_filename(path)
    description = image.header["descrip"].item().decode(errors="replace")
    unit = description.removeprefix(UNIT_PREFIX) if description.startswith(UNIT_PREFIX) else UNKNOWN_UNIT
    return Volume(image.get_fdata(dtype=np.float32), Grid(image.shape, image.affine), unit)


def read_labels(path: Path) -> Volume:
    """One 3D label map or mask as int32."""
    volume = read_nifti(path)
    return volume.with_array(np.rint(volume.array).astype(np.int32))


def write_nifti(volume: Volume, path: Path, overwrite: bool = False) -> None:
    """Write the array in its own type (a mask as uint8). The same volume gives the same bytes."""
    array = volume.array.astype(np.uint8) if volume.array.dtype == bool else volume.array
    image = nib.Nifti1Image(array, volume.grid.affine)
    image.set_qform(volume.grid.affine, "scanner")
    image.set_sform(volume.grid.affine, "scanner")
    image.header.set_xyzt_units("mm", "sec")
    image.header["descrip"] = UNIT_PREFIX + volume.unit
    content = image.to_bytes()
    with staged(path, overwrite) as draft:
        draft.write_bytes(igzip.compress(content, 1, mtime=0) if path.suffix == ".gz" else content)
