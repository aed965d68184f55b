"""`fewslide check`."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from fewslide.errors import InputError
from fewslide.files import OutputFolder
from fewslide.inference.scoring import labelled_tissue_mm2
from fewslide.models.bundle import class_colours
from fewslide.models.device import Device
from fewslide.progress import track
from fewslide.report.checkup import render_checkup, thumbnail, thumbnail_side
from fewslide.runs.checks import Inspection, inspect, rough_tissue
from fewslide.runs.cohort import Cohort, amounts
from fewslide.runs.estimate import Estimate, estimate, in_words
from fewslide.slides.damage import DamagedSlideError
from fewslide.slides.likeness import is_quick
from fewslide.study.config import all_overrides
from fewslide.study.settings import Settings
from fewslide.study.study import Study
from fewslide.study.table import Row

PAGE = "check.html"
UNANNOTATED_SHOWN = 24
SLIDES_LISTED = 30
"""With more annotated slides than this, only the page lists them."""
Counts = dict[str, dict[str, float]]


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
    found = inspect(Path(study), all_overrides(settings, method=method, preset=preset))
    loaded, cohort = found.study, found.cohort
    if not loaded or not cohort or not loaded.rows:
        raise InputError("\n".join(found.problems.found + found.problems.damaged))
    chosen = loaded.settings
    _look_at_unannotated(found, loaded, cohort)
    drawn = _thumbnails(found, chosen, cohort)
    plan, forecast = "", None
    if found.plan:
        device = Device.choose(chosen.device)
        shares = [found.tissue[row].pixels.mean() for row in cohort.unannotated if row in found.tissue]
        forecast = estimate(chosen, cohort, found.plan, device, float(np.mean(shares or [0.5])))
        plan = f"Plan: {in_words(chosen, found.plan, device)}. It will take {forecast}."
    problems = found.problems.found + found.problems.damaged
    result = Checkup(
        Path(out) / PAGE,
        loaded.notes,
        _classes(cohort, chosen),
        _sites(cohort),
        _labelled(found, chosen, cohort),
        plan,
        forecast,
    )
    shown = {"name": Path(study).name, "problems": problems, "thumbnails": drawn, **_look(chosen)}
    with OutputFolder(Path(out)) as folder, folder.writing(PAGE) as path:
        path.write_text(render_checkup(vars(result) | shown), encoding="utf-8")
    if problems:
        count = f"{len(problems)} problem{'s' * (len(problems) > 1)}"
        raise InputError("\n".join([f"{count}. The counts and the notes are in {result.page}.", *problems]))
    return result


def _look(settings: Settings) -> dict[str, Any]:
    """The colours are those that the model will have."""
    boxes = settings.task == "detect"
    return {
        "colours": class_colours(len(settings.classes), 0 if boxes else settings.expert_indices[0]),
        "boxes": boxes,
    }


def _look_at_unannotated(found: Inspection, study: Study, cohort: Cohort) -> None:
    """At a sample only, so that the check stays quick however many there are."""
    rows = cohort.unannotated[:: max(-(-len(cohort.unannotated) // UNANNOTATED_SHOWN), 1)]
    for row in track(
        [row for row in rows if is_quick(row.slide)], "Looking at unannotated slides", quiet=True
    ):
        try:
            found.tissue[row] = rough_tissue(row, study.notes)
        except DamagedSlideError as error:
            found.problems.add(row.place, error, damage=True)
            continue
        if study.settings.tissue and not found.tissue[row].pixels.any():
            study.notes.append(f"No tissue was found on {row.name}. If it has some, set tissue = false.")


def _thumbnails(found: Inspection, settings: Settings, cohort: Cohort) -> dict[str, list[tuple[Row, str]]]:
    labels = {sample.row: sample.labels for sample in cohort.annotated + cohort.test}
    side, look = thumbnail_side(len(found.tissue)), _look(settings)
    train, test, unannotated = groups = [list[tuple[Row, str]]() for _ in range(3)]
    for row, tissue in track(list(found.tissue.items()), "Drawing", quiet=True):
        with found.problems.catching(row.place):
            group = unannotated if row not in labels else test if row.split == "test" else train
            group.append((row, thumbnail(row.slide, side, tissue, labels.get(row), **look)))
    sample = f"{len(unannotated)} of the {len(cohort.unannotated)} unannotated slides"
    return dict(zip(("Annotated training slides", "Test slides", sample), groups, strict=True))


def _classes(cohort: Cohort, settings: Settings) -> Counts:
    counts: Counts = {name: {} for name in settings.classes}
    for split, samples in (("Train", cohort.annotated), ("Test", cohort.test)):
        held = np.reshape([amounts([s], settings)[:-1] for s in samples], (-1, len(settings.classes)))
        for cells, column in zip(counts.values(), held.T, strict=True):
            cells[f"{split} cases"] = len(
                {s.row.case for s, some in zip(samples, column, strict=True) if some}
            )
            if settings.task == "detect":
                cells[f"{split} objects"] = int(column.sum())
            else:  # Areas come in squares of 512 working pixels.
                cells[f"{split} mm²"] = round(float(column.sum()) * (0.512 * settings.mpp) ** 2, 3)
    return counts


def _labelled(found: Inspection, settings: Settings, cohort: Cohort) -> Counts:
    heading = "Fully annotated mm²" if settings.task == "detect" else "Labelled mm²"
    counts: Counts = {}
    for sample in cohort.annotated + cohort.test:
        tissue, labelled = labelled_tissue_mm2(sample.labels.area, found.tissue[sample.row], sample.row.slide)
        counts[sample.row.name] = {
            heading: round(float(amounts([sample], settings)[-1]) * (settings.mpp / 1000) ** 2, 3),
            "% of tissue": round(100 * labelled / tissue) if tissue else 0,
        }
    return counts


def _sites(cohort: Cohort) -> Counts:
    parts = {
        "Annotated": [sample.row for sample in cohort.annotated],
        "Unannotated": cohort.unannotated,
        "Test": [sample.row for sample in cohort.test],
    }
    cases: dict[str, dict[str, list[str]]] = defaultdict(lambda: {part: [] for part in parts})
    for part, rows in parts.items():
        for row in rows:
            cases[row.site][part].append(row.case)
    return {
        site: {f"{part} cases": len(set(own)) for part, own in here.items()}
        | {"Slides": sum(map(len, here.values()))}
        for site, here in sorted(cases.items())
    }


def _as_text(heading: str, counts: Counts) -> str:
    if not counts:
        return ""
    columns, width = list(next(iter(counts.values()))), max(map(len, [heading, *counts]))
    lines = [[heading.ljust(width), *columns]]
    for name, cells in counts.items():
        lines.append([name.ljust(width), *(str(cells[column]).rjust(len(column)) for column in columns)])
    return "".join("  ".join(line) + "\n" for line in lines)
