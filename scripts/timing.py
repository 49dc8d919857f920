"""The stopwatches that the benchmarks share."""

import os
import subprocess
import sys
import time
from collections.abc import Callable, Sequence


def best_time(work: Callable[[], object], repeats: int) -> float:
    # Not at the top, since a command's peak memory counts from that of the process that starts it.
    import torch

    seconds = []
    for _ in range(repeats):
        start = time.perf_counter()
        work()
        if torch.cuda.is_available():
            torch.cuda.synchronize()
        seconds.append(time.perf_counter() - start)
    return min(seconds)


def time_command(*arguments: object, program: Sequence[str] = ("-m", "deeptof")) -> tuple[float, float]:
    """The seconds and the peak memory in GB of a `deeptof` command, start-up included."""
    start = time.perf_counter()
    command = [sys.executable, *program, *map(str, arguments)]
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"deeptof {' '.join(map(str, arguments))} failed")
    return time.perf_counter() - start, usage.ru_maxrss * 1024 / 1e9
