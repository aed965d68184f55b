"""Refusing to test a model on the slides or patients that taught it."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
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
_RISK = "If any is among the test slides, the scores are too high."


@dataclass(frozen=True, eq=False)
class Record:
    """All that is known of the slides and patients that taught a saved model."""

    provenance: Provenance | None
    ledger: Mapping[str, Any]
    """The model's `training_record`, if the model still lies in the run that made it."""

    @classmethod
    def of(cls, model: Path) -> Record:
        return cls(Provenance.read(model), _record_in_run(model))

    @cached_property
    def slide_keys(self) -> set[str]:
        return {*self.ledger.get("trained_on", []), *(self.provenance.slide_keys if self.provenance else [])}

    def refuse(self, test: Sequence[Row]) -> list[str]:
        """Raise if a test row taught the model. Return notes on what could not be checked."""
        problems, notes = Problems(), list[str]()
        for row in track(test, "Looking for leaks", quiet=True):
            sites = self._sites_with_case(row)
            if row.slide.key in self.slide_keys:
                problems.add(row.place, f"the model was trained or validated on {row.name}. {_WAY_OUT}")
            elif self._has_copy(row):
                problems.add(
                    row.place, f"the model was trained or validated on a copy of {row.name}. {_WAY_OUT}"
                )
            elif sites and (row.site == UNKNOWN or sites & {case_key(row.site), UNKNOWN}):
                problems.add(
                    row.place,
                    f"the model was trained on case {row.case}. {_WAY_OUT} "
                    "If it is another patient, rename it.",
                )
            elif sites:  # Two sites may number their cases alike.
                notes.append(
                    f"A training case is also named {row.case}. If it is one patient, scores are too high."
                )
        problems.raise_any()
        return notes + self.gaps() if test else []

    def cases_seen(self, rows: Sequence[Row]) -> frozenset[str]:
        """Return those of the rows' cases that taught the model, or that have the name of one that did."""
        return frozenset(
            row.case
            for row in track(rows, "Looking for known cases", quiet=True)
            if row.slide.key in self.slide_keys or self._sites_with_case(row) or self._has_copy(row)
        )

    def gaps(self) -> list[str]:
        """Return a note on each kind of leak that the record cannot rule out."""
        if not self.provenance:
            known = (
                "its unannotated slides, or copies of any slide," if self.ledger else "its training slides"
            )
            return [f"This model holds no fingerprints, so {known} cannot be checked for. {_RISK}"]
        notes = []
        if self.provenance.has_unknown_slides:
            notes.append(
                "This model was continued from one that holds no fingerprints, so not all slides that "
                f"taught it can be checked for. {_RISK}"
            )
        elif not self.ledger or self.ledger.get("has_unknown_cases"):
            whose = "The patients of an earlier model" if self.ledger else "Its patients"
            notes.append(
                f"No test slide taught this model. {whose} are known only to the run that made it, so other "
                f"slides of those patients cannot be checked for. {_RISK}"
            )
        if self.provenance.has_swarms:
            notes.append(f"The slides behind other hospitals' swarms cannot be checked for. {_RISK}")
        return notes

    @cached_property
    def _vectors(self) -> np.ndarray | None:
        return self.provenance.vectors() if self.provenance else None

    @cached_property
    def _sites_of_case(self) -> dict[str, set[str]]:
        sites: dict[str, set[str]] = {}
        for site, case in self.ledger.get("trained_cases", []):
            sites.setdefault(case_key(case), set()).add(case_key(site))
        return sites

    def _sites_with_case(self, row: Row) -> set[str]:
        return self._sites_of_case.get(case_key(row.case), set()) if row.case != row.name else set()

    def _has_copy(self, row: Row) -> bool:
        with suppress(DamagedSlideError):  # Scoring reports it.
            return self._vectors is not None and bool(same_scans(row.slide, self._vectors).any())
        return False


def training_record(rows: Sequence[Row], earlier: Record | None = None) -> dict[str, Any]:
    """Return what a run's ledger keeps about a model's slides. Case names stay out of the model.

    `earlier` is the record of the model that it was continued from.
    """
    keys, cases = (
        [row.slide.key for row in rows],
        [[row.site, row.case] for row in rows if row.case != row.name],
    )
    if not earlier:
        return {"trained_on": keys, "trained_cases": cases}
    return {
        "trained_on": sorted({*keys, *earlier.slide_keys}),
        "trained_cases": cases + [own for own in earlier.ledger.get("trained_cases", []) if own not in cases],
        "has_unknown_cases": not earlier.ledger or earlier.ledger.get("has_unknown_cases", False),
    }


def refuse_leaks(model: Path, test: Sequence[Row]) -> list[str]:
    """Raise if a test row taught the model. Return notes on what could not be checked."""
    return Record.of(model).refuse(test)


def _record_in_run(model: Path) -> Mapping[str, Any]:
    name = model_name(model)
    for folder in model.resolve().parents[:3]:
        memory = recall(folder)
        if name in memory.get("models", {}):
            return memory["models"][name]
        if "trained_on" in memory and folder == model.resolve().parent:  # A run of 0.2.0 had one model.
            return memory
    return {}
