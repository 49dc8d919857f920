"""What the commands that take a sinogram share: reading, describing and converting it."""

import argparse
from collections.abc import Sequence
from pathlib import Path

from numpy.typing import NDArray

from deeptof.cli import config
from deeptof.cli.studies import CORRECTIONS
from deeptof.core.errors import InputError
from deeptof.core.sinogram import Sinogram
from deeptof.core.validation import parse
from deeptof.io.sinogram import INTERFILE_SUFFIXES, is_hdf5, is_sinogram
from deeptof.io.sinogram.files import check_sinogram_target, write_sinogram
from deeptof.io.sinogram.hdf5 import FORMAT_VERSION, read_description, read_hdf5
from deeptof.io.sinogram.interfile import InterfileReader
from deeptof.physics.settings import Device, ReconstructionSettings


def _reader(args: argparse.Namespace) -> InterfileReader:
    names = [args.scanner] if args.scanner else config.shipped("scanner")
    return InterfileReader([config.load_scanner(name) for name in names], args.flip_tof)


def _read(path: Path, reader: InterfileReader) -> Sinogram:
    if not is_sinogram(path):
        raise InputError(f"{path} is not a sinogram; give a .h5, .hs, .s.hdr or .mhdr file")
    return read_hdf5(path) if is_hdf5(path) else reader.read(path)


def read_corrected(path: Path, args: argparse.Namespace, device: Device) -> Sinogram:
    """The sinogram with the options of `add_sinogram_options` applied."""
    sinogram = _read(path, _reader(args))
    if not sinogram.prompts.any():
        raise InputError(f"{path} holds no counts; give measured prompts, not a template")
    return _corrected(sinogram, args, device)


def input_files(path: Path, args: argparse.Namespace) -> list[Path]:
    """The sinogram and its corrections, with the data behind each Interfile header."""
    files, reader = [path, *filter(None, (getattr(args, name) for name in CORRECTIONS))], _reader(args)
    headers = [file for file in files if file.name.lower().endswith(INTERFILE_SUFFIXES)]
    return [*files, *(reader.open(header).data for header in headers)]


def _corrected(sinogram: Sinogram, args: argparse.Namespace, device: Device) -> Sinogram:
    if not any(getattr(args, name) for name in CORRECTIONS):
        return sinogram.tof_summed() if args.sum_tof else sinogram
    from deeptof.data import corrections

    reader = _reader(args)
    if args.attenuation:
        sinogram = corrections.with_attenuation(sinogram, args.attenuation, reader, device)
    if args.norm:
        sinogram = corrections.with_norm(sinogram, args.norm, reader)
    if args.background:
        sinogram = corrections.with_background(sinogram, args.background, reader)
    return sinogram.tof_summed() if args.sum_tof else sinogram


def reconstruction_settings(overrides: Sequence[str]) -> ReconstructionSettings:
    # The prefix that `simulate` needs for the same settings is accepted here too.
    plain = [setting.removeprefix("reconstruction.") for setting in overrides]
    return parse(ReconstructionSettings, config.override({}, plain), "settings")


def describe_sinogram(path: Path, args: argparse.Namespace) -> dict[str, str]:
    """What the header says and, if the data are there, their sum."""
    if is_hdf5(path):
        description = read_description(path)
        scanner, position, synthetic = (
            description.scanner,
            str(description.patient_position),
            description.synthetic,
        )
        facts = {"format": f"deeptof sinogram, version {FORMAT_VERSION}", "image unit": description.unit}
        values: NDArray | None = read_hdf5(path).prompts
    else:
        raw = _reader(args).open(path)
        scanner, position, synthetic = raw.scanner, raw.patient_position, raw.synthetic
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
        **({"synthetic": "yes, made by deeptof predict"} if synthetic else {}),
    }


def convert_sinogram(source: Path, target: Path, args: argparse.Namespace) -> None:
    if not is_sinogram(target):
        raise InputError(
            f"{target}: a sinogram converts to .h5 or .hs; for an image use `deeptof reconstruct`"
        )
    check_sinogram_target(target, input_files(source, args), args.overwrite)
    write_sinogram(_corrected(_read(source, _reader(args)), args, "auto"), target, args.overwrite)
