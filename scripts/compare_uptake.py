"""Compare the regional uptake of simulated healthy heads with a real FDG image, at matched resolution."""

import argparse
from pathlib import Path

import numpy as np

from deeptof.io.study import read_image
from deeptof.phantoms.realism import compare_uptake
from deeptof.phantoms.settings import UptakeSettings


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("image", type=Path, help="a healthy brain FDG image or template, in any unit")
    parser.add_argument("--subjects", type=int, default=20, help="how many heads to generate")
    parser.add_argument("--label-maps", nargs="+", type=Path, help="use these heads instead, one draw each")
    parser.add_argument("--cortex-suv", type=float, default=UptakeSettings().cortex_suv)
    args = parser.parse_args()

    anatomies = map(read_image, args.label_maps) if args.label_maps else [None] * args.subjects
    uptake = UptakeSettings(cortex_suv=args.cortex_suv)
    result = compare_uptake(read_image(args.image), anatomies, uptake, np.random.default_rng(0))
    print("| Region over whole brain | Real | Simulated | Difference |\n|---|---|---|---|")
    for name, real in result.real.items():
        simulated = result.simulated[name]
        print(f"| {name} | {real:.2f} | {simulated:.2f} | {100 * (simulated / real - 1):+.0f} % |")
    real, simulated = np.array([list(result.real.values()), list(result.simulated.values())])
    print(
        f"\nMatched blur {result.fwhm_mm:g} mm FWHM; correlation {result.correlation:.2f} over voxels and "
        f"{np.corrcoef(real, simulated)[0, 1]:.2f} over regions; "
        f"mean absolute difference {100 * np.abs(simulated / real - 1).mean():.1f} %"
    )


if __name__ == "__main__":
    main()
