import numpy as np
import pytest
from nibabel.affines import from_matvec
from scipy import ndimage
from scipy.spatial.transform import Rotation

from deeptof.core.errors import InputError
from deeptof.core.volume import SUV, UNKNOWN_UNIT, Grid, Volume
from deeptof.io.study import read_image
from deeptof.phantoms import tissues
from deeptof.phantoms.atlas import PER_SIDE, REGION_NAMES, both_sides
from deeptof.phantoms.given import given_anatomy, recognise

TURNED = Grid((1, 1, 1), np.array([[-1, 0, 0, 0], [0, 0, 1, 0], [0, -1, 0, 0], [0, 0, 0, 1.0]]))
"""FreeSurfer's axis order."""


def prepared(volume, kind="auto"):
    return given_anatomy(volume, kind, np.random.default_rng(0))[0]


def dice(a, b):
    return 2 * (a & b).sum() / (a.sum() + b.sum())


def moved(volume, matrix):
    return Volume(volume.array, Grid(volume.grid.shape, matrix @ volume.grid.affine), volume.unit)


def region_counts(labels):
    return np.bincount(labels.ravel(), minlength=tissues.CODES)[1:87]


@pytest.fixture(scope="module")
def reference(draw, parcellated):
    return draw(parcellated, plain=True)


@pytest.fixture(scope="module")
def pet(reference):
    """A noisy scan of the reference, with counts in the air around it."""
    counts = np.random.default_rng(0).poisson(10 * reference.activity.array + 0.2) / np.float32(10)
    return reference.activity.with_array(ndimage.gaussian_filter(counts, 0.8).astype(np.float32))


def test_a_label_map_keeps_its_shape_and_its_own_parcels(head, parcellated, reference):
    at_1mm = Volume(parcellated.array, Grid(parcellated.grid.shape, np.eye(4)))
    assert (region_counts(prepared(at_1mm).labels) == region_counts(head.labels)).all()
    brain_ml = tissues.IS_BRAIN[head.labels].sum() * parcellated.grid.voxel_ml
    assert reference.mask.array.sum() * reference.mask.grid.voxel_ml == pytest.approx(brain_ml, rel=0.04)


@pytest.mark.parametrize(
    ("number", "name"),
    [
        (1024, "left precentral"),
        (2025, "right precuneus"),
        (1005, "left cuneus"),
        (2035, "right insula"),
        (1033, "left temporalpole"),
        (51, "right putamen"),
        (17, "left hippocampus"),
        (9, "left thalamus"),
        (16, "brainstem"),
    ],
)
def test_freesurfer_numbers_name_the_right_region(number, name):
    assert REGION_NAMES[tissues.FROM_FREESURFER[number]] == name


def test_cortex_without_parcels_gets_the_atlas(draw, label_map, reference):
    regions = draw(label_map, plain=True).regions.array
    cortex = tissues.IS_CORTEX[reference.regions.array]
    assert (regions == reference.regions.array)[cortex].mean() > 0.9
    assert (regions == reference.regions.array)[~cortex].mean() > 0.999


def test_the_atlas_follows_a_head_that_is_tilted_within_its_array(parcellated, label_map):
    def tilted(volume):
        array = ndimage.rotate(volume.array[::2, ::2, ::2], 35, axes=(1, 2), order=0)
        return prepared(Volume(array, Grid.centred(array.shape, (1.85, 1.85, 1.85)))).labels

    truth, found = tilted(parcellated), tilted(label_map)
    assert (truth == found)[tissues.IS_CORTEX[truth]].mean() > 0.85


def test_axis_order_and_position_do_not_matter(draw, parcellated, reference):
    elsewhere = moved(parcellated.oriented_like(TURNED), from_matvec(np.eye(3), [300, -40, 1000]))
    phantom = draw(elsewhere, plain=True)
    assert np.mean(phantom.activity.array != reference.activity.array) < 1e-4


