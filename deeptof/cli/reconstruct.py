"""`deeptof reconstruct`: a sinogram to an image."""

import argparse
from itertools import islice
from pathlib import Path

from deeptof.cli import config, sinograms
from deeptof.cli.studies import add_sinogram_options
from deeptof.core.errors import InputError
from deeptof.core.progress import progress
from deeptof.io.nifti import is_nifti, write_nifti
from deeptof.io.study import check_target
from deeptof.physics.settings import ReconstructionSettings


def add_arguments(parser: argparse.ArgumentParser) -> None:
    defaults = " ".join(
        f"{key}={'null' if value is None else value}" for key, value in ReconstructionSettings()
    )
    parser.add_argument("sinogram", type=Path, help="deeptof's .h5, STIR's .hs, or Siemens's .s.hdr or .mhdr")
    parser.add_argument("output", type=Path, help="a .nii or .nii.gz file")
    parser.add_argument("settings", nargs="*", metavar="key=value", help=f"defaults: {defaults}")
    add_sinogram_options(parser)
    config.add_device_option(parser)
    parser.add_argument("--overwrite", action="store_true", help="replace an existing output")


def run(args: argparse.Namespace) -> None:
    settings = sinograms.reconstruction_settings(args.settings)
    if not is_nifti(args.output):
        raise InputError(f"{args.output}: the image is written as NIfTI; end its name in .nii or .nii.gz")
    if args.attenuation and args.attenuation.resolve() == args.output.resolve():
        raise InputError(f"{args.output} is the attenuation map; choose another name")
    check_target(args.sinogram, args.output, args.overwrite)
    data = sinograms.read_corrected(args.sinogram, args, args.device)
    from deeptof.physics.reconstruction import Reconstructor

    reconstructor = Reconstructor(data, settings, args.device)
    method = f"{'TOF' if data.scanner.tof_bins > 1 else 'non-TOF'} {settings.algorithm.upper()}"
    for estimate in progress(
        islice(reconstructor.iterate(data), settings.iterations), method, "iteration", settings.iterations
    ):
        last = estimate
    image = reconstructor.finish(last, data)
    write_nifti(image, args.output, args.overwrite, data.synthetic)
    lacking = ", ".join(f"--{name}" for name in data.missing_corrections)
    print(f"Wrote {args.output}: {image.grid}" + (f". Not quantitative without {lacking}" if lacking else ""))
