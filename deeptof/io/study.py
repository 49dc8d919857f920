"""Reading a PET study, whatever its format."""

from pathlib import Path

from deeptof.core.volume import Volume
from deeptof.io.nifti import read_nifti


def read_image(path: Path) -> Volume:
    """The one frame of a static study that a manifest names, in SUV where the file allows."""
    return read_nifti(path)
