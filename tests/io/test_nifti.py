import gzip
import json
import tracemalloc

import nibabel as nib
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from deeptof import InputError, Overrides, read_study, write_study
from deeptof.io.nifti import read_labels, read_nifti, write_nifti
from deeptof.io.study import read_image
from tests.io import scanner_dicom as scanner
from tests.io.dicom.test_write import by_dcm2niix
from tests.io.scanner_dicom import BQ_PER_SUV, assert_same

HEAD = scanner.head()
AFFINE = HEAD.grid.affine


def saved(path, array=HEAD.array, affine=AFFINE, kind=nib.Nifti1Image):
    nib.save(kind(array, affine), path)
    return path


@pytest.mark.parametrize("name", ["a.nii", "a.nii.gz"])
@pytest.mark.parametrize("dtype", [np.float32, np.int16, bool])
def test_nibabel_reads_what_is_written_and_the_bytes_repeat(tmp_path, name, dtype):
    volume = HEAD.with_array(HEAD.array.astype(dtype))
    write_nifti(volume, tmp_path / name)
    write_nifti(volume.with_array(np.asfortranarray(volume.array)), tmp_path / f"again-{name}")
    assert (tmp_path / name).read_bytes() == (tmp_path / f"again-{name}").read_bytes()
    image = nib.load(tmp_path / name)
    np.testing.assert_array_equal(image.get_fdata(), volume.array)
    np.testing.assert_allclose([image.get_qform(), image.get_sform()], [AFFINE, AFFINE], atol=1e-5)
    assert read_nifti(tmp_path / name).unit == "SUV"


@pytest.mark.parametrize(
    "form", ["scaled", "fourth axis", "big endian", "NIfTI-2", "metres", "mgz", "upper case"]
)
def test_other_forms_give_the_same_volume(tmp_path, form):
    image, name = nib.Nifti1Image(HEAD.array, AFFINE), "a.nii.gz"
    if form == "scaled":
        image.set_data_dtype(np.int16)
    elif form == "fourth axis":
        image = nib.Nifti1Image(HEAD.array[..., None], AFFINE)
    elif form == "big endian":
        image = nib.Nifti1Image(HEAD.array, AFFINE, image.header.as_byteswapped(">"))
    elif form == "NIfTI-2":
        image = nib.Nifti2Image(HEAD.array, AFFINE)
    elif form == "metres":
        image = nib.Nifti1Image(HEAD.array, np.diag([1e-3, 1e-3, 1e-3, 1]) @ AFFINE)
        image.header.set_xyzt_units("meter")
    elif form == "mgz":
        image, name = nib.MGHImage(HEAD.array, AFFINE), "a.mgz"
    nib.save(image, tmp_path / name)
    path = (tmp_path / name).rename(tmp_path / (name.upper() if form == "upper case" else name))
    assert_same(read_image(path), HEAD)
    write_study(read_study(path), tmp_path / "out.nii")
    assert_same(read_image(tmp_path / "out.nii"), HEAD)
    assert nib.load(tmp_path / "out.nii").shape == image.shape
    assert nib.load(tmp_path / "out.nii").get_data_dtype().name == "float32"


@pytest.mark.parametrize("codes", [(1, 4), (1, 0), (0, 2), (0, 0)])
def test_both_forms_are_kept(tmp_path, codes):
    image = nib.Nifti1Image(HEAD.array, None)
    image.set_qform(AFFINE, codes[0])
    image.set_sform(np.array([[4, 0.3, 0, 7], [0, 3.5, 0, 8], [0, 0, 4.5, 9], [0, 0, 0, 1]]), codes[1])
    image.header.extensions.append(nib.nifti1.Nifti1Extension("comment", b"of the input alone"))
    nib.save(image, tmp_path / "in.nii")
    study, before = read_study(tmp_path / "in.nii"), nib.load(tmp_path / "in.nii")
    np.testing.assert_allclose(study.grid.affine, before.affine)
    write_study(study, tmp_path / "out.nii")
    after = nib.load(tmp_path / "out.nii")
    np.testing.assert_array_equal(after.get_fdata(), HEAD.array)
    np.testing.assert_array_equal(
        [after.get_qform(), after.get_sform()], [before.get_qform(), before.get_sform()]
    )
    assert (after.header["qform_code"], after.header["sform_code"]) == codes


def test_nan_outside_the_head_is_background(tmp_path):
    outside = HEAD.array < 1
    path = saved(tmp_path / "a.nii", np.where(outside, np.nan, HEAD.array))
    np.testing.assert_array_equal(read_image(path).array, np.where(outside, 0, HEAD.array))
    assert not read_labels(path).array[outside].any()


def test_a_template_masked_as_spm_does_it_is_accepted(reference_data, tmp_path):
    image = read_nifti(reference_data / "fdg_templates/CN_PET_TEMPLATE.nii.gz")
    mask = read_labels(reference_data / "fdg_templates/CN_PET_TEMPLATE_MASK.nii.gz").oriented_like(image.grid)
    path = saved(tmp_path / "a.nii", np.where(mask.array > 0, image.array, np.nan), image.grid.affine)
    assert read_image(path).array.max() == image.array[mask.array > 0].max()


