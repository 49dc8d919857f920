"""Keeping users' text as text in a CSV file that a spreadsheet will open."""

import re

# A spreadsheet runs a cell that starts with one of these as a formula. Text that already looks guarded is
# guarded again, so that reading undoes exactly what writing did.
_FORMULA = re.compile(r"'*\s*[=+\-@]|'*[\t\r]")


def as_text(cell: str) -> str:
    """Put an apostrophe before text that a spreadsheet would run as a formula. Not for numbers."""
    return f"'{cell}" if _FORMULA.match(cell) else cell


def from_text(cell: str) -> str:
    """Undo `as_text`."""
    return cell[1:] if cell.startswith("'") and _FORMULA.match(cell) else cell
