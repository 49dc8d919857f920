"""Time one phantom on small and large grids, from generated anatomy and from any files given."""

import argparse
import resource
import time
from pathlib import Path

import numpy as np

from deeptof.core.volume import Grid, Volume
from deeptof.io.study import read_image
from deeptof.phantoms.head import make_phantom
from deeptof.phantoms.settings import PhantomSettings

GRIDS = (
    Grid.centred((48, 48, 27), (8, 8, 8)),
    Grid.centred((200, 200, 109), (2.036, 2.036, 2.027)),
    Grid.centred((400, 400, 109), (1.018, 1.018, 2.027)),
)


def cpu_seconds(grid: Grid, anatomy: Volume | None, seed: int) -> float:
    start = time.process_time()
    make_phantom(PhantomSettings(), grid, np.random.default_rng(seed), anatomy)
    return time.process_time() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("anatomy", nargs="*", type=Path, help="label maps or PET images")
    args = parser.parse_args()

    print(f"First phantom, with the templates: {cpu_seconds(GRIDS[1], None, 0):.1f} CPU-seconds\n")
    print(f"| Median CPU-seconds | {' | '.join(map(str, GRIDS))} |\n|---|---|---|---|")
    for path in [None, *args.anatomy]:
        anatomy = read_image(path) if path else None
        medians = [np.median([cpu_seconds(grid, anatomy, seed) for seed in range(5)]) for grid in GRIDS]
        print(f"| {path.name if path else 'Generated'} | {' | '.join(f'{s:.2f}' for s in medians)} |")
    print(f"\nPeak memory: {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024:.0f} MB")


if __name__ == "__main__":
    main()
