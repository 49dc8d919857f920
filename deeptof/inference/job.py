"""One run of `deeptof predict`: from an input's path to a result, its picture and its provenance record."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import ClassVar

import numpy as np
from isal import isal_zlib
from numpy.typing import NDArray

from deeptof.core.errors import InputError
from deeptof.core.output import staged
from deeptof.core.study import Study
from deeptof.core.volume import Volume
from deeptof.inference.preview import draw_preview
from deeptof.inference.record import Facts, is_recorded, model_facts, preview_path, recorded
from deeptof.inference.study import check_domain, predict_frames
from deeptof.io.nifti import is_nifti
from deeptof.io.study import check_target, checked_frames, read_study, write_study
from deeptof.io.suv import Overrides
from deeptof.models import store
from deeptof.models.card import ModelCard


@dataclass(frozen=True)
class Predictor:
    """A model and the settings to run it with. The weights are loaded once, when a study first needs them."""

    column: ClassVar[str] = "non_tof"

    model_folder: Path
    overrides: Overrides = field(default_factory=Overrides)
    series: str | None = None
    cropped: bool = False
    force: bool = False
    suv: bool = False
    device: str | None = None

    @cached_property
    def card(self) -> ModelCard:
        return store.read_card(self.model_folder)

    @cached_property
    def model(self) -> store.Model:
        return store.load_model(self.model_folder)

    @cached_property
    def _model_facts(self) -> Facts:
        return model_facts(self.model_folder)

    def output_name(self, source: Path, stem: str, nifti: bool) -> str:
        return f"{stem}.nii.gz" if nifti or self.suv or is_nifti(source) else stem

    def _read(self, source: Path) -> tuple[Study, list[NDArray[np.float32]]]:
        study = read_study(
            source, self.overrides, series=self.series, cropped=self.cropped, any_modality=True
        )
        study = study.to_suv() if self.suv else study
        return study, checked_frames(study)

    def _facts(self, study: Study, frames: Sequence[NDArray]) -> Facts:
        checksum = isal_zlib.crc32(study.grid.affine.tobytes())
        for frame in frames:
            checksum = isal_zlib.crc32(np.asfortranarray(frame).T, checksum)
        overrides = self.overrides.model_dump(mode="json", exclude_none=True)
        return {
            "model": self._model_facts,
            "settings": {"suv": self.suv, **overrides},
            "input": {
                "format": study.format,
                "grid": str(study.grid),
                "frames": study.frame_count,
                "unit": study.unit,
                "crc32": f"{checksum:08x}",
            },
        }

    def run(self, source: Path, output: Path, overwrite: bool = False) -> list[str]:
        """Predict for one study, and return the refusals that `force` set aside."""
        output = output.resolve() if output.name in ("", "..") else output
        card = self.card
        if source.exists():
            check_target(source, output, overwrite)
        if self.suv and not is_nifti(output):
            raise InputError(
                f"{output}: DICOM keeps the input's units; with --suv, end the name with .nii.gz"
            )
        study, frames = self._read(source)
        forced = check_domain(card, study, frames, self.force)
        prediction = predict_frames(self.model, study, frames, self.device)
        # The last frames of a dynamic study show the most anatomy, unless they are empty.
        shown = next(i for i in reversed(range(len(frames))) if i == 0 or (frames[i] > 0).any())
        note = f"Frame {shown + 1} of {len(frames)}. " * (len(frames) > 1)
        note += "The model is not for this input (--force)." * bool(forced)
        picture = draw_preview(Volume(frames[shown], study.grid, study.unit), prediction.frame(shown), note)
        with (
            recorded(output, self._facts(study, frames), forced),
            staged(preview_path(output), True) as image,
        ):
            picture.save(image, compress_level=1)
            write_study(prediction, output, overwrite)
        return forced

    def is_finished(self, source: Path, output: Path) -> bool:
        return is_recorded(output, lambda: self._facts(*self._read(source)))
