"""Reading a study file, and merging tables of settings."""

import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from fewslide.errors import InputError
from fewslide.files import read_text

TABLE = "slides.csv"


def all_overrides(settings: Mapping[str, Any] | None, **named: Any) -> dict[str, Any]:
    """Merge a command's `settings` with its named options that are not None."""
    return {**(settings or {}), **{key: value for key, value in named.items() if value is not None}}


def given_settings(path: Path, overrides: Mapping[str, Any] | None) -> dict[str, Any]:
    try:
        given = tomllib.loads(read_text(path))
    except tomllib.TOMLDecodeError as error:
        raise InputError(
            f"the file is not valid TOML: {error}. Text needs straight quotes, paths forward slashes, "
            "and numbers a decimal point."
        ) from error
    return overridden(given, overrides or {})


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
