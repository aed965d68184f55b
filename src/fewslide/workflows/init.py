"""`fewslide init`."""

import math
import os
import textwrap
from contextlib import suppress
from dataclasses import dataclass
from itertools import count
from pathlib import Path

import tomlkit
from tomlkit.items import KeyType, SingleKey

from fewslide.errors import InputError, agreeing, listed
from fewslide.files import create, csv_text
from fewslide.spreadsheets import misread_names
from fewslide.study.config import TABLE
from fewslide.study.guessing import Guess
from fewslide.study.inventory import Inventory
from fewslide.study.marks import MarkStore
from fewslide.study.records import read_records
from fewslide.study.study import STUDY
from fewslide.study.unused import MOST_NAMED, Unused
from fewslide.study.workbook import WORKBOOK_SUFFIXES

_EXAMPLES = """
# To give other names in the annotations a class, or to ignore them. Keep this table last.
# [aliases]
# "tumour bed" = "Tumor"
# "Fold" = "Ignore*"
"""


@dataclass(frozen=True)
class Draft:
    study: Path
    slides: int
    annotated: int
    notes: list[str]
    """What was assumed, left out, or left for the user to fill in. The study file repeats them."""

    def __str__(self) -> str:
        counts = f"{agreeing(self.slides, 'slide', 'slides')}, {self.annotated} of them annotated."
        return "\n".join([*(f"Note: {note}" for note in self.notes), counts, f"Study: {self.study}"])


def init(folder: str | Path, *, slide_mpp: float | None = None) -> Draft:
    """Pair the slides of a folder, or of a QuPath project, with their annotations, and write a study there.

    `slide_mpp` is the resolution of those slides that state none, or an absurd one. Nothing is overwritten.
    """
    given = Path(os.path.abspath(folder))  # noqa: PTH100 Links stay as the user has them.
    root, project = _folder_and_project(given)
    inventory = Inventory(root, project, slide_mpp)
    rows, notes = inventory.rows, inventory.notes
    listing = _name_unused(inventory.unused, root, notes)
    notes += listed(inventory.faults).splitlines()
    notes += _notes_on_workbooks(root)
    annotated = sum(bool(row["annotations"]) for row in rows)
    chosen = {} if annotated else MarkStore.of_study(root / STUDY, {}).settings()
    if chosen.keys() == {"task", "classes", "mpp"}:
        guesses = [Guess(key, value, "As chosen in the viewer.") for key, value in chosen.items()]
    else:
        guesses = inventory.contents.guesses(inventory.slide_mpps, notes)
    if project and not annotated:
        notes.append(
            f"The project's annotations have not been exported. Run `fewslide scripts` on it, run the export "
            f"script in QuPath, delete {STUDY} and {TABLE}, and run `fewslide init` again."
        )
    if unknown := sum(map(math.isnan, inventory.slide_mpps)):
        notes.append(
            f"{agreeing(unknown, 'slide states', 'slides state')} no plausible resolution. Give the µm/px "
            "in the mpp column, or to `fewslide init` with --slide-mpp."
        )
    if unknown := sum(not row["case"] for row in rows):
        notes.append(
            f"The files do not tell the patients of {agreeing(unknown, 'slide', 'slides')}. Fill in the "
            "case column: until then each counts as a patient of its own, and if any share one, scores will "
            "be too high."
        )
    if not any(row["split"].casefold() == "test" for row in rows):
        notes.append("No slide is set aside for testing. Put 'test' in the split column of some cases.")
    if misread := misread_names([{column: row.get(column) for column in ("case", "site")} for row in rows]):
        notes.append(
            f"A spreadsheet would take names such as {misread[0]} for numbers or dates. Import {TABLE} with "
            "the case and site columns as Text, and save it as .xlsx."
        )
    create({root / TABLE: csv_text(rows), root / STUDY: _study_text(guesses, notes), **listing})
    return Draft(root / STUDY, len(rows), annotated, notes)


def _name_unused(unused: Unused, root: Path, notes: list[str]) -> dict[Path, str]:
    """Name the unused files in `notes`. If they are too many, return a file to write that names them."""
    if len(unused.reasons) <= MOST_NAMED:
        notes += unused.notes()
        return {}
    names = (f"unused-files{f'-{number}' if number > 1 else ''}.csv" for number in count(1))
    name = next(name for name in names if not os.path.lexists(root / name))
    notes += unused.notes(name)
    return {root / name: csv_text(unused.rows())}


def _notes_on_workbooks(root: Path) -> list[str]:
    notes = []
    for path in sorted(root.glob("[!.~]*")):
        with suppress(InputError):
            if path.suffix.lower() in WORKBOOK_SUFFIXES and read_records(path, []):
                notes.append(
                    f"{path.name} looks like a slide table, and is left as it is. To use it and not {TABLE}, "
                    f"write slides = {tomlkit.string(path.name).as_string()} in {STUDY}."
                )
    return notes


def _folder_and_project(given: Path) -> tuple[Path, Path | None]:
    """Return the folder, and the QuPath project at its top. A deeper project may lack some slides."""
    if given.is_file() and given.suffix.lower() == ".qpproj":
        return given.parent, given
    if not given.is_dir():
        raise InputError(f"there is no folder {given}. Give a folder of slides, or a QuPath project.")
    projects = sorted(given.glob("[!.]*.qpproj"))
    if len(projects) > 1:
        raise InputError(f"{given} holds {len(projects)} QuPath projects. Give the .qpproj file of one.")
    return given, next(iter(projects), None)


def _study_text(guesses: list[Guess], notes: list[str]) -> str:
    document = tomlkit.document()
    _add_comment(document, "Written by `fewslide init`. Look it over, and then run `fewslide check`.")
    for note in notes:
        _add_comment(document, f"- {note}")
    for key, value, reason in [Guess("slides", TABLE, "The table of slides and annotations."), *guesses]:
        document.add(tomlkit.nl())
        _add_comment(document, reason)
        if isinstance(value, dict):
            table = tomlkit.item({SingleKey(name, KeyType.Basic): each for name, each in value.items()})
            document.add(key, table)
            table.trivia.indent = ""  # No blank line between the table and its comment.
        else:
            document.add(key, value)
    return document.as_string() + ("" if "aliases" in document else _EXAMPLES)


def _add_comment(document: tomlkit.TOMLDocument, text: str) -> None:
    printable = "".join(character if character.isprintable() else " " for character in text)
    for line in textwrap.wrap(printable, 108):
        document.add(tomlkit.comment(line))
