"""What is scored, and the settings of the scoring."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from pydantic import Field

from deeptof.core.errors import InputError
from deeptof.core.validation import Settings
from deeptof.core.volume import Volume
from deeptof.io.manifest import Row
from deeptof.io.study import read_image

REFERENCE = "tof"
INPUT = "non_tof"
LINEAR_FILTER = "linear_filter"
MORE_ITERATIONS = "more_iterations"
SPLIT_BY_INPUT = "split_by_input"
SPLIT_BY_LONG = "split_by_long"
FLOOR = "floor"
RESERVED_NAMES = (REFERENCE, INPUT, LINEAR_FILTER, MORE_ITERATIONS, FLOOR)


@dataclass(frozen=True)
class Method:
    """A way to get a TOF-like volume for a manifest row, given the row and its non-TOF image.

    A model gets a verdict, a control is what it has to beat, and a bound is shown but need not be beaten.
    """

    name: str
    predict: Callable[[Row, Volume], Volume]
    role: Literal["model", "control", "bound"] = "model"
    description: str = ""
    from_sinogram: bool = False
    """A model that sees only an image need not beat a control that sees the counts."""


class EvaluationSettings(Settings):
    grey_levels: int = Field(default=64, ge=2, le=256)
    """Radiomics bins, spread evenly from 0 to `top_suv`."""
    top_suv: float = Field(default=20.0, gt=0)
    off_centre_mm: float = Field(default=20.0, gt=0)
    """A head whose `offset_mm` is at least this counts as off centre."""


def read_column(row: Row, column: str, reader: Callable[..., Volume] = read_image) -> Volume:
    path = row.path(column)
    if path is None:
        raise InputError(f"subject {row.subject} has no file in the column {column}; fill in that cell")
    return reader(path)


def stored(column: str) -> Callable[[Row, Volume], Volume]:
    """The `predict` of a method whose results are already files in a manifest column."""
    return lambda row, _: read_column(row, column)
