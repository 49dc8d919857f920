"""A study's folder: finished parts that a later or parallel run picks up, and the report made from them."""

import hashlib
import json
import tempfile
import zipfile
from collections.abc import Callable, Mapping
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock, Timeout
from numpy.typing import NDArray

from deeptof import __version__
from deeptof.core.errors import InputError
from deeptof.core.output import PARTIAL_PREFIX, check_free, staged

FORMAT_VERSION = 1
KIND = "deeptof detectability"
RESULTS, REPORT, FIGURES, PARTS = "results.json", "report.html", "figures", "parts"

Arrays = dict[str, NDArray]


def part_name(*facts: Any) -> str:
    """A digest of all that decides a part, so that one made with other settings is never picked up."""
    text = json.dumps([FORMAT_VERSION, __version__, *facts], sort_keys=True)
    return hashlib.sha256(text.encode()).hexdigest()[:16]


class StudyFolder:
    """It replaces only the files that its own `results.json` lists, and never deletes a part."""

    def __init__(self, path: Path, overwrite: bool = False) -> None:
        self.path = path
        if path.exists() and not path.is_dir():
            raise InputError(f"{path} is a file; name a folder for the results")
        unfinished = (path / PARTS / ".locks").is_dir() and not (path / RESULTS).exists()
        check_free(path, overwrite or unfinished)
        self._earlier_files()

    def _earlier_files(self) -> list[Path]:
        try:
            record = json.loads((self.path / RESULTS).read_bytes())
            ours = record["kind"] == KIND
            listed, newer = set(record["files"] if ours else ()), record["format_version"] > FORMAT_VERSION
        except (FileNotFoundError, ValueError, KeyError, TypeError):
            listed, newer = set(), False
        if listed and newer:
            raise InputError(f"{self.path} was written by a newer deeptof; upgrade, or choose another folder")
        paths = [self.path / RESULTS, self.path / REPORT, *self.path.glob(f"{FIGURES}/*.png")]
        paths = [path for path in paths if path.exists()]
        for path in paths:
            if path.relative_to(self.path).as_posix() not in listed:
                raise InputError(f"{path} is not from `detectability`; move it, or choose another folder")
        return paths

    def has(self, name: str) -> bool:
        return self._part(name).exists()

    def _part(self, name: str) -> Path:
        return self.path / PARTS / f"{name}.npz"

    def _lock(self, name: str) -> FileLock:
        (locks := self.path / PARTS / ".locks").mkdir(parents=True, exist_ok=True)
        return FileLock(locks / name)

    def fill(self, jobs: Mapping[str, Callable[[], Arrays]], found: Callable[[str], object]) -> None:
        """Compute the parts that are missing, and call `found` for the others.

        A part that another process is working on is left to the end, and then waited for.
        """
        waiting = list(jobs)
        for blocking in (False, True):
            for name in list(waiting):
                try:
                    lock = self._lock(name).acquire(blocking=blocking)
                except Timeout:
                    continue
                with lock:
                    if self.has(name):
                        found(name)
                    else:
                        arrays: dict[str, Any] = jobs[name]()
                        with staged(self._part(name)) as draft:
                            np.savez(draft, **arrays)
                waiting.remove(name)

    def read(self, name: str) -> Arrays:
        try:
            with self._part(name).open("rb") as file:
                return dict(np.load(file))
        except (ValueError, EOFError, zipfile.BadZipFile):
            raise InputError(f"{self._part(name)} is damaged; delete it, and it will be made again") from None

    def publish(self, results: Mapping[str, Any], write: Callable[[Path, dict[str, Any]], None]) -> Path:
        """Add the results, and what `write` puts in a folder of its own, given their whole record."""
        written = datetime.now(UTC).isoformat(timespec="seconds")
        record = {"kind": KIND, "format_version": FORMAT_VERSION, **results, "simulated": True}
        record |= {"deeptof_version": __version__, "written": written}
        with self._lock("report"), tempfile.TemporaryDirectory(prefix=PARTIAL_PREFIX, dir=self.path) as name:
            draft = Path(name)
            write(draft, record)
            made = sorted(path.relative_to(draft).as_posix() for path in draft.rglob("*.*"))
            record["files"] = [RESULTS, *made]
            (draft / RESULTS).write_text(json.dumps(record, indent=1, ensure_ascii=False), encoding="utf-8")
            # The list goes last and comes first, so that no file of ours is ever left unlisted.
            for path in reversed(self._earlier_files()):
                path.unlink()
            (self.path / FIGURES).mkdir(exist_ok=True)
            for file in record["files"]:
                (draft / file).replace(self.path / file)
        return self.path / REPORT
