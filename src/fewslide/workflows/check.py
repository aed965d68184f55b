"""`fewslide check`."""

import io
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from rich.console import Console
from rich.table import Column, Table
from shapely import Geometry

from fewslide.annotations.outlines import read_outlines
from fewslide.cohort.cohort import Cohort
from fewslide.cohort.counts import Counts, class_table, site_table, slide_table
from fewslide.errors import InputError, agreeing
from fewslide.files import OutputFolder
from fewslide.loading.checks import Inspection, check_unannotated, inspect
from fewslide.loading.slide_list import stand_ins_if_unannotated
from fewslide.methods.applying import expected_work
from fewslide.models.device import Device
from fewslide.planning.estimate import Estimate, assumed_speed, estimate, in_words
from fewslide.progress import track
from fewslide.report.check import annotated_thumbnail, render_checkup, thumbnail_side
from fewslide.slides.damage import DamagedSlideError
from fewslide.slides.thumbnails import is_quick
from fewslide.study.config import all_overrides
from fewslide.study.settings import Settings
from fewslide.study.study import Study
from fewslide.study.table import Row
from fewslide.tasks import TASKS

PAGE = "check.html"
UNANNOTATED_SHOWN = 24
SLIDES_LISTED = 30
"""With more annotated slides than this, only the page lists them."""
_NOTHING_TO_TRAIN = (
    "No slide is annotated, so the study serves `fewslide predict` and `fewslide measure`. To train, fill in "
    "the annotations column for some rows, which `fewslide suggest` chooses, or paint in `fewslide view`."
)


@dataclass(frozen=True)
class Checkup:
    page: Path
    notes: list[str]
    classes: Counts
    sites: Counts
    labelled: Counts
    """For each annotated slide, the area that is taught or scored."""
    plan: str
    estimate: Estimate | None

    def __str__(self) -> str:
        tables = [_as_text("Class", self.classes), _as_text("Site", self.sites)]
        if len(self.labelled) <= SLIDES_LISTED:
            tables.append(_as_text("Slide", self.labelled))
        notes = [f"Note: {note}" for note in self.notes]
        return "\n".join(filter(None, [*tables, *notes, self.plan, f"Page: {self.page}"]))


def check(
    study: str | Path,
    out: str | Path = "fewslide-check",
    *,
    method: str | None = None,
    preset: str | None = None,
    settings: Mapping[str, Any] | None = None,
) -> Checkup:
    """Look a study over without training, and draw its annotations in `out`/check.html.

    If it has problems, the page is written before an InputError lists them all.
    """
    overrides = all_overrides(settings, method=method, preset=preset)
    stand_ins = stand_ins_if_unannotated(Path(study), overrides)
    to_train = stand_ins is None
    found = inspect(Path(study), overrides | (stand_ins or {}), to_train=to_train)
    loaded, cohort = found.study, found.cohort
    if not loaded or not cohort or not loaded.rows:
        raise InputError("\n".join(found.problems.found + found.problems.damaged))
    chosen = loaded.settings
    _look_at_unannotated(found, loaded, cohort)
    drawn = _thumbnails(found, chosen, cohort, _read_regions(found, loaded))
    plan, forecast = "" if to_train else _NOTHING_TO_TRAIN, None
    if found.plan:
        device = Device.choose(chosen.device)
        shares = [found.tissue[row].pixels.mean() for row in cohort.unannotated if row in found.tissue]
        forecast = estimate(
            expected_work(chosen, cohort, found.plan),
            chosen,
            cohort,
            found.plan,
            assumed_speed(device),
            float(np.mean(shares or [0.5])),
        )
        plan = f"Plan: {in_words(chosen, found.plan, device)}. It will take {forecast}."
        if chosen.minutes:
            plan += f" `train` will fit that work to the budget of {chosen.minutes:g} min."
    problems = found.problems.found + found.problems.damaged
    result = Checkup(
        Path(out) / PAGE,
        found.notes,
        class_table(cohort, chosen) if to_train else {},
        site_table(cohort),
        slide_table(cohort, chosen, found.tissue),
        plan,
        forecast,
    )
    shown = {
        "name": Path(study).name,
        "problems": problems,
        "to_train": to_train,
        "has_regions": any(row.regions for row in loaded.rows),
        "thumbnails": drawn,
        "task": chosen.task,
        "colours": TASKS[chosen.task].colours(chosen),
    }
    with OutputFolder(Path(out)) as folder, folder.writing(PAGE) as path:
        path.write_text(render_checkup(vars(result) | shown), encoding="utf-8")
    if problems:
        count = agreeing(len(problems), "problem", "problems")
        raise InputError("\n".join([f"{count}. The counts and the notes are in {result.page}.", *problems]))
    return result


