"""STIR's Interfile projection data. Its scanner frame is deeptof's."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from deeptof import __version__
from deeptof.core.scanner import Scanner
from deeptof.core.study import SYNTHETIC_MARK
from deeptof.core.validation import parse
from deeptof.io.sinogram.header import Header
from deeptof.io.sinogram.raw import Blocks, RawSinogram

_ORIENTATIONS = {"HF": "head_in", "FF": "feet_in"}
_ROTATIONS = {"S": "supine", "P": "prone"}
_TOF_BIN_KEYS = (
    "Size of unmashed TOF time bins (ps)",
    "Size of timing bin (ps)",
    "Size of TOF time bins (ps)",
)
_TOF_FWHM_KEYS = ("TOF timing resolution (ps)", "Timing resolution (ps)")
_WINDOW_KEY = "; deeptof summed TOF window (ps)"
"""STIR has no key for the gate of TOF-summed data, and takes this line for a comment."""
_MARK_KEY = "; written by deeptof"
_SYNTHETIC_KEY = "; deeptof result"


def open_stir(header: Header, known: Sequence[Scanner]) -> RawSinogram:
    """A scanner in `known` with the same rings lends its name, usual image grid and, if needed, timing."""
    dimensions = header.integer("number of dimensions")
    labels = [header.word(f"matrix axis label [{axis}]", default="") for axis in range(1, 5)]
    views_first = labels == ["tangentialcoordinate", "axialcoordinate", "view", "segment"]
    if dimensions not in (4, 5) or not (
        views_first or labels == ["tangentialcoordinate", "view", "axialcoordinate", "segment"]
    ):
        raise header.error("its axes are not those of a PET sinogram (tangential, view or axial, segment)")
    if (
        header.word("Scanner geometry (BlocksOnCylindrical/Cylindrical/Generic)", default="cylindrical")
        != "cylindrical"
    ):
        raise header.error("block and generic scanner geometries are not supported; only cylindrical ones")
    if header.integer("number of time frames", default=1) != 1:
        raise header.error("it holds several time frames; give one frame a file")

    lows = header.integers("minimum ring difference per segment")
    highs = header.integers("maximum ring difference per segment")
    sizes = header.integers(f"matrix size [{2 if views_first else 3}]")
    bins = header.integer("matrix size [5]") if dimensions == 5 else 1
    scanner = _scanner(
        header, known, header.integer(f"matrix size [{3 if views_first else 2}]"), lows, highs, bins
    )

    ours = [(each.min_difference, each.max_difference, len(each.slices)) for each in scanner.segments]
    theirs = list(zip(lows, highs, sizes, strict=False))
    if sorted(ours) != sorted(theirs) or not len(lows) == len(highs) == len(sizes):
        raise header.error(
            f"its segments are not those of one span on {scanner.rings} rings, which is all that is "
            "supported; check the ring differences and the axial sizes"
        )
    in_order = [tof - bins // 2 for tof in range(bins)]
    tof_order = header.integers("TOF bin order", default=in_order)
    if sorted(tof_order) != in_order:
        raise header.error(f"`TOF bin order` must list each of {in_order[0]} to {in_order[-1]} once")
    return RawSinogram(
        header.path,
        header.beside(header.text("name of data file")),
        scanner,
        header.dtype,
        [ours.index(segment) for segment in theirs],
        [tof + bins // 2 for tof in tof_order],
        views_first,
        header.integer("data offset in bytes [1]", "data offset in bytes", default=0),
        header.number("image scaling factor [1]", default=1.0),
        _patient_position(header),
        synthetic=header.has(_SYNTHETIC_KEY),
    )


def has_deeptof_mark(path: Path) -> bool:
    with path.open("rb") as file:
        return _MARK_KEY.encode() in file.read(256)


def _scanner(
    header: Header, known: Sequence[Scanner], views: int, lows: list[int], highs: list[int], bins: int
) -> Scanner:
    rings, crystals = header.integer("Number of rings"), header.integer("Number of detectors per ring")
    pitch_mm = 10 * header.number("Distance between rings (cm)")
    alike = (each for each in known if (each.rings, each.crystals_per_ring) == (rings, crystals))
    like = next((each for each in alike if abs(each.ring_pitch_mm - pitch_mm) < 0.01), None)
    # Without the key, STIR takes the data to be arc-corrected.
    corrections = header.word("applied corrections", default="arccorrection")
    bin_keys = "effective central bin size (cm)", "Default bin size (cm)"
    # The central segment and the first oblique one tell the span. An even span has a wider central one.
    central, *oblique = [
        high - low + 1 for low, high in sorted(zip(lows, highs, strict=False)) if high >= 0
    ] or [1]
    fields: dict[str, Any] = {
        **(like.model_dump() if like else {"name": header.text("originating system", default="unknown")}),
        "face_radius_mm": 5 * header.number("Inner ring diameter (cm)"),
        "depth_mm": 10 * header.number("Average depth of interaction (cm)", default=0.0),
        "crystals_per_ring": crystals,
        "rings": rings,
        "ring_pitch_mm": pitch_mm,
        "radial_bins": header.integer("matrix size [1]"),
        "views": views,
        "span": central - 1 if oblique[:1] == [central - 1] else central,
        "max_ring_difference": max(highs),
        "view_offset_deg": header.number("View offset (degrees)", default=0.0)
        - _missing_offset_deg(crystals, views),
        "arc_bin_mm": 10 * header.number(*bin_keys) if "arccorrect" in corrections else None,
        "timing": _timing(header, bins, like),
        "gated_bins": None,
    }
    if like and like.views != views:
        fields["subsets"] = None
    return parse(Scanner, fields, header.path)


def _missing_offset_deg(crystals: int, views: int) -> float:
    """STIR puts a mashed view at the mean of its angles only where the mashing is a whole number."""
    return (crystals / 2 / views - 1) * 180 / crystals if views > 0 and crystals % (2 * views) else 0.0


def _timing(header: Header, bins: int, like: Scanner | None) -> dict[str, float] | None:
    if bins == 1 and not header.has(_WINDOW_KEY):
        return None
    usual = like.timing if like else None
    if bins == 1:
        bin_ps = header.number(_WINDOW_KEY)
    elif usual and usual.bins == bins and not header.has(*_TOF_BIN_KEYS):
        bin_ps = usual.bin_ps
    else:
        bin_ps = header.number(*_TOF_BIN_KEYS) * header.integer("TOF mashing factor", default=1)
    fwhm_ps = header.number(*_TOF_FWHM_KEYS, default=usual.fwhm_ps if usual else None)
    return {"bins": bins, "bin_ps": bin_ps, "fwhm_ps": fwhm_ps}


def _patient_position(header: Header) -> str:
    position = ""
    for key, names in (("patient orientation", _ORIENTATIONS), ("patient rotation", _ROTATIONS)):
        codes = {name.replace("_", ""): code for code, name in names.items()}
        word = header.word(key, default="unknown")
        if word not in (*codes, "unknown", "other"):
            raise header.error(f"`{key} := {word}` is not supported; only {' and '.join(names.values())} are")
        position += codes.get(word, next(iter(names)))
    return position


def _ascending(scanner: Scanner) -> list[int]:
    return np.argsort([segment.min_difference for segment in scanner.segments]).tolist()


def write_stir(
    values: NDArray | Blocks,
    scanner: Scanner,
    patient_position: str,
    path: Path,
    data: Path,
    synthetic: bool = False,
) -> None:
    """Write [view, radial, TOF bin, plane] as float32 to `data`, and its header to `path`."""
    tof_order = list(range(scanner.tof_bins))
    RawSinogram(path, data, scanner, np.dtype("<f4"), _ascending(scanner), tof_order, True).write(values)
    path.write_text(stir_header(scanner, data.name, patient_position, synthetic), encoding="utf-8")


def stir_header(
    scanner: Scanner, data_name: str, patient_position: str = "HFS", synthetic: bool = False
) -> str:
    segments, timing = [scanner.segments[index] for index in _ascending(scanner)], scanner.timing

    def listed(items: list[int]) -> str:
        return f"{{{','.join(map(str, items))}}}"

    axes = {
        "tangential coordinate": scanner.radial_bins,
        "axial coordinate": listed([len(segment.slices) for segment in segments]),
        "view": scanner.views,
        "segment": len(segments),
    }
    tof_keys: dict[str, object] = {}
    if timing and timing.bins > 1:
        axes["timing positions"] = timing.bins
        tof_keys["Maximum number of (unmashed) TOF time bins"] = timing.bins
    if timing:
        tof_keys[_TOF_BIN_KEYS[0] if timing.bins > 1 else _WINDOW_KEY] = timing.bin_ps
        tof_keys[_TOF_FWHM_KEYS[0]] = timing.fwhm_ps
    bin_cm = (scanner.arc_bin_mm or scanner.radius_mm * np.pi / scanner.crystals_per_ring) / 10
    keys: dict[str, object] = {
        "!INTERFILE": "",
        _MARK_KEY: __version__,
        **({_SYNTHETIC_KEY: SYNTHETIC_MARK} if synthetic else {}),
        "!imaging modality": "PT",
        "name of data file": data_name,
        "originating system": "unknown",
        "!version of keys": "STIR6.0",
        "!GENERAL DATA": "",
        "patient orientation": _ORIENTATIONS[patient_position[:2]],
        "patient rotation": _ROTATIONS[patient_position[2]],
        "!GENERAL IMAGE DATA": "",
        "!type of data": "PET",
        "imagedata byte order": "LITTLEENDIAN",
        "!PET STUDY (General)": "",
        "!PET data type": "Emission",
        "applied corrections": "{arc correction}" if scanner.arc_bin_mm else "{None}",
        "!number format": "float",
        "!number of bytes per pixel": 4,
        "number of dimensions": len(axes),
    }
    for axis, (label, size) in reversed(list(enumerate(axes.items(), 1))):
        keys |= {f"matrix axis label [{axis}]": label, f"!matrix size [{axis}]": size}
    if scanner.tof_bins > 1:
        keys["TOF mashing factor"] = 1
    keys |= {
        "minimum ring difference per segment": listed([segment.min_difference for segment in segments]),
        "maximum ring difference per segment": listed([segment.max_difference for segment in segments]),
        "Scanner parameters": "",
        "Scanner type": "unknown",
        "Number of rings": scanner.rings,
        "Number of detectors per ring": scanner.crystals_per_ring,
        "Inner ring diameter (cm)": scanner.face_radius_mm / 5,
        "Average depth of interaction (cm)": scanner.depth_mm / 10,
        "Distance between rings (cm)": scanner.ring_pitch_mm / 10,
        "Default bin size (cm)": bin_cm,
        "View offset (degrees)": scanner.view_offset_deg
        + _missing_offset_deg(scanner.crystals_per_ring, scanner.views),
        "Maximum number of non-arc-corrected bins": scanner.radial_bins,
        "Default number of arc-corrected bins": scanner.radial_bins,
        **tof_keys,
        "Number of detector layers": 1,
        "End scanner parameters": "",
        "effective central bin size (cm)": bin_cm,
        "number of time frames": 1,
        "!END OF INTERFILE": "",
    }
    lines = (
        f"{key} := {f'{value:.10g}' if isinstance(value, float) else value}\n" for key, value in keys.items()
    )
    return "".join(lines)
