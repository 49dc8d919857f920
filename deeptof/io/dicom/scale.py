"""From a PET series' units to body-weight SUV."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from pydicom.dataset import Dataset

from deeptof.core.study import SuvScale
from deeptof.core.volume import BQ_PER_ML, SUV, UNKNOWN_UNIT
from deeptof.io import suv
from deeptof.io.dicom import tags
from deeptof.io.dicom.timing import Timing, injection_time
from deeptof.io.names import radionuclide_name
from deeptof.io.suv import Found, NoSuv, Overrides, Worksheet


def _suv_type(header: Dataset) -> str:
    is_area = tags.text(header, "Units").upper() == "CM2ML"
    return tags.text(header, "SUVType").upper() or ("BSA" if is_area else "BW")


def unit_name(header: Dataset) -> str:
    units = tags.text(header, "Units").upper()
    if units in ("GML", "CM2ML"):
        return SUV if _suv_type(header) == "BW" else f"SUV {_suv_type(header)}"
    return {"BQML": BQ_PER_ML, "": UNKNOWN_UNIT}.get(units, units)


def radionuclide(header: Dataset) -> str:
    drug = tags.item(header, "RadiopharmaceuticalInformationSequence")
    return radionuclide_name(tags.text(tags.item(drug, "RadionuclideCodeSequence"), "CodeMeaning"))


def header_values(header: Dataset) -> dict[str, Found]:
    """What a header says for each value that an override can replace."""
    drug = tags.item(header, "RadiopharmaceuticalInformationSequence")

    def found(owner: Dataset, keyword: str) -> tuple[float | None, str]:
        return tags.number(owner, keyword), tags.named(keyword)

    sex = tags.text(header, "PatientSex").upper()
    return {
        "weight_kg": suv.found_weight(*found(header, "PatientWeight")),
        "height_m": suv.found_height(*found(header, "PatientSize")),
        "sex": Found(sex if sex in ("M", "F", "O") else None, tags.named("PatientSex")),
        "dose_mbq": suv.found_dose(*found(drug, "RadionuclideTotalDose")),
        "half_life_s": suv.found_half_life(*found(drug, "RadionuclideHalfLife"), radionuclide(header)),
        "injection_time": injection_time(header),
    }


def suv_scale(frames: Sequence[Sequence[Dataset]], overrides: Overrides) -> SuvScale:
    """The factors from rescaled pixels to SUVbw, for the headers of each frame's slices."""
    sheet = Worksheet(header_values(frames[0][0]), overrides)
    return sheet.scale(lambda sheet: _factors(sheet, Timing(frames)), len(frames))


def _factors(sheet: Worksheet, timing: Timing) -> NDArray | float:
    header = timing.headers[0]
    units, corrections = tags.text(header, "Units").upper(), tags.words(header, "CorrectedImage")
    sheet.note("units", units or "absent", tags.named("Units"))
    slopes = [tags.number(each, "RescaleSlope") or 1 for each in timing.headers]
    sheet.note("rescale slope", suv.span(np.array(slopes)), tags.named("RescaleSlope"))
    if corrections and "ATTN" not in corrections:
        raise NoSuv(
            f"{tags.named('CorrectedImage')} lacks ATTN, so it is not corrected for attenuation; "
            "export the corrected (AC) series"
        )
    if units == "BQML":
        return _from_activity(sheet, timing)
    if units in ("GML", "CM2ML"):
        suv_type = _suv_type(header)
        sheet.note("SUV type", suv_type, tags.named("SUVType"))
        if suv_type not in suv.SUV_TYPES or (units == "CM2ML") != (suv_type == "BSA"):
            raise NoSuv(f"{tags.named('SUVType')} {suv_type} is unknown for {units}; export it in Bq/mL")
        return _from_stored_suv(sheet, timing, suv_type)
    if units == "CNTS":
        if (factors := _philips(sheet, timing, tags.PHILIPS_SUV_FACTOR, "SUV")) is not None:
            stated = _suv_type(header)
            if stated not in suv.SUV_TYPES:
                raise NoSuv(f"{tags.named('SUVType')} {stated} is unknown; export it in Bq/mL")
            return factors * _from_stored_suv(sheet, timing, stated)
        if (factors := _philips(sheet, timing, tags.PHILIPS_ACTIVITY_FACTOR, "activity")) is not None:
            return factors * _from_activity(sheet, timing)
    unscaled = " without Philips's (7053,1000) or (7053,1009)" if units == "CNTS" else ""
    raise NoSuv(
        f"{tags.named('Units')} is {units or 'absent'}{unscaled}, which no option can calibrate; "
        "export the series in Bq/mL (BQML)"
    )


def _from_activity(sheet: Worksheet, timing: Timing) -> NDArray | float:
    decayed = timing.correction(sheet) != "ADMIN"
    sheet.take("weight_kg", "dose_mbq", *["half_life_s", "injection_time"] * decayed)
    return suv.activity_factor(sheet, timing.remaining(sheet))


def _from_stored_suv(sheet: Worksheet, timing: Timing, suv_type: str) -> NDArray | float:
    return suv.stored_suv_factor(sheet, suv_type) * suv.dose_correction(sheet, timing.remaining)


def _philips(sheet: Worksheet, timing: Timing, place: tuple[int, str, int], kind: str) -> NDArray | None:
    tag = tags.private(timing.headers[0], *place)
    factors = np.reshape([tags.number(header, tag) or 0 for header in timing.headers], timing.shape)
    if (factors <= 0).any():
        return None
    sheet.note(f"{kind} scale factor", suv.span(factors), f"Philips private {tags.numbered(tag)}")
    return factors
