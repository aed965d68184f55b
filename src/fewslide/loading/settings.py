"""From a study file, a preset and overrides to validated settings."""

from collections.abc import Mapping
from functools import reduce
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import BaseModel, ValidationError, create_model, model_validator

from fewslide.errors import InputError, did_you_mean, located
from fewslide.methods import DEFAULT_METHOD, METHODS
from fewslide.study.config import TABLE, given_settings, merged
from fewslide.study.labelling import Labelling
from fewslide.study.settings import Settings
from fewslide.tasks import TASKS


class _Checked(Settings):
    @model_validator(mode="after")
    def _suits_task_and_method(self) -> Self:
        task = TASKS[self.task]
        methods = [name for name, method in METHODS.items() if self.task in method.tasks]
        if self.method not in methods:
            raise ValueError(
                f"there is no method {self.method!r} to {self.task}; choose from {', '.join(methods)}"
            )
        if self.network.architecture not in task.settings.ARCHITECTURES:
            choices = ", ".join(task.settings.ARCHITECTURES)
            raise ValueError(
                f"the architecture {self.network.architecture!r} cannot {self.task}; choose from {choices}"
            )
        task.settings.check(self)
        METHODS[self.method].check(self)
        return self


def _with_all_sections() -> type[Settings]:
    """Return the settings' class with the sections of every task and method, which any study may hold."""
    sections = [section for task in TASKS.values() for section in task.settings.SECTIONS]
    sections += [section for method in METHODS.values() for section in method.sections]
    fields: dict[str, Any] = {section.KEY: (section, section()) for section in sections}
    fields["task"] = (Literal[tuple(TASKS)], ...)
    return create_model("AllSettings", __base__=_Checked, __module__=__name__, **fields)


AllSettings = _with_all_sections()
_STAND_INS = {"slides": TABLE, "mpp": 1.0}


def load_settings(path: Path, overrides: Mapping[str, Any] | None = None) -> Settings:
    """Read the settings. The file overrides the preset, and `overrides` (dotted keys) override both."""
    with located(path):
        return settings_from(given_settings(path, overrides))


def settings_from(given: Mapping[str, Any]) -> Settings:
    settings, faults = salvaged_settings(given)
    if faults or not settings:
        raise InputError("\n".join(faults))
    return settings


def labelling_from(given: Mapping[str, Any]) -> Labelling:
    """Return what a study that has no task or classes says about its annotation files."""
    others = AllSettings.model_fields.keys() - Labelling.model_fields.keys()
    try:
        return Labelling.model_validate({key: value for key, value in given.items() if key not in others})
    except ValidationError as error:
        raise InputError("\n".join(map(_explain, error.errors()))) from error


def salvaged_settings(given: Mapping[str, Any]) -> tuple[Settings | None, list[str]]:
    """Return the settings without the faulty ones, so that checking can go on, and the faults."""
    kept = dict(given)
    aliases = given.get("aliases")
    faults = [
        f"{key!r} stands under [aliases], where it is no setting. Move it above that line."
        for key in (aliases if isinstance(aliases, dict) else ())
        if key in AllSettings.model_fields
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
    name, preset = str(given.get("task")), str(given.get("preset", "default"))
    layers: list[Mapping[str, Any]] = [{"method": DEFAULT_METHOD}]
    if task := TASKS.get(name):
        layers.append(task.settings.PRESETS.get(preset, {}))
        layers += [method.presets.get((name, preset), {}) for method in METHODS.values()]
        layers.append(task.settings.implied_defaults(given))
    return AllSettings.model_validate(reduce(merged, [*layers, given]))


def setting_keys() -> list[str]:
    keys = []
    for name, field in AllSettings.model_fields.items():
        section = isinstance(field.default, BaseModel)
        keys += [f"{name}.{key}" for key in type(field.default).model_fields] if section else [name]
    return keys


def _known_keys() -> list[str]:
    return [*AllSettings.model_fields, *setting_keys()]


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
