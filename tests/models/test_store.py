import json

import pytest
import torch
from safetensors import safe_open
from safetensors.torch import load_file, save_file

from deeptof.core.errors import InputError
from deeptof.models import store
from deeptof.models.store import bundled_models, load_model, save_model
from tests.training.synthetic import random_model, random_sinogram_model


@pytest.fixture
def folder(tmp_path):
    save_model(random_model(), tmp_path / "model")
    return tmp_path / "model"


def test_a_model_comes_back_as_it_was_saved(folder):
    saved, loaded = random_model(), load_model(folder)
    assert sorted(path.name for path in folder.iterdir()) == ["model.json", "model.safetensors"]
    assert loaded.card == saved.card
    torch.testing.assert_close(loaded.network.state_dict(), saved.network.state_dict(), rtol=0, atol=0)


def test_weights_in_half_precision_are_read(folder):
    weights = load_file(folder / "model.safetensors")
    save_file({name: tensor.half() for name, tensor in weights.items()}, folder / "model.safetensors")
    torch.testing.assert_close(dict(load_model(folder).network.state_dict()), weights, rtol=1e-3, atol=1e-6)


def test_a_card_that_claims_enormous_networks_is_refused_before_they_are_made(
    tiny_scanner, tmp_path, monkeypatch
):
    save_model(random_sinogram_model(tiny_scanner), tmp_path)
    card = json.loads((tmp_path / "model.json").read_text())
    card["architecture"] = {"name": "resnet2d", "width": 128, "depth": 12}
    (tmp_path / "model.json").write_text(json.dumps(card))
    devices = set()
    monkeypatch.setattr(
        torch.nn.Conv2d, "reset_parameters", lambda conv: devices.add(conv.weight.device.type)
    )
    with pytest.raises(InputError, match="does not fit"):
        store.load_sinogram_model(tmp_path)
    assert devices == {"meta"}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"format_version": 2}, "upgrade deeptof"),
        ({"format_version": None}, "not a deeptof model"),
        ({"architecture": {"name": "os.system"}}, "architecture"),
        ({"architecture": {"name": "compact", "width": 10**9}}, "width"),
        ({"architecture": {"name": "compact", "width": 16}}, "does not fit"),
        ({"architecture": {"name": "compact", "width": 4, "depth": 1}}, "does not fit"),
        ({"_target_": "os.system"}, "_target_ is not a setting"),
        ({"voxel_mm": [1e-6, 2, 2]}, "voxel_mm"),
        ({"normalisation": {"scale": "cohort_max"}}, "cohort_max_suv is missing"),
    ],
)
def test_a_wrong_card_is_refused(folder, change, message):
    card = folder / "model.json"
    card.write_text(json.dumps(json.loads(card.read_text()) | change))
    with pytest.raises(InputError, match=message):
        load_model(folder)


@pytest.mark.parametrize("name", ["model.json", "model.safetensors"])
@pytest.mark.parametrize("kept", [None, 0, 0.5])
def test_a_missing_or_cut_file_is_named(folder, name, kept):
    content = (folder / name).read_bytes()
    (folder / name).unlink()
    if kept is not None:
        (folder / name).write_bytes(content[: int(kept * len(content))])
    with pytest.raises(InputError, match=name):
        load_model(folder)


@pytest.mark.parametrize("place", [-4, -4000])
def test_one_flipped_bit_in_the_weights_is_found(folder, place):
    content = bytearray((folder / "model.safetensors").read_bytes())
    content[place] ^= 1
    (folder / "model.safetensors").write_bytes(content)
    with pytest.raises(InputError, match=r"model\.safetensors is damaged .*checksum"):
        load_model(folder)


@pytest.mark.parametrize("name", ["image", "sinogram"])
def test_the_bundled_weights_have_a_checksum(name):
    with safe_open(bundled_models()[name] / "model.safetensors", "pt") as file:
        assert len(file.metadata()["data_sha256"]) == 64


def test_weights_that_are_not_finite_are_refused(folder):
    weights = load_file(folder / "model.safetensors")
    save_file(weights | {"head.bias": torch.full((8,), torch.nan)}, folder / "model.safetensors")
    with pytest.raises(InputError, match="not finite"):
        load_model(folder)


def test_a_run_folder_points_to_its_model(folder):
    with pytest.raises(InputError, match="did you mean"):
        load_model(folder.parent)


def test_saving_never_removes_a_users_file(folder):
    with pytest.raises(InputError, match="--overwrite"):
        save_model(random_model(), folder)
    (folder / "notes.txt").write_text("mine")
    with pytest.raises(InputError, match="not a model's"):
        save_model(random_model(), folder, overwrite=True)
    assert (folder / "notes.txt").read_text() == "mine"


def test_bundled_models_are_found_by_folder_name(folder, monkeypatch):
    monkeypatch.setattr(store, "BUNDLED", folder.parent)
    assert bundled_models() == {"model": folder}
