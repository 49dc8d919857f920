"""Running an image model on one volume."""

import itertools
import math
from collections.abc import Iterator, Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from deeptof.core.errors import InputError
from deeptof.core.volume import Volume
from deeptof.models.card import Normalisation
from deeptof.models.context import Context
from deeptof.models.generators import Generator
from deeptof.models.preparation import network_scale, prepare
from deeptof.models.store import Model

TILE_BYTES = 700_000_000


def torch_device(device: str | None) -> str:
    """Where networks run, given a torch device or the projector's. The default is a GPU if there is one."""
    if device is None or device == "auto":
        return "cuda" if torch.cuda.is_available() else "cpu"
    return device.removeprefix("torch-")


def predict_volume(
    model: Model, volume: Volume, device: str | None = None, tile_voxels: int | None = None
) -> Volume:
    """The synthetic TOF image of a finite volume, on its grid and in its unit.

    Only the residual is resampled, and it is added only in the head's box, to voxels that are not exactly
    zero. `device` defaults to a GPU where there is one; `tile_voxels` bounds what the network sees at once.
    """
    card = model.card
    prepared = prepare(volume, card.voxel_mm, card.normalisation.slice_voxels)
    scale = network_scale(card.normalisation, prepared.level, volume.unit)
    network = model.network.to(torch_device(device))
    residual = predict_residual(
        network, prepared.image * scale, prepared.context, card.normalisation, tile_voxels
    )
    if not residual.isfinite().all():
        raise InputError("the model's output is not finite; check the image's values and the model")
    result = volume.with_array(volume.array.astype(np.float32))
    # The RAS volume is a view, so this writes into the result in its own axis order.
    head = result.to_ras().array[prepared.window.box]
    change = prepared.window.give_back(residual) * np.float32(prepared.level / scale)
    head += bounded_residual(head, change, card.normalisation)
    return result


def bounded_residual(image: NDArray, residual: NDArray, normalisation: Normalisation) -> NDArray:
    """`residual` without what would fill a masked background.

    Where the model bounds the total activity, also without what would pass that bound or give negative
    values to a study that has none.
    """
    residual = np.where(image == 0, 0, residual)
    if normalisation.max_total_change is None:
        return residual
    if image.min() >= 0:
        residual = np.maximum(residual, -image)
    total, change = float(image.sum(dtype=np.float64)), float(residual.sum(dtype=np.float64))
    if min(total, total + change) <= 0:
        return residual
    excess = math.copysign(max(abs(change) / total - normalisation.max_total_change, 0), change)
    return residual - excess / (1 + change / total) * (image + residual)


@torch.inference_mode()
def predict_residual(
    network: Generator,
    image: Tensor,
    context: Context,
    normalisation: Normalisation,
    tile_voxels: int | None = None,
) -> Tensor:
    """The network's residual for a prepared (x, y, z) image, in float32 on the CPU.

    Tiles overlap by the network's whole reach, so they give the same result as a single pass.
    """
    passes = []
    for shift in network.shifts:
        moved, maps = (functional.pad(array, (shift, 0) * 3) for array in (image, context.maps))
        width = normalisation.slice_voxels or 0
        residual = _one_pass(network, moved, Context(maps, context.descriptors), width, tile_voxels)
        passes.append(residual[shift:, shift:, shift:])
    return torch.stack(passes).mean(0)


def _one_pass(
    network: Generator, image: Tensor, context: Context, width: int, tile_voxels: int | None
) -> Tensor:
    device = next(network.parameters()).device
    x, y, z = image.shape
    shape = list(map(_round_up, (max(x, width), max(y, width), z), network.multiple))
    padding = (0, shape[2] - z, 0, shape[1] - y, 0, shape[0] - x)
    image, maps = functional.pad(image, padding), functional.pad(context.maps, padding)
    descriptors = context.descriptors[None].to(device)
    residual = torch.empty(shape)
    for outer, inner in _tiles(shape, network, tile_voxels or TILE_BYTES // network.bytes_per_voxel):
        tile_context = Context(maps[None, :, *outer].to(device), descriptors)
        tile = network.residual(image[None, None, *outer].to(device), tile_context)
        residual[outer][inner] = tile[0, 0][inner].cpu()
    return residual[:x, :y, :z]


def _tiles(
    shape: Sequence[int], network: Generator, tile_voxels: int
) -> Iterator[tuple[tuple[slice, ...], tuple[slice, ...]]]:
    """Each tile's place in the volume, and the part of the tile that is kept."""
    halos = [
        length if reach is None else _round_up(reach, multiple)
        for length, reach, multiple in zip(shape, network.reach, network.multiple, strict=True)
    ]
    cores = list(shape)
    while math.prod(map(min, shape, np.add(cores, 2 * np.array(halos)))) > tile_voxels:
        # A core much smaller than its halo would cost time and save little memory.
        divisible = [axis for axis in range(3) if cores[axis] > max(halos[axis], network.multiple[axis])]
        if not divisible:
            break
        axis = max(divisible, key=cores.__getitem__)
        cores[axis] = _round_up(math.ceil(cores[axis] / 2), network.multiple[axis])
    for corner in itertools.product(*map(range, (0, 0, 0), shape, cores)):
        outer, inner = [], []
        for start, core, halo in zip(corner, cores, halos, strict=True):
            first = max(start - halo, 0)
            outer.append(slice(first, start + core + halo))
            inner.append(slice(start - first, start - first + core))
        yield tuple(outer), tuple(inner)


def _round_up(length: int, multiple: int) -> int:
    return -(-length // multiple) * multiple
