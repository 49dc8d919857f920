"""Pairing a folder of non-TOF studies with a folder of TOF studies, and splitting them by subject."""

import hashlib
import os
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np

from deeptof.core.errors import InputError
from deeptof.core.progress import progress
from deeptof.io.dicom import tags
from deeptof.io.dicom.files import Series, find_series, walk
from deeptof.io.manifest import Row, mismatches, relative_cell, report
from deeptof.io.names import says_tof
from deeptof.io.nifti import is_nifti
from deeptof.io.study import as_listed, checked_frames, read_study, without_nan

MAX_ACTIVITY_RATIO = 1.5
"""Two reconstructions of the same counts agree far better than this in total activity."""

# The words by which the names of a pair may differ.
_KIND = re.compile(r"(?<![^\W_])(rec-|acq-)?((non?|without)[\W_]?)?tof(?![^\W\d_])", re.IGNORECASE)

Unpaired = Literal["refuse", "skip", "keep"]


@dataclass(frozen=True, eq=False)
class Found:
    """A study below one of the two folders. The IDs serve only for pairing, and are never written."""

    path: Path
    parts: tuple[str, ...]
    """Its folders and name below the root, without the words for TOF and non-TOF."""
    study_uid: str = ""
    patient_id: str = ""


@dataclass(frozen=True)
class Pair:
    non_tof: Found | None
    tof: Found | None

    @property
    def sides(self) -> dict[str, Found]:
        return {column: side for column, side in (("non_tof", self.non_tof), ("tof", self.tof)) if side}

    @property
    def first(self) -> Found:
        return next(iter(self.sides.values()))


def _parts(path: Path, root: Path) -> tuple[str, ...]:
    parts = (re.sub(r"\.nii(\.gz)?$", "", part, flags=re.IGNORECASE) for part in path.relative_to(root).parts)
    plain = (
        re.sub(r"[ _.-]?\0|^[ _.-]+", "", re.sub(r"^\0[ _.-]?", "", _KIND.sub("\0", part))) for part in parts
    )
    return tuple(filter(None, map(str.strip, plain)))


def find_studies(root: Path, problems: list[str]) -> list[Found]:
    """Every NIfTI file and PET series below a folder."""
    if not root.is_dir():
        raise InputError(f"{root} is not a folder; check the path")
    paths = list(walk(root))
    found = [Found(path, _parts(path, root)) for path in paths if is_nifti(path)]
    # Headers are dropped folder by folder, so a large cohort takes little memory.
    by_folder = defaultdict(list)
    for path in paths:
        if not is_nifti(path):
            by_folder[path.parent].append(path)
    places: dict[str, list[Path]] = defaultdict(list)
    firsts: dict[str, Series] = {}
    for folder, files in progress(by_folder.items(), f"Searching {root.name}", "folder", len(by_folder)):
        try:
            for series in find_series(files, only_pet=True):
                places[series.uid].append(folder)
                firsts.setdefault(series.uid, Series(series.modality, series.uid, series.files[:1]))
        except InputError as error:
            problems.append(str(error))
    series_below = Counter(
        above for folders in places.values() for above in {*folders}.union(*(f.parents for f in folders))
    )
    for uid, series in firsts.items():
        folder = Path(os.path.commonpath(places[uid]))
        shared = series_below[folder] > 1
        if shared and len(places[uid]) > 1:
            problems.append(
                f"{folder} mixes several series in its subfolders; put each in a folder of its own"
            )
            continue
        with tags.reading(series.files[0].path):
            ids = [tags.text(series.header, keyword) for keyword in ("StudyInstanceUID", "PatientID")]
        found.append(Found(series.files[0].path if shared else folder, _parts(folder, root), *ids))
    if not found and not problems:
        raise InputError(f"{root} holds no PET DICOM and no NIfTI file; check the path")
    return found


def _name_key(found: Found) -> str:
    return "/".join(found.parts).casefold()


def pair_studies(non_tof: Sequence[Found], tof: Sequence[Found]) -> list[Pair]:
    """Pair by DICOM study, then name, then top folder, then patient; only where there is no choice."""
    keys: tuple[Callable[[Found], Hashable], ...] = (
        lambda found: found.study_uid,
        _name_key,
        lambda found: "".join(found.parts[:1]).casefold(),
        lambda found: found.patient_id,
    )
    everything = left = list(non_tof), list(tof)
    pairs = []
    for key in keys:
        # A key that several studies share stays ambiguous after some of them are paired.
        counts = [Counter(map(key, side)) for side in everything]
        partners = {key(found): found for found in left[1] if key(found) and counts[1][key(found)] == 1}
        new = [Pair(f, partners[key(f)]) for f in left[0] if counts[0][key(f)] == 1 and key(f) in partners]
        taken = {side for pair in new for side in pair.sides.values()}
        left = [f for f in left[0] if f not in taken], [f for f in left[1] if f not in taken]
        pairs += new
    pairs += [Pair(found, None) for found in left[0]] + [Pair(None, found) for found in left[1]]
    return sorted(pairs, key=lambda pair: (pair.first.parts, pair.first.path))


def _subjects(pairs: Sequence[Pair]) -> list[str]:
    """Names from the folders and files, never from a header: the top folder where that is enough."""
    tops = Counter(pair.first.parts[:1] for pair in pairs)
    names = ["/".join(p.first.parts[: 1 if tops[p.first.parts[:1]] == 1 else None]) for p in pairs]
    counts = Counter(map(str.casefold, names))
    return [
        name if name and counts[name.casefold()] == 1 else f"{name or 'study'}-{number:03}"
        for number, name in enumerate(names, start=1)
    ]


