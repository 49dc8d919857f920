"""FDG uptake by tissue and region, in health and in dementia."""

import numpy as np
from numpy.typing import NDArray

from deeptof.phantoms import tissues
from deeptof.phantoms.atlas import BRAINSTEM, CEREBELLUM, PER_SIDE, VENTRICLES, both_sides
from deeptof.phantoms.settings import UptakeSettings

WORST_LOSS = 0.5
REGIONAL_ASYMMETRY = 0.3
"""SD of the part of a region's random factor that its twin does not share, as a share of the whole SD."""

DEMENTIA_PATTERNS: dict[str, dict[float, tuple[str, ...]]] = {
    "none": {},
    # Posterior cingulate and temporoparietal loss; the sensorimotor and visual cortex are spared.
    "alzheimer": {
        1.0: ("precuneus", "isthmuscingulate", "inferiorparietal"),
        0.8: ("posteriorcingulate", "middletemporal", "inferiortemporal", "supramarginal", "bankssts"),
        0.5: ("superiorparietal", "entorhinal", "hippocampus", "parahippocampal", "fusiform"),
        0.3: ("superiortemporal", "rostralmiddlefrontal", "caudalmiddlefrontal"),
    },
    # Frontal, anterior cingulate and anterior temporal loss; the back of the brain is spared.
    "frontotemporal": {
        1.0: ("frontalpole", "medialorbitofrontal", "rostralanteriorcingulate", "temporalpole"),
        0.8: ("superiorfrontal", "rostralmiddlefrontal", "lateralorbitofrontal", "caudalanteriorcingulate"),
        0.6: ("parsorbitalis", "parstriangularis", "parsopercularis", "caudalmiddlefrontal", "insula"),
        0.4: ("entorhinal", "inferiortemporal", "middletemporal", "amygdala", "caudate"),
    },
    # Occipital and parietal loss around a spared posterior cingulate (the cingulate island sign).
    "lewy_body": {
        1.0: ("lateraloccipital", "cuneus"),
        0.8: ("pericalcarine", "lingual", "precuneus", "inferiorparietal"),
        0.5: ("superiorparietal", "middletemporal", "inferiortemporal", "supramarginal", "bankssts"),
    },
}
"""Each structure's loss as a share of the worst. The shares are a model of the known patterns, not a fit."""


def tissue_suv(settings: UptakeSettings) -> NDArray[np.float32]:
    """The SUV of each tissue code, before any factor."""
    suv = np.zeros(tissues.CODES, np.float32)
    suv[tissues.IS_CORTEX] = settings.cortex_suv
    suv[both_sides("caudate", "putamen", "accumbens")] = settings.striatum_suv
    suv[both_sides("thalamus")] = settings.thalamus_suv
    suv[CEREBELLUM] = settings.cerebellum_suv
    suv[both_sides("hippocampus", "amygdala")] = settings.hippocampus_amygdala_suv
    suv[[*both_sides("pallidum"), BRAINSTEM, tissues.DIENCEPHALON]] = settings.pallidum_brainstem_suv
    suv[tissues.IS_WHITE] = settings.white_matter_suv
    suv[[VENTRICLES, tissues.CSF]] = settings.csf_suv
    suv[tissues.BONE] = settings.bone_suv
    suv[tissues.SOFT] = settings.other_suv
    return suv


def draw_factors(settings: UptakeSettings, rng: np.random.Generator) -> tuple[NDArray[np.float32], dict]:
    """One subject's factor on each tissue code, and the record of what was drawn."""
    regions = [*range(1, BRAINSTEM + 1), CEREBELLUM]
    shared, own = rng.standard_normal((2, len(regions)))
    shared[PER_SIDE : 2 * PER_SIDE] = shared[:PER_SIDE]
    score = np.sqrt(1 - REGIONAL_ASYMMETRY**2) * shared + REGIONAL_ASYMMETRY * own
    factors = np.ones(tissues.CODES)
    factors[regions] = log_normal(score, settings.regional_sd)

    # Dementia is seldom symmetric: one side, drawn at random, loses up to 40 % less.
    sides = rng.permutation([1.0, rng.uniform(0.6, 1.0)])
    for share, structures in DEMENTIA_PATTERNS[settings.dementia].items():
        loss = WORST_LOSS * settings.dementia_severity * share * np.repeat(sides, len(structures))
        factors[both_sides(*structures)] *= 1 - loss

    record: dict = {
        "region_factors": {str(n): round(float(factors[n]), 4) for n in regions if factors[n] != 1}
    }
    if settings.dementia != "none":
        record["dementia_left_right"] = sides.round(4).tolist()
    factors[tissues.IS_WHITE] /= settings.grey_white_contrast
    return (factors * settings.level).astype(np.float32), record


def log_normal(score: NDArray, relative_sd: float) -> NDArray:
    """Positive factors of mean 1 from standard normal scores."""
    variance = float(np.log1p(relative_sd**2))
    return np.exp(variance**0.5 * score - variance / 2)
