"""`fewslide measure`."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path, PurePosixPath
from typing import Any, get_args

from fewslide.annotations.geojson_writer import write_geojson
from fewslide.errors import InputError, listed
from fewslide.files import OutputFolder, write_csv
from fewslide.loading.slide_list import SlideList, load_slide_list
from fewslide.measuring.cohort import CaseResult, SlideResult, measure_cases
from fewslide.measuring.columns import columns_of
from fewslide.measuring.exports import ObjectTable, hot_spot_features, read_object_table
from fewslide.measuring.layers import Source
from fewslide.measuring.names import find_name, named_classes
from fewslide.measuring.page import measure_page
from fewslide.measuring.predicted import Predictions, read_predictions
from fewslide.measuring.sections import SectionChoice
from fewslide.measuring.slide import Question
from fewslide.measuring.zone import Regions, Within
from fewslide.report.html import counted
from fewslide.spreadsheets import write_workbook
from fewslide.study.naming import folded
from fewslide.study.table import Row

PAGE, CASES, SLIDES, OBJECTS, WORKBOOK = FILES = (
    "measure.html",
    "cases.csv",
    "slides.csv",
    "objects.csv",
    "measure.xlsx",
)
HOT_SPOTS = "hot-spots"
MIN_FIELD_MM2 = 0.01
Table = list[dict[str, Any]]


@dataclass(frozen=True)
class Measurements:
    """Each table is a list of rows, for `pandas.DataFrame(table)`. An unknown number is None."""

    headline: str
    report: Path
    cases: Table
    slides: Table
    notes: list[str]

    @cached_property
    def objects(self) -> Table:
        """The rows of objects.csv, which are read when first asked for."""
        return read_object_table(self.report.parent / OBJECTS)

    def __str__(self) -> str:
        gaps = [f"Gap: {row['slide']}: {row['gap']}" for row in self.slides if row["gap"]]
        gaps[5:] = [f"... and {len(gaps) - 5} more gaps."] * (len(gaps) > 5)
        flagged = sum(bool(row["flags"]) for row in self.cases)
        headline = self.headline + f" {counted(flagged, 'case')} with a flag." * bool(flagged)
        files = f"Table: {self.report.parent / CASES}", f"Report: {self.report}"
        return "\n".join([*(f"Note: {note}" for note in self.notes), *gaps, headline, *files])

    def __repr__(self) -> str:
        return f"<Measurements: {self.headline} Tables: .cases, .slides and .objects>"


def measure(
    study: str | Path,
    predictions: str | Path | Iterable[str | Path] | None,
    out: str | Path,
    *,
    within: str | None = None,
    inner_margin: float = 0,
    outer_margin: float = 0,
    hot_spots: str | Iterable[str] = (),
    field_mm2: float = 1.0,
    sections: SectionChoice = "auto",
) -> Measurements:
    """Measure a study's slides and cases, from folders of `predict` or, with None, from its annotations.

    `within` names a class of the table's regions or of a segmenter. With a margin, in µm, only the band
    along its border is measured. `hot_spots` are classes whose richest field of `field_mm2` is wanted.
    `sections` says which pieces of tissue count: "auto", "all", "largest" or "largest-of-case".
    A slide that is missing or has no prediction is a named gap. So is one that would give a wrong number,
    such as a rescan; then the rest are written before an InputError lists those.
    """
    _check_options(within, inner_margin, outer_margin, field_mm2, sections)
    folders = list(map(Path, [predictions] if isinstance(predictions, str | Path) else predictions or []))
    wanted = ["slide", "case", "site", "mpp", "corrected", *["regions"] * (within is not None)]
    wanted += [] if folders else ["annotations", "complete"]
    table = load_slide_list(Path(study), wanted, with_settings=not folders)
    rows = [row for row in table.rows if isinstance(row, Row)]
    if not rows:
        faults = [f"{row.place}: {row.reason}" for row in table.rows if not isinstance(row, Row)]
        raise InputError(listed([f"{study} has no slide that can be opened.", *faults]))
    sources = _sources(Path(study), table, folders, rows)
    classes = named_classes(sources)
    named = [each for own in classes for each in own]
    regions = Regions(rows, table.labelling.conventions([within or ""]))
    for source in sources:
        if isinstance(source, Predictions):
            source.other_names = [name for other in sources for name in other.classes]
            source.other_names += [each.name for each in regions.names]
    zone = None
    if within is not None:
        areas = [each for each in named if not sources[each.source or 0].has_objects]
        hint = " It must be a class of a segmenter, or of the outlines in the table's regions column."
        hint = "\n".join([hint, *list(regions.faults.values())[:3]])
        target = find_name(within, [*regions.names, *areas], "--within", hint)
        zone = Within(target, regions, inner_margin, outer_margin)
    spots = [hot_spots] if isinstance(hot_spots, str) else hot_spots
    spotted = list(dict.fromkeys(find_name(name, named, "--hot-spot") for name in spots))
    question = Question(sources, classes, zone, sections, spotted, field_mm2)

    notes = list(table.notes)
    if folders and (corrected := sum(row.corrected for row in rows)):
        notes.append(
            f"The table has corrected annotations for {counted(corrected, 'slide')}, which were not used. "
            "To measure a correction, save it over the slide's GeoJSON among the predictions."
        )
    with OutputFolder(Path(out)) as folder:
        return _write(folder, table, question, notes)


def _check_options(within: str | None, inner: float, outer: float, field_mm2: float, sections: str) -> None:
    if not (0 <= inner < math.inf and 0 <= outer < math.inf):
        raise InputError("A margin is a width in µm, such as 500. It cannot be negative.")
    if (inner or outer) and within is None:
        raise InputError("A margin needs --within, which names what it is the margin of.")
    if not MIN_FIELD_MM2 <= field_mm2 < math.inf:
        raise InputError(f"--field-mm2 is {field_mm2:g}, but must be at least {MIN_FIELD_MM2}.")
    if sections not in get_args(SectionChoice):
        raise InputError(f"--sections is {sections!r}. Choose from {', '.join(get_args(SectionChoice))}.")


def _sources(study: Path, table: SlideList, folders: list[Path], rows: list[Row]) -> Sequence[Source]:
    if folders:
        return read_predictions(folders, rows, table.labelling.aliases)
    if not (table.settings and any(row.annotations for row in rows)):
        raise InputError(
            f"{study} has no annotations to measure, or no task, classes and mpp to read them by. "
            "To measure a model's results, give the folder that `fewslide predict` wrote."
        )
    from fewslide.measuring.annotated import Annotations

    return [Annotations(table.settings)]


def _write(folder: OutputFolder, table: SlideList, question: Question, notes: list[str]) -> Measurements:
    """Measure, and replace the folder's earlier results. The page goes first and comes back last."""
    earlier = [*FILES, *folder.memory.get(HOT_SPOTS, [])]
    folder.require_free(earlier)
    columns = columns_of(question)
    with folder.writing(OBJECTS) as path, path.open("w", encoding="utf-8-sig", newline="") as file:
        cases = measure_cases(table.rows, question, columns, ObjectTable(file, question).add)
        order = {row.place: index for index, row in enumerate(table.rows)}
        slides = sorted((each for case in cases for each in case.slides), key=lambda s: order[s.row.place])
        if not any(slide.measured for slide in slides):
            raise InputError(listed(["No slide can be measured.", *map(_fault, slides)]))
        folder.remove(earlier)
    tables = {"cases": [case.cells for case in cases], "slides": [slide.cells for slide in slides]}
    for name, rows in ((CASES, tables["cases"]), (SLIDES, tables["slides"])):
        with folder.writing(name) as path:
            write_csv(path, rows)
    with folder.writing(WORKBOOK) as path:
        write_workbook(path, tables)
    _write_hot_spots(folder, slides, question)
    notes += _section_notes(cases, question)
    headline, html = measure_page(question, columns, cases, notes, folder.path)
    with folder.writing(PAGE) as path:
        path.write_text(html, encoding="utf-8")
    if refused := [_fault(slide) for slide in slides if slide.is_refused]:
        raise InputError(f"{listed(refused)}\nThe rest was measured. {folder.path / CASES} names the gaps.")
    return Measurements(headline, folder.path / PAGE, tables["cases"], tables["slides"], notes)


