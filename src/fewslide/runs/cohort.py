"""A study's slides with their labels read, sorted by the part that each may play."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from fewslide.annotations.box_formats import yolo_class_list
from fewslide.errors import Problems
from fewslide.files import digest, file_digest
from fewslide.progress import track
from fewslide.slides.grid import cover
from fewslide.study.labelling import Labelling
from fewslide.study.settings import Settings
from fewslide.study.study import Study
from fewslide.study.table import Row
from fewslide.tasks import TASKS
from fewslide.tasks.base import Sample


@dataclass(frozen=True)
class Cohort:
    annotated: list[Sample]
    unannotated: list[Row]
    test: list[Sample]
    unverified_sites: list[str]
    """Sites with no labelled test slide, about which scores say nothing."""

    @classmethod
    def read(cls, study: Study) -> "Cohort":
        task, problems = TASKS[study.settings.task], Problems()
        annotated, unannotated, test = list[Sample](), list[Row](), list[Sample]()
        unscored = 0
        for row in track(study.rows, "Reading annotations", quiet=True):
            labels = None
            if row.annotations:
                with problems.catching(f"{row.place}: {row.annotations.name}"):
                    labels = task.read_labels(row, study.settings, study.notes)
            if labels:
                (test if row.split == "test" else annotated).append(
                    Sample(row, labels, _key(row, study.settings))
                )
            elif row.split == "train":
                unannotated.append(row)
            else:
                unscored += 1
        problems.raise_any()
        if unscored:
            study.notes.append(f"{unscored} test slides have no labels, and were not used.")
        verified = {sample.row.site for sample in test}
        return cls(annotated, unannotated, test, sorted({row.site for row in study.rows} - verified))


def slide_key(row: Row) -> list[object]:
    return [row.slide.key, row.slide.mpp]


def _key(row: Row, settings: Settings) -> str:
    assert row.annotations
    listing = yolo_class_list(row.annotations) if row.annotations.suffix.lower() == ".txt" else None
    files = [file_digest(path) for path in (row.annotations, listing) if path]
    meaning = settings.model_dump(include={"task", "classes", *Labelling.model_fields})
    return digest([slide_key(row), files, meaning, row.corrected])


def by_case(samples: Sequence[Sample]) -> dict[str, list[Sample]]:
    cases: dict[str, list[Sample]] = {}
    for sample in samples:
        cases.setdefault(sample.row.case, []).append(sample)
    return cases


def amounts(samples: Sequence[Sample], settings: Settings) -> np.ndarray:
    """(C + 1,): how much of each class the samples hold, and then their labelled area in working pixels."""
    total = np.zeros(len(settings.classes) + 1)
    for sample in samples:
        view = sample.row.slide.at(settings.mpp)
        whole = [window._replace(width=512, height=512) for window in cover(view.size, 512)]
        total += TASKS[settings.task].census(sample.labels, view, whole, len(settings.classes)).sum(axis=0)
    total[-1] *= 512**2
    return total
