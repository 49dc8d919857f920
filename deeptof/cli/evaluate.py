"""`deeptof evaluate`: score models and other tools' predictions on a manifest's test split."""

import argparse
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from deeptof.core.errors import InputError

if TYPE_CHECKING:
    from deeptof.evaluation.methods import EvaluationSettings, Method
    from deeptof.evaluation.notes import Notes
    from deeptof.evaluation.pipeline import Evaluation
    from deeptof.io.manifest import Manifest

SETTINGS = {
    "grey_levels": "radiomic grey levels (default 64)",
    "top_suv": "the SUV at which the grey levels end (default 20)",
    "off_centre_mm": "the offset_mm from which a head is off centre (default 20)",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "manifest",
        type=Path,
        metavar="MANIFEST",
        help="a CSV file whose test split has non_tof and tof images",
    )
    add("out", type=Path, metavar="OUT", help="the folder for report.html, metrics.csv and the rest")
    add(
        "--model",
        type=Path,
        nargs="+",
        action="extend",
        default=[],
        metavar="DIR",
        help="model folders (default: the bundled models)",
    )
    add(
        "--prediction",
        action="append",
        default=[],
        metavar="COLUMN",
        help="a column of another tool's images to score; repeatable",
    )
    add(
        "--fit",
        type=Path,
        metavar="MANIFEST",
        help="training subjects for the controls, if MANIFEST has none",
    )
    add(
        "--atlas",
        type=Path,
        metavar="NIFTI",
        help="your own label map in MNI space, registered to each subject",
    )
    add(
        "--region-names",
        type=Path,
        metavar="FILE",
        help="lines of label,name for --atlas or the regions column",
    )
    add(
        "--reconstruction",
        action="append",
        default=[],
        metavar="KEY=VALUE",
        help="how your own sinograms' images were made by `deeptof reconstruct`; repeatable",
    )
    for name, meaning in SETTINGS.items():
        add(f"--{name.replace('_', '-')}", metavar="N", help=meaning)
    add("--overwrite", action="store_true", help="replace an earlier evaluation in OUT")


def run(args: argparse.Namespace) -> None:
    from deeptof.core.validation import parse
    from deeptof.evaluation.methods import EvaluationSettings

    given = {name: getattr(args, name) for name in SETTINGS if getattr(args, name) is not None}
    evaluate_models(
        args.manifest,
        args.out,
        args.model,
        predictions=args.prediction,
        fit=args.fit,
        atlas=args.atlas,
        region_names=args.region_names,
        reconstruction=args.reconstruction,
        settings=parse(EvaluationSettings, given, "options"),
        overwrite=args.overwrite,
    )


def evaluate_models(
    manifest: Path,
    out: Path,
    models: Sequence[Path] = (),
    *,
    predictions: Sequence[str] = (),
    fit: Path | None = None,
    atlas: Path | None = None,
    region_names: Path | None = None,
    reconstruction: Sequence[str] = (),
    settings: "EvaluationSettings | None" = None,
    overwrite: bool = False,
) -> "Evaluation":
    """Write the report and `comparison.png` into `out`, and print the main table and the verdicts."""
    from deeptof.cli.model_methods import model_methods
    from deeptof.evaluation.atlas import Atlas, read_region_names
    from deeptof.evaluation.notes import Notes
    from deeptof.evaluation.pipeline import check_target, evaluate, scored_rows
    from deeptof.io.manifest import read_manifest
    from deeptof.io.nifti import read_labels
    from deeptof.models.store import bundled_models

    check_target(out, overwrite)
    cohort, notes = read_manifest(manifest), Notes()
    others = _prediction_methods(cohort, predictions, notes)
    own_atlas = Atlas(
        read_region_names(region_names) if region_names else {}, read_labels(atlas) if atlas else None
    )
    fitting = read_manifest(fit) if fit else None
    methods, bin_errors = model_methods(models, scored_rows(cohort, Notes()), reconstruction, notes)
    if not (models or others or bundled_models()):
        notes.add("No model was named and none is bundled, so only the input and the controls are scored")
    result = evaluate(
        cohort,
        out,
        [*methods, *others],
        fit=fitting,
        atlas=own_atlas,
        settings=settings,
        overwrite=overwrite,
        notes=notes,
        bin_errors=bin_errors,
    )
    print(result)
    return result


def _prediction_methods(manifest: "Manifest", columns: Sequence[str], notes: "Notes") -> list["Method"]:
    from deeptof.evaluation.controls import LONG_PREFIX
    from deeptof.evaluation.methods import Method, stored
    from deeptof.evaluation.notes import Notes, listing
    from deeptof.evaluation.pipeline import scored_rows
    from deeptof.io.manifest import FILE_COLUMNS

    rows = scored_rows(manifest, Notes())
    # Letter case does not matter in a manifest's header.
    headers = {header.casefold(): header for header in rows[0].cells}
    columns = [headers.get(column.casefold(), column) for column in columns]
    methods = []
    for column in columns:
        paths = {row.subject: row.path(column) for row in rows}
        if lacking := [subject for subject, path in paths.items() if path is None or not path.exists()]:
            raise InputError(
                f"{manifest.path} has no existing file in the column {column} for {listing(lacking)}; "
                "--prediction needs one for every test subject"
            )
        methods.append(
            Method(column, stored(column), "model", f"Another tool's images, from the column {column}")
        )
    for column, cell in rows[0].cells.items():
        known = column in (*FILE_COLUMNS, *columns) or column.startswith(LONG_PREFIX)
        if not known and cell.endswith((".nii", ".nii.gz")):
            notes.add(f"The column {column} is not scored; if it holds predictions, name it in --prediction")
    return methods
