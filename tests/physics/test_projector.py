import numba
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage, special

from deeptof.cli.config import load_scanner
from deeptof.core.scanner import Scanner, Timing
from deeptof.physics.devices import make_projector
from deeptof.physics.geometry import Disc, gaussian_taps
from scripts.peers.parallelproj import Parallelproj, rays
from tests.physics.objects import SMALL, cylinder

DEVICES = [
    "cpu",
    "torch-cpu",
    pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")),
]


def random(*shape, seed=0):
    return torch.rand(*shape, generator=torch.Generator().manual_seed(seed))


def error(ours, theirs):
    ours, theirs = (torch.as_tensor(each).cpu().double() for each in (ours, theirs))
    return float((ours - theirs).norm() / theirs.norm())


def forward(projector, image, views):
    return projector.forward(image.to(projector.device), views).cpu()


def back(projector, sinogram, views):
    return projector.back(sinogram.to(projector.device), views).cpu()


@st.composite
def scanners(draw, least_span=1):
    rings = draw(st.integers(1, 20))
    timings = st.builds(
        Timing, fwhm_ps=st.floats(100, 900), bin_ps=st.floats(80, 600), bins=st.integers(1, 9)
    )
    return Scanner(
        name="Any",
        face_radius_mm=draw(st.floats(150, 400)),
        depth_mm=5,
        crystals_per_ring=64,
        rings=rings,
        ring_pitch_mm=draw(st.floats(2, 6)),
        radial_bins=draw(st.integers(5, 40)),
        views=draw(st.integers(1, 8)),
        span=draw(st.integers(least_span, 9)),
        max_ring_difference=draw(st.integers(0, rings - 1)),
        view_offset_deg=draw(st.floats(-180, 180)),
        timing=draw(st.none() | timings),
        image_size=draw(st.integers(3, 24)),
        voxel_mm=draw(st.floats(3, 30)),
    )


@pytest.mark.parametrize("device", DEVICES)
@given(
    scanner=scanners(), blur_mm=st.sampled_from([0, 15]), support=st.sampled_from([None, Disc(40, 10, -5)])
)
def test_back_projection_is_the_adjoint(device, scanner, blur_mm, support):
    projector = make_projector(scanner, scanner.image_grid(), blur_mm, support, device)
    views = range(scanner.views)
    image, sinogram = random(projector.grid.shape), random(scanner.sinogram_shape)
    left = torch.vdot(forward(projector, image, views).double().ravel(), sinogram.double().ravel())
    right = torch.vdot(back(projector, sinogram, views).double().ravel(), image.double().ravel())
    assert float(left) == pytest.approx(float(right), rel=1e-5)


@pytest.mark.parametrize("name", ["mct", "mmr", "vision600", "discovery690"])
def test_adjointness_on_real_scanners_with_signed_values(name):
    scanner = load_scanner(name)
    projector, views = make_projector(scanner, scanner.image_grid(), 4.2, device="cpu"), range(3, 50, 40)
    image = random(projector.grid.shape) - 0.5
    projection = projector.forward(image, views)
    sinogram = projection * random(projection.shape)
    left = (projection * sinogram).sum(dtype=torch.float64)
    assert float((projector.back(sinogram, views) * image).sum(dtype=torch.float64)) == pytest.approx(
        float(left), rel=1e-5
    )


def joseph(scanner, grid, image):
    """Every ray traced alone, with SciPy's interpolation."""
    voxel_mm, centre = np.array(grid.voxel_mm), (np.array(grid.shape) - 1) / 2
    sums = []
    for start, end in zip(*rays(scanner, range(scanner.views)).reshape(2, scanner.views, -1, 3), strict=True):
        axis = np.abs(end[0] - start[0])[:2].argmax()
        planes_mm = (np.arange(grid.shape[axis]) - centre[axis]) * voxel_mm[axis]
        along = (planes_mm - start[:, axis, None]) / (end - start)[:, axis, None]
        points = (start[:, None] + along[..., None] * (end - start)[:, None]) / voxel_mm + centre
        values = ndimage.map_coordinates(image, points.transpose(2, 0, 1), order=1, mode="grid-constant")
        step_mm = voxel_mm[axis] * np.linalg.norm(end - start, axis=1) / np.abs(end - start)[:, axis]
        sums.append((values * ((along >= 0) & (along <= 1))).sum(axis=1) * step_mm)
    return np.reshape(sums, scanner.sinogram_shape)


