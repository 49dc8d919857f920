"""Finding the config files that ship with deeptof."""

from pathlib import Path

_PACKAGE = Path(__file__).resolve().parent.parent

# A wheel carries `configs` inside the package; a checkout has it beside the package.
CONFIGS = _PACKAGE / "configs" if (_PACKAGE / "configs").is_dir() else _PACKAGE.parent / "configs"
