import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pydicom
import pytest
from pydicom import uid

from deeptof import InputError, Overrides, read_study, write_study
from deeptof.io.nifti import read_nifti
from deeptof.io.study import read_image
from tests.io import scanner_dicom as scanner
from tests.io.dicom.test_read import SYNTAXES, compress, legacy_converted
from tests.io.scanner_dicom import assert_same, dynamic_slices, enhanced, make_slices, save, write_series

HEAD = scanner.head((40, 36, 4))


def derive(source, target, change=lambda array: 1.5 * array, **overrides):
    study = read_study(source, Overrides(**overrides))
    study = study.with_frames([change(study.read_frame(index)) for index in range(study.frame_count)])
    study = replace(study, labels=replace(study.labels, synthetic=True))
    write_study(study, target)
    return study


def images(folder):
    return list(map(pydicom.dcmread, sorted(folder.iterdir())))


def by_dcm2niix(folder):
    program = shutil.which("dcm2niix", path=Path(sys.executable).parent) or "dcm2niix"
    subprocess.run([program, "-f", "peer", "-o", folder.parent, folder], check=True, capture_output=True)
    return folder.parent / "peer.nii"


def conformance_errors(folder):
    if not shutil.which("dciodvfy"):
        pytest.skip("install dicom3tools for dciodvfy")
    paths = sorted(folder.iterdir())
    reports = (
        subprocess.run(["dciodvfy", path], capture_output=True).stderr for path in {paths[0], paths[-1]}
    )
    return {line for report in reports for line in report.splitlines() if line.startswith(b"Error")}


def test_a_derived_series_is_new_and_belongs_to_the_same_study(tmp_path):
    source = write_series(tmp_path / "in", HEAD, SeriesDescription="Gehirn äöü " * 4)
    derive(source, tmp_path / "out")
    before, after = images(source), images(tmp_path / "out")
    assert len({each.SOPInstanceUID for each in before + after}) == 8
    assert len({each.SeriesInstanceUID for each in after}) == 1
    kept = (
        "StudyInstanceUID FrameOfReferenceUID PatientName PatientID PatientWeight SeriesDate SeriesTime Units"
    )
    kept += (
        " ImagePositionPatient ImageOrientationPatient PixelSpacing RadiopharmaceuticalInformationSequence"
    )
    for old, new in zip(before, after, strict=True):
        assert [new.get(keyword) for keyword in kept.split()] == [
            old.get(keyword) for keyword in kept.split()
        ]
        assert new.SeriesInstanceUID != old.SeriesInstanceUID
        assert new.file_meta.MediaStorageSOPInstanceUID == new.SOPInstanceUID
        assert new.ImageType[0] == "DERIVED"
        assert new.SourceImageSequence[0].ReferencedSOPInstanceUID == old.SOPInstanceUID
        assert new.SeriesDescription.startswith("Synthetic TOF, research only: Gehirn äöü")
        assert (new.BitsAllocated, new.RescaleIntercept) == (16, 0)
        assert len(str(new.RescaleSlope)) <= 16
    assert read_study(tmp_path / "out").labels.synthetic
    assert conformance_errors(tmp_path / "out") == conformance_errors(source) == set()


def hot(array):
    array[20, 18, 2] *= 500
    array[:, :, 0] = 0
    return array


@pytest.mark.parametrize(
    "change",
    [hot, lambda a: a - 2000, lambda a: a * 1e-9, lambda a: a * 1e6],
    ids=["hot", "negative", "tiny", "huge"],
)
def test_dcm2niix_reads_the_same_values(tmp_path, change):
    study = derive(write_series(tmp_path / "in", HEAD), tmp_path / "out", change)
    assert_same(read_nifti(by_dcm2niix(tmp_path / "out")), study.frame(), 1 / 65_000)
    assert_same(read_study(tmp_path / "out").frame(), study.frame(), 1 / 65_000)


def test_a_hot_lesion_costs_other_slices_no_precision(tmp_path):
    study = derive(write_series(tmp_path / "in", HEAD), tmp_path / "out", hot)
    written, wanted = read_study(tmp_path / "out").read_frame(0)[:, :, 1], study.read_frame(0)[:, :, 1]
    assert np.abs(written - wanted).max() < wanted.max() / 65_000