@pytest.mark.parametrize(
    ("where", "value", "message"),
    [
        (np.s_[12, 14, 5], np.nan, r"NaN inside the brain, at voxel \(12, 14, 5\)"),
        (np.s_[:, :, 5], np.nan, "NaN inside the brain"),
        (np.s_[:, 14, 5], np.nan, "NaN inside the brain"),
        (np.s_[7:17, 8:20, 2:8], np.nan, "NaN inside the brain"),
        (np.s_[0, 0, 0], np.inf, "infinite"),
        (np.s_[:], 0, "no activity"),
        (np.s_[:], np.nan, "no activity"),
    ],
)
def test_values_that_are_refused(tmp_path, where, value, message):
    array = HEAD.array.copy()
    array[where] = value
    with pytest.raises(InputError, match=message):
        read_image(saved(tmp_path / "a.nii", array))


@pytest.mark.parametrize(
    ("dim", "message"),
    [
        ([3, 30000, 30000, 30000], "over the limit"),
        ([3, 2000, 2000, 2000], "over the limit"),
        ([4, 10, 10, 10, 30000], "over the limit"),
        ([3, 1000, 1000, 1000], "too short"),
        ([3, 24, 0, 10], "damaged"),
        ([5, 24, 28, 5, 1, 2], "vectors"),
    ],
)
@pytest.mark.parametrize("name", ["a.nii", "a.nii.gz"])
def test_a_header_that_claims_too_much_is_refused_before_allocating(tmp_path, name, dim, message):
    content = bytearray(nib.Nifti1Image(HEAD.array, AFFINE).to_bytes())
    content[40 : 40 + 2 * len(dim)] = np.array(dim, "<i2").tobytes()
    (tmp_path / name).write_bytes(gzip.compress(content) if name.endswith("gz") else content)
    tracemalloc.start()
    with pytest.raises(InputError, match=message):
        read_image(tmp_path / name)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 5e6


@pytest.mark.parametrize("name", ["a.nii", "a.nii.gz"])
def test_a_truncated_file_is_named(tmp_path, name):
    content = saved(tmp_path / name).read_bytes()
    for length in (0, 30, 400, len(content) - 3):
        (tmp_path / name).write_bytes(content[:length])
        with pytest.raises(InputError, match=f"{name} is (damaged|too short)"):
            read_image(tmp_path / name)


@given(st.integers(0, 347), st.binary(min_size=1, max_size=4))
def test_damage_to_a_header_never_gives_a_traceback(tmp_path_factory, offset, junk):
    path = saved(tmp_path_factory.mktemp("damaged") / "a.nii")
    path.write_bytes(path.read_bytes()[:offset] + junk + path.read_bytes()[offset + len(junk) :])
    try:
        assert np.isfinite(read_image(path).array).all()
    except InputError as error:
        assert str(path) in str(error)  # noqa: PT017


SIDECAR = {
    "Units": "Bq/mL",
    "TracerName": "FDG",
    "TracerRadionuclide": "F18",
    "InjectedRadioactivity": 370,
    "InjectedRadioactivityUnits": "MBq",
    "BodyWeight": 70,
    "TimeZero": "10:00:00",
    "InjectionStart": 0,
    "ScanStart": 3600,
    "ImageDecayCorrected": True,
    "ImageDecayCorrectionTime": 3600,
}


def with_sidecar(folder, array, **changes):
    values = {key: value for key, value in (SIDECAR | changes).items() if value is not None}
    (folder / "sub-01_pet.json").write_text(json.dumps(values, indent=1), encoding="utf-8-sig")
    return saved(folder / "sub-01_pet.nii.gz", array.astype(np.float32))


@pytest.mark.parametrize(
    ("scale", "changes", "overrides"),
    [
        (BQ_PER_SUV, {}, {}),
        (BQ_PER_SUV / 1000, {"Units": "kBq/cc"}, {}),
        (BQ_PER_SUV, {"InjectedRadioactivity": 10, "InjectedRadioactivityUnits": "mCi"}, {}),
        (BQ_PER_SUV, {"TimeZero": "11:00:00", "InjectionStart": -3600, "ImageDecayCorrectionTime": 0}, {}),
        (370e6 / 70e3, {"ImageDecayCorrectionTime": 0}, {}),
        (1, {"Units": "g/mL", "BodyWeight": None}, {}),
        (BQ_PER_SUV, {"InjectedRadioactivity": "10000", "InjectedRadioactivityUnits": "\u03bcCi"}, {}),
        (BQ_PER_SUV, {"PatientWeight": "n/a", "ImageDecayCorrected": "true"}, {}),
        (BQ_PER_SUV, {"BodyWeight": "n/a"}, {"weight_kg": 70}),
        (BQ_PER_SUV, {"InjectionStart": 600}, {"injection_time": "10:00"}),
        (BQ_PER_SUV, {"TimeZero": None}, {"injection_time": "2025-01-30T23:30", "scan_time": "00:30"}),
        (BQ_PER_SUV, {"Units": None}, {"unit": "Bq/mL"}),
    ],
)
def test_a_bids_sidecar_gives_the_suv(tmp_path, scale, changes, overrides):
    path = with_sidecar(tmp_path, HEAD.array * scale, **changes)
    assert_same(read_study(path, Overrides(**overrides)).to_suv().frame(), HEAD)