def _people(pairs: Sequence[Pair]) -> list[int]:
    """For each pair, the first pair of the same person: by patient ID, BIDS subject or top folder."""
    ids = {side.patient_id for pair in pairs for side in pair.sides.values()} - {""}
    tops = {pair.first.parts[:1] for pair in pairs}
    leaders = list(range(len(pairs)))

    def leader(number: int) -> int:
        while leaders[number] != number:
            number = leaders[number]
        return number

    owners: dict[tuple[str, str], int] = {}
    for number, pair in enumerate(pairs):
        for side in pair.sides.values():
            bids = re.search(r"(?<![a-z0-9])sub-([a-z0-9]+)", _name_key(side))
            # One ID or one top folder for a whole cohort is a placeholder, and tells nothing.
            marks = {
                "id": side.patient_id if len(ids) > 1 else "",
                "bids": bids[1] if bids else "",
                "folder": side.parts[0].casefold() if side.parts and len(tops) > 1 and not bids else "",
            }
            for mark in marks.items():
                if mark[1]:
                    first, second = sorted((leader(owners.setdefault(mark, number)), leader(number)))
                    leaders[second] = first
    return list(map(leader, range(len(pairs))))


def _pair_problems(pair: Pair) -> Iterator[str]:
    studies, arrays = {}, {}
    for column, side in pair.sides.items():
        try:
            study = as_listed(read_study(side.path))
            arrays[column], studies[column] = without_nan(*checked_frames(study)), study
        except (InputError, OSError) as error:
            yield str(error)
            continue
        if study.labels.synthetic:
            yield f"{side.path} is a prediction by deeptof; remove it"
        elif column == "non_tof" and says_tof(study.labels.reconstruction):
            yield f"{side.path} is TOF ({study.labels.reconstruction!r}); give the non-TOF folder first"
    if len(studies) < 2:
        return
    non_tof, tof = pair.sides.values()
    if len({non_tof.patient_id, tof.patient_id} - {""}) > 1:
        yield f"{non_tof.path} and {tof.path} have different patient IDs; check that they are one person's"
    if differences := list(mismatches(studies, {column: study.grid for column, study in studies.items()})):
        yield from differences
        return
    totals = [array.clip(0).sum(dtype=np.float64) for array in arrays.values()]
    if max(totals) > MAX_ACTIVITY_RATIO * min(totals):
        yield f"tof has {totals[1] / totals[0]:.3g} times the activity of non_tof; check their units"
    elif np.array_equal(arrays["non_tof"], arrays["tof"]):
        yield f"{non_tof.path} and {tof.path} are the same image; export both reconstructions"


def assign_splits(people: Sequence[str], val: float, test: float, seed: int) -> dict[str, str]:
    """A split for each person. A fraction above zero gets at least one, while one is left for training."""
    order = sorted(set(people), key=lambda name: hashlib.sha256(f"{seed} {name}".encode()).digest())
    spare = len(order) - (val + test < 1)
    tested = min(max(round(test * len(order)), test > 0), spare)
    validated = min(max(round(val * len(order)), val > 0), spare - tested)
    splits = ["test"] * tested + ["val"] * validated + ["train"] * len(order)
    return dict(zip(order, splits, strict=False))


def build_rows(
    non_tof_root: Path,
    tof_root: Path,
    folder: Path,
    *,
    val: float = 0.1,
    test: float = 0.2,
    seed: int = 0,
    unpaired: Unpaired = "refuse",
) -> list[Row]:
    """The rows of a manifest in `folder`. Every problem is reported together."""
    first, second = non_tof_root.resolve(), tof_root.resolve()
    if first.is_relative_to(second) or second.is_relative_to(first):
        raise InputError(f"{non_tof_root} and {tof_root} overlap; put each kind in a folder of its own")
    problems: list[str] = []
    pairs = pair_studies(find_studies(non_tof_root, problems), find_studies(tof_root, problems))
    if unpaired == "refuse":
        problems += (
            f"{pair.first.path} has no single partner; name both alike, or pass --unpaired skip or keep"
            for pair in pairs
            if len(pair.sides) < 2
        )
    pairs = [pair for pair in pairs if len(pair.sides) == 2 or unpaired == "keep"]
    subjects = _subjects(pairs)
    for subject, pair in progress(zip(subjects, pairs, strict=True), "Checking", "subject", len(pairs)):
        problems += (f"subject {subject}: {problem}" for problem in _pair_problems(pair))
    if not pairs and not problems:
        problems.append("no study has a partner; name the two of a pair alike")
    report(f"{non_tof_root} with {tof_root}", problems)

    people = [subjects[number] for number in _people(pairs)]
    # Only pairs can be scored, so a person with a lone study goes to training.
    lone = {person for person, pair in zip(people, pairs, strict=True) if len(pair.sides) < 2}
    splits, visits = assign_splits([p for p in people if p not in lone], val, test, seed), Counter(people)
    return [
        Row(
            subject,
            splits.get(person, "train"),
            folder,
            {column: relative_cell(side.path, folder) for column, side in pair.sides.items()}
            | ({"head": person} if visits[person] > 1 else {}),
        )
        for subject, person, pair in zip(subjects, people, pairs, strict=True)
    ]
