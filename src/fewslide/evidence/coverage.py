"""Choosing several cases and regions at once, by the rule of the viewer's Next."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional
from torch.nn.utils.rnn import pad_sequence

from fewslide.evidence.survey import Survey
from fewslide.live.choice import Design
from fewslide.live.reasons import explain
from fewslide.live.tiles import SlideTile
from fewslide.slides.grid import Window
from fewslide.study.table import Row
from fewslide.tasks.windows import centred

SIDE = 896
"""A region's side, in working pixels."""


class Region(NamedTuple):
    row: Row
    window: Window

    def overlaps(self, other: Region) -> bool:
        return self.row == other.row and all(self.window.intersection(other.window)[2:])


@dataclass(frozen=True)
class Choice:
    case: str
    regions: list[Region]
    reason: str
    stands_for: list[str]
    """The other unannotated cases that resemble it more than any annotated or chosen one."""


def choose(survey: Survey, count: int, each: int) -> list[Choice]:
    """Return `count` cases with up to `each` regions, the most useful first.

    A region lies round the sampled tile whose labels would help most, given those chosen before it.
    """
    sample, design = survey.sample, Design(survey.sample, survey.head)
    tiles, cells = [tile for tile, _ in sample.tiles], pad_sequence(list(sample.parts), batch_first=True)
    regions, cases = (
        [_region_round(t, survey.settings.mpp) for t in tiles],
        np.array([t.row.case for t in tiles]),
    )

    def best_of(indices: np.ndarray) -> int:
        return int(indices[int(design.gains(cells[indices]).argmax())])

    chosen: dict[str, list[int]] = {}
    while len(chosen) < count and len(left := np.flatnonzero(~np.isin(cases, list(chosen)))):
        case = str(cases[best_of(left)])
        free, chosen[case] = np.flatnonzero(cases == case), []
        while len(free) and len(chosen[case]) < each:
            chosen[case].append(best := best_of(free))
            design.assume_labelled(cells[best])
            free = free[[not regions[index].overlaps(regions[best]) for index in free]]

    nearest = _nearest_cases(survey, list(chosen))
    return [
        Choice(
            case,
            [regions[index] for index in own],
            explain(sample.parts[own[0]].mean(0), survey.head, survey.settings.classes, is_new_case=False),
            [other for other, match in nearest.items() if match == case],
        )
        for case, own in chosen.items()
    ]


def _region_round(tile: SlideTile, mpp: float) -> Region:
    view = tile.row.slide.at(mpp)
    return Region(tile.row, centred(tile.window.level0(1), SIDE, view).intersection(view.whole))


def _nearest_cases(survey: Survey, chosen: Sequence[str]) -> dict[str, str]:
    """Return for each other sampled case the annotated or chosen case whose mean descriptor is most alike."""
    sample, parts = survey.sample, dict[str, list[Tensor]]()
    for (tile, _), part in zip(sample.tiles, sample.parts, strict=True):
        parts.setdefault(tile.row.case, []).append(part)
    others, known = [case for case in parts if case not in chosen], list(chosen)
    for tile, examples in survey.examples.items():
        if tile.row.case not in others and len(examples.values):
            parts.setdefault(tile.row.case, []).append(examples.descriptors(sample.projection))
    known += [case for case in parts if case not in (*others, *chosen)]
    means = {case: functional.normalize(torch.cat(own).mean(0)[:-1], dim=0) for case, own in parts.items()}
    matches = torch.stack([means[case] for case in known])
    return {case: known[int((matches @ means[case]).argmax())] for case in others}
