"""Reading a study for `predict` and `measure`, which need no annotations, and go on past a faulty row."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from fewslide.errors import InputError, located
from fewslide.study.cases import lookalikes
from fewslide.study.config import TABLE, given_settings, marks_of
from fewslide.study.labelling import Labelling
from fewslide.study.records import COLUMNS, read_records
from fewslide.study.settings import Settings
from fewslide.study.study import STUDY
from fewslide.study.table import FaultyRow, Row, read_every_row, resolve

_STAND_INS = {"slides": TABLE, "task": "segment", "classes": ["Tumor", "Stroma"], "mpp": 64}


@dataclass(frozen=True)
class SlideList:
    rows: list[Row | FaultyRow]
    """Every row of the table, in its order."""
    labelling: Labelling
    settings: Settings | None
    """None unless the study gives a task, classes and a working resolution."""
    notes: list[str]


def load_slide_list(path: Path, columns: Collection[str] = COLUMNS, with_settings: bool = True) -> SlideList:
    """Read a study's slides. Columns other than `columns` count as empty, so their faults do not matter.

    Without `with_settings`, only the settings on annotation files are read, and PyTorch is not loaded.
    """
    path = path / STUDY if path.is_dir() else path
    with located(path):
        given = {"slides": TABLE} | given_settings(path, None)
        labelling = None if with_settings else _labelling_alone(given)
        settings = None
        if labelling is None:
            from fewslide.loading.settings import labelling_from, settings_from

            settings = settings_from(given) if {"task", "classes", "mpp"} <= given.keys() else None
            labelling = settings or labelling_from(given)
    notes: list[str] = []
    rows = read_every_row(resolve(path.parent, str(given["slides"]).strip()), columns, notes)
    notes += [
        f"The cases {' and '.join(cases)} count as different patients. If they are one, write them alike."
        for cases in lookalikes(dict.fromkeys(row.case for row in rows if row.case != row.name))
    ]
    return SlideList(_without_repeats(rows), labelling, settings, notes)


def stand_ins_if_unannotated(path: Path, overrides: Mapping[str, Any]) -> dict[str, Any] | None:
    """Return values for the required settings that a study without annotations, marks or swarms leaves out.

    With them it can be checked like any other. Return None for any other study, or one that cannot be read.
    """
    path = path / STUDY if path.is_dir() else path
    try:
        given = given_settings(path, overrides)
        records = read_records(resolve(path.parent, str(given.get("slides", TABLE)).strip()), [])
        has_marks = marks_of(path, overrides).has_marks()
    except InputError:
        return None
    if has_marks or given.get("swarms") or any("annotations" in cells for _, cells in records):
        return None
    return {key: value for key, value in _STAND_INS.items() if key not in given}


def _labelling_alone(given: dict[str, Any]) -> Labelling | None:
    """Return None for faulty settings, which the full reading explains."""
    try:
        return Labelling.model_validate({key: given[key] for key in Labelling.model_fields if key in given})
    except ValidationError:
        return None


def _without_repeats(rows: list[Row | FaultyRow]) -> list[Row | FaultyRow]:
    """Make a slide's second row a faulty one, so that nothing is counted twice."""
    first_of_file: dict[str, Row] = {}

    def checked(row: Row | FaultyRow) -> Row | FaultyRow:
        if isinstance(row, FaultyRow) or (twin := first_of_file.setdefault(row.slide.key, row)) is row:
            return row
        return row.failed(f"{row.name} is the same slide as {twin.name} ({twin.place}). Remove one row.")

    return list(map(checked, rows))
