import numpy as np
import pytest

from deeptof.cli.config import load_scanner


@pytest.mark.parametrize(
    ("name", "shape", "sizes", "crystals", "rings"),
    [
        ("mct", (168, 400, 13, 621), [109, 97, 75, 53, 31], 624, 52),
        ("mmr", (252, 344, 1, 837), [127, 115, 93, 71, 49, 27], 448, 64),
        ("vision600", (50, 520, 33, 815), [159, 139, 101, 63, 25], 760, 80),
        ("discovery690", (288, 381, 11, 553), list(range(47, 0, -4)), 576, 24),
    ],
)
def test_shipped_scanners_have_their_published_layout(name, shape, sizes, crystals, rings):
    scanner = load_scanner(name)
    assert scanner.sinogram_shape == shape
    assert [len(segment.slices) for segment in scanner.segments[::2]] == sizes
    all_pairs = scanner.crystals_per_ring / 2 * scanner.radial_bins
    assert scanner.crystal_pairs().sum() / all_pairs == pytest.approx(
        (crystals / scanner.crystals_per_ring) ** 2, rel=2e-3
    )
    assert (
        scanner.model_copy(update={"max_ring_difference": scanner.rings - 1}).ring_pairs().sum() == rings**2
    )


def test_the_mct_s_lines():
    scanner = load_scanner("mct")
    np.testing.assert_allclose(scanner.radial_offsets_mm, 428 * np.sin(np.arange(-200, 200) * np.pi / 672))
    assert scanner.view_angles[0] == pytest.approx(np.pi / 672)
    assert [segment.slices.start for segment in scanner.segments[::2]] == [0, 6, 17, 28, 39]
    assert set(scanner.model_copy(update={"ring_gap_every": None}).ring_pairs()[10:99]) == {5, 6}
    assert str(scanner.image_grid()) == "200 x 200 x 109 at 2.036 x 2.036 x 2.027 mm"


def test_a_twin_s_bins_cover_the_image():
    twin = load_scanner("mmr").tof_twin(210)
    assert twin.tof_bins % 2 == 1
    assert twin.timing.edges_mm[-1] > 172 * 2.086 / 2 + 2 * twin.timing.sigma_mm
