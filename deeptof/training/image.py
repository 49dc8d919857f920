"""Training in image space: the cohort, the model's card, and the networks that the module is given."""

import hashlib
import math
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import torch

from deeptof import __version__
from deeptof.core.errors import InputError
from deeptof.core.volume import SUV, UNKNOWN_UNIT
from deeptof.data.training_cache import Recipe
from deeptof.data.training_cohort import (
    REFERENCE,
    SOURCE,
    Cohort,
    Selection,
    prepare_cohort,
    typical_voxel_mm,
)
from deeptof.data.training_patches import PatchBatches, steps_per_epoch
from deeptof.io.manifest import Row
from deeptof.models.card import Architecture, CompactSettings, Domain, ModelCard, Provenance, SimulatedSubject
from deeptof.models.discriminators import build_discriminator
from deeptof.models.generators import Generator, build_generator
from deeptof.models.preparation import MAX_PLAUSIBLE_SUV
from deeptof.models.store import WEIGHTS_FILE, Model, load_model, new_model, save_model
from deeptof.training.module import CycleGan
from deeptof.training.optimisers import Budget
from deeptof.training.settings import TrainSettings
from deeptof.training.supervisor import Best
from deeptof.training.validation import ImageValidator

_VOXEL_LATITUDE = 2.0


@dataclass(frozen=True)
class Start:
    """A model to fine-tune."""

    model: Model
    digest: str


def load_start(folder: Path) -> Start:
    return Start(load_model(folder), hashlib.sha256((folder / WEIGHTS_FILE).read_bytes()).hexdigest())


def adopt(settings: TrainSettings, start: Start | None) -> TrainSettings:
    """Take over what a fine-tuned model cannot change, and check that patches fit the networks."""
    if start:
        card = start.model.card
        if card.architecture.name != settings.generator.name:
            experiment = "image" if isinstance(card.architecture, CompactSettings) else "paper_image"
            raise InputError(f"--init names a {card.architecture.name} model; use experiment={experiment}")
        data = settings.data.model_copy(update={"voxel_mm": card.voxel_mm})
        update = {"generator": card.architecture, "normalisation": card.normalisation, "data": data}
        if width := card.normalisation.slice_voxels:
            update["data"] = data.model_copy(update={"patch": (width, width, data.patch[2])})
        settings = settings.model_copy(update=update)
    sides = [build_generator(architecture).multiple for architecture in _architectures(settings)]
    if settings.loss.adversarial and settings.discriminator.name == "compact":
        sides.append((2, 2, 2))
    multiple = [math.lcm(*axis) for axis in zip(*sides, strict=True)]
    patch = list(settings.data.patch)
    if any(length % side for length, side in zip(patch, multiple, strict=True)) or min(patch[:2]) < 8:
        raise InputError(f"data.patch={patch} must be multiples of {multiple}, and at least 8 across")
    return settings


def _architectures(settings: TrainSettings) -> list[Architecture]:
    return [settings.generator, settings.reverse_generator][: 1 + settings.loss.has_gan]


@dataclass(frozen=True)
class ImageTask:
    """All that a process needs to train, small enough to send to the others."""

    settings: TrainSettings
    cohort: Cohort
    card: ModelCard
    start: Start | None

    @property
    def budget(self) -> Budget:
        limits = self.settings.trainer
        if limits.max_steps or limits.max_minutes:
            return Budget(limits.max_steps, limits.max_minutes and 60 * limits.max_minutes)
        return Budget(math.ceil(limits.max_epochs * steps_per_epoch(self.cohort, self.settings.data)), None)

    def module(self, bfloat16: bool) -> CycleGan:
        settings = self.settings
        studies = [*self.cohort.having(SOURCE), *self.cohort.having(SOURCE, smoothed=True)]
        descriptors = torch.tensor([study.descriptors for study in studies])

        def generator(architecture: Architecture, start: Start | None = None) -> Generator:
            network = build_generator(architecture)
            if start:
                network.load_state_dict(start.model.network.state_dict())
            network.calibrate(descriptors)
            return network

        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(settings.seed)
            return CycleGan(
                generator(settings.generator, self.start),
                partial(generator, settings.reverse_generator),
                partial(build_discriminator, settings.discriminator),
                settings.loss,
                settings.optimiser,
                self.budget,
                settings.seed,
                bfloat16,
            )

    def batches(self, rank: int, processes: int) -> PatchBatches:
        settings = self.settings
        data, with_spots = settings.data, settings.loss.peak > 0
        return PatchBatches(
            self.cohort, data, self.card.normalisation, settings.seed, with_spots, rank, processes
        )

    def validator(self) -> ImageValidator:
        return ImageValidator(self.cohort.val, self.card.normalisation, self.settings.trainer.picture_max_suv)

    def export(self, folder: Path, best: Best) -> None:
        outcome = {"steps": best.steps, "training_seconds": round(best.seconds, 1), "validation": best.scores}
        provenance = self.card.provenance.model_copy(update=outcome)
        model = new_model(self.card.model_copy(update={"provenance": provenance}))
        model.network.load_state_dict(best.weights)
        save_model(model, folder, overwrite=True)


