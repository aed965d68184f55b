"""Scores on the validation cases, as they are and in the colours of the other sites.

Validation at the annotated hospital alone cannot see what a model has gained at the others.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np
import torch

from fewslide.files import digest, read_json, write_json
from fewslide.methods.auto.pool import Pool
from fewslide.runs.run import Run, Teacher
from fewslide.training.colour import density_moments, mixed_densities, moment_match
from fewslide.training.steps import score_tiles
from fewslide.training.tiles import TileSet

PIXELS = 40 * 192**2
OTHER_SITES = 2
"""How many other sites' colours are tried: those furthest from the validation cases'."""
WINDOWS_OF_SITE = 6
MARGIN = 0.05
"""The lead that a rival needs. Two validation cases can rank models wrongly by 0.03."""
FEW_CASES = 4
"""With this many validation cases or fewer, a single one can decide the score."""


@dataclass(frozen=True)
class ValidationGate:
    run: Run
    pool: Pool

    def score(self, teacher: Teacher, restyled: bool = True, without: str | None = None) -> float | None:
        """Return the mean of the scores in the cases' own colours and in others', or None without labels.

        `without` is a case to leave out.
        """
        run = self.run

        def compute(folder: Path) -> None:
            cases = np.array([location.sample.row.case != without for location in self._tiles.locations])
            tiles = self._tiles.subset(np.flatnonzero(cases))
            scored = partial(score_tiles, teacher.load(), tiles, run.device, run.plan.training.batch or 1)
            own = scored()
            if own is not None and restyled and self._recolourings:
                own = (own + fmean(scored(recolour) or 0 for recolour in self._recolourings)) / 2
            write_json(folder / "score.json", own)

        pool = [[row.slide.key, row.site, row.case, places] for row, places in self.pool.items()]
        inputs = {"model": teacher.key, "validation": [sample.key for sample in run.validation]}
        options = {"looks": restyled and digest(pool), "without": without}
        stage = run.stages.run("check", inputs | options, compute, version=2)
        return read_json(stage.folder / "score.json")

    def prefers(self, rival: Teacher, favourite: Teacher, restyled: bool = True) -> bool:
        """Return whether the rival leads by more than MARGIN, and not through one case alone."""

        def leads(without: str | None) -> bool:
            first, second = (self.score(own, restyled, without) for own in (rival, favourite))
            return first is not None and second is not None and first > second + MARGIN

        if not leads(None):
            return False
        cases = sorted({location.sample.row.case for location in self._tiles.locations})
        return not 1 < len(cases) <= FEW_CASES or all(map(leads, cases))

    def findings(self, supervised: Teacher, student: Teacher | None) -> dict[str, Any]:
        """Return what the report says of the check on a student, which is None without a pool."""
        return {
            "supervised": self.score(supervised),
            "student": student and self.score(student),
            "unannotated_used": student is not None and not self.prefers(supervised, student),
            "shared_experts": 0,
        }

    @cached_property
    def _tiles(self) -> TileSet:
        run, training = self.run, self.run.plan.training
        tiles = TileSet.of(run.validation, run.task, run.settings.mpp, len(run.settings.classes), training)
        return tiles.varied(max(PIXELS // tiles.side**2, 16))

    @cached_property
    def _recolourings(self) -> Sequence[Callable[[torch.Tensor], torch.Tensor]]:
        """Functions that recolour tiles like other sites. With one site only, each case stands for a site."""
        by_site = len({row.site for row in self.run.study.rows if row.split == "train"}) > 1
        groups: dict[str, list[Callable[[], np.ndarray]]] = {}
        for row, places in self.pool.items():
            read = partial(row.slide.at(self.run.settings.mpp).read_cached, places[0])
            groups.setdefault(row.site if by_site else row.case, []).append(read)
        own = _moments(self._tiles.tile(index).image for index in range(len(self._tiles)))
        others = [_moments(read() for read in group[:WINDOWS_OF_SITE]) for group in groups.values()]
        mixes = sorted((moment_match(own, other) for other in others), key=lambda m: -_moved(m, own))
        return [partial(mixed_densities, mix=torch.tensor(mix[None]).float()) for mix in mixes[:OTHER_SITES]]


def _moments(pictures: Iterable[np.ndarray]) -> np.ndarray:
    return density_moments(np.concatenate([picture[::4, ::4].reshape(-1, 3) for picture in pictures]))


def _moved(mix: np.ndarray, moments: np.ndarray) -> float:
    """Return the mean squared change of optical density that `mix` causes."""
    change = mix - np.eye(3)
    return float(np.trace(change.T @ moments @ change))
