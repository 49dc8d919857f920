"""Telling whether a model has seen the heads that it is scored on."""

from collections.abc import Sequence

from deeptof.evaluation.notes import Notes
from deeptof.io.manifest import Row
from deeptof.models.card import Provenance


def leak(name: str, provenance: Provenance, rows: Sequence[Row], notes: Notes) -> str | None:
    """How a model's training overlaps the test rows, if it does."""
    for row in rows:
        anatomy = row.cells.get("anatomy_id")
        splits = {seen.split for seen in provenance.simulated if anatomy and seen.anatomy_id == anatomy}
        if "train" in splits:
            return f"was trained on head {row.head}, the anatomy of test subject {row.subject}"
        if splits:
            notes.add(
                f"{name} was chosen on some of the test heads, as validation, which flatters it", row.subject
            )
    return None
