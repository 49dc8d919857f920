"""What the commands that take a sinogram share: its options, and reading, describing and converting it."""

import argparse
from pathlib import Path

from numpy.typing import NDArray

from deeptof.cli import config
from deeptof.core.errors import InputError
from deeptof.core.output import check_free
from deeptof.core.sinogram import Sinogram
from deeptof.io.sinogram import is_hdf5, is_sinogram
from deeptof.io.sinogram.hdf5 import FORMAT_VERSION, read_description, read_hdf5, write_hdf5
from deeptof.io.sinogram.interfile import InterfileReader, write_interfile
from deeptof.physics.settings import Device


def add_sinogram_options(parser: argparse.ArgumentParser) -> None:
    for name, text in {
        "attenuation": "a NIfTI attenuation map, or an Interfile sinogram of attenuation factors",
        "norm": "an Interfile sinogram of the factors that multiply the counts to normalise them",
        "background": "an Interfile sinogram of the expected scatter and randoms, in counts",
    }.items():
        parser.add_argument(f"--{name}", type=Path, metavar="FILE", help=text)
    parser.add_argument("--sum-tof", action="store_true", help="treat TOF data as non-TOF")
    parser.add_argument("--flip-tof", action="store_true", help="reverse the TOF bins of Siemens files")
    parser.add_argument(
        "--scanner", metavar="FILE", help="the scanner of a Siemens file, if deeptof lacks it"
    )


def _reader(scanner: str | None = None, flip_tof: bool = False) -> InterfileReader:
    names = [scanner] if scanner else config.shipped("scanner")
    return InterfileReader([config.load_scanner(name) for name in names], flip_tof)


def _read(path: Path, reader: InterfileReader) -> Sinogram:
    if not is_sinogram(path):
        raise InputError(f"{path} is not a sinogram; give a .h5, .hs, .s.hdr or .mhdr file")
    return read_hdf5(path) if is_hdf5(path) else reader.read(path)


def read_corrected(path: Path, args: argparse.Namespace, device: Device) -> Sinogram:
    """The sinogram with the options of `add_sinogram_options` applied."""
    reader = _reader(args.scanner, args.flip_tof)
    sinogram = _read(path, reader)
    if not sinogram.prompts.any():
        raise InputError(f"{path} holds no counts; give measured prompts, not a template")
    from deeptof.data import corrections

    if args.attenuation:
        sinogram = corrections.with_attenuation(sinogram, args.attenuation, reader, device)
    if args.norm:
        sinogram = corrections.with_norm(sinogram, args.norm, reader)
    if args.background:
        sinogram = corrections.with_background(sinogram, args.background, reader)
    return sinogram.tof_summed() if args.sum_tof else sinogram


def describe_sinogram(path: Path) -> dict[str, str]:
    """What the header says and, if the data are there, their sum."""
    if is_hdf5(path):
        description = read_description(path)
        scanner, position = description.scanner, str(description.patient_position)
        facts = {"format": f"deeptof sinogram, version {FORMAT_VERSION}", "image unit": description.unit}
        values: NDArray | None = read_hdf5(path).prompts
    else:
        raw = _reader().open(path)
        scanner, position = raw.scanner, raw.patient_position
        found = "" if raw.data.is_file() else ", missing"
        facts = {"format": "Interfile sinogram", "data file": f"{raw.data} ({raw.dtype.name}{found})"}
        values = None if found else raw.read()
    if values is not None:
        facts |= {"sum": f"{values.sum(dtype=float):.2f}", "range": f"{values.min():g} to {values.max():g}"}
    timing = scanner.timing
    return facts | {
        "scanner": f"{scanner.name}, {scanner.rings} rings of {scanner.crystals_per_ring} crystals",
        "layout": scanner.layout,
        "segments": f"{len(scanner.segments)}, of span {scanner.span}",
        "largest ring difference": str(scanner.max_ring_difference),
        "timing": f"{timing.bins} x {timing.bin_ps:g} ps bins, {timing.fwhm_ps:g} ps FWHM"
        if timing
        else "none",
        "arc-corrected": "yes" if scanner.arc_bin_mm else "no",
        "patient position": position,
    }


def convert_sinogram(source: Path, target: Path, overwrite: bool) -> None:
    if not (is_hdf5(target) or target.suffix == ".hs"):
        raise InputError(
            f"{target}: a sinogram converts to .h5 or .hs; for an image use `deeptof reconstruct`"
        )
    reader = _reader()
    inputs = {source.resolve()} | (set() if is_hdf5(source) else {reader.open(source).data.resolve()})
    if inputs & {
        target.resolve(),
        target.with_suffix(".s" if target.suffix == ".hs" else target.suffix).resolve(),
    }:
        raise InputError(f"{target} would replace the input or its data file; choose another name")
    check_free(target, overwrite)
    (write_hdf5 if is_hdf5(target) else write_interfile)(_read(source, reader), target, overwrite)
