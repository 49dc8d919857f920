"""Writing results so that they appear whole or not at all."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from deeptof.core.errors import InputError

PARTIAL_PREFIX = ".deeptof-partial-"


def check_free(target: Path, overwrite: bool) -> None:
    """Refuse a target that holds something, unless it may be replaced. Call it before long work."""
    is_empty_folder = target.is_dir() and not any(target.iterdir())
    if target.exists() and not is_empty_folder and not overwrite:
        raise InputError(f"{target} already exists; choose another name or pass --overwrite")


@contextmanager
def staged(target: Path, overwrite: bool = False) -> Iterator[Path]:
    """Yield a temporary path with `target`'s name; the file or folder made there then becomes `target`.

    Replacing a folder removes all that it held, so a caller first makes sure that it is an earlier result.
    """
    check_free(target, overwrite)
    target = target.resolve()
    target.parent.mkdir(parents=True, exist_ok=True)
    stage = Path(tempfile.mkdtemp(prefix=PARTIAL_PREFIX, dir=target.parent))
    try:
        draft = stage / target.name
        yield draft
        check_free(target, overwrite)
        if draft.is_dir() and target.is_dir():
            target.rename(stage / f"replaced-{os.getpid()}")
        draft.replace(target)
    finally:
        shutil.rmtree(stage)
