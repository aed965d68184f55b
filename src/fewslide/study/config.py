"""From a study file, a preset and overrides to validated settings."""

import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError

from fewslide.errors import InputError, did_you_mean, located
from fewslide.files import read_text
from fewslide.study.labelling import Labelling
from fewslide.study.presets import PRESETS
from fewslide.study.settings import METHODS, Settings

TABLE = "slides.csv"
_STAND_INS = {"slides": TABLE, "mpp": 1.0}


def load_settings(path: Path, overrides: Mapping[str, Any] | None = None) -> Settings:
    """The preset yields to the file, and the file to `overrides`, whose keys may be dotted."""
    with located(path):
        return settings_from(given_settings(path, overrides))


def all_overrides(settings: Mapping[str, Any] | None, **named: Any) -> dict[str, Any]:
    """A command's overrides of any settings, and of those that it has options for."""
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


def settings_from(given: Mapping[str, Any]) -> Settings:
    settings, faults = salvaged_settings(given)
    if faults or not settings:
        raise InputError("\n".join(faults))
    return settings


def salvaged_settings(given: Mapping[str, Any]) -> tuple[Settings | None, list[str]]:
    """The faults in the settings, and settings without the faulty ones with which to look for more."""
    kept = dict(given)
    aliases = given.get("aliases")
    faults = [
        f"{key!r} stands under [aliases], where it is no setting. Move it above that line."
        for key in (aliases if isinstance(aliases, dict) else ())
        if key in Settings.model_fields
    ]
    while True:
        try:
            return _validated(kept), faults
        except ValidationError as error:
            problems = error.errors()
        faults += [fault for fault in map(_explain, problems) if fault not in faults]
        faulty = {str(problem["loc"][0]) for problem in problems if problem["loc"]}
        if faulty & {"task", "classes"}:
            return None, faults
        if not faulty:  # The settings contradict each other.
            faulty = set(kept) - {"task", "classes", *_STAND_INS, *Labelling.model_fields} or {"fill_class"}
        before, kept = kept, _STAND_INS | {key: value for key, value in kept.items() if key not in faulty}
        if kept == before:
            return None, faults


def _validated(given: Mapping[str, Any]) -> Settings:
    task = str(given.get("task"))
    base = {
        "method": METHODS.get(task, ("",))[0],
        **PRESETS.get((task, str(given.get("preset", "default"))), {}),
    }
    network = given.get("network")
    if isinstance(network, Mapping) and str(network.get("architecture")).startswith("yolo"):
        base["method"] = "pseudo-label"
    usual = base.get("encoder", Settings.model_fields["encoder"].default)
    if task == "detect" and str(given.get("encoder", usual)).strip().lower() != usual:
        # As in the paper's control, another encoder goes under the head too.
        base = merged(base, {"network": {"encoder": given["encoder"]}})
    return Settings.model_validate(merged(base, given))


def merged(base: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    result = dict(base)
    for key, value in changes.items():
        both_tables = isinstance(value, Mapping) and isinstance(result.get(key), Mapping)
        result[key] = merged(result[key], value) if both_tables else value
    return result


def flattened(table: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Nested tables as dotted keys."""
    flat: dict[str, Any] = {}
    for key, value in table.items():
        flat |= flattened(value, f"{prefix}{key}.") if isinstance(value, Mapping) else {prefix + key: value}
    return flat


def setting_keys() -> list[str]:
    keys = []
    for name, field in Settings.model_fields.items():
        section = isinstance(field.default, BaseModel)
        keys += [f"{name}.{key}" for key in type(field.default).model_fields] if section else [name]
    return keys


def _known_keys() -> list[str]:
    return [*Settings.model_fields, *setting_keys()]


def _explain(problem: Mapping[str, Any]) -> str:
    key = ".".join(map(str, problem["loc"]))
    if problem["type"] == "extra_forbidden":
        elsewhere = [known for known in setting_keys() if known.split(".")[-1] == problem["loc"][-1]]
        hint = f" Did you mean {elsewhere[0]!r}?" if elsewhere else did_you_mean(key.lower(), _known_keys())
        return f"there is no setting {key!r}.{hint}"
    if problem["type"] == "missing":
        return f"the setting {key!r} is required."
    message = problem["msg"].removeprefix("Value error, ")
    return f"{key} = {problem['input']!r}: {message}." if key else f"{message}."
