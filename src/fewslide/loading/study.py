"""Reading a study: its settings and its slides, with no patient on both sides of the split."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from fewslide.errors import InputError, Problems, did_you_mean
from fewslide.loading.settings import salvaged_settings
from fewslide.study.cases import barcode_in, lookalikes
from fewslide.study.config import TABLE, given_settings, marks_of
from fewslide.study.study import STUDY, Study
from fewslide.study.table import Row, read_table, resolve

_ALIKE = (
    "They differ only in leading zeros, which spreadsheets drop, in a break between digits, or in accents "
    "or letters that look alike."
)


def load_study(path: Path, overrides: Mapping[str, Any] | None = None) -> Study:
    problems = Problems()
    study = gather_study(path, overrides, problems)
    problems.raise_any()
    assert study
    return study


def gather_study(path: Path, overrides: Mapping[str, Any] | None, problems: Problems) -> Study | None:
    """Return the faultless part of the study, so that one pass finds all `problems`."""
    path = path / STUDY if path.is_dir() else path
    given: dict[str, Any] = {}
    settings = None
    with problems.catching(path):
        given = given_settings(path, overrides)
        settings, faults = salvaged_settings(given)
        for fault in faults:
            problems.add(path, fault)
    notes: list[str] = []
    table = resolve(path.parent, str(given.get("slides", TABLE)).strip())
    if not path.is_file() or ("slides" not in given and not table.exists()):
        return None
    before = len(problems.found)
    rows = _without_leaks(read_table(table, notes, problems), problems)
    _check_lookalikes(rows, notes, problems)
    if not settings:
        return None
    sites = sorted({row.site for row in rows if row.split == "train"})
    for site in settings.adapt_sites or []:
        if site not in sites and len(problems.found) == before:
            problems.add(path, f"no train row is from {site!r}, in adapt_sites.{did_you_mean(site, sites)}")
    study = Study(path.parent, settings, rows, tuple(notes), marks_of(path, overrides))
    if study.grandqc and not study.grandqc.is_dir():
        problems.add(path, f"there is no folder {study.grandqc} of GrandQC masks.")
    return study


def _without_leaks(rows: list[Row], problems: Problems) -> list[Row]:
    """Return the first row of each slide. A second one is a problem, and so is a patient in both splits."""
    first_of_case: dict[str, Row] = {}
    first_of_file: dict[str, Row] = {}
    first_of_barcode: dict[str, Row] = {}
    for row in rows:
        with problems.catching(row.place):
            twin = first_of_file.setdefault(row.slide.key, row)
            if twin is not row:
                raise InputError(
                    f"{row.name} is the same slide as {twin.name} ({twin.place}). Remove one row."
                )
            other = first_of_case.setdefault(row.case, row)
            if other.split != row.split:
                raise InputError(
                    f"case {row.case} is in the {row.split} split here and in the {other.split} split in "
                    f"{other.place}. Put all slides of a case on one side."
                )
            barcode = barcode_in(row.name)
            other = first_of_barcode.setdefault(barcode, row) if barcode else row
            if other.split != row.split:
                raise InputError(
                    f"{row.name} is in the {row.split} split and {other.name} in the {other.split} split "
                    f"({other.place}), but both are named after the patient {barcode}. Put them on one side."
                )
    return list(first_of_file.values())


def _check_lookalikes(rows: list[Row], notes: list[str], problems: Problems) -> None:
    """Refuse cases that may be one patient on both sides of the split, and note other lookalikes."""
    row_of = {row.case: row for row in reversed(rows) if row.case != row.name}
    for cases in lookalikes(reversed(row_of)):
        first, *others = (row_of[case] for case in cases)
        if other := next((row for row in others if row.split != first.split), None):
            problems.add(
                other.place,
                f"case {other.case} is in the {other.split} split, and case {first.case} in the "
                f"{first.split} split ({first.place}). {_ALIKE} If they are one patient, write them alike "
                "and put them on one side. If they are two, give one of them another name.",
            )
        else:
            notes.append(
                f"The cases {' and '.join(cases)} count as different patients. If they are one, write them "
                "alike."
            )
    for kind, names in (("sites", {row.site for row in rows}), ("scanners", {row.scanner for row in rows})):
        for group in lookalikes(sorted(names)):
            notes.append(
                f"The {kind} {' and '.join(group)} are kept apart. If they are one, write them alike."
            )