@pytest.mark.parametrize("device", DEVICES)
@given(scanner=scanners(least_span=2))
def test_it_equals_tracing_every_ray_alone(device, scanner):
    # The odd angle keeps lines off the diagonals, where either axis may be stepped along.
    scanner = scanner.model_copy(update={"timing": None, "view_offset_deg": scanner.view_offset_deg + 0.123})
    if scanner.max_ring_difference == 0:
        scanner = scanner.model_copy(update={"rings": 1})
    grid = scanner.image_grid()
    image = random(grid.shape)
    ours = forward(make_projector(scanner, grid, device=device), image, range(scanner.views))
    assert error(ours, joseph(scanner, grid, image.numpy())) < 1e-5


@given(scanner=scanners())
def test_the_gpu_code_agrees_with_the_cpu_code(scanner):
    views, grid = range(scanner.views), scanner.image_grid()
    cpu, gpu = (make_projector(scanner, grid, 9, device=device) for device in ("cpu", "torch-cpu"))
    image, sinogram = random(grid.shape), random(scanner.sinogram_shape)
    assert error(gpu.forward(image, views), cpu.forward(image, views)) < 1e-5
    assert error(gpu.back(sinogram, views), cpu.back(sinogram, views)) < 1e-5


@pytest.mark.parametrize("voxel", [(140, 75, 54), (30, 110, 40), (99, 100, 70)])
@pytest.mark.parametrize(("blur_mm", "ray_tolerance"), [(0, 0.07), (4.2, 0.025)])
def test_a_point_source_has_the_closed_form_tof_profile_in_every_segment(voxel, blur_mm, ray_tolerance):
    scanner = load_scanner("mct")
    grid, views = scanner.image_grid(), range(5, 168, 50)
    image = torch.zeros(grid.shape)
    image[voxel] = 1
    sinogram = make_projector(scanner, grid, blur_mm, device="cpu").forward(image, views).numpy()
    point_mm = (np.array(voxel) - (np.array(grid.shape) - 1) / 2) * grid.voxel_mm

    view, radial, plane = np.nonzero(sinogram.sum(axis=2))
    start, end = rays(scanner, views)[:, view, radial, plane]
    direction = (end - start) / np.linalg.norm(end - start, axis=1, keepdims=True)
    distance_mm = ((point_mm - (start + end) / 2) * direction).sum(axis=1)
    sigma_mm, edges_mm = 530 * 0.1499 / 2.3548, (np.arange(14) - 6.5) * 312 * 0.1499
    profiles = sinogram[view, radial, :, plane]
    expected = np.diff(special.erf((edges_mm - distance_mm[:, None]) / sigma_mm / np.sqrt(2)) / 2)
    expected *= profiles.sum(axis=1, keepdims=True)

    stops = np.cumsum([len(segment.slices) for segment in scanner.segments])
    segment = np.searchsorted(stops, plane, side="right")
    assert len(set(segment)) >= 7
    for each_view, each_segment in set(zip(view, segment, strict=True)):
        chosen = (view == each_view) & (segment == each_segment)
        if plane[chosen].max() < stops[each_segment] - 1 and plane[chosen].min() not in stops:
            assert error(profiles[chosen].sum(axis=0), expected[chosen].sum(axis=0)) < 0.01
    # An oblique ray that grazes the point places it at the nearest knots, so single rays agree less well.
    assert error(profiles, expected) < ray_tolerance