def test_an_oblique_header_tilts_the_head(draw, parcellated, reference):
    turn = Rotation.from_euler("z", 20, degrees=True).as_matrix()
    phantom = draw(moved(parcellated, from_matvec(turn)), plain=True)
    expected = ndimage.rotate(reference.activity.array, 20, reshape=False, order=1)
    assert np.corrcoef(expected.ravel(), phantom.activity.array.ravel())[0, 1] > 0.98


def test_a_brain_alone_gets_a_skull_and_scalp(draw, parcellated, reference):
    brain = parcellated.with_array(np.where(np.isin(parcellated.array, [24, 507, 515]), 0, parcellated.array))
    phantom = draw(brain, plain=True)
    attenuation = phantom.attenuation.array
    assert phantom.mask.array.sum() == pytest.approx(reference.mask.array.sum(), rel=0.01)
    assert dice(attenuation > 0, reference.attenuation.array > 0) > 0.9
    assert (attenuation > 0.012).sum() == pytest.approx((reference.attenuation.array > 0.012).sum(), rel=0.5)
    assert attenuation[ndimage.binary_dilation(phantom.mask.array, iterations=2)].min() > 0.002


def test_a_head_cut_below_the_brain_gets_a_neck_of_soft_tissue(draw, label_map):
    array = label_map.array.copy()
    array[:, :, :75] = 0
    phantom = draw(label_map.with_array(array), plain=True)
    lowest = phantom.activity.array[:, :, 0]
    assert np.count_nonzero(lowest) * 3**2 > 8000
    assert lowest.max() == pytest.approx(0.9)


def test_a_pet_image_gives_the_activity_outline_mask_and_regions(draw, pet, reference):
    phantom = draw(pet, plain=True)
    assert phantom.draws["anatomy"]["kind"] == "activity"
    inside = reference.mask.array
    assert phantom.activity.array[inside].mean() == pytest.approx(pet.array[inside].mean(), rel=0.03)
    assert np.corrcoef(phantom.activity.array[inside], pet.array[inside])[0, 1] > 0.85
    assert dice(phantom.mask.array, inside) > 0.87
    assert dice(phantom.attenuation.array > 0.005, reference.attenuation.array > 0.005) > 0.92
    assert (phantom.attenuation.array > 0.014).sum() * pet.grid.voxel_ml > 150
    for region in both_sides("putamen", "thalamus"):
        assert dice(phantom.regions.array == region, reference.regions.array == region) > 0.65


def test_a_pet_image_in_any_unit_and_type_gives_the_same_phantom(draw, pet):
    small = Volume(pet.array * np.float32(1e-4), pet.grid, UNKNOWN_UNIT)
    whole = Volume(np.rint(pet.array * 2000), pet.grid, "Bq/mL").oriented_like(TURNED)
    a, b = (draw(image, plain=True) for image in (small, whole))
    assert a.activity.unit == SUV
    assert 4 < a.activity.array[a.mask.array].mean() < 6
    assert np.abs(a.activity.array - b.activity.array)[a.mask.array].mean() < 0.03


def test_a_pet_image_masked_with_nan_gets_a_scalp_and_lesions(draw, pet, reference):
    brain = ndimage.binary_closing(reference.mask.array, iterations=4)
    phantom = draw(pet.with_array(np.where(brain, pet.array, np.nan)), uptake={"dementia": "alzheimer"})
    assert np.isfinite(phantom.activity.array).all()
    assert set(np.unique(phantom.lesions.array)) == set(range(-2, 9))
    head, expected = (np.count_nonzero(p.activity.array) for p in (phantom, reference))
    assert head == pytest.approx(expected, rel=0.2)


@pytest.mark.parametrize("peak", [30, 255, 32767])
@pytest.mark.parametrize("repeat", [1, 2])
def test_a_pet_image_of_whole_numbers_is_never_taken_for_labels(pet, peak, repeat):
    array = np.rint(pet.array * peak / pet.array.max()).repeat(repeat, axis=2)
    try:
        kind = recognise(array)
    except InputError as error:
        kind = str(error)
    assert kind == "activity" or (peak < 1000 and "anatomy_kind" in kind)


