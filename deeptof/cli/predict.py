"""`deeptof predict`: turn a non-TOF study, or each one in a manifest, into synthetic TOF."""

import argparse
import re
import sys
from pathlib import Path
from typing import TYPE_CHECKING

from deeptof.cli.studies import add_study_options, overrides
from deeptof.core.errors import InputError

if TYPE_CHECKING:
    from deeptof.inference.job import Predictor


def _device(text: str) -> str:
    if not re.fullmatch(r"cpu|cuda(:\d+)?", text):
        raise argparse.ArgumentTypeError("choose cpu, cuda or cuda:N")
    return text


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("input", type=Path, metavar="INPUT", help="a NIfTI file, a DICOM folder or a manifest (.csv)")
    add(
        "output",
        type=Path,
        metavar="OUTPUT",
        help="a .nii.gz or .nii file; else a folder, of DICOM or results",
    )
    add("--model", type=Path, metavar="DIR", help="a model folder (default: the bundled model)")
    add("--suv", action="store_true", help="write NIfTI in body-weight SUV, not in the input's unit")
    add("--force", action="store_true", help="go ahead with input that the model is not for")
    add("--device", type=_device, help="cpu, cuda or cuda:N (default: a GPU where there is one)")
    add("--overwrite", action="store_true", help="replace earlier results")
    add = parser.add_argument_group("manifests").add_argument
    add("--split", choices=("train", "val", "test"), help="only the rows of this split")
    add("--nifti", action="store_true", help="write NIfTI for DICOM inputs too")
    add_study_options(parser)


def run(args: argparse.Namespace) -> None:
    from deeptof.inference.job import Predictor, preview_path
    from deeptof.inference.study import model_folder
    from deeptof.io.manifest import is_manifest
    from deeptof.io.sinogram import is_sinogram

    if not args.input.exists():
        raise InputError(f"{args.input} does not exist; check the path")
    if is_sinogram(args.input):
        raise InputError(
            f"{args.input} is a sinogram, and the model needs an image; run `deeptof reconstruct` first"
        )
    predictor = Predictor(
        model_folder(args.model),
        overrides(args),
        series=args.series,
        cropped=args.cropped,
        force=args.force,
        suv=args.suv,
        device=args.device,
    )
    if is_manifest(args.input):
        _run_manifest(predictor, args)
        return
    if args.split or args.nifti:
        raise InputError(f"{args.input} is not a manifest (.csv); leave out --split and --nifti")
    if forced := predictor.run(args.input, args.output, args.overwrite):
        print(f"deeptof: warning: the model is not for this input: {'; '.join(forced)}", file=sys.stderr)
    print(f"Wrote {args.output} (synthetic TOF, for research only). Picture: {preview_path(args.output)}")


def _run_manifest(predictor: "Predictor", args: argparse.Namespace) -> None:
    from deeptof.inference.batch import predict_manifest
    from deeptof.io.manifest import read_manifest
    from deeptof.io.suv import option

    for name in predictor.overrides.given().keys() - {"unit", "half_life_s"}:
        raise InputError(f"{option(name)} describes one study, and {args.input} lists many; leave it out")
    manifest = read_manifest(args.input, needs_split=bool(args.split))
    outcome = predict_manifest(predictor, manifest, args.output, args.split, args.nifti, args.overwrite)
    for line in outcome.forced:
        print(f"deeptof: warning: {line}", file=sys.stderr)
    print(
        f"{args.output}: {outcome.predicted} predicted, {outcome.skipped} skipped as finished, "
        f"{len(outcome.failures)} failed"
    )
    for line in outcome.failures:
        print(f"deeptof: failed: {' '.join(line.splitlines())}", file=sys.stderr)
    if outcome.failures:
        raise InputError(
            f"{len(outcome.failures)} of the studies in {args.input} failed; correct them and run this again"
        )
