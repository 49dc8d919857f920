"""Discriminators. Each scores patches of a (batch, 1, x, y, z) image from 0 (generated) to 1 (real)."""

from typing import Literal

import torch
from pydantic import Field
from torch import Tensor, nn

from deeptof.core.validation import Settings
from deeptof.models.filters import binomial
from deeptof.models.generators import CompactGenerator, as_slices, space_to_depth


class DiscriminatorSettings(Settings):
    name: Literal["compact", "paper"]
    width: int = Field(ge=2, le=128)


class CompactDiscriminator(nn.Module):
    """Three 3D convolutions on the image and its detail, which is where TOF and non-TOF differ."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.layers = nn.Sequential(
            nn.Conv3d(16, width, 3, stride=2, padding=1),
            nn.LeakyReLU(0.2, inplace=True),
            nn.Conv3d(width, 2 * width, 3, stride=2, padding=1),
            nn.LeakyReLU(0.2, inplace=True),
            nn.Conv3d(2 * width, 1, 3, padding=1),
        )

    def forward(self, image: Tensor) -> Tensor:
        with torch.autocast(image.device.type, enabled=False):
            detail = CompactGenerator.DETAIL_GAIN * (image - binomial(image))
        return self.layers(space_to_depth(torch.cat([detail, image], 1))).float().sigmoid()


class PaperDiscriminator(nn.Module):
    """Nine convolutions on each axial slice: eight with batch norm, the last with a sigmoid."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.layers = nn.Sequential()
        channels = 1
        for index in range(8):
            wider = width * 2 ** (index // 2)
            self.layers.append(nn.Conv2d(channels, wider, 3, stride=1 + index % 2, padding=1, bias=False))
            # A discriminator runs only in training, so running statistics would never be read.
            self.layers.append(nn.BatchNorm2d(wider, track_running_stats=False))
            self.layers.append(nn.LeakyReLU(0.2, inplace=True))
            channels = wider
        self.layers.append(nn.Conv2d(channels, 1, 3, padding=1))

    def forward(self, image: Tensor) -> Tensor:
        return self.layers(as_slices(image)).float().sigmoid()


def build_discriminator(settings: DiscriminatorSettings) -> nn.Module:
    return (CompactDiscriminator if settings.name == "compact" else PaperDiscriminator)(settings.width)
