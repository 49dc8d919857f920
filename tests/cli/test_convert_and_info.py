import re

import nibabel as nib
import numpy as np
import pytest

from deeptof.cli.main import run
from deeptof.io.nifti import read_nifti, write_nifti
from deeptof.models.card import ModelCard
from tests.io import scanner_dicom as scanner
from tests.io.scanner_dicom import assert_same, write_series

HEAD = scanner.head((8, 10, 4))


@pytest.fixture
def deeptof(capsys):
    def command(*arguments, status=0):
        assert run(list(map(str, arguments))) == status
        return "".join(capsys.readouterr())

    return command


def test_convert_reads_all_pet_and_writes_suv(tmp_path, deeptof):
    source = write_series(tmp_path / "in", HEAD, BodyPartExamined="WHOLEBODY", ReconstructionMethod="VPFX")
    deeptof("convert", source, tmp_path / "suv.nii.gz")
    assert_same(read_nifti(tmp_path / "suv.nii.gz"), HEAD)
    assert read_nifti(tmp_path / "suv.nii.gz").unit == "SUV"
    assert "--overwrite" in deeptof("convert", source, tmp_path / "suv.nii.gz", status=2)
    assert "end the name with .nii.gz" in deeptof("convert", source, tmp_path / "suv", status=2)


def test_convert_keeps_frames_apart(tmp_path, deeptof):
    scanner.save(scanner.dynamic_slices([HEAD, HEAD.with_array(2 * HEAD.array)]), tmp_path / "in")
    deeptof("convert", tmp_path / "in", tmp_path / "suv.nii")
    np.testing.assert_allclose(
        nib.load(tmp_path / "suv.nii").get_fdata(), HEAD.array[..., None] * [1, 2], atol=1e-3
    )


def test_convert_names_what_is_missing_and_options_supply_it(tmp_path, deeptof):
    lacking = (
        "PatientWeight",
        "RadionuclideTotalDose",
        "RadiopharmaceuticalStartTime",
        "RadiopharmaceuticalStartDateTime",
    )
    source, out = write_series(tmp_path / "in", HEAD, **dict.fromkeys(lacking)), tmp_path / "suv.nii"
    message = deeptof("convert", source, out, status=2)
    assert re.fullmatch(
        r".*0010,1030.*--weight-kg.*0018,1074.*--dose-mbq.*0018,1072.*--injection-time\)\n", message
    )
    assert not out.exists()
    assert "No SUV: no weight" in deeptof("info", source)
    assert "dose_mbq" in deeptof("convert", source, out, "--dose-mbq", "370000000", status=2)
    deeptof("convert", source, out, "--weight-kg", 70, "--dose-mbq", 370, "--injection-time", "10:00")
    assert_same(read_nifti(out), HEAD)


def test_convert_takes_a_bare_nifti_with_options(tmp_path, deeptof):
    nib.save(nib.Nifti1Image(HEAD.array * scanner.BQ_PER_SUV, HEAD.grid.affine), tmp_path / "in.nii")
    assert "--unit" in deeptof("convert", tmp_path / "in.nii", tmp_path / "suv.nii", status=2)
    options = "--unit Bq/mL --weight-kg 70 --dose-mbq 370 --half-life-s 6586.2"
    options += " --injection-time 23:30 --scan-time 0:30"
    deeptof("convert", tmp_path / "in.nii", tmp_path / "suv.nii", *options.split())
    assert_same(read_nifti(tmp_path / "suv.nii"), HEAD)


def test_info_shows_each_value_and_its_tag_but_not_the_patient(tmp_path, deeptof):
    text = deeptof("info", write_series(tmp_path, HEAD, PatientWeight=70_000, RadionuclideTotalDose=370))
    for line in (
        r"units +BQML +Units \(0054,1001\)",
        r"weight +70 kg +PatientWeight \(0010,1030\) = 70000, read as grams",
        r"dose +370 MBq +RadionuclideTotalDose \(0018,1074\) = 370, read as MBq",
        r"half-life +6586.2 s +RadionuclideHalfLife \(0018,1075\)",
        r"injection time +2025-01-31 10:00:00 +RadiopharmaceuticalStartDateTime \(0018,1078\)",
        r"decay corrected to +2025-01-31 11:00:00 +SeriesTime \(0008,0031\)",
        f"SUV factor +{1 / scanner.BQ_PER_SUV:.6g} +per Bq/mL",
    ):
        assert re.search(line, text)
    assert "ZAUBERER" not in text
    assert "4711" not in text
    assert re.search("weight +80 kg +--weight-kg", deeptof("info", tmp_path, "--weight-kg", 80))


def test_info_on_a_manifest_a_model_and_a_sinogram(tmp_path, deeptof):
    write_nifti(HEAD, tmp_path / "a.nii")
    (tmp_path / "m.csv").write_text("subject,split,non_tof\n007,test,a.nii")
    assert "1 test" in deeptof("info", tmp_path / "m.csv")
    (tmp_path / "a.nii").unlink()
    assert "subject 007" in deeptof("info", tmp_path / "m.csv", status=2)
    (tmp_path / "model.json").write_text(ModelCard().model_dump_json())
    assert re.search("for tracers +FDG", deeptof("info", tmp_path))
    (tmp_path / "a.hs").write_text("not a header")
    assert "Interfile" in deeptof("info", tmp_path / "a.hs", status=2)
