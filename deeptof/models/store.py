"""Model folders: `model.json` and `model.safetensors`. Loading one never runs code from it."""

import hashlib
import json
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from deeptof.core.errors import InputError
from deeptof.core.formats import MODEL
from deeptof.core.output import staged
from deeptof.core.validation import parse
from deeptof.models.card import ModelCard, SinogramCard

if TYPE_CHECKING:
    from torch import Tensor, nn

    from deeptof.models.generators import Generator
    from deeptof.models.planes import SinogramNetworks

CARD_FILE = "model.json"
WEIGHTS_FILE = "model.safetensors"
BUNDLED = Path(__file__).parent / "bundled"

MAX_CARD_BYTES = 16_000_000
_MAX_HEADER_BYTES = 1_000_000
_CHECKSUM_KEY = "data_sha256"


@dataclass(frozen=True)
class Model:
    card: ModelCard
    network: "Generator"


@dataclass(frozen=True)
class SinogramModel:
    card: SinogramCard
    network: "SinogramNetworks"

    @property
    def estimator(self) -> Model | None:
        card, network = self.card.estimator, self.network.estimator
        return Model(card, network) if card and network else None


ModelT = TypeVar("ModelT", Model, SinogramModel)


def new_model(card: ModelCard) -> Model:
    """An untrained model, which returns its input."""
    from deeptof.models.generators import build_generator

    return Model(card, build_generator(card.architecture).eval())


def new_sinogram_model(card: SinogramCard) -> SinogramModel:
    """An untrained model, whose networks change nothing."""
    from deeptof.models.planes import SinogramNetworks

    return SinogramModel(card, SinogramNetworks(card).eval())


def bundled_models() -> dict[str, Path]:
    """The folders of the models that ship with deeptof, by name."""
    return {card.parent.name: card.parent for card in sorted(BUNDLED.glob(f"*/{CARD_FILE}"))}


def find_model(name: Path) -> Path:
    """The folder itself if it exists, else the bundled model of that name."""
    return name if name.exists() else bundled_models().get(str(name), name)


def read_any_card(folder: Path) -> ModelCard | SinogramCard:
    """A model's description, without importing torch."""
    path = folder / CARD_FILE
    if not path.is_file():
        inner = folder / "model"
        remedy = f"did you mean {inner}?" if (inner / CARD_FILE).is_file() else "name a model folder"
        raise InputError(f"{folder} holds no {CARD_FILE}; {remedy}")
    if path.stat().st_size > MAX_CARD_BYTES:
        raise InputError(f"{path} is over {MAX_CARD_BYTES // 10**6} MB, so it is not a model's description")
    data = MODEL.read(path, "copy the model again")
    if data.get("space") == "sinogram":
        return parse(SinogramCard, data, path)
    return parse(ModelCard, data, path)


def read_card(folder: Path) -> ModelCard:
    card = read_any_card(folder)
    if isinstance(card, SinogramCard):
        raise InputError(f"{folder} is a model for sinograms, not for images; name an image model")
    return card


def read_sinogram_card(folder: Path) -> SinogramCard:
    card = read_any_card(folder)
    if isinstance(card, ModelCard):
        raise InputError(
            f"{folder} is a model for images, not for sinograms; name a sinogram model, "
            "or run `deeptof reconstruct` first"
        )
    return card


def load_model(folder: Path) -> Model:
    """Read an image model onto the CPU."""
    return _load(folder, partial(new_model, read_card(folder)))


def load_sinogram_model(folder: Path) -> SinogramModel:
    return _load(folder, partial(new_sinogram_model, read_sinogram_card(folder)))


def _load(folder: Path, build: Callable[[], ModelT]) -> ModelT:
    weights = _fitting_weights(folder, lambda: build().network)
    model = build()
    model.network.load_state_dict(weights)
    return model


def load_bin(model: SinogramModel, name: str, folder: Path) -> None:
    """Fill one bin's network from a folder that holds the weights of that bin alone."""
    part = model.network.only(name)
    part.load_state_dict(_fitting_weights(folder, lambda: part))


def load_any_model(folder: Path) -> Model | SinogramModel:
    return (load_model if read_any_card(folder).space == "image" else load_sinogram_model)(folder)


def weights_digest(folder: Path) -> str:
    return hashlib.sha256((folder / WEIGHTS_FILE).read_bytes()).hexdigest()


def read_weights(folder: Path) -> dict[str, "Tensor"]:
    from safetensors import SafetensorError
    from safetensors.torch import load

    path = folder / WEIGHTS_FILE
    try:
        weights = load(content := path.read_bytes())
    except (SafetensorError, KeyError) as error:
        raise InputError(f"{path} is damaged ({error}); copy the model again") from None
    # Weights that another program has saved have no checksum.
    stated, actual = _checksums(content)
    if stated not in (None, actual):
        raise InputError(f"{path} is damaged (its weights fail their checksum); copy the model again")
    if not all(tensor.is_floating_point() and tensor.float().isfinite().all() for tensor in weights.values()):
        raise InputError(f"{path} holds weights that are not finite floats; copy or train the model again")
    return weights


def _checksums(content: bytes) -> tuple[str | None, str]:
    """The checksum in a safetensors file's header, and that of the data after it."""
    start = 8 + int.from_bytes(content[:8], "little")
    metadata = json.loads(content[8:start]).get("__metadata__") or {}
    return metadata.get(_CHECKSUM_KEY), hashlib.sha256(content[start:]).hexdigest()


def _fitting_weights(folder: Path, build: Callable[[], "nn.Module"]) -> dict[str, "Tensor"]:
    """A folder's weights, if they are those of the network that `build` makes."""
    import torch

    path = folder / WEIGHTS_FILE
    if not path.is_file():
        raise InputError(f"{folder} holds no {WEIGHTS_FILE}; copy the whole model folder")
    # A card can claim networks of any size, so they get no memory until the weights bear it out.
    with torch.device("meta"):
        expected = build().state_dict()
    misfit = InputError(f"{path} does not fit the architecture in {CARD_FILE}; copy both from one model")
    if path.stat().st_size > sum(tensor.nbytes for tensor in expected.values()) + _MAX_HEADER_BYTES:
        raise misfit
    weights = read_weights(folder)
    if missing := sorted(_bins(expected) - _bins(weights), key=int):
        raise InputError(
            f"{path} lacks the network of TOF bin{'s' * (len(missing) > 1)} {', '.join(missing)}; "
            "finish the training, and use the run's own model folder"
        )
    if weights.keys() != expected.keys() or any(weights[key].shape != expected[key].shape for key in weights):
        raise misfit
    return weights


def _bins(names: Iterable[str]) -> set[str]:
    return {name.split(".")[1] for name in names if name.startswith("bins.")}


def save_model(model: Model | SinogramModel, folder: Path, overwrite: bool = False) -> None:
    """Write a model folder. Only a folder of a model's two files is replaced."""
    from safetensors.torch import save

    if folder.is_dir() and {path.name for path in folder.iterdir()} - {CARD_FILE, WEIGHTS_FILE}:
        raise InputError(f"{folder} holds files that are not a model's; move them or choose another folder")
    weights = {name: tensor.cpu().contiguous() for name, tensor in model.network.state_dict().items()}
    _, checksum = _checksums(save(weights))
    with staged(folder, overwrite) as draft:
        draft.mkdir()
        (draft / WEIGHTS_FILE).write_bytes(save(weights, {_CHECKSUM_KEY: checksum}))
        (draft / CARD_FILE).write_text(model.card.model_dump_json(indent=2) + "\n", encoding="utf-8")
