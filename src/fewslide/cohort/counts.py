"""The tables of `check`: what a cohort holds by class, by site and by slide."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from fewslide.annotations.labels import Labels
from fewslide.cohort.cohort import COUNTING_WINDOW, Cohort, amounts
from fewslide.inference.scoring import labelled_tissue_mm2
from fewslide.slides.rasters import Area
from fewslide.study.settings import Settings
from fewslide.study.table import Row
from fewslide.tasks import TASKS

Counts = dict[str, dict[str, float]]


def class_table(cohort: Cohort, settings: Settings) -> Counts:
    counts: Counts = {name: {} for name in settings.classes}
    window_mm2 = (COUNTING_WINDOW * settings.mpp / 1000) ** 2
    for split, samples in (("Train", cohort.annotated), ("Test", cohort.test)):
        held = np.reshape([amounts([s], settings)[:-1] for s in samples], (-1, len(settings.classes)))
        for cells, column in zip(counts.values(), held.T, strict=True):
            cells[f"{split} cases"] = len(
                {s.row.case for s, some in zip(samples, column, strict=True) if some}
            )
            unit, amount = TASKS[settings.task].labels.in_units(float(column.sum()), window_mm2)
            cells[f"{split} {unit}"] = amount
        strokes = sum(sample.labels.strokes.counts(len(counts)) for sample in samples) + np.zeros(
            len(counts), int
        )
        for cells, count in zip(counts.values(), strokes.tolist() if strokes.any() else (), strict=False):
            cells[f"{split} strokes"] = count
    return counts


def site_table(cohort: Cohort) -> Counts:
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


def slide_table(cohort: Cohort, settings: Settings, tissues: Mapping[Row, Area]) -> Counts:
    heading = f"{TASKS[settings.task].words.known_area} mm²"
    counts: Counts = {}
    samples = cohort.annotated + cohort.test
    has_strokes = any(sample.labels.strokes for sample in samples)
    for sample in samples:
        strokes = {"Strokes": len(sample.labels.strokes)} if has_strokes else {}
        if TASKS[settings.task].labels.HAS_OBJECTS:
            sample = replace(sample, labels=Labels(sample.labels.dense_area))
        tissue, labelled = labelled_tissue_mm2(sample.labels.area, tissues[sample.row], sample.row.slide)
        counts[sample.row.name] = {
            heading: round(float(amounts([sample], settings)[-1]) * (settings.mpp / 1000) ** 2, 3),
            "% of tissue": round(100 * labelled / tissue) if tissue else 0,
            **strokes,
        }
    return counts
