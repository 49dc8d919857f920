"""Compare generated heads with FreeSurfer-numbered label maps: volumes, cortex, and the spectrum."""

import argparse
from pathlib import Path

import numpy as np

from deeptof.io.study import read_image
from deeptof.phantoms.generated import generated_anatomy
from deeptof.phantoms.given import given_anatomy
from deeptof.phantoms.realism import describe


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("label_maps", nargs="+", type=Path)
    parser.add_argument("--generated", type=int, default=20, help="how many heads to generate")
    args = parser.parse_args()

    rng = np.random.default_rng(0)
    generated = [describe(generated_anatomy(rng)[0]) for _ in range(args.generated)]
    real = [describe(given_anatomy(read_image(path), "labels", rng)[0]) for path in args.label_maps]
    print(f"| Median (range) | {len(generated)} generated | {len(real)} real |\n|---|---|---|")
    for name in real[0]:
        spreads = (np.percentile([head[name] for head in heads], [50, 0, 100]) for heads in (generated, real))
        cells = ("{:.{n}f} ({:.{n}f} to {:.{n}f})".format(*s, n=2 * int(s[0] < 5)) for s in spreads)
        print(f"| {name} | {' | '.join(cells)} |")


if __name__ == "__main__":
    main()
