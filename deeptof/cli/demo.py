"""`deeptof demo`: the whole chain on a few simulated subjects."""

import argparse
from dataclasses import replace
from pathlib import Path

from deeptof.core.errors import InputError
from deeptof.core.output import check_free

SPLITS = ("train", "train", "train", "val", "test", "test", "test")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("out", type=Path, nargs="?", default=Path("demo"), help="the folder for all results (default: demo)")
    add("--minutes", type=float, default=1.5, help="how long to train (default 1.5)")
    add("--scanner", metavar="NAME", help="another scanner than the mCT, or a YAML file")
    add("--overwrite", action="store_true", help="replace an earlier demo in that folder")


def run(args: argparse.Namespace) -> None:
    from deeptof.cli.evaluate import evaluate_models
    from deeptof.cli.main import run_verb
    from deeptof.cli.simulate import protocol_template
    from deeptof.cli.train import train_model
    from deeptof.data.cohort import simulate_cohort
    from deeptof.data.plan import Recipe, plan_subjects
    from deeptof.io.manifest import read_manifest

    if not 0 < args.minutes < 1e6:
        raise InputError("--minutes must be above zero")
    out = args.out.resolve()
    check_free(out / "report", args.overwrite)

    print(f"1/4 Simulating {len(SPLITS)} subjects. The first run also compiles the projector.", flush=True)
    recipe = Recipe(protocol=protocol_template("benchmark", args.scanner, []))
    planned = plan_subjects(recipe, len(SPLITS), None)
    subjects = [replace(subject, split=split) for subject, split in zip(planned, SPLITS, strict=True)]
    manifest = simulate_cohort(out / "cohort", recipe, subjects, args.overwrite)

    print(f"2/4 Training a CycleGAN on {SPLITS.count('train')} of them.", flush=True)
    overrides = [f"trainer.max_minutes={args.minutes}", "trainer.validations=3"]
    model = train_model(manifest, out / "run", overrides, overwrite=args.overwrite)

    print("3/4 Predicting for a subject that training has not seen.", flush=True)
    study, prediction = read_manifest(manifest).split("test")[0].path("non_tof"), out / "prediction.nii.gz"
    if args.overwrite or not prediction.exists():
        run_verb(
            "predict", [str(study), str(prediction), f"--model={model}", *["--overwrite"] * args.overwrite]
        )

    print(f"4/4 Scoring {SPLITS.count('test')} such subjects.", flush=True)
    result = evaluate_models(manifest, out / "report", [model], overwrite=args.overwrite)
    print(f"\nPicture: {result.picture}\nModel:   {model}\nCurves:  tensorboard --logdir {out / 'run'}")
