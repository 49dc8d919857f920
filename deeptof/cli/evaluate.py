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
    from deeptof.models.card import ModelCard, SinogramCard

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
    from deeptof.evaluation.atlas import Atlas, read_region_names
    from deeptof.evaluation.leaks import leak
    from deeptof.evaluation.notes import Notes
    from deeptof.evaluation.pipeline import check_target, evaluate, scored_rows
    from deeptof.io.manifest import read_manifest
    from deeptof.io.nifti import read_labels
    from deeptof.models.store import bundled_models, find_model, read_any_card

    check_target(out, overwrite)
    cohort, notes = read_manifest(manifest), Notes()
    others = _prediction_methods(cohort, predictions, notes)
    own_atlas = Atlas(
        read_region_names(region_names) if region_names else {}, read_labels(atlas) if atlas else None
    )
    fitting = read_manifest(fit) if fit else None
    rows = scored_rows(cohort, Notes())
    folders = [find_model(folder) for folder in models] or list(bundled_models().values())
    cards = [read_any_card(folder) for folder in folders]
    if not folders and not others:
        notes.add("No model was named and none is bundled, so only the input and the controls are scored")
    methods, controls, sinograms = [], [], None
    for name, folder, card in zip(method_names(folders, cards), folders, cards, strict=True):
        obstacle = leak(name, card.provenance, rows, notes)
        obstacle = obstacle and f"{obstacle}; score it on heads that it has not seen"
        if card.space == "sinogram" and not (models or any("sinogram" in row.cells for row in rows)):
            continue
        if card.space == "sinogram" and not obstacle:
            from deeptof.cli.sinogram_methods import SinogramMethods
            from deeptof.cli.sinograms import reconstruction_settings

            sinograms = sinograms or SinogramMethods(rows, reconstruction_settings(reconstruction))
            if not (obstacle := sinograms.obstacle(folder)):
                controls = sinograms.controls(card)
                methods.append(sinograms.model(name, folder, _description(folder, card)))
        elif not obstacle:
            methods.append(_image_method(name, folder))
        if obstacle and models:
            raise InputError(f"{folder} {obstacle}")
        if obstacle:
            notes.add(f"The bundled model {name} is left out, as it {obstacle}")
    result = evaluate(
        cohort,
        out,
        [*controls, *methods, *others],
        fit=fitting,
        atlas=own_atlas,
        settings=settings,
        overwrite=overwrite,
        notes=notes,
        bin_errors=sinograms and sinograms.bin_errors,
    )
    print(result)
    return result


def method_names(folders: Sequence[Path], cards: Sequence["ModelCard | SinogramCard"]) -> list[str]:
    """`image` and `sinogram` for the first model of each space, and its folder's name for any other.

    A folder called `model`, as training writes it, goes by its run's name.
    """
    spaces, names = [card.space for card in cards], []
    for place, folder in enumerate(map(Path.resolve, folders)):
        name = folder.parent.name if folder.name == "model" else folder.name
        if spaces.index(spaces[place]) == place:
            names.append(str(spaces[place]))
        else:
            names.append(f"{name}_{place + 1}" if name in (*names, *spaces) else name)
    return names


def _description(folder: Path, card: "ModelCard | SinogramCard") -> str:
    from deeptof.models.store import weights_digest

    place = Path(*folder.resolve().parts[-2:]).as_posix()
    return (
        f"{card.space.capitalize()} model {place} ({card.architecture.name}), trained on "
        f"{card.provenance.training_studies} studies; SHA-256 of its weights {weights_digest(folder)[:16]}"
    )


def _image_method(name: str, folder: Path) -> "Method":
    from deeptof.evaluation.methods import Method
    from deeptof.inference.image import predict_volume
    from deeptof.models.store import load_model

    model = load_model(folder)
    description = _description(folder, model.card)
    return Method(name, lambda _, non_tof: predict_volume(model, non_tof), "model", description)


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