@pytest.mark.parametrize("step", [1, 2, 3])
def test_labels_are_recognised_on_coarse_voxels(parcellated, label_map, step):
    assert {recognise(volume.array[::step, ::step, ::step]) for volume in (parcellated, label_map)} == {
        "labels"
    }


@pytest.mark.parametrize(
    ("change", "kind", "words"),
    [
        (lambda v: v.with_array(0 * v.array), "auto", "empty"),
        (lambda v: v.with_array(np.nan * v.array), "auto", "empty"),
        (lambda v: v.with_array(np.minimum(v.array, 1)), "auto", "FreeSurfer"),
        (lambda v: v.with_array(np.digitize(v.array, [1, 3, 24]).astype("f4")), "auto", "FreeSurfer"),
        (lambda v: v.with_array(np.minimum(v.array, 1)), "labels", "lacks cortex"),
        (lambda v: v.with_array(ndimage.uniform_filter(v.array, 2)), "labels", "fractions"),
        (lambda v: v.with_array(ndimage.uniform_filter(v.array, 2)), "auto", "fractions"),
        (lambda v: moved(v, np.diag([1000, 1000, 1000, 1])), "auto", "voxel size"),
        (lambda v: moved(v, np.diag([0.001, 0.001, 0.001, 1])), "auto", "voxel size"),
        (lambda v: moved(v, np.diag([1, -1, -1, 1])), "auto", "orientation"),
        (lambda v: moved(v, np.diag([1, -1, 1, 1])), "auto", "orientation"),
        (lambda v: moved(v, np.diag([-1, 1, 1, 1])), "auto", "left"),
    ],
)
def test_a_bad_label_map_is_refused(label_map, change, kind, words):
    with pytest.raises(InputError, match=words):
        prepared(change(label_map), kind)


@pytest.mark.parametrize(
    ("shape", "voxel_mm"),
    [((60, 60, 60), 4), ((28, 28, 28), 4), ((64, 64, 1), 4), ((1, 1, 1), 1), ((9, 9, 9), 1e4)],
)
def test_an_image_without_a_brain_is_refused(shape, voxel_mm):
    noise = np.random.default_rng(0).uniform(1, 2, shape).astype(np.float32)
    with pytest.raises(InputError, match="voxel size"):
        prepared(Volume(noise, Grid.centred(shape, (voxel_mm,) * 3)))


@pytest.mark.parametrize("name", ["head_01", "head_03"])
def test_real_heads_keep_their_tissues_and_get_every_region(reference_data, name):
    volume = read_image(reference_data / "heads" / "train" / f"{name}.nii.gz")
    counts = region_counts(prepared(volume).labels)
    assert counts.all()
    assert counts[:34].sum() == (volume.array == 3).sum()
    assert counts[PER_SIDE : PER_SIDE + 34].sum() == (volume.array == 42).sum()
    assert counts[both_sides("putamen")[1] - 1] == (volume.array == 51).sum()


def test_the_brain_found_in_a_real_pet_image_matches_its_published_mask(reference_data):
    image = read_image(reference_data / "fdg_templates" / "CN_PET_TEMPLATE.nii.gz")
    published = read_image(reference_data / "fdg_templates" / "CN_PET_TEMPLATE_MASK.nii.gz")
    head = prepared(image)
    to_head = np.linalg.inv(head.affine) @ published.grid.affine
    labels = ndimage.affine_transform(head.labels, to_head, output_shape=published.grid.shape, order=0)
    assert dice(tissues.IS_BRAIN[labels], published.array > 0) > 0.88


def test_a_real_body_scan_is_refused(reference_data):
    with pytest.raises(InputError, match="brain"):
        prepared(read_image(reference_data / "fdg_sarcoma" / "STS_001" / "PET_image.nii.gz"))
