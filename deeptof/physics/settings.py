"""What users can set about acquisition and reconstruction."""

from typing import Annotated, Literal

from pydantic import Field

from deeptof.core.errors import InputError
from deeptof.core.scanner import MAX_IMAGE_SIZE, Scanner
from deeptof.core.validation import Settings
from deeptof.core.volume import Grid

Device = Literal["auto", "cpu", "cuda", "torch-cpu"]
"""`auto` is a GPU if there is one. `torch-cpu` runs the GPU's code on the CPU, to test it."""

MAX_SENSITIVITY_VALUES = 2**31


class AcquisitionSettings(Settings):
    trues: float = Field(default=1e8, ge=1e3, le=1e12, description="in the kept TOF bins; unused with a dose")
    dose_mbq: float | None = Field(default=None, ge=0.1, le=1e4)
    duration_s: float = Field(default=1200, ge=0.1, le=1e5)
    uptake_s: float = Field(default=2400, ge=0, le=3e4)
    weight_kg: float = Field(default=75, ge=1, le=400)
    scatters_per_true: float = Field(default=0.35, ge=0, le=10, description="in the kept TOF bins")
    randoms_per_true: float = Field(default=0.25, ge=0, le=10, description="over all TOF bins, kept or not")
    tof_bins: Literal["gated", "all"] | Annotated[int, Field(ge=1)] = "gated"
    blur_mm: float = Field(default=4.5, ge=0, le=20)
    subdivide: int = Field(default=1, ge=1, le=4, description="emit from a grid this much finer in x and y")
    # Errors in the corrections that the reconstruction is given.
    attenuation_shift_mm: float = Field(default=0, ge=0, le=50)
    attenuation_scale: float = Field(default=1, ge=0, le=3)
    scatter_scale: float = Field(default=1, ge=0, le=3)

    def kept_scanner(self, scanner: Scanner) -> Scanner:
        """The scanner with only the TOF bins that are kept."""
        if self.dose_mbq and not scanner.sensitivity_cps_per_kbq:
            raise InputError(f"counts from a dose need the {scanner.name}'s sensitivity_cps_per_kbq; set it")
        bins = {"gated": scanner.gated_bins, "all": None}.get(str(self.tof_bins), self.tof_bins)
        if not isinstance(bins, int):
            return scanner
        if bins > scanner.tof_bins or (scanner.tof_bins - bins) % 2:
            raise InputError(
                f"{bins} central bins cannot be kept of the {scanner.name}'s {scanner.tof_bins}; "
                "set acquisition.tof_bins to `all` or to a number that drops as many on each side"
            )
        return scanner.gated(bins)


class ReconstructionSettings(Settings):
    algorithm: Literal["osem", "map"] = "osem"
    iterations: int = Field(default=5, ge=1, le=100_000)
    subsets: int | None = Field(default=None, ge=1, description="by default the scanner's")
    psf_mm: float = Field(default=4.2, ge=0, le=20)
    filter_mm: float = Field(default=2.0, ge=0, le=30)
    beta: float = Field(default=0.03, gt=0, le=1e3, description="the strength of MAP's prior, without unit")
    size: int | None = Field(
        default=None, ge=2, le=MAX_IMAGE_SIZE, description="by default the scanner's field"
    )
    voxel_mm: float | None = Field(default=None, ge=0.2, le=50)

    def grid(self, scanner: Scanner) -> Grid:
        grid = scanner.image_grid(self.size, self.voxel_mm)
        values = grid.shape[0] ** 2 * grid.shape[2] * len(self.subset_views(scanner))
        if grid.shape[0] > MAX_IMAGE_SIZE or values > MAX_SENSITIVITY_VALUES:
            raise InputError(
                f"an image of {grid} is past the limit ({MAX_IMAGE_SIZE} across, and "
                f"{MAX_SENSITIVITY_VALUES:,} voxels over all subsets); lower size or subsets"
            )
        return grid

    def subset_views(self, scanner: Scanner) -> list[range]:
        subsets = self.subsets or scanner.subsets or max(1, min(21, scanner.views // 8))
        if subsets > scanner.views:
            raise InputError(f"subsets={subsets}, but the {scanner.name} has only {scanner.views} views")
        return [range(first, scanner.views, subsets) for first in range(subsets)]
