"""Time training steps with the default hardware settings and in eager float32, and the wait for data."""

import argparse
import tempfile
from pathlib import Path

import numpy as np
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from deeptof.cli.train import train_model

VARIANTS = {"eager float32": ["trainer.precision=32", "trainer.compile=false"], "defaults": []}
WINDOWS = 4


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("manifest", type=Path)
    parser.add_argument("overrides", nargs="*", help="such as experiment=paper_image")
    parser.add_argument("--window", type=int, default=32, help="steps for each reading")
    args = parser.parse_intermixed_args()
    length = [f"trainer.max_steps={WINDOWS * args.window}", f"trainer.log_every_steps={args.window}"]
    results = {}
    with tempfile.TemporaryDirectory() as scratch:
        for name, variant in VARIANTS.items():
            out, overrides = (
                Path(scratch, name),
                [*length, "trainer.validations=1", *args.overrides, *variant],
            )
            train_model(args.manifest, out, overrides, cache=Path(scratch, "cache"))
            events = EventAccumulator(str(out / "tensorboard")).Reload()
            # The first reading includes compilation and cold caches.
            results[name] = [
                np.median([event.value for event in events.Scalars(f"speed/{tag}")[1:]])
                for tag in ("patches_per_second", "data_wait_fraction")
            ]
    for name, (speed, wait) in results.items():
        gain = speed / results["eager float32"][0]
        print(f"{name:<15}{speed:8.1f} patches/s{gain:6.2f}x   data wait {100 * wait:.1f} % of a step")


if __name__ == "__main__":
    main()
