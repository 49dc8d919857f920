"""Time one whole benchmark-protocol subject, and the reconstruction of its sinogram, through the commands.

python scripts/benchmark_simulation.py --stir peers/stir
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from itertools import islice
from pathlib import Path

import numpy as np
from peers.stir_runner import run_stir, write_template
from timing import best_time

from deeptof.cli import config
from deeptof.io.sinogram.hdf5 import read_hdf5
from deeptof.physics.reconstruction import Reconstructor
from deeptof.physics.settings import Device, ReconstructionSettings


def command(label: str, *arguments: object) -> float:
    start = time.perf_counter()
    process = subprocess.Popen(
        [sys.executable, "-m", "deeptof", *map(str, arguments)],
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
    )
    _, status, usage = os.wait4(process.pid, 0)
    seconds = time.perf_counter() - start
    if status:
        raise SystemExit(f"deeptof {' '.join(map(str, arguments))} failed")
    if label:
        print(f"| {label} | {seconds:.1f} | {usage.ru_maxrss * 1024 / 1e9:.1f} |", flush=True)
    return seconds


def osem(sinogram: Path, device: Device) -> np.ndarray:
    data = read_hdf5(sinogram)
    images = []

    def work() -> None:
        reconstructor = Reconstructor(data, ReconstructionSettings(), device)
        *_, last = islice(reconstructor.iterate(data), 5)
        images.append(reconstructor.finish(last, data).array)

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
        command("", "simulate", folder / "compile", "--subjects=1", "reconstruction.iterations=1", cpu)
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
