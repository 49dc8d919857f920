"""Time one subset, forward + back, beside libparallelproj and STIR, on dense and uncropped random inputs.

micromamba create -y -p peers/parallelproj -c conda-forge libparallelproj=1.10.2
micromamba create -y -p peers/stir -c conda-forge 'stir=6.3.1=cpu*'
python scripts/benchmark_projector.py --parallelproj peers/parallelproj --stir peers/stir
"""

import argparse
import tempfile
from pathlib import Path

import numba
import numpy as np
import torch
from numpy.typing import NDArray
from peers.parallelproj import Parallelproj
from peers.stir_runner import run_stir, write_template
from timing import best_time

from deeptof.cli import config
from deeptof.physics import simd
from deeptof.physics.devices import make_projector
from deeptof.physics.projector import Projector

# Scanner, whether with its TOF bins, and the image's size if it is not the scanner's usual one.
CASES = {
    "mct": ("mct", False, None),
    "mct-tof": ("mct", True, None),
    "mct-400": ("mct", False, 400),
    "mct-400-tof": ("mct", True, 400),
    "mmr": ("mmr", False, None),
    "vision600": ("vision600", False, None),
    "vision600-tof": ("vision600", True, None),
    "discovery690": ("discovery690", False, None),
    "discovery690-tof": ("discovery690", True, None),
}


@numba.njit(parallel=True)
def _multiply_adds(values: NDArray[np.float32], count: int) -> None:
    for thread in numba.prange(len(values)):
        place = simd.address(values[thread])
        total, step = simd.load(place, 0, 128), simd.load(place, 1, 128)
        for _ in range(count):
            total = simd.multiply_add(place[0], total, step)
        simd.store(place, 0, total)


def peak_flops() -> float:
    """What the CPU's threads reach on multiply-adds that touch no memory."""
    values, count = np.zeros((numba.get_num_threads(), 129), np.float32), 10**7
    return 2 * 128 * len(values) * count / best_time(lambda: _multiply_adds(values, count), 5)


def flops(projector: Projector, views: range) -> float:
    """The arithmetic of one forward and one back projection, not counting padding."""
    walks, knots, segments = projector.walks, projector.knots, projector.scanner.segments
    steps, first = walks.steps[views], walks.position[views]
    last = first + (steps - 1) * walks.position_step[views]
    total = steps.sum() * projector.grid.shape[2] * 2 * (1 + len(knots.per_chord))
    for segment, knot_set, tilt in zip(segments, knots.knot_set, knots.tilt, strict=True):
        knot = (np.arange(knots.weights.shape[2]) - knots.middle[knot_set]) / knots.per_chord[knot_set]
        spacing = 1 / knots.per_chord[knot_set]
        reached = (
            (steps > 0)[..., None] & (knot > first[..., None] - spacing) & (knot < last[..., None] + spacing)
        )
        total += len(segment.slices) * (reached * (2 + (knots.weights[:, tilt] > 0).sum(axis=-1))).sum()
    return 4.0 * total


def difference(ours: torch.Tensor, theirs: NDArray) -> float:
    return float(
        torch.dist(ours.cpu().double(), torch.from_numpy(theirs)) / torch.from_numpy(theirs).double().norm()
    )


def run_case(name: str, args: argparse.Namespace, peak: float) -> str:
    scanner_name, with_tof, size = CASES[name]
    scanner = config.load_scanner(scanner_name)
    scanner = scanner if with_tof else scanner.with_timing(None)
    grid, views = scanner.image_grid(size), range(1, scanner.views, scanner.subsets or 1)
    projector = make_projector(scanner, grid, device=args.device)
    random = torch.Generator().manual_seed(0)
    image = torch.rand(grid.shape, generator=random)
    sinogram = torch.rand(len(views), *scanner.sinogram_shape[1:], generator=random) + 0.01
    on_device = image.to(projector.device), sinogram.to(projector.device)

    def both_ways() -> tuple[torch.Tensor, torch.Tensor]:
        return projector.forward(on_device[0], views), projector.back(on_device[1], views)

    forward, back = both_ways()
    ours = best_time(both_ways, 20)
    share = f"{flops(projector, views) / ours / peak:.0%}" if projector.device.type == "cpu" else ""
    cells = [name, f"{ours:.3f}", share]
    if args.parallelproj:
        peer = Parallelproj(args.parallelproj, scanner, grid, views)
        their_sinogram, results = sinogram.mT.contiguous().numpy(), []
        seconds = best_time(
            lambda: results.append((peer.forward(image.numpy()), peer.back(their_sinogram))),
            1 if with_tof else 3,
        )
        errors = difference(forward.mT, results[0][0]), difference(back, results[0][1])
        cells += [f"{seconds:.2f}", f"{seconds / ours:.0f}x", f"{max(errors):.1e}"]
    if args.stir:
        with tempfile.TemporaryDirectory() as folder:
            header = write_template(scanner, Path(folder))
            seconds = run_stir(
                args.stir, "time_subset", header, grid, subsets=views.step, repeats=2 if with_tof else 3
            )
        cells += [f"{seconds:.2f}", f"{seconds / ours:.0f}x"]
    return f"| {' | '.join(cells)} |"


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--parallelproj", type=lambda text: Path(text).resolve(), metavar="PREFIX")
    parser.add_argument("--stir", type=lambda text: Path(text).resolve(), metavar="PREFIX")
    parser.add_argument("--cases", nargs="+", choices=CASES, default=["mct", "mct-tof"])
    config.add_device_option(parser)
    args = parser.parse_args()
    peak = peak_flops()
    print(f"{numba.get_num_threads()} threads, peak {peak / 1e9:.0f} GFLOP/s\n")
    columns = ["Case", "deeptof, s", "Share of peak"]
    columns += ["libparallelproj, s", "Ratio", "Relative L2"] * bool(args.parallelproj)
    columns += ["STIR, s", "Ratio"] * bool(args.stir)
    print(f"| {' | '.join(columns)} |\n{'|---' * len(columns)}|")
    for name in args.cases:
        print(run_case(name, args, peak), flush=True)


if __name__ == "__main__":
    main()
