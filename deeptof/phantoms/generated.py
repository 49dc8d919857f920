"""A new adult head for each subject."""

from dataclasses import asdict
from functools import cache

import numpy as np
from numpy.typing import NDArray

from deeptof.phantoms import skull
from deeptof.phantoms.folding import Folds, folded_brain
from deeptof.phantoms.reshape import scale_ventricles
from deeptof.phantoms.template import GRID, template
from deeptof.phantoms.tissues import Anatomy

TYPICAL_SCALE = (0.93, 0.92, 0.92)
"""The template is larger than the brains that it averages."""


def generated_anatomy(rng: np.random.Generator) -> tuple[Anatomy, dict]:
    """A whole head with regions, and the record of what was drawn."""
    # Sulci and ventricles widen together with age, while the cortex thins. 0 is young, 1 is old.
    ageing = rng.beta(1.1, 1.6)
    folds = Folds(
        spacing_mm=rng.uniform(12, 14) + ageing,
        depth_mm=rng.uniform(20, 26),
        width_mm=0.3 + 2.3 * ageing + rng.uniform(-0.2, 0.2),
        thickness_mm=3.35 - 0.65 * ageing + rng.uniform(-0.25, 0.25),
    )
    ventricle_scale = 0.9 * 5**ageing * rng.lognormal(0, 0.2)
    scale = TYPICAL_SCALE * rng.lognormal(0, 0.03, 3) * rng.lognormal(0, 0.02)

    brain = folded_brain(folds, rng)
    scale_ventricles(brain, ventricle_scale)
    head, drawn = skull.enclose(Anatomy(brain, GRID.affine), _outside_mm(), np.eye(4), rng)
    record = {
        "kind": "generated",
        "ageing": ageing,
        "folds": asdict(folds),
        "ventricle_scale": ventricle_scale,
    }
    return Anatomy(head.labels, np.diag([*scale, 1]) @ head.affine), record | drawn | {
        "scale": scale.tolist()
    }


@cache
def _outside_mm() -> NDArray[np.float32]:
    return skull.depth_outside(template().labels)
