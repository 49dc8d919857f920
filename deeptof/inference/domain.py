"""Telling whether a study is one that a model is for."""

import re
from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from deeptof.core.study import Study
from deeptof.core.volume import Volume
from deeptof.io.names import is_tracer, says_tof
from deeptof.io.study import without_nan
from deeptof.models.card import Domain

MAX_HEAD_MM = 230.0
"""The middle 90 % of a head's activity spans about 130 mm. The rest is room for neck and shoulders."""

_BLOCK_MM = 8.0
_HAZE = 0.05
_BODY = re.compile(
    "BODY|TORSO|TRUNK|CHEST|THORAX|LUNG|HEART|CARDIAC|BREAST|ABDOMEN|LIVER|KIDNEY|PANCREAS|STOMACH|COLON|"
    "RECTUM|PELVIS|PROSTATE|BLADDER|CERVIX|UTERUS|OVARY|ESOPHAGUS|SPINE|EXTREMITY|THIGH|KNEE|^(LEG|ARM|HIP)$"
)


def refusals(study: Study, frames: Sequence[NDArray[np.float32]], domain: Domain) -> list[str]:
    """Every reason why the model is not for this study. What a header does not say is no reason."""
    labels = study.labels
    if labels.modality not in ("", "PT", "PET"):
        return [f"it is {labels.modality}, not PET"]
    blocks, block_mm = _blocks(frames, study.grid.voxel_mm)
    # Air, at -1000 HU, outweighs all the tissue of a CT image.
    if -blocks[blocks < 0].sum() > blocks[blocks > 0].sum():
        return ["its values are mostly negative, like those of CT"]
    return [*_header_refusals(study, domain), *_size_refusals(blocks, block_mm)]


def body_refusals(volume: Volume) -> list[str]:
    """The same for an image without a header."""
    return list(_size_refusals(*_blocks([volume.array], volume.grid.voxel_mm)))


def _size_refusals(blocks: NDArray, block_mm: NDArray) -> Iterator[str]:
    if (extent_mm := max(_extent_mm(blocks, block_mm))) > MAX_HEAD_MM:
        yield f"it looks like a body scan (its activity spans {extent_mm:.0f} mm)"


def _header_refusals(study: Study, domain: Domain) -> Iterator[str]:
    labels = study.labels
    if labels.synthetic:
        yield "it is already a prediction by deeptof"
    if says_tof(labels.reconstruction):
        yield f"it is already TOF (reconstruction method {labels.reconstruction!r})"
    if _BODY.search(labels.body_part.upper()):
        yield f"it is a body scan (body part {labels.body_part})"
    wanted = " or ".join(domain.tracers)
    if wanted and labels.tracer and not any(is_tracer(labels.tracer, name) for name in domain.tracers):
        yield f"its tracer is {labels.tracer!r}, and the model is for {wanted}"
    elif wanted == "FDG" and labels.radionuclide not in ("", "F-18"):
        yield f"its tracer is labelled with {labels.radionuclide}, and the model is for FDG"
    sizes = np.round(study.grid.voxel_mm, 3)
    if sizes.min() < round(domain.min_voxel_mm, 3) or sizes.max() > round(domain.max_voxel_mm, 3):
        yield (
            f"its voxel size is {' x '.join(f'{size:.3g}' for size in sizes)} mm, and the model is for "
            f"{domain.min_voxel_mm:.3g} to {domain.max_voxel_mm:.3g} mm"
        )


def _blocks(frames: Sequence[NDArray], voxel_mm: Sequence[float]) -> tuple[NDArray, NDArray]:
    """All frames summed in coarse blocks, which evens out noise; and the blocks' size."""
    steps = np.maximum(np.round(_BLOCK_MM / np.array(voxel_mm)), 1).astype(int)
    total = np.zeros(())
    for frame in frames:
        blocks = without_nan(frame)
        # Summing along the slowest axis first reads memory in order.
        for axis in np.argsort(blocks.strides)[::-1]:
            parts = np.moveaxis(blocks, axis, 0)
            whole = max(len(parts) // steps[axis], 1) * min(steps[axis], len(parts))
            layers = [parts[start : whole : steps[axis]] for start in range(min(steps[axis], len(parts)))]
            blocks = np.moveaxis(sum(layers[1:], layers[0]), 0, axis)
        total = total + blocks
    return total, steps * voxel_mm


def _extent_mm(blocks: NDArray, block_mm: NDArray) -> Iterator[float]:
    """Along each axis, the length that holds the middle 90 % of the activity, haze aside."""
    values = np.sort(blocks[blocks > 0])
    if not values.size:
        yield 0.0
        return
    cumulative = np.cumsum(values)
    typical = values[np.searchsorted(cumulative, cumulative[-1] / 2)]
    activity = np.where(blocks > _HAZE * typical, blocks, 0)
    for axis in range(3):
        profile = np.cumsum(activity.sum(axis=tuple({0, 1, 2} - {axis})))
        first, last = np.searchsorted(profile, profile[-1] * np.array([0.05, 0.95]))
        yield float((last - first) * block_mm[axis])
