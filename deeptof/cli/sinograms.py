"""What the commands that take a sinogram share: its options, and reading, describing and converting it."""

import argparse
from pathlib import Path

from numpy.typing import NDArray

from deeptof.cli import config
from deeptof.cli.studies import add_siemens_options
from deeptof.core.errors import InputError
from deeptof.core.output import check_free
from deeptof.core.sinogram import Sinogram
from deeptof.io.sinogram import is_hdf5, is_sinogram
from deeptof.io.sinogram.hdf5 import FORMAT_VERSION, read_description, read_hdf5, write_hdf5
from deeptof.io.sinogram.interfile import InterfileReader, companions, write_interfile
from deeptof.physics.settings import Device


def add_sinogram_options(parser: argparse.ArgumentParser) -> None:
    for name, text in {
        "attenuation": "a NIfTI attenuation map, or an Interfile sinogram of attenuation factors",
        "norm": "an Interfile sinogram of the factors that multiply the counts to normalise them",
        "background": "an Interfile sinogram of the expected scatter and randoms, in counts",
    }.items():
        parser.add_argument(f"--{name}", type=Path, metavar="FILE", help=text)
    parser.add_argument("--sum-tof", action="store_true", help="treat TOF data as non-TOF")
    add_siemens_options(parser)


def _reader(args: argparse.Namespace) -> InterfileReader:
    names = [args.scanner] if args.scanner else config.shipped("scanner")
    return InterfileReader([config.load_scanner(name) for name in names], args.flip_tof)


def _read(path: Path, reader: InterfileReader) -> Sinogram:
    if not is_sinogram(path):
        raise InputError(f"{path} is not a sinogram; give a .h5, .hs, .s.hdr or .mhdr file")
    return read_hdf5(path) if is_hdf5(path) else reader.read(path)


def read_corrected(path: Path, args: argparse.Namespace, device: Device) -> Sinogram:
    """The sinogram with the options of `add_sinogram_options` applied."""
    reader = _reader(args)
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


def describe_sinogram(path: Path, args: argparse.Namespace) -> dict[str, str]:
    """What the header says and, if the data are there, their sum."""
    if is_hdf5(path):
        description = read_description(path)
        scanner, position = description.scanner, str(description.patient_position)
        facts = {"format": f"deeptof sinogram, version {FORMAT_VERSION}", "image unit": description.unit}
        values: NDArray | None = read_hdf5(path).prompts
    else:
        raw = _reader(args).open(path)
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


def convert_sinogram(source: Path, target: Path, args: argparse.Namespace) -> None:
    if not (is_hdf5(target) or target.suffix == ".hs"):
        raise InputError(
            f"{target}: a sinogram converts to .h5 or .hs; for an image use `deeptof reconstruct`"
        )
    reader = _reader(args)
    inputs = [source] if is_hdf5(source) else [source, reader.open(source).data]
    headers = [] if is_hdf5(target) else [target, *companions(target).values()]
    outputs = [target, *headers, *(header.with_suffix(".s") for header in headers)]
    if {path.resolve() for path in inputs} & {path.resolve() for path in outputs}:
        raise InputError(f"{target} or a file written with it would replace the input; choose another name")
    check_free(target, args.overwrite)
    (write_hdf5 if is_hdf5(target) else write_interfile)(_read(source, reader), target, args.overwrite)
