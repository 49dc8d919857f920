"""Each series is made from a known SUV by the closed form, and must give that SUV back."""

import json
import math
from datetime import datetime, timedelta

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydicom import uid

from deeptof import InputError, Overrides, read_study
from deeptof.io.dicom.scale import suv_scale
from deeptof.io.nifti import read_labels, read_nifti
from deeptof.io.study import read_image
from tests.io import scanner_dicom as scanner
from tests.io.scanner_dicom import (
    BQ_PER_SUV,
    DOSE_BQ,
    F18_S,
    assert_same,
    code,
    make_slices,
    save,
    write_series,
)

HEAD = scanner.head((8, 10, 4))
ONE_SLICE = scanner.head((2, 2, 1))
NO_TIME, NO_DATE_TIME = {"RadiopharmaceuticalStartTime": None}, {"RadiopharmaceuticalStartDateTime": None}


def per_suv(elapsed_s, half_life_s=F18_S):
    return DOSE_BQ * 0.5 ** (elapsed_s / half_life_s) / 70_000


def mean_over_frame(start_s, length_s):
    """By numerical integration, so that it does not repeat deeptof's formula."""
    return per_suv(start_s + (np.arange(2000) + 0.5) * length_s / 2000).mean()


def suv_of(folder, **overrides):
    return read_study(folder, Overrides(**overrides)).to_suv().frame()


