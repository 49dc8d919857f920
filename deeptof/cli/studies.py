"""The options of the commands that read a PET study or a sinogram."""

import argparse
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

from deeptof.core.errors import InputError

if TYPE_CHECKING:
    from deeptof.io.suv import Overrides

_OVERRIDES = {
    "weight_kg": ("KG", "the patient's weight"),
    "dose_mbq": ("MBQ", "the injected dose"),
    "injection_time": ("TIME", "when it was injected: 10:05:00 or 2025-01-31T10:05:00"),
    "scan_time": ("TIME", "the time to which the pixels are decay corrected"),
    "half_life_s": ("S", "the radionuclide's half-life"),
    "height_m": ("M", "the patient's height, to undo lean-body-mass and similar SUVs"),
    "sex": ("M|F|O", "the patient's sex, for the same"),
    "unit": ("UNIT", "the unit of a NIfTI image: Bq/mL, kBq/mL or SUV"),
}
CORRECTIONS = {
    "attenuation": "a NIfTI attenuation map, or an Interfile sinogram of attenuation factors",
    "norm": "an Interfile sinogram of the factors that multiply the counts to normalise them",
    "background": "an Interfile sinogram of the expected scatter and randoms, in counts",
}
STUDY_OPTIONS = ("series", "cropped", *_OVERRIDES)
SINOGRAM_OPTIONS = (*CORRECTIONS, "sum_tof", "flip_tof", "scanner")


def refuse_options(args: argparse.Namespace, names: Iterable[str], reason: str) -> None:
    """An option that would be ignored is a mistake."""
    if given := [f"--{name.replace('_', '-')}" for name in names if getattr(args, name)]:
        raise InputError(f"{reason}; leave out {' and '.join(given)}")


def add_study_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("DICOM").add_argument
    add("--series", metavar="WHICH", help="one of several PET series: its number, UID or description")
    add("--cropped", action="store_true", help="accept a series that lacks slices at its ends")
    add = parser.add_argument_group("SUV: supply what the header lacks, or replace what it has").add_argument
    for name, (metavar, text) in _OVERRIDES.items():
        add(f"--{name.replace('_', '-')}", metavar=metavar, help=text)


def overrides(args: argparse.Namespace) -> "Overrides":
    from deeptof.core.validation import parse
    from deeptof.io.suv import Overrides

    given = {name: value for name in _OVERRIDES if (value := getattr(args, name)) is not None}
    return parse(Overrides, given, "options")


def add_sinogram_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("sinograms").add_argument
    for name, text in CORRECTIONS.items():
        add(f"--{name}", type=Path, metavar="FILE", help=text)
    add("--sum-tof", action="store_true", help="treat TOF data as non-TOF")
    add_siemens_options(parser)


def add_siemens_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("Siemens sinograms").add_argument
    add("--flip-tof", action="store_true", help="reverse the TOF bins")
    add("--scanner", metavar="FILE", help="the scanner's YAML file, if deeptof does not ship it")
