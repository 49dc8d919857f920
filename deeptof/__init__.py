"""Turn brain PET without time of flight into TOF-like PET, and measure what that gains."""

import importlib
from typing import Any

__version__ = "0.1.0"

# Each name is imported when it is first used, so that `import deeptof` costs nothing.
_API = {
    "InputError": "core.errors",
    "Overrides": "io.suv",
    "Sinogram": "core.sinogram",
    "Study": "core.study",
    "Volume": "core.volume",
    "load_model": "inference.study",
    "load_sinogram_model": "inference.study",
    "predict": "inference.study",
    "predict_sinogram": "inference.sinogram",
    "read_sinogram": "io.sinogram.files",
    "read_study": "io.study",
    "write_sinogram": "io.sinogram.files",
    "write_study": "io.study",
}
__all__ = list(_API)


def __getattr__(name: str) -> Any:
    if name not in _API:
        raise AttributeError(f"module 'deeptof' has no attribute {name!r}")
    return getattr(importlib.import_module(f"deeptof.{_API[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