@pytest.mark.parametrize("flag", [False, "false", "False", 0])
def test_frames_without_decay_correction(tmp_path, flag):
    timing = {
        "ImageDecayCorrected": flag,
        "FrameTimesStart": [3570, 3570 + 6586.2],
        "FrameDuration": [60, 60],
    }
    path = with_sidecar(tmp_path, HEAD.array[..., None] * BQ_PER_SUV * [1, 0.5], **timing)
    for index in range(2):
        assert_same(read_study(path).to_suv().frame(index), HEAD)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"BodyWeight": None}, "BodyWeight of sub-01_pet.json.*--weight-kg"),
        ({"InjectionStart": None}, "InjectionStart.*--injection-time"),
        ({"InjectionStart": -1e7}, "after the injection"),
        ({"InjectedRadioactivity": 370e6}, "not plausible"),
        ({"Units": "GML"}, "its unit is GML.*--unit"),
    ],
)
def test_a_sidecar_that_lacks_something_is_named(tmp_path, changes, message):
    with pytest.raises(InputError, match=message):
        read_study(with_sidecar(tmp_path, HEAD.array, **changes)).to_suv()


JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=8), st.lists, max_leaves=3
)
READ_KEYS = [*SIDECAR, "RadionuclideHalfLife", "RadionuclideTotalDose", "FrameTimesStart", "FrameDuration"]


@settings(max_examples=100)
@given(st.dictionaries(st.sampled_from(READ_KEYS), JSON, max_size=3) | st.binary(), st.booleans())
def test_any_sidecar_gives_a_factor_or_a_reason(tmp_path_factory, content, timed):
    path = saved(tmp_path_factory.getbasetemp() / "sidecar.nii")
    text = content if isinstance(content, bytes) else json.dumps(SIDECAR | content).encode()
    path.with_suffix(".json").write_bytes(text)
    try:
        study = read_study(path, Overrides(injection_time="10:00" if timed else None)).to_suv()
        assert np.isfinite(study.read_frame(0)).all()
    except InputError as error:
        assert "sidecar." in str(error)  # noqa: PT017


@pytest.mark.parametrize("name", ["a.nii", "a.nii.gz"])
def test_each_frame_is_a_copy_of_its_own(tmp_path, name):
    study = read_study(saved(tmp_path / name, HEAD.array[..., None] * np.float32([1, 2, 3])))
    study.read_frame(2)[:] = 0
    for index in (2, 0, -2):
        np.testing.assert_array_equal(study.read_frame(index), HEAD.array * np.float32([1, 2, 3])[index])


@pytest.mark.parametrize("content", ["vectors", "text"])
def test_a_file_that_cannot_be_read_is_not_replaced(tmp_path, content):
    theirs = saved(tmp_path / "theirs.nii", np.ones((4, 4, 4, 1, 3), np.float32))
    if content == "text":
        theirs.write_text("notes")
    with pytest.raises(InputError, match="deeptof did not write"):
        write_study(read_study(saved(tmp_path / "a.nii")), theirs, overwrite=True)


def test_a_broken_sidecar_is_named(tmp_path):
    (tmp_path / "a.json").write_text('{"Units": "Bq/mL",}')
    with pytest.raises(InputError, match=r"a\.json is not valid JSON"):
        read_study(saved(tmp_path / "a.nii"))


def test_a_converted_image_is_not_converted_again_by_a_sidecar_of_its_name(tmp_path):
    path = with_sidecar(tmp_path, HEAD.array * BQ_PER_SUV)
    write_study(read_study(path).to_suv(), tmp_path / "sub-01_pet.nii")
    assert_same(read_image(tmp_path / "sub-01_pet.nii"), HEAD)


@pytest.mark.parametrize(("correction", "scale"), [("START", BQ_PER_SUV), ("ADMIN", 370e6 / 70e3)])
def test_the_sidecar_of_dcm2niix(tmp_path, correction, scale):
    path = by_dcm2niix(scanner.write_series(tmp_path / "in", HEAD, scale, DecayCorrection=correction))
    times = {"injection_time": "10:00", "scan_time": "11:00"} if correction == "START" else {}
    study = read_study(path, Overrides(weight_kg=70, **times))
    assert_same(study.to_suv().frame(), HEAD)
    assert (study.labels.tracer, study.labels.radionuclide) == ("FDG", "F-18")


def test_large_labels_stay_apart(tmp_path):
    labels = np.array([0, 266441657, 266441658, -146034977], np.int32).reshape(2, 2, 1)
    nib.save(nib.Nifti1Image(labels, np.eye(4)), path := tmp_path / "atlas.nii.gz")
    np.testing.assert_array_equal(read_labels(path).array, labels)
    nib.save(nib.Nifti1Image(labels * 100.0, np.eye(4)), path)
    with pytest.raises(InputError, match="labels beyond"):
        read_labels(path)