@pytest.mark.parametrize("syntax", SYNTAXES, ids=lambda syntax: syntax.keyword)
def test_any_source_encoding_gives_a_plain_series(tmp_path, syntax):
    slices = make_slices(HEAD, SmallestImagePixelValue=0, ImageComments="long " * 400)
    for each in slices:
        each["SmallestImagePixelValue"].VR = "SS"
    derive(save([compress(each, syntax) for each in slices], tmp_path / "in"), tmp_path / "out")
    assert_same(read_image(tmp_path / "out"), HEAD.with_array(1.5 * HEAD.array))
    first = images(tmp_path / "out")[0]
    assert (first.PatientName, first.ImageComments) == ("ZAUBERER^JÜRGEN", ("long " * 400).strip())
    assert "SmallestImagePixelValue" not in first
    assert conformance_errors(tmp_path / "out") == set()


@pytest.mark.parametrize(
    "form", ["enhanced", "enhanced, dynamic", "enhanced, not corrected", "legacy", "dynamic"]
)
def test_other_forms_give_classic_images_with_the_same_suv(tmp_path, form):
    slices = (
        dynamic_slices([HEAD, scanner.head((40, 36, 4), seed=1)]) if "dynamic" in form else make_slices(HEAD)
    )
    if "enhanced" in form:
        slices = [enhanced(slices, corrected_to=None) if "not" in form else enhanced(slices)]
    elif form == "legacy":
        slices = [legacy_converted(images(save(slices, tmp_path / "classic")))]
    study = derive(save(slices, tmp_path / "in"), tmp_path / "out").to_suv()
    written = read_study(tmp_path / "out").to_suv()
    assert written.frame_count == study.frame_count
    for index in range(study.frame_count):
        assert_same(written.frame(index), study.frame(index))
    first = images(tmp_path / "out")[0]
    drug = first.RadiopharmaceuticalInformationSequence[0]
    assert first.SOPClassUID == uid.PositronEmissionTomographyImageStorage
    assert (first.Units, drug.RadionuclideTotalDose, float(drug.RadiopharmaceuticalStartTime)) == (
        "BQML",
        370e6,
        1e5,
    )
    assert first.DecayCorrection == "NONE" or float(first.SeriesTime) == 110000
    assert conformance_errors(tmp_path / "out") == set()


@pytest.mark.parametrize("syntax", [uid.ExplicitVRLittleEndian, uid.ImplicitVRLittleEndian])
@pytest.mark.parametrize("units", ["BQML", "CNTS"])
def test_philips_factors_still_give_the_suv(tmp_path, syntax, units):
    slices = make_slices(HEAD, Units=units)
    for each in slices:
        to_activity = float(each.RescaleSlope) if units == "BQML" else 1
        block = each.private_block(0x7053, "Philips PET Private Group", create=True)
        block.add_new(0x00, "DS", f"{to_activity / scanner.BQ_PER_SUV:.8e}")
        block.add_new(0x09, "DS", f"{to_activity:.8e}")
    derive(save(slices, tmp_path / "in", syntax), tmp_path / "out")
    for index, each in enumerate(images(tmp_path / "out")):
        values = each.pixel_array.T * (1 if units == "BQML" else float(each.RescaleSlope))
        for tag, per_suv in {0x70531000: 1, 0x70531009: scanner.BQ_PER_SUV}.items():
            found = values * float(each[tag].value) / per_suv
            np.testing.assert_allclose(found, 1.5 * HEAD.array[:, :, index], atol=1e-3)


def test_overrides_reach_the_header_that_a_viewer_reads(tmp_path):
    wrong = {
        "PatientWeight": None,
        "RadionuclideTotalDose": 1e6,
        "RadiopharmaceuticalStartDateTime": "20250131080000",
    }
    source = write_series(tmp_path / "in", HEAD, SeriesTime="104000", **wrong)
    derive(source, tmp_path / "out", weight_kg=70, dose_mbq=370, injection_time="10:00", scan_time="11:00")
    assert_same(read_image(tmp_path / "out"), HEAD.with_array(1.5 * HEAD.array))
    assert conformance_errors(tmp_path / "out") == set()
    with pytest.raises(InputError, match="--weight-kg cannot be carried into DICOM"):
        derive(write_series(tmp_path / "suv", HEAD, 1, Units="GML"), tmp_path / "refused", weight_kg=80)
    assert not (tmp_path / "refused").exists()


def test_the_reference_series_survive_writing(reference_data, tmp_path):
    sources = [
        *sorted(reference_data.glob("suv_reference/DRO_*/PT")),
        reference_data / "fdg_sarcoma/STS_001/dicom",
    ]
    for number, source in enumerate(sources):
        out = tmp_path / str(number) / "out"
        study = derive(source, out)
        assert_same(read_nifti(by_dcm2niix(out)), study.frame(), 1 / 65_000)
        assert_same(read_image(out), study.to_suv().frame(), 1 / 60_000)
        assert conformance_errors(out) <= conformance_errors(source)