def prepare_task(
    settings: TrainSettings, selection: Selection, digests: list[str], start: Start | None, cache: Path
) -> ImageTask:
    normalisation, rows = settings.normalisation, selection.train
    if settings.loss.peak and not (
        all(REFERENCE in row.cells for row in rows) and any("lesions" in row.cells for row in rows)
    ):
        raise InputError(
            "loss.peak needs the manifest's tof and lesions columns; fill them in or set it to 0"
        )
    recipe = Recipe(
        settings.data.voxel_mm or typical_voxel_mm(selection),
        normalisation.slice_voxels,
        with_maps=any(isinstance(part, CompactSettings) for part in _architectures(settings)),
    )
    cohort = prepare_cohort(selection, digests, recipe, cache, settings.data.smoothed_share > 0)
    if normalisation.scale == "cohort_max":
        for row, study in zip(selection.train + selection.val, cohort.train + cohort.val, strict=True):
            if study.unit not in (SUV, UNKNOWN_UNIT) or study.level > MAX_PLAUSIBLE_SUV:
                path = next(iter(selection.files(row).values()))
                raise InputError(f"{path} is not in SUV, which cohort_max needs; use `deeptof convert` first")
        peak = max(s.peaks.get(column, 0) for s in cohort.train for column in (SOURCE, settings.data.target))
        normalisation = normalisation.model_copy(
            update={"cohort_max_suv": normalisation.cohort_max_suv or peak}
        )
    card = ModelCard(
        architecture=settings.generator,
        normalisation=normalisation,
        voxel_mm=recipe.voxel_mm,
        domain=_domain(settings, selection, cohort),
        provenance=_provenance(settings, selection, start),
    )
    return ImageTask(settings, cohort, card, start)


def _is_simulated(row: Row) -> bool:
    return row.cells.get("simulated", "").lower() == "yes"


def _domain(settings: TrainSettings, selection: Selection, cohort: Cohort) -> Domain:
    given = settings.domain
    sizes = [size for study in cohort.having(SOURCE) for size in study.native_voxel_mm]
    simulated_tracers = ("FDG",) if all(map(_is_simulated, selection.train)) else ()
    return Domain(
        tracers=simulated_tracers if given.tracers is None else given.tracers,
        min_voxel_mm=given.min_voxel_mm or math.floor(10 * min(sizes) / _VOXEL_LATITUDE) / 10,
        max_voxel_mm=given.max_voxel_mm or math.ceil(10 * max(sizes) * _VOXEL_LATITUDE) / 10,
    )


def _provenance(settings: TrainSettings, selection: Selection, start: Start | None) -> Provenance:
    before = start.model.card.provenance if start else Provenance()
    rows = [("train", row) for row in selection.train] + [("val", row) for row in selection.val]
    simulated = [
        SimulatedSubject(anatomy_id=row.cells.get("anatomy_id"), seed=row.cells.get("seed"), split=split)  # type: ignore[arg-type]
        for split, row in rows
        if _is_simulated(row)
    ]
    return Provenance(
        deeptof_version=__version__,
        experiment=settings.name,
        description=settings.description,
        training_studies=len(selection.train),
        validation_studies=len(selection.val),
        real_studies=len(rows) - len(simulated),
        simulated=tuple(dict.fromkeys([*before.simulated, *simulated])),
        fine_tuned_from=start.digest if start else None,
        settings=settings.identity(),
    )
