"""Time one whole benchmark-protocol subject, and the reconstruction of its sinogram, through the commands.

python scripts/benchmark_simulation.py --stir peers/stir
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
from peers.stir_runner import run_stir, write_template
from timing import best_time, time_command

from deeptof.cli import config
from deeptof.io.sinogram.hdf5 import read_hdf5
from deeptof.physics.reconstruction import Reconstructor
from deeptof.physics.settings import Device, ReconstructionSettings


def command(label: str, *arguments: object) -> None:
    print("| {} | {:.1f} | {:.1f} |".format(label, *time_command(*arguments)), flush=True)


def osem(sinogram: Path, device: Device) -> np.ndarray:
    data = read_hdf5(sinogram)
    images = []

    def work() -> None:
        images.append(Reconstructor(data, ReconstructionSettings(), device).reconstruct(data).array)

    print(f"| 7-bin OSEM 5 x 21 in memory with its set-up, device {device} | {best_time(work, 2):.2f} | |")
    return images[0]


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--stir", type=lambda text: Path(text).resolve(), metavar="PREFIX")
    parser.add_argument("--gpu", action="store_true", help="also time OSEM on the GPU and compare the images")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder, cpu = Path(name), "--device=cpu"
        time_command("simulate", folder / "compile", "--subjects=1", "reconstruction.iterations=1", cpu)
        print("| Work | Seconds | Peak memory, GB |\n|---|---|---|")
        command("`simulate`, one subject, start-up included", "simulate", folder / "a", "--subjects=1", cpu)
        command("The same with `--sinograms`", "simulate", folder / "b", "--subjects=1", "--sinograms", cpu)
        (sinogram,) = folder.glob("b/subjects/*/sinogram.h5")
        label = f"`reconstruct` of that {sinogram.stat().st_size / 1e6:.0f} MB file"
        command(label, "reconstruct", sinogram, folder / "tof.nii.gz", cpu)
        command("The same with `--sum-tof`", "reconstruct", sinogram, folder / "sum.nii.gz", "--sum-tof", cpu)
        on_cpu = osem(sinogram, "cpu")
        if args.stir:
            scanner = config.load_scanner("mct")
            header = write_template(scanner, folder)
            seconds = run_stir(args.stir, "time_subset", header, scanner.image_grid(), subsets=21, repeats=2)
            print(f"| STIR, two 13-bin subsets forward + back | {2 * seconds:.1f} | |")
        if args.gpu:
            difference = np.linalg.norm(osem(sinogram, "cuda") - on_cpu) / np.linalg.norm(on_cpu)
            print(f"\nThe GPU's image differs from the CPU's by {difference:.1e} (relative L2).")


if __name__ == "__main__":
    main()
