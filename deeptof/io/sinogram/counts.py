"""The check that every sinogram's values go through."""

from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from deeptof.core.errors import InputError


def check_not_negative(values: NDArray, path: Path, what: str) -> None:
    lowest, highest = values.min(), values.max()
    if not (np.isfinite(lowest) and np.isfinite(highest)):
        raise InputError(f"{path}: NaN or infinity in the {what}; export the file again")
    if lowest < 0:
        remedy = "give prompts from which nothing was subtracted, with randoms and scatter in --background"
        raise InputError(
            f"{path}: negative {what} (down to {lowest:.4g}); "
            + (remedy if what == "prompts" else "check that this is the right file")
        )
