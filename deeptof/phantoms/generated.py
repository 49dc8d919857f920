"""A new head for each subject."""

from functools import cache

import numpy as np
from numpy.typing import NDArray

from deeptof.phantoms import skull
from deeptof.phantoms.template import GRID, template
from deeptof.phantoms.tissues import Anatomy


def generated_anatomy(rng: np.random.Generator) -> tuple[Anatomy, dict]:
    head, drawn = skull.enclose(Anatomy(template().labels, GRID.affine), _outside_mm(), np.eye(4), rng)
    scale = 0.91 * rng.normal(1, 0.03) * rng.normal(1, 0.025, 3)
    return Anatomy(head.labels, np.diag([*scale, 1]) @ head.affine), {"kind": "generated", **drawn}


@cache
def _outside_mm() -> NDArray[np.float32]:
    return skull.depth_outside(template().labels)