def _fault(slide: SlideResult) -> str:
    return f"{slide.row.place}: {slide.name}: {slide.gap}"


def _write_hot_spots(folder: OutputFolder, slides: list[SlideResult], question: Question) -> None:
    uses, files = Counter(folded(PurePosixPath(slide.name).stem) for slide in slides), {}
    for slide in slides:
        if slide.measured and slide.measured.hot_spots and isinstance(slide.row, Row):
            stem = PurePosixPath(slide.name).stem
            stem += f"-{slide.row.slide.key[:8]}" * (uses[folded(stem)] > 1)
            files[f"{HOT_SPOTS}/{stem}.geojson"] = slide.measured
    folder.remember(HOT_SPOTS, value=list(files))
    for name, measured in files.items():
        with folder.writing(name) as path:
            write_geojson(path, hot_spot_features(measured, question))


def _section_notes(cases: list[CaseResult], question: Question) -> list[str]:
    """Say what "auto" decided, since only the user knows how the slides were cut."""
    if question.sections != "auto" or not question.has_objects:
        return []
    slides = [slide.measured for case in cases for slide in case.slides if slide.measured]
    notes = []
    if count := sum(slide.left_out > 0 for slide in slides):
        notes.append(
            f"On {counted(count, 'slide')}, pieces of the same shape were taken for serial sections, and "
            "only one of them was counted. If they are different tissue, use --sections all."
        )
    if count := sum(slide.sections > 1 for slide in slides):
        notes.append(
            f"On {counted(count, 'slide')}, pieces of different shapes were added up. If they are serial "
            "sections, the counts repeat objects: use --sections largest."
        )
    if count := sum(case.cells["slides measured"] > 1 for case in cases):
        notes.append(
            f"In {counted(count, 'case')}, several slides were added up. If they are levels of one block, "
            "the counts repeat objects: use --sections largest-of-case."
        )
    return notes
