"""Time the scoring of a subject beside its simulation, and watch memory as the cohort grows.

    python scripts/benchmark_evaluation.py [--copies N]

Each command runs as a user would run it. A cost per subject is the difference between a larger and a smaller
run, which leaves out start-up and the figures. Five methods are scored, none of which needs a network.
"""

import argparse
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
from timing import time_command

from deeptof.io.manifest import read_manifest, write_manifest

PROGRAM = """
import sys
from deeptof.cli.main import main
from deeptof.models import store
store.bundled_models = dict
main()
"""
"""The command without its bundled models, whose predictions are not part of the scoring."""


def cost(*arguments: object) -> np.ndarray:
    return np.array(time_command(*arguments, program=["-c", PROGRAM]))


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--copies", type=int, default=20, help="test subjects in the larger evaluation")
    copies = parser.parse_args().copies
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        one, two = (cost("simulate", folder / str(count), "--subjects", count) for count in (1, 2))
        train, test = read_manifest(folder / "2/manifest.csv").rows
        runs = []
        # The first run may have to compile the kernels.
        for number, count in enumerate((1, 2, copies)):
            cells = {**test.cells, "other": test.cells["non_tof_long"]}
            rows = [replace(test, subject=f"copy {copy}", split="test", cells=cells) for copy in range(count)]
            manifest = folder / f"2/run_{number}.csv"
            write_manifest([replace(train, split="train"), *rows], manifest)
            runs.append(cost("evaluate", manifest, folder / f"report_{number}", "--prediction", "other"))
    _, small, large = runs
    for label, (seconds, _) in {
        "simulating": two - one,
        "scoring": (large - small) / (copies - 2),
    }.items():
        print(f"{label} a subject: {seconds:.1f} s")
    for count, (seconds, peak_gb) in ((2, small), (copies, large)):
        print(f"evaluating {count} subjects: {seconds:.0f} s, {peak_gb:.2f} GB at most")


if __name__ == "__main__":
    main()
