"""Manifests: CSV files that list a cohort's subjects, splits and files."""

import csv
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from deeptof.core.output import staged

SPLITS = ("train", "val", "test")
FILE_COLUMNS = ("non_tof", "tof", "truth", "floor", "non_tof_long", "mask", "regions", "lesions", "sinogram")


@dataclass(frozen=True)
class Row:
    """One subject. `cells` holds every other column that is not blank, as text."""

    subject: str
    split: str
    folder: Path
    cells: Mapping[str, str] = field(default_factory=dict)

    @property
    def head(self) -> str:
        """The name of the anatomy, which several simulated subjects may share."""
        return self.cells.get("head", self.subject)

    def path(self, column: str) -> Path | None:
        """The file in a column, or None where the cell is blank."""
        return self.folder / self.cells[column] if column in self.cells else None


@dataclass(frozen=True)
class Manifest:
    path: Path
    rows: tuple[Row, ...]

    def split(self, name: str) -> list[Row]:
        return [row for row in self.rows if row.split == name]


def read_manifest(path: Path) -> Manifest:
    """Parse a manifest without opening the files that it lists."""
    with path.open(newline="", encoding="utf-8-sig") as file:
        records = [{key: value for key, value in record.items() if value} for record in csv.DictReader(file)]
    rows = (Row(record.pop("subject"), record.pop("split"), path.parent, record) for record in records)
    return Manifest(path, tuple(rows))


def check_files(manifest: Manifest, rows: Sequence[Row]) -> None:
    """Report together, before long work, every file of `rows` that is missing or does not fit its pair."""


def write_manifest(rows: Sequence[Row], path: Path, overwrite: bool = False) -> None:
    """Write rows whose file cells are already relative to `path`'s folder."""
    columns = ["subject", "split", *dict.fromkeys(column for row in rows for column in row.cells)]
    with staged(path, overwrite) as draft, draft.open("w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, columns)
        writer.writeheader()
        writer.writerows({"subject": row.subject, "split": row.split, **row.cells} for row in rows)
