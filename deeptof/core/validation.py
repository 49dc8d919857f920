"""Turning plain data from a config or JSON file into typed, checked values."""

from typing import Any, TypeVar

from pydantic import BaseModel, ConfigDict, ValidationError

from deeptof.core.errors import InputError


class Settings(BaseModel):
    """Base of frozen values that users type: unknown keys, NaN and infinity are errors."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


SettingsT = TypeVar("SettingsT", bound=Settings)


def parse(kind: type[SettingsT], data: Any, source: object) -> SettingsT:
    """Build `kind` from nested plain data, or raise one line that names `source` and every bad key."""
    try:
        return kind.model_validate(data)
    except ValidationError as error:
        raise InputError(f"{source}: {'; '.join(map(_describe, error.errors()))}") from None


def _describe(problem: Any) -> str:
    key = ".".join(map(str, problem["loc"]))
    match problem["type"]:
        case "extra_forbidden":
            return f"{key} is not a setting (check its spelling)"
        case "missing":
            return f"{key} is missing"
        case "value_error":
            return f"{key}: {problem['ctx']['error']}".removeprefix(": ")
    return f"{key}={problem['input']!r:.60}: {problem['msg'].lower()}".removeprefix("=")