def _look_at_unannotated(found: Inspection, study: Study, cohort: Cohort) -> None:
    """Find the tissue of a sample of the unannotated slides, so that the check stays quick."""
    rows = cohort.unannotated[:: max(-(-len(cohort.unannotated) // UNANNOTATED_SHOWN), 1)]
    for row in track(
        [row for row in rows if is_quick(row.slide)], "Looking at unannotated slides", quiet=True
    ):
        try:
            found.look_at(row)
        except DamagedSlideError as error:
            found.problems.add(row.place, error, damage=True)
            continue
        if study.settings.tissue and not found.tissue[row].pixels.any():
            found.notes.append(f"No tissue was found on {row.name}. If it has some, set tissue = false.")
    check_unannotated(found, every_slide=False)


def _read_regions(found: Inspection, study: Study) -> dict[Row, list[Geometry]]:
    """Return the outlines in the `regions` column, and note on how many slides each class is drawn."""
    conventions, rows = study.settings.conventions(study.settings.classes), study.rows
    outlines, counts = {}, Counter[str]()
    for row in track(rows, "Reading regions", quiet=True):
        if row.regions:
            with found.problems.catching(f"{row.place}: {row.regions.name}"):
                areas = read_outlines(row.regions, row.slide, conventions)
                outlines[row] = list(areas.values())
                counts.update(name or "outlines without a class" for name in areas)
    if counts:
        drawn = ", ".join(f"{name} on {count}" for name, count in counts.most_common())
        found.notes.append(
            f"Regions to measure within, of {agreeing(len(rows), 'slide', 'slides')}: {drawn}."
        )
    return outlines


def _thumbnails(
    found: Inspection, settings: Settings, cohort: Cohort, regions: Mapping[Row, list[Geometry]]
) -> dict[str, list[tuple[Row, str]]]:
    labels = {sample.row: sample.labels for sample in cohort.annotated + cohort.test}
    side = thumbnail_side(len(found.tissue))
    train, test, unannotated = groups = [list[tuple[Row, str]]() for _ in range(3)]
    for row, tissue in track(list(found.tissue.items()), "Drawing", quiet=True):
        with found.problems.catching(row.place):
            group = unannotated if row not in labels else test if row.split == "test" else train
            outlines = regions.get(row, [])
            group.append(
                (row, annotated_thumbnail(row.slide, side, tissue, labels.get(row), settings, outlines))
            )
    sample = f"{len(unannotated)} of the {len(cohort.unannotated)} unannotated slides"
    sample = "The unannotated slide" if len(cohort.unannotated) == 1 else sample
    return dict(zip(("Annotated training slides", "Test slides", sample), groups, strict=True))


def _as_text(heading: str, counts: Counts) -> str:
    if not counts:
        return ""
    columns = [Column(name, justify="right") for name in next(iter(counts.values()))]
    table = Table(heading, *columns, box=None, pad_edge=False)
    for name, cells in counts.items():
        table.add_row(name, *map(str, cells.values()))
    text = io.StringIO()
    Console(file=text, width=200, markup=False, emoji=False, highlight=False, color_system=None).print(table)
    return text.getvalue()
