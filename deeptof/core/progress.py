"""Progress bars in one style."""

import sys
from collections.abc import Iterable
from typing import Any

from tqdm import tqdm


def progress(items: Iterable[Any] | None, label: str, unit: str, total: int | None = None) -> tqdm:
    """A bar on standard error. In a log file it is redrawn rarely, so that the file stays readable."""
    interval_s = 0.2 if sys.stderr.isatty() else 10.0
    return tqdm(items, desc=label, unit=unit, total=total, mininterval=interval_s, dynamic_ncols=True)
