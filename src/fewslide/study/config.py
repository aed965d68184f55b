"""Reading a study file, and merging tables of settings."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from fewslide.study.marks import MarkStore
from fewslide.study.study_file import read_study_file

TABLE = "slides.csv"


def all_overrides(settings: Mapping[str, Any] | None, **named: Any) -> dict[str, Any]:
    """Merge a command's `settings` with its named options that are not None."""
    return {**(settings or {}), **{key: value for key, value in named.items() if value is not None}}


def given_settings(path: Path, overrides: Mapping[str, Any] | None) -> dict[str, Any]:
    """Return a study's settings with what the viewer added to them, and then the overrides."""
    return overridden(marks_of(path, overrides).merged_settings(), overrides or {})


def marks_of(path: Path, overrides: Mapping[str, Any] | None) -> MarkStore:
    """Return a study's marks. An override may name another folder, or give their classes aliases."""
    chosen = {key: value for key, value in (overrides or {}).items() if key.startswith(("marks", "aliases"))}
    return MarkStore.of_study(path, overridden(read_study_file(path), chosen))


def overridden(given: dict[str, Any], overrides: Mapping[str, Any]) -> dict[str, Any]:
    for key, value in overrides.items():
        for part in reversed(key.split(".")):
            value = {part: value}
        given = merged(given, value)
    return given


def merged(base: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    result = dict(base)
    for key, value in changes.items():
        both_tables = isinstance(value, Mapping) and isinstance(result.get(key), Mapping)
        result[key] = merged(result[key], value) if both_tables else value
    return result


def flattened(table: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Flatten nested tables into dotted keys."""
    flat: dict[str, Any] = {}
    for key, value in table.items():
        flat |= flattened(value, f"{prefix}{key}.") if isinstance(value, Mapping) else {prefix + key: value}
    return flat
