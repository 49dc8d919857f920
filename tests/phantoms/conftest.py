import numpy as np
import pytest

from deeptof.core.volume import Grid, Volume
from deeptof.phantoms.generated import generated_anatomy
from deeptof.phantoms.head import make_phantom
from deeptof.phantoms.settings import PhantomSettings


@pytest.fixture(scope="session")
def head():
    return generated_anatomy(np.random.default_rng(7))[0]


@pytest.fixture(scope="session")
def parcellated(head):
    """The generated head in FreeSurfer's numbers, with the parcels of an aparc+aseg."""
    parcels = [1, 2, 3, *range(5, 36)]
    left = [*(1000 + n for n in parcels), 10, 11, 12, 13, 26, 17, 18]
    right = [*(2000 + n for n in parcels), 49, 50, 51, 52, 58, 53, 54]
    numbers = np.array([0, *left, *right, 16, 4, 2, 8, 7, 28, 24, 515, 507], np.float32)
    return Volume(numbers[head.labels], Grid(head.labels.shape, head.affine))


@pytest.fixture(scope="session")
def label_map(parcellated):
    """The same without parcels."""
    array = parcellated.array
    return parcellated.with_array(np.where(array > 2000, 42, np.where(array > 1000, 3, array)))


@pytest.fixture(scope="session")
def draw():
    """A phantom from settings as dicts; `plain` turns off lesions, the field and the random pose."""

    def phantom(anatomy=None, seed=0, voxel_mm=3.0, grid=None, plain=False, **settings):
        if plain:
            off = {
                "lesions": {"hot_count": 0, "cold_count": 0},
                "uptake": {"field_sd": 0},
                "pose": {"rotation_sd_deg": 0, "shift_sd_mm": 0},
            }
            settings |= {group: values | settings.get(group, {}) for group, values in off.items()}
        grid = grid or Grid.centred(tuple(int(mm / voxel_mm) for mm in (240, 288, 240)), (voxel_mm,) * 3)
        return make_phantom(PhantomSettings(**settings), grid, np.random.default_rng(seed), anatomy)

    return phantom
