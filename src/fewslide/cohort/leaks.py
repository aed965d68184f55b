"""Refusing to test a model on the slides or patients that taught it."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from fewslide.errors import Problems
from fewslide.files import recall
from fewslide.models.bundle import model_name
from fewslide.models.provenance import Provenance
from fewslide.progress import track
from fewslide.slides.damage import DamagedSlideError
from fewslide.slides.duplicates import same_scans
from fewslide.study.cases import case_key
from fewslide.study.table import UNKNOWN, Row

_WAY_OUT = "Take it out of the test."


def training_record(rows: Sequence[Row]) -> dict[str, Any]:
    """Return what a run's ledger keeps about a model's slides. Case names stay out of the model."""
    return {
        "trained_on": [row.slide.key for row in rows],
        "trained_cases": [[row.site, row.case] for row in rows if row.case != row.name],
    }


def refuse_leaks(model: Path, test: Sequence[Row]) -> list[str]:
    """Raise if a test row taught the model. Return notes on what could not be checked."""
    provenance, record = Provenance.read(model), _record_in_run(model)
    problems, notes = Problems(), list[str]()
    keys = {*record.get("trained_on", []), *(provenance.slide_keys if provenance else [])}
    vectors = provenance.vectors() if provenance else None
    sites_of_case: dict[str, set[str]] = {}
    for site, case in record.get("trained_cases", []):
        sites_of_case.setdefault(case_key(case), set()).add(case_key(site))

    for row in track(test, "Looking for leaks", quiet=True):
        sites = sites_of_case.get(case_key(row.case), set()) if row.case != row.name else set()
        if row.slide.key in keys:
            problems.add(row.place, f"the model was trained or validated on {row.name}. {_WAY_OUT}")
        elif vectors is not None and _is_copy(row, vectors):
            problems.add(row.place, f"the model was trained or validated on a copy of {row.name}. {_WAY_OUT}")
        elif sites and (row.site == UNKNOWN or sites & {case_key(row.site), UNKNOWN}):
            problems.add(
                row.place,
                f"the model was trained on case {row.case}. {_WAY_OUT} If it is another patient, rename it.",
            )
        elif sites:  # Two sites may number their cases alike.
            notes.append(
                f"A training case is also named {row.case}. If it is one patient, scores are too high."
            )
    problems.raise_any()
    return notes + _unchecked(provenance, record) if test else []


def _is_copy(row: Row, vectors: np.ndarray) -> bool:
    with suppress(DamagedSlideError):  # Scoring reports it.
        return bool(same_scans(row.slide, vectors).any())
    return False


def _record_in_run(model: Path) -> Mapping[str, Any]:
    """Return the model's `training_record`, if the model still lies in the run that made it."""
    name = model_name(model)
    for folder in model.resolve().parents[:3]:
        memory = recall(folder)
        if name in memory.get("models", {}):
            return memory["models"][name]
        if "trained_on" in memory and folder == model.resolve().parent:  # A run of 0.2.0 had one model.
            return memory
    return {}


def _unchecked(provenance: Provenance | None, record: Mapping[str, Any]) -> list[str]:
    risk = "If any is among the test slides, the scores are too high."
    if not provenance:
        slides = "its unannotated slides, or copies of any slide," if record else "its training slides"
        return [f"This model holds no fingerprints, so {slides} cannot be checked for. {risk}"]
    notes = []
    if not record:
        notes.append(
            "No test slide taught this model. Its patients are known only to the run that made it, so other "
            f"slides of those patients cannot be checked for. {risk}"
        )
    if provenance.has_swarms:
        notes.append(f"The slides behind other hospitals' swarms cannot be checked for. {risk}")
    return notes
