"""Measuring a study case by case, into the rows of slides.csv and cases.csv."""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import PurePosixPath
from typing import Any

from fewslide.errors import InputError, explaining_lack_of_memory
from fewslide.files import absolute
from fewslide.measuring.columns import Column
from fewslide.measuring.layers import Gap
from fewslide.measuring.slide import Measured, Question, measure_slide
from fewslide.progress import track
from fewslide.study.table import FaultyRow, Row


@dataclass
class SlideResult:
    row: Row | FaultyRow
    name: str
    """The file's name or, if another has the same, its path in the table."""
    measured: Measured | None = None
    gap: str = ""
    """Why there is no measurement."""
    is_refused: bool = False
    is_pooled: bool = False
    cells: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class CaseResult:
    slides: list[SlideResult]
    cells: dict[str, Any]


def measure_cases(
    rows: Sequence[Row | FaultyRow],
    question: Question,
    columns: Sequence[Column],
    take_objects: Callable[[SlideResult], None],
) -> list[CaseResult]:
    """Measure all slides. Their objects go to `take_objects`, and stay in memory for one case only."""
    uses = Counter(PurePosixPath(row.name).name for row in rows)
    by_case = defaultdict[str, list[SlideResult]](list)
    for row in rows:
        name = PurePosixPath(row.name).name
        by_case[row.case].append(SlideResult(row, name if uses[name] == 1 else row.name))
    cases = []
    for slides in track(list(by_case.values()), "Measuring cases"):
        for slide in slides:
            _measure(slide, question)
        usable = [(slide, slide.measured) for slide in slides if slide.measured]
        if question.sections == "largest-of-case":
            usable = sorted(usable, key=lambda pair: -pair[1].tissue_mm2)[:1]
        for slide, _ in usable:
            slide.is_pooled = True
        numbers = {column.name: column.value([measured for _, measured in usable]) for column in columns}
        cases.append(CaseResult(slides, _case_cells(slides, numbers, question)))
        for slide in slides:
            slide.cells = _slide_cells(slide, columns, question)
            if slide.measured:
                take_objects(slide)
                slide.measured = replace(slide.measured, objects={}, section_of={})
    return cases


def _measure(slide: SlideResult, question: Question) -> None:
    if isinstance(slide.row, FaultyRow):
        slide.gap = slide.row.reason
        return
    try:
        with explaining_lack_of_memory():
            slide.measured = measure_slide(slide.row, question)
    except InputError as error:
        slide.gap, slide.is_refused = str(error), not isinstance(error, Gap)


def _slide_cells(slide: SlideResult, columns: Sequence[Column], question: Question) -> dict[str, Any]:
    row, measured = slide.row, slide.measured
    path = row.slide.path if isinstance(row, Row) else row.path
    notes = (
        measured.notes + ["Its case is measured on another slide."] * (not slide.is_pooled)
        if measured
        else []
    )
    return {
        "case": row.case,
        "site": row.site,
        "slide": slide.name,
        **{column.name: column.value([measured] if measured else []) for column in columns},
        "sections": measured.sections if measured else None,
        "sections left out": measured.left_out if measured else None,
        "flags": "; ".join(measured.flags) if measured else "",
        "gap": slide.gap,
        "note": " ".join(notes),
        **_provenance(question),
        "path": absolute(path) if path else "",
    }


def _case_cells(slides: list[SlideResult], numbers: dict[str, Any], question: Question) -> dict[str, Any]:
    pooled = [(slide.name, slide.measured) for slide in slides if slide.measured and slide.is_pooled]
    flagged = defaultdict[str, list[str]](list)
    for name, measured in pooled:
        for flag in measured.flags:
            flagged[flag].append(name)
    return {
        "case": slides[0].row.case,
        "site": "; ".join(dict.fromkeys(slide.row.site for slide in slides)),
        "slides": len(slides),
        "slides measured": len(pooled),
        **numbers,
        "sections": sum(measured.sections for _, measured in pooled) if pooled else None,
        "flags": "; ".join(
            flag + f" ({', '.join(names)})" * (len(slides) > 1) for flag, names in flagged.items()
        ),
        "gaps": " ".join(f"{slide.name}: {slide.gap}" for slide in slides if slide.gap),
        **_provenance(question),
    }


def _provenance(question: Question) -> dict[str, str]:
    return {
        "within": str(question.within or ""),
        "model": "; ".join(source.maker for source in question.sources),
    }