def test_tof_bins_sum_to_non_tof():
    scanner = load_scanner("mct")
    grid, views = scanner.image_grid(), range(7, 168, 70)
    image = random(grid.shape) * torch.from_numpy(cylinder(grid, 170))

    def project(scanner):
        return make_projector(scanner, grid, device="cpu").forward(image, views)

    assert error(project(scanner).sum(2, keepdim=True), project(scanner.with_timing(None))) < 1e-5
    gated = project(scanner.gated(7))
    assert error(gated, project(scanner)[:, :, 3:10]) < 1e-6
    assert error(gated.sum(2, keepdim=True), project(scanner.gated(7).tof_summed())) < 1e-5


def test_a_cylinder_projects_to_its_chords():
    scanner = load_scanner("mct").with_timing(None)
    grid = scanner.image_grid()
    image = torch.from_numpy(cylinder(grid, 100)).float()
    sinogram = make_projector(scanner, grid, device="cpu").forward(image, range(0, 168, 30))
    inside = np.abs(scanner.radial_offsets_mm) < 90
    chords_mm = 2 * np.sqrt(100**2 - scanner.radial_offsets_mm[inside] ** 2)
    assert error(sinogram[:, inside, 0, 54], np.tile(chords_mm, (6, 1))) < 0.01
    oblique = np.hypot(1, 44 * 4.054 / 856)
    assert float((sinogram[:, 200, 0, -16] / sinogram[:, 200, 0, 54]).mean()) == pytest.approx(
        oblique, rel=1e-4
    )


@pytest.mark.parametrize("device", DEVICES)
def test_a_support_changes_nothing_for_an_object_inside_it(device):
    grid, views = SMALL.image_grid(), range(SMALL.views)
    image = random(grid.shape) * torch.from_numpy(cylinder(grid, 50, -40, 30))
    whole, cropped = (
        make_projector(SMALL, grid, 12, support, device) for support in (None, Disc(50, 40, -30))
    )
    assert cropped.walks.steps.sum() < whole.walks.steps.sum() / 2
    assert error(forward(cropped, image, views), forward(whole, image, views)) < 1e-6


@pytest.mark.parametrize("device", DEVICES)
def test_blur_equals_scipy(device):
    projector = make_projector(SMALL, SMALL.image_grid(), device=device)
    image = random(projector.grid.shape)
    ours = projector.blur(image.to(projector.device), gaussian_taps(14, projector.grid))
    assert (
        error(ours, ndimage.gaussian_filter(image.numpy(), 14 / 2.35482 / 5, mode="constant", truncate=3))
        < 1e-5
    )


def test_the_number_of_threads_changes_no_bit():
    sinogram, results, usual = random(SMALL.sinogram_shape), [], numba.get_num_threads()
    for threads in (1, usual):
        numba.set_num_threads(threads)
        results.append(
            make_projector(SMALL, SMALL.image_grid(), device="cpu").back(sinogram, range(SMALL.views))
        )
    assert torch.equal(*results)


def test_wrong_shapes_and_views_are_stopped():
    projector = make_projector(SMALL, SMALL.image_grid(), device="cpu")
    with pytest.raises(ValueError, match="shape"):
        projector.forward(torch.zeros(3, 3, 3), range(1))
    with pytest.raises(ValueError, match="views"):
        projector.forward(torch.zeros(projector.grid.shape), range(47, 49))


@pytest.mark.parametrize(("tof", "tolerance"), [(False, 1e-4), (True, 0.015)])
def test_it_agrees_with_libparallelproj(parallelproj_prefix, tof, tolerance):
    scanner = load_scanner("mct") if tof else load_scanner("mct").with_timing(None)
    grid, views = scanner.image_grid(100, 2.036), range(30, 31)
    ours, theirs = (
        make_projector(scanner, grid, device="cpu"),
        Parallelproj(parallelproj_prefix, scanner, grid, views),
    )
    image, sinogram = random(grid.shape), random(1, *scanner.sinogram_shape[1:])
    assert error(ours.forward(image, views).mT, theirs.forward(image.numpy())) < tolerance
    assert error(ours.back(sinogram, views), theirs.back(sinogram.mT.contiguous().numpy())) < tolerance
