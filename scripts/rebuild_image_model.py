"""Rebuild the bundled image model: two cohorts and two rounds of training. It resumes where it stopped."""

import argparse
from dataclasses import replace
from pathlib import Path

from deeptof.cli.main import run_verb
from deeptof.cli.train import train_model
from deeptof.io.manifest import read_manifest, write_manifest
from deeptof.models.store import load_model, save_model

# Older scanners reconstruct without a PSF and filter heavily. Their images look like those with a PSF and
# the same filter but need far less correction, so a network must see many to tell the two apart.
COHORTS = {
    "varied": ["--subjects=120", "--first=100000"],
    "filtered": [
        "--subjects=36",
        "--first=100120",
        "reconstruction.psf_mm={choice: [0, 0, 0, [2, 3.5]]}",
        "reconstruction.filter_mm=[3,7]",
        "reconstruction.iterations=[2,6]",
        "more_iterations=0",
    ],
}
SECOND_ROUND = [
    "trainer.max_steps=4000",
    "trainer.validations=2",
    "optimiser.learning_rate=3e-3",
    "optimiser.weight_decay=0.1",
]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path, help="a folder for about 15 GB; the result is OUT/image")
    parser.add_argument("--anatomy", type=Path, required=True, help="the ten training heads")
    parser.add_argument("--cohort", nargs="+", default=[], metavar="ARG", help="more settings for `simulate`")
    parser.add_argument("--train", nargs="+", default=[], metavar="ARG", help="more settings for `train`")
    args = parser.parse_args()
    out, rows = args.out, []
    for name, options in COHORTS.items():
        shared = ["--protocol=varied", f"--anatomy={args.anatomy}", "--generated-share=0.5", "--no-test"]
        run_verb("simulate", [str(out / name), *shared, *options, *args.cohort])
        for row in read_manifest(out / name / "manifest.csv").rows:
            files = {key: f"{name}/{cell}" for key, cell in row.cells.items() if cell.startswith("subjects/")}
            rows.append(replace(row, cells={**row.cells, **files}))
    write_manifest(rows, out / "manifest.csv", overwrite=True)

    recipe, cache = ["experiment=bundled_image"], out / "cache"
    first = train_model(out / "varied" / "manifest.csv", out / "first", recipe + args.train, cache=cache)
    second = train_model(
        out / "manifest.csv", out / "second", recipe + SECOND_ROUND + args.train, init=first, cache=cache
    )
    save_model(load_model(second), out / "image", overwrite=True)


if __name__ == "__main__":
    main()
