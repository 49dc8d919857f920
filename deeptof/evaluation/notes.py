"""Why something was left out. Every blank cell in the results has a note here."""

from collections.abc import Iterator

NAMED_SUBJECTS = 3


class Notes:
    """Messages in the order first given, each once, with the subjects that it concerns."""

    def __init__(self) -> None:
        self.everyone: set[str] = set()
        """The scored subjects. A message that concerns them all names none."""
        self._subjects: dict[str, dict[str, None]] = {}

    def add(self, message: str, subject: str | None = None) -> None:
        subjects = self._subjects.setdefault(message, {})
        if subject is not None:
            subjects[subject] = None

    def __iter__(self) -> Iterator[str]:
        for message, subjects in self._subjects.items():
            label = "subject" if len(subjects) == 1 else "subjects"
            named = subjects and subjects.keys() != self.everyone
            yield f"{message} ({label} {listing(list(subjects))})." if named else f"{message}."


def listing(names: list[str], most: int = NAMED_SUBJECTS) -> str:
    rest = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(names[:most]) + rest