LATE = {"SeriesTime": "123000"}
MEAN_S = F18_S * math.log2(per_suv(0) / mean_over_frame(0, 600))
AFTER_MIDNIGHT = dict.fromkeys(("SeriesTime", "AcquisitionTime"), "003000") | {
    "RadiopharmaceuticalStartTime": "233000"
}
ACTIVITY = {
    "plain": (BQ_PER_SUV, {}),
    "series before acquisition": (BQ_PER_SUV, {"AcquisitionTime": "112000"}),
    "series a rounding error late": (
        BQ_PER_SUV,
        {"AcquisitionTime": "105959.999995", "FrameReferenceTime": 9e5},
    ),
    "worked back": (
        BQ_PER_SUV,
        LATE | {"AcquisitionTime": "111000", "FrameReferenceTime": round(6e5 + 1e3 * MEAN_S)},
    ),
    "worked back from two beds": (
        BQ_PER_SUV,
        LATE
        | {"AcquisitionTime": lambda k: f"11{20 - k // 2 * 10}00"}
        | {"FrameReferenceTime": lambda k: round(12e5 - k // 2 * 6e5 + 1e3 * MEAN_S)},
    ),
    "GE counts to the frame's start": (
        BQ_PER_SUV,
        LATE
        | {"Manufacturer": "GE MEDICAL SYSTEMS", "AcquisitionTime": "110200", "FrameReferenceTime": 120_000},
    ),
    "GE's decay factor says so": (
        BQ_PER_SUV,
        LATE
        | {"Manufacturer": "GE MEDICAL SYSTEMS", "AcquisitionTime": "111000", "FrameReferenceTime": 600_000}
        | {"DecayFactor": round(2 ** ((600 + MEAN_S) / F18_S), 5)},
    ),
    "frame reference time 0": (
        BQ_PER_SUV,
        LATE | {"FrameReferenceTime": 0, "AcquisitionTime": lambda k: f"110{3 - k}00"},
    ),
    "no frame reference time": (BQ_PER_SUV, LATE | {"FrameReferenceTime": None}),
    "series on a later day": (BQ_PER_SUV, {"SeriesDate": "20250203", "SeriesTime": "080000"}),
    "no series time": (BQ_PER_SUV, {"SeriesTime": None}),
    "ADMIN": (per_suv(0), {"DecayCorrection": "ADMIN"}),
    "ADMIN needs no times": (per_suv(0), {"DecayCorrection": "ADMIN"} | NO_TIME | NO_DATE_TIME),
    "NONE": (
        [mean_over_frame(3600 + 300 * k, 100 + 400 * k) for k in range(4)],
        {"DecayCorrection": "NONE", "CorrectedImage": ["ATTN"]}
        | {
            "AcquisitionTime": lambda k: f"11{5 * k:02}00",
            "ActualFrameDuration": lambda k: 100_000 + 400_000 * k,
        },
    ),
    "time only": (BQ_PER_SUV, NO_DATE_TIME),
    "date-time only": (BQ_PER_SUV, NO_TIME),
    "date in the date-time": (BQ_PER_SUV, {"RadiopharmaceuticalStartDateTime": "20250131"}),
    "short time": (BQ_PER_SUV, NO_DATE_TIME | {"RadiopharmaceuticalStartTime": "1000"}),
    "midnight, time only": (BQ_PER_SUV, AFTER_MIDNIGHT | NO_DATE_TIME),
    "midnight, date-time": (
        BQ_PER_SUV,
        AFTER_MIDNIGHT | {"RadiopharmaceuticalStartDateTime": "20250130233000"},
    ),
    "midnight, wrong day": (
        BQ_PER_SUV,
        AFTER_MIDNIGHT | {"RadiopharmaceuticalStartDateTime": "20250131233000"},
    ),
    "date shifted by de-identification": (BQ_PER_SUV, {"RadiopharmaceuticalStartDateTime": "19990505100000"}),
    "no dates": (BQ_PER_SUV, dict.fromkeys(("SeriesDate", "StudyDate", "AcquisitionDate"))),
    "injection in UTC": (
        BQ_PER_SUV,
        {"RadiopharmaceuticalStartDateTime": "20250131090000+0000", "TimezoneOffsetFromUTC": "+0100"},
    ),
    "injection with the local offset": (
        BQ_PER_SUV,
        {"RadiopharmaceuticalStartDateTime": "20250131100000-0500"},
    ),
    "injection just after the start": (
        per_suv(-20),
        NO_DATE_TIME | {"RadiopharmaceuticalStartTime": "110020"},
    ),
    "dose in MBq": (BQ_PER_SUV, {"RadionuclideTotalDose": 370}),
    "weight in grams": (BQ_PER_SUV, {"PatientWeight": 70_000}),
    "half-life in minutes": (BQ_PER_SUV, {"RadionuclideHalfLife": 109.77}),
    "half-life from the nuclide": (BQ_PER_SUV, {"RadionuclideHalfLife": None}),
    "Ga-68": (
        per_suv(3600, 4062.6),
        {"RadionuclideHalfLife": 4062.6, "RadionuclideCodeSequence": code("35337001", "^68^Gallium")},
    ),
    "Zr-89, days later": (
        per_suv(3600 + 3 * 86400, 282276),
        {"RadionuclideHalfLife": 282276, "RadiopharmaceuticalStartDateTime": "20250128100000"},
    ),
}


@pytest.mark.parametrize("case", ACTIVITY)
def test_activity_becomes_suv(tmp_path, case):
    scale, changes = ACTIVITY[case]
    assert_same(suv_of(write_series(tmp_path, HEAD, scale, **changes)), HEAD)


@pytest.mark.parametrize("syntax", [uid.ExplicitVRLittleEndian, uid.ImplicitVRLittleEndian])
@pytest.mark.parametrize("tag", [0x0009100D, 0x00711022])
def test_a_private_time_replaces_only_a_late_series_time(tmp_path, syntax, tag):
    for series_time, private_time in (("123000", "110000"), ("110000", "104500")):
        slices = make_slices(HEAD, SeriesTime=series_time, AcquisitionTime="113000")
        for each in slices:
            each.add_new(tag, "DT", f"20250131{private_time}.00")
        assert_same(suv_of(save(slices, tmp_path, syntax)), HEAD)


# Worked by hand for 70 kg and 180 cm.
MASSES_KG = {
    "LBM": (58.8519, 52.5173),
    "LBMJAMES128": (57.6420, 52.5173),
    "LBMJANMA": (57.1886, 46.1798),
    "IBW": (77.68, 70.98),
}


@pytest.mark.parametrize("sex", "MFO")
@pytest.mark.parametrize("suv_type", MASSES_KG)
def test_other_suv_types_become_body_weight(tmp_path, suv_type, sex):
    male, female = MASSES_KG[suv_type]
    mass_kg = {"M": male, "F": female, "O": (male + female) / 2}[sex]
    assert_same(
        suv_of(write_series(tmp_path, HEAD, mass_kg / 70, Units="GML", SUVType=suv_type, PatientSex=sex)),
        HEAD,
    )


@pytest.mark.parametrize("changes", [{}, {"SUVType": "BSA"}, {"PatientSize": 180, "PatientSex": ""}])
def test_body_surface_area_becomes_body_weight(tmp_path, changes):
    assert_same(suv_of(write_series(tmp_path, HEAD, 18863 / 70_000, Units="CM2ML", **changes)), HEAD)


@pytest.mark.parametrize("suv_type", ["BW", "", None])
def test_body_weight_suv_needs_nothing_else(tmp_path, suv_type):
    lacking = {"PatientWeight": None, "RadionuclideTotalDose": None}
    assert_same(suv_of(write_series(tmp_path, HEAD, 1, Units="GML", SUVType=suv_type, **lacking)), HEAD)


def test_tiny_slopes_apply_to_each_slice(tmp_path):
    faint = HEAD.with_array(HEAD.array * np.float32([1e-4, 1, 1e-5, 10]))
    found = suv_of(write_series(tmp_path, faint, 1, Units="GML"))
    np.testing.assert_allclose(found.array, faint.array, rtol=3e-3)


@pytest.mark.parametrize("syntax", [uid.ExplicitVRLittleEndian, uid.ImplicitVRLittleEndian])
@pytest.mark.parametrize(
    ("to_suv", "to_activity"),
    [
        ("0.0005", "99"),
        ("0.0005", None),
        ("0", f"{BQ_PER_SUV / 2000:.6f}"),
        (None, f"{BQ_PER_SUV / 2000:.6f}"),
    ],
)
def test_philips_counts(tmp_path, syntax, to_suv, to_activity):
    slices = make_slices(HEAD, 2000, Units="CNTS", Manufacturer="Philips Medical Systems")
    for each in slices:
        for tag, value in {0x70531000: to_suv, 0x70531009: to_activity}.items():
            if value is not None:
                each.add_new(tag, "DS", value)
    assert_same(suv_of(save(slices, tmp_path, syntax)), HEAD)


def test_philips_factors_follow_their_creator(tmp_path):
    slices = make_slices(HEAD, 2000, Units="CNTS")
    for each in slices:
        each.private_block(0x7053, "Someone else", create=True).add_new(0, "DS", "7")
        each.private_block(0x7053, "Philips PET Private Group", create=True).add_new(0, "DS", "0.0005")
    assert_same(suv_of(save(slices, tmp_path)), HEAD)


@pytest.mark.parametrize(
    ("changes", "message", "remedy"),
    [
        ({"PatientWeight": None}, r"\(0010,1030\).*--weight-kg", {"weight_kg": 70}),
        ({"PatientWeight": 0}, r"\(0010,1030\).*--weight-kg", {"weight_kg": 70}),
        ({"RadionuclideTotalDose": ""}, r"\(0018,1074\).*--dose-mbq", {"dose_mbq": 370}),
        ({"RadionuclideTotalDose": 370_000}, "neither in Bq nor in MBq", {"dose_mbq": 370}),
        (NO_TIME | NO_DATE_TIME, r"\(0018,1072\).*--injection-time", {"injection_time": "10:00"}),
        (
            {"PatientWeight": None, "RadionuclideTotalDose": None},
            "--weight-kg.*--dose-mbq",
            {"weight_kg": 70, "dose_mbq": 370},
        ),
        (
            {"RadionuclideHalfLife": None, "RadionuclideCodeSequence": []},
            r"\(0018,1075\).*--half-life-s",
            {"half_life_s": F18_S},
        ),
        ({"DecayCorrection": None}, r"\(0054,1102\).*--scan-time", {"scan_time": "11:00"}),
        ({"SeriesTime": None, "AcquisitionTime": None}, "--scan-time", {"scan_time": "11:00"}),
        (
            {"RadiopharmaceuticalStartDateTime": "20250131120000"},
            "after the scan.*--injection-time",
            {"injection_time": "2025-01-31T10:00:00"},
        ),
        (NO_DATE_TIME | {"RadionuclideHalfLife": 282276}, "no usable date", None),
        ({"Units": "PROPCNTS"}, r"\(0054,1001\) is PROPCNTS", None),
        ({"Units": "CPS"}, r"\(0054,1001\) is CPS", None),
        ({"Units": "CNTS"}, r"CNTS without Philips", None),
        ({"CorrectedImage": ["DECY", "NORM"]}, r"\(0028,0051\) lacks ATTN", None),
        ({"Units": "GML", "SUVType": "LBM", "PatientSize": None}, r"\(0010,1020\).*--height-m", None),
        ({"Units": "GML", "SUVType": "IBW", "PatientSex": ""}, r"\(0010,0040\).*--sex", None),
        ({"Units": "GML", "SUVType": "BSA"}, "BSA is unknown for GML", None),
        ({"DecayCorrection": "NONE", "ActualFrameDuration": None}, r"\(0018,1242\)", None),
    ],
)
def test_no_suv_is_guessed(tmp_path, changes, message, remedy):
    write_series(tmp_path, HEAD, **changes)
    with pytest.raises(InputError, match=message):
        suv_of(tmp_path)
    assert_same(read_image(tmp_path), HEAD.with_array(HEAD.array * BQ_PER_SUV))
    if remedy:
        assert_same(suv_of(tmp_path, **remedy), HEAD)


@pytest.mark.parametrize(
    ("overrides", "ratio"),
    [({"weight_kg": 35}, 0.5), ({"dose_mbq": 185}, 2), ({"injection_time": "9:30"}, 2 ** (1800 / F18_S))],
)
@pytest.mark.parametrize(
    ("scale", "changes"),
    [(BQ_PER_SUV, {}), (1, {"Units": "GML"}), (77.68 / 70, {"Units": "GML", "SUVType": "IBW"})],
)
def test_an_override_changes_the_suv_alike_in_every_unit(tmp_path, overrides, ratio, scale, changes):
    found = suv_of(write_series(tmp_path, HEAD, scale, **changes), **overrides)
    assert_same(found, HEAD.with_array(HEAD.array * ratio))


@given(
    st.datetimes(datetime(1995, 1, 1), datetime(2035, 1, 1)),
    st.integers(0, 5 * 3600),
    st.sampled_from([{}, NO_TIME, NO_DATE_TIME]),
)
def test_only_the_time_since_injection_matters(injection, wait_s, form):
    scan = injection + timedelta(seconds=wait_s)
    times = {f"{kind}Date": f"{scan:%Y%m%d}" for kind in ("Series", "Acquisition")}
    times |= {f"{kind}Time": f"{scan:%H%M%S.%f}" for kind in ("Series", "Acquisition")}
    times["RadiopharmaceuticalStartTime"] = f"{injection:%H%M%S.%f}"
    times["RadiopharmaceuticalStartDateTime"] = f"{injection:%Y%m%d%H%M%S.%f}"
    assert suv_scale([make_slices(ONE_SLICE, **times | form)], Overrides()).factors == pytest.approx(
        1 / per_suv(wait_s)
    )


def test_the_reference_objects(reference_data):
    folders = sorted((reference_data / "suv_reference").glob("DRO_*"))
    assert len(folders) >= 11
    for folder in folders:
        volume = read_image(folder)
        mask = read_labels(next(folder.glob("mask/*.nii.gz"))).oriented_like(volume.grid)
        assert mask.grid.matches(volume.grid)
        assert np.percentile(volume.array[mask.array > 0], [0, 50, 100]) == pytest.approx(
            [0.2, 1, 4], abs=0.005
        )


def test_the_vendors_tag_sets(reference_data, tmp_path):
    folder = reference_data / "suv_vendor_tags"
    for name, expected in json.loads((folder / "expected_suvbw_factor.json").read_text()).items():
        instances, slices = json.loads((folder / f"{name}-instances.json").read_text()), []
        for values in instances:
            philips = values.pop("PhilipsPETPrivateGroup")
            values = {
                key: value.strip() if isinstance(value, str) else value for key, value in values.items()
            }
            values = {
                key: f"{value:.10g}" if isinstance(value, float) else value for key, value in values.items()
            }
            slices += make_slices(ONE_SLICE, **NO_DATE_TIME | values)
            for key, tag in {
                "SUVScaleFactor": 0x70531000,
                "ActivityConcentrationScaleFactor": 0x70531009,
            }.items():
                if key in philips:
                    slices[-1].add_new(tag, "DS", philips[key])
        assert suv_scale([slices], Overrides()).factors == pytest.approx(expected, rel=1e-3), name


def test_the_sarcoma_series_equals_its_nifti(reference_data):
    folder = reference_data / "fdg_sarcoma/STS_001"
    assert_same(read_image(folder / "dicom"), read_nifti(folder / "PET_image.nii.gz"), 2e-6 / 25.4123)
