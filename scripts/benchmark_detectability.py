"""Time the single-ring study, and its iterations through libparallelproj's list-mode projectors.

python scripts/benchmark_detectability.py --parallelproj peers/parallelproj
"""

import argparse
import json
import tempfile
from pathlib import Path

import numpy as np
import torch
from peers.parallelproj import Parallelproj
from timing import best_time, time_command

from deeptof.cli.detectability import ring_cases
from deeptof.detectability.ring.case import Case
from deeptof.detectability.ring.monte_carlo import draw_pairs
from deeptof.physics.listmode import Events, events_back_ratio


def command(label: str, *arguments: object) -> float:
    seconds, memory_gb = time_command(*arguments)
    print(f"| {label} | {seconds:.1f} | {memory_gb:.1f} |", flush=True)
    return seconds


def iteration_seconds(case: Case, method: str, counts: np.ndarray, prefix: Path) -> float:
    """The peer's two projections of one scan. It gets the same cropped image, and only the events near it."""
    model = case.models[method]
    projector, events = model.projector(1), Events.listed(counts, np.random.default_rng(0))
    views = range(projector.scanner.views)
    peer = Parallelproj(prefix, projector.scanner, projector.grid, views)
    peer.select(*events)
    image = np.ascontiguousarray(case.plane.field[..., None], np.float32)
    ones = np.ones(len(events.view), np.float32)
    seconds = best_time(lambda: (peer.forward(image), peer.back(ones)), 3)
    ours = events_back_ratio(projector, [events], model.mean)
    own = best_time(lambda: ours(torch.from_numpy(image), views), 3)
    print(f"| One {method} iteration on {len(ones):,} events: libparallelproj | {seconds:.3f} | |")
    print(f"| The same in deeptof's list mode, on one thread | {own:.3f} | |")
    return seconds


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--parallelproj", type=lambda text: Path(text).resolve(), metavar="PREFIX")
    parser.add_argument("--realisations", type=int, default=200)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder, study = Path(name), ("detectability", "--device=cpu")
        small = "object.width_mm=60", "object.height_mm=60", "observer.sites=1", "realisations=20"
        time_command(*study, folder / "compile", *small)
        print("| Work | Seconds | Peak memory, GB |\n|---|---|---|")
        command("`--theory-only`, start-up and report included", *study, folder / "theory", "--theory-only")
        label = f"The whole study: {args.realisations} realisations with the lesion and as many without"
        seconds = command(label, *study, folder / "study", f"realisations={args.realisations}")
        iterations = json.loads((folder / "study/results.json").read_bytes())["cases"][0]["iterations"]
    if args.parallelproj:
        cases, headline = ring_cases({})
        case = Case(cases[headline], device="cpu")
        scaled = {
            method: iteration_seconds(case, method, counts[..., 0], args.parallelproj)
            * iterations[method]
            * 2
            * args.realisations
            for method, counts in draw_pairs(case, 1, np.random.default_rng(0)).items()
        }
        for label, peer in (("TOF iterations alone", scaled["tof"]), ("iterations", sum(scaled.values()))):
            print(
                f"| libparallelproj, scaled to the study's {label} | {peer:.0f} ({peer / seconds:.0f}x) | |"
            )
        print("\nIterations for each image: {tof} with TOF, {non_tof} without.".format(**iterations))


if __name__ == "__main__":
    main()
