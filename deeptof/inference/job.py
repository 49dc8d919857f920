"""One run of `deeptof predict`: from an input's path to a result, its picture and its provenance record."""

import hashlib
import json
import shutil
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from isal import isal_zlib
from numpy.typing import NDArray

from deeptof import __version__
from deeptof.core.errors import InputError
from deeptof.core.output import PARTIAL_PREFIX, staged
from deeptof.core.study import SYNTHETIC_MARK, Study
from deeptof.core.volume import Volume
from deeptof.inference.preview import draw_preview
from deeptof.inference.study import check_domain, predict_frames
from deeptof.io.nifti import is_nifti
from deeptof.io.study import check_target, checked_frames, read_study, write_study
from deeptof.io.suv import Overrides
from deeptof.models import store
from deeptof.models.card import ModelCard

RECORD_VERSION = 1


def preview_path(output: Path) -> Path:
    return output.with_name(f"{output.name}.preview.png")


def record_path(output: Path) -> Path:
    return output.with_name(f"{output.name}.provenance.json")


def _remove_killed_drafts(output: Path) -> None:
    names = (output.name, preview_path(output).name, record_path(output).name)
    for stage in output.parent.glob(f"{PARTIAL_PREFIX}*"):
        if any((stage / name).exists() for name in names):
            shutil.rmtree(stage, ignore_errors=True)


@dataclass(frozen=True)
class Predictor:
    """A model and the settings to run it with. The weights are loaded once, when a study first needs them."""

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
        model = store.load_model(self.model_folder)
        if self.device not in (None, "cpu"):
            import torch

            if int(self.device.partition(":")[2] or 0) >= torch.cuda.device_count():
                raise InputError(f"there is no GPU {self.device} on this machine; pass --device cpu")
        return model

    @cached_property
    def _model_record(self) -> dict[str, Any]:
        digests = {}
        for key, name in {"weights_sha256": store.WEIGHTS_FILE, "card_sha256": store.CARD_FILE}.items():
            with (self.model_folder / name).open("rb") as file:
                digests[key] = hashlib.file_digest(file, "sha256").hexdigest()
        card = self.card
        return {
            "name": self.model_folder.resolve().name,
            "architecture": card.architecture.name,
            "trained_with_deeptof": card.provenance.deeptof_version,
            "training_studies": card.provenance.training_studies,
            "real_studies": card.provenance.real_studies,
            **digests,
        }

    def _read(self, source: Path) -> tuple[Study, list[NDArray[np.float32]]]:
        study = read_study(
            source, self.overrides, series=self.series, cropped=self.cropped, any_modality=True
        )
        study = study.to_suv() if self.suv else study
        return study, checked_frames(study)

    def _record(self, study: Study, frames: Sequence[NDArray]) -> dict[str, Any]:
        """All that decides the result. It holds no path, and no name or ID of the patient."""
        checksum = isal_zlib.crc32(study.grid.affine.tobytes())
        for frame in frames:
            checksum = isal_zlib.crc32(np.asfortranarray(frame).T, checksum)
        overrides = self.overrides.model_dump(mode="json", exclude_none=True)
        return {
            "model": self._model_record,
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
        record = {
            "format_version": RECORD_VERSION,
            "result": SYNTHETIC_MARK,
            "deeptof_version": __version__,
            "created": datetime.now(UTC).isoformat(timespec="seconds"),
            **self._record(study, frames),
            "forced_past": forced,
        }
        # The last frames of a dynamic study show the most anatomy, unless they are empty.
        shown = next(i for i in reversed(range(len(frames))) if i == 0 or (frames[i] > 0).any())
        note = f"Frame {shown + 1} of {len(frames)}. " * (len(frames) > 1)
        note += "The model is not for this input (--force)." * bool(forced)
        picture = draw_preview(Volume(frames[shown], study.grid, study.unit), prediction.frame(shown), note)
        # These two take their names only once the result has, and belong to whichever result has that name.
        with staged(record_path(output), True) as text, staged(preview_path(output), True) as image:
            text.write_text(json.dumps(record, indent=2) + "\n", encoding="utf-8")
            picture.save(image, compress_level=1)
            write_study(prediction, output, overwrite)
        _remove_killed_drafts(output)
        return forced

    def is_finished(self, source: Path, output: Path) -> bool:
        """Whether `output` is this model's result for this input. Any other result is an error."""
        path = record_path(output)
        if not output.exists() or not path.exists():
            return False
        try:
            record = dict(json.loads(path.read_bytes()))
            newer = record["format_version"] > RECORD_VERSION
        except (ValueError, TypeError, KeyError):
            raise InputError(f"{path} is damaged; pass --overwrite to predict again") from None
        if newer:
            raise InputError(f"{path} has a newer format than {RECORD_VERSION}; upgrade deeptof")
        for part, expected in self._record(*self._read(source)).items():
            stored = record.get(part)
            if part == "model" and isinstance(stored, dict):
                stored = stored | {"name": expected["name"]}
            if stored != expected:
                raise InputError(
                    f"{output} differs from this run in its {part}; pass --overwrite to replace it"
                )
        return True
