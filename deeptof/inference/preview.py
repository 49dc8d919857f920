"""The picture beside a prediction: three planes before, after, and their difference.

It is drawn with Pillow, since importing Matplotlib would add a fifth to the time of a prediction.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFont

from deeptof.core.study import SYNTHETIC_MARK
from deeptof.core.volume import UNKNOWN_UNIT, Volume

_PANEL, _GAP, _LEFT, _TOP, _BAR = 300, 6, 70, 62, 14
_GREYS = ((255, 255, 255), (0, 0, 0))
_BLUE_TO_RED = ((5, 48, 97), (103, 169, 207), (255, 255, 255), (239, 138, 98), (103, 0, 31))
# Each plane's name, the RAS axis that it cuts, and the patient's sides at its left and right edge.
_PLANES = (("Axial", 2, "RL"), ("Coronal", 1, "RL"), ("Sagittal", 0, "AP"))


def _colours(values: NDArray, low: float, high: float, stops: Sequence[Sequence[int]]) -> Image.Image:
    levels = np.linspace(low, high, len(stops))
    channels = [np.interp(values, levels, channel) for channel in np.transpose(stops)]
    return Image.fromarray(np.stack(channels, axis=-1).round().astype(np.uint8))


def _view(volume: Volume) -> tuple[list[int], float]:
    """The voxel at the centre of the brighter half of the activity, and a width in mm that shows the head."""
    coarse = np.nan_to_num(volume.array[::2, ::2, ::2]).clip(0)
    weights = (
        np.where(coarse > 0.5 * coarse.mean(where=coarse >= coarse.mean()), coarse, 0).astype(float) + 1e-30
    )
    centre, width_mm = [], 0.0
    for axis, size_mm in enumerate(volume.grid.voxel_mm):
        profile = np.cumsum(weights.sum(axis=tuple({0, 1, 2} - {axis})))
        first, middle, last = 2 * np.searchsorted(profile, profile[-1] * np.array([0.01, 0.5, 0.99]))
        centre.append(int(middle))
        width_mm = max(width_mm, 1.35 * (last - first + 2) * size_mm)
    return centre, width_mm


def _plane(volume: Volume, axis: int, centre: list[int], width_mm: float) -> NDArray:
    """A square view with the patient's right (or front) on the left, and front (or top) at the top."""
    plane = np.pad(np.nan_to_num(volume.array[(slice(None),) * axis + (centre[axis],)]), 1)
    offsets_mm = np.linspace(width_mm / 2, -width_mm / 2, _PANEL)
    across, down = (
        np.rint(centre[other] + offsets_mm / volume.grid.voxel_mm[other] + 1).astype(int).clip(0, length - 1)
        for other, length in zip(sorted({0, 1, 2} - {axis}), plane.shape, strict=True)
    )
    return plane[across[None, :], down[:, None]]


def draw_preview(before: Volume, after: Volume, note: str = "") -> Image.Image:
    """Both images share one grey scale, and show their own voxels without smoothing."""
    before, after = before.to_ras(), after.to_ras()
    centre, width_mm = _view(before)
    inputs, outputs = (
        np.array([_plane(volume, axis, centre, width_mm) for _, axis, _ in _PLANES])
        for volume in (before, after)
    )
    top = float(np.percentile(inputs[:, ::3, ::3], 99.8).clip(0)) * 1.1 or float(np.abs(inputs).max()) or 1.0
    changes = outputs - inputs
    # A floor keeps changes that do not matter from looking large.
    reach = max(float(np.percentile(np.abs(changes[:, ::3, ::3]), 99.8)), 0.05 * top)
    columns = (
        ("Before: non-TOF input", inputs, 0.0, top, _GREYS),
        ("After: synthetic TOF", outputs, 0.0, top, _GREYS),
        ("Difference: after - before", changes, -reach, reach, _BLUE_TO_RED),
    )
    step = _PANEL + _GAP
    bottom = _TOP + 3 * step
    picture = Image.new("RGB", (_LEFT + 3 * step + _GAP, bottom + _BAR + 34), "white")
    draw, font = ImageDraw.Draw(picture), ImageFont.load_default(15)

    def write(x: float, y: float, text: str, anchor: str) -> None:
        draw.text((x, y), text, "black", font, anchor)

    write(_LEFT, 10, f"{SYNTHETIC_MARK}. {note}", "la")
    for column, (title, planes, low, high, stops) in enumerate(columns):
        x = _LEFT + column * step
        write(x + _PANEL / 2, _TOP - 6, title, "md")
        for row, (plane, (name, _, sides)) in enumerate(zip(planes, _PLANES, strict=True)):
            y = _TOP + row * step
            picture.paste(_colours(plane, low, high, stops), (x, y))
            draw.rectangle((x, y, x + _PANEL - 1, y + _PANEL - 1), outline="grey")
            write(x + 6, y + 4, sides[0], "la")
            write(x + _PANEL - 6, y + 4, sides[1], "ra")
            if column == 0:
                write(x - 8, y + _PANEL / 2, name, "rm")
        ramp = np.tile(np.linspace(low, high, _PANEL - 20), (_BAR, 1))
        picture.paste(_colours(ramp, low, high, stops), (x + 10, bottom))
        draw.rectangle((x + 10, bottom, x + _PANEL - 11, bottom + _BAR), outline="grey")
        unit = "image units" if before.unit == UNKNOWN_UNIT else before.unit
        for place, text, anchor in (
            (10, f"{low:.3g}", "la"),
            (_PANEL / 2, unit, "ma"),
            (_PANEL - 10, f"{high:.3g}", "ra"),
        ):
            write(x + place, bottom + _BAR + 5, text, anchor)
    return picture
