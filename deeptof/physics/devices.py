"""Choosing where to project."""

import torch

from deeptof.core.errors import InputError
from deeptof.core.scanner import Scanner
from deeptof.core.volume import Grid
from deeptof.physics.cpu import CpuProjector
from deeptof.physics.geometry import Support
from deeptof.physics.gpu import TorchProjector
from deeptof.physics.projector import Projector
from deeptof.physics.settings import Device


def make_projector(
    scanner: Scanner,
    grid: Grid,
    blur_mm: float = 0.0,
    support: Support | None = None,
    device: Device = "auto",
) -> Projector:
    if device == "cuda" and not torch.cuda.is_available():
        raise InputError("device=cuda, but torch finds no GPU; use device=auto")
    if device == "torch-cpu":
        return TorchProjector(scanner, grid, blur_mm, support)
    if device != "cpu" and torch.cuda.is_available():
        return TorchProjector(scanner, grid, blur_mm, support, "cuda")
    return CpuProjector(scanner, grid, blur_mm, support)
