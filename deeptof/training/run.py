"""One training run, from a manifest to a model folder."""

import hashlib
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import torch
from lightning.fabric.plugins.environments.lightning import find_free_network_port
from torch import distributed, multiprocessing
from torch.utils.data import DataLoader

from deeptof.core.errors import InputError
from deeptof.data.training_cache import remove_cache
from deeptof.data.training_cohort import digest_rows, select_rows
from deeptof.io.manifest import read_manifest
from deeptof.models.store import read_card
from deeptof.training.board import describe_scores, say
from deeptof.training.folder import RunFolder
from deeptof.training.hardware import (
    Hardware,
    Place,
    choose_hardware,
    launched_place,
    process_group,
    run_trainer,
)
from deeptof.training.image import ImageTask, Start, adopt, load_start, prepare_task
from deeptof.training.module import NotFiniteError
from deeptof.training.settings import TrainSettings
from deeptof.training.supervisor import Supervisor
from deeptof.training.validation import SELECTION_SCORE


@dataclass(frozen=True)
class Request:
    """The arguments of a run that are not settings."""

    manifest: Path
    out: Path
    init: Path | None = None
    cache: Path | None = None
    overwrite: bool = False


def train(request: Request, settings: TrainSettings) -> Path:
    """Start, resume or skip the run in `request.out`, and return its model folder."""
    folder, launched = RunFolder(request.out), launched_place()
    if request.init and request.init.resolve() == folder.model.resolve():
        raise InputError(f"the run would replace {request.init}, which it starts from; choose another --out")
    start = load_start(request.init) if request.init else None
    settings = adopt(settings, start)
    hardware = choose_hardware(settings, launched)
    place = launched or Place()
    with process_group(place, hardware), ExitStack() as stack:
        task = _on_first(place, lambda: stack.enter_context(_opened(request, settings, start, hardware)))
        if task and hardware.processes > place.processes:
            _spawn(task, folder, hardware)
        elif task:
            _fit(task, folder, hardware, place)
    return folder.model


@contextmanager
def _opened(
    request: Request, settings: TrainSettings, start: Start | None, hardware: Hardware
) -> Iterator[ImageTask | None]:
    """Hold the folder and yield what is left to train, if anything; mark the run finished afterwards."""
    folder = RunFolder(request.out)
    selection = select_rows(read_manifest(request.manifest), settings.data)
    with folder.locked():
        digests = digest_rows(selection)
        data = hashlib.sha256(f"{len(selection.train)} {digests}".encode()).hexdigest()[:12]
        identity = settings.identity() | {"the data's hash": data, "--init": start and start.digest[:12]}
        if folder.check(identity, request.overwrite):
            say(f"This run has already finished; its model is {folder.model}. --overwrite trains it again.")
            yield None
            return
        # Nothing of an earlier run is removed until every study has been read.
        task = prepare_task(settings, selection, digests, start, request.cache or folder.cache)
        folder.begin(identity, request.overwrite)
        for note in selection.notes:
            say(note)
        counts = f"{len(selection.train)} training and {len(selection.val)} validation studies"
        say(f"{settings.name}: {counts}; {hardware}.")
        yield task
        folder.write_record(identity, finished=True)
        if request.cache is None:
            remove_cache(folder.cache)
    provenance = read_card(folder.model).provenance
    scores = provenance.validation
    verdict = describe_scores(scores) if scores else "not validated"
    say(f"Wrote {folder.model} from step {provenance.steps}: {verdict}.")
    if scores.get(SELECTION_SCORE, 0) >= 1:
        say("This model is no better than its input. Train for longer, or check the pairs.")


def _on_first(place: Place, action: Callable[[], Any]) -> Any:
    """Run `action` in the first process, and give its result or its refusal to all."""
    if place.processes == 1:
        return action()
    outcome: list[Any] = [None]
    if place.rank == 0:
        try:
            outcome = [action()]
        except (InputError, OSError) as error:
            outcome = [InputError(str(error))]
    distributed.broadcast_object_list(outcome)
    if isinstance(outcome[0], InputError):
        raise outcome[0]
    return outcome[0]


def _spawn(task: ImageTask, folder: RunFolder, hardware: Hardware) -> None:
    refusals = multiprocessing.get_context("spawn").SimpleQueue()
    threads = max(torch.get_num_threads() // hardware.processes, 1)
    arguments = (task, folder, hardware, find_free_network_port(), threads, refusals)
    try:
        multiprocessing.spawn(_spawned, arguments, hardware.processes)
    except multiprocessing.ProcessRaisedException:
        if refusals.empty():
            raise
    if not refusals.empty():
        raise InputError(refusals.get())


def _spawned(
    rank: int, task: ImageTask, folder: RunFolder, hardware: Hardware, port: int, threads: int, refusals: Any
) -> None:
    torch.set_num_threads(threads)
    place = Place(rank, hardware.processes, rank, port=port)
    with process_group(place, hardware):
        try:
            _fit(task, folder, hardware, place)
        except (InputError, OSError) as error:
            refusals.put(str(error))


def _fit(task: ImageTask, folder: RunFolder, hardware: Hardware, place: Place) -> None:
    module = task.module(hardware.bfloat16)
    export = partial(task.export, folder.model)
    supervisor = Supervisor(module, task.settings, folder, task.validator(), export, place.rank)
    if module.clock.steps and place.rank == 0:
        say(f"Resuming after step {module.clock.steps}.")
    module.accelerate(hardware.compile)
    loader = DataLoader(
        task.batches(place.rank, place.processes),
        batch_size=None,
        sampler=range(module.clock.steps, sys.maxsize),
        num_workers=hardware.workers,
        pin_memory=hardware.cuda,
        generator=torch.Generator(),
    )
    try:
        if module.spent < 1:
            run_trainer(module, loader, supervisor, hardware, place)
    except NotFiniteError:
        kept = (
            f"{folder.model} holds step {supervisor.best.steps}" if supervisor.best else "no model was kept"
        )
        raise InputError(
            f"the loss is not finite after step {module.clock.steps}, so training in {folder.path} stopped "
            f"({kept}); lower optimiser.learning_rate"
        ) from None
    finally:
        supervisor.close()
    # A kill can fall between a checkpoint and the model that goes with it.
    if supervisor.best and place.rank == 0:
        export(supervisor.best)
