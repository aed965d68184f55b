"""Choosing the regions and cases that best represent a cohort, by greedy facility location."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from fewslide.slides.grid import Window
from fewslide.study.table import Row


@dataclass(frozen=True)
class Region:
    row: Row
    window: Window
    vectors: Tensor
    """The (N, D) features of the patches that lie on tissue."""


@dataclass(frozen=True)
class Choice:
    case: str
    regions: list[Region]
    stands_for: list[str]
    """The other unannotated cases that resemble it more than any annotated or chosen one."""
    nearest_annotated: tuple[str, float] | None


def choose(candidates: Sequence[Region], annotated: Sequence[Region], count: int, each: int) -> list[Choice]:
    """Return `count` cases with up to `each` regions, the most useful first.

    A patch's cover is its similarity to the nearest patch that is annotated or chosen. Each case in turn is
    the one that adds most cover, with all cases weighing alike.
    """
    regions = [*candidates, *annotated]
    names = list(dict.fromkeys(region.row.case for region in regions))
    case_of = torch.tensor([names.index(region.row.case) for region in regions])
    owners = case_of[: len(candidates)].repeat_interleave(torch.tensor([len(c.vectors) for c in candidates]))
    weights, similarity = 1 / owners.bincount()[owners], _similarities(regions, len(owners))

    # A region is always like itself, which would favour oddities. Once there are experts, a case that is
    # unlike them counts for as much as one that has a typical neighbour.
    own = case_of[:, None] == owners
    similarity[own] = 0
    if annotated:
        similarity[own] = similarity.amax(0).median()
    sources = {name: (case_of == names.index(name)).nonzero()[:, 0].tolist() for name in names}
    unannotated = list(dict.fromkeys(region.row.case for region in candidates))
    taken = {name: sources[name] for name in names if name not in unannotated}
    experts, cover = list(taken), functional.pad(similarity[len(candidates) :], (0, 0, 0, 1)).amax(0)
    for _ in range(min(count, len(unannotated))):
        offers = {
            n: _best_regions(sources[n], each, similarity, cover, weights)
            for n in unannotated
            if n not in taken
        }
        best = max(offers, key=lambda name: float(weights @ offers[name][1]))
        taken[best], cover = offers[best]

    covers = torch.stack([similarity[rows].amax(0) * weights for rows in taken.values()], 1)
    by_case = torch.zeros(len(unannotated), len(taken)).index_add_(0, owners, covers)
    nearest = dict(zip(unannotated, by_case.argmax(1).tolist(), strict=True))
    choices = []
    for number, (name, rows) in list(enumerate(taken.items()))[len(experts) :]:
        to_experts = zip(experts, by_case[unannotated.index(name)].tolist(), strict=False)
        expert = max(to_experts, key=lambda pair: pair[1], default=None)
        followers = [other for other in unannotated if other not in taken and nearest[other] == number]
        choices.append(Choice(name, [regions[r] for r in rows], followers, expert))
    return choices


def _similarities(regions: Sequence[Region], patches: int) -> Tensor:
    """Return (regions, patches): each patch's highest cosine to a region's patches, at least 0."""
    vectors = torch.cat([region.vectors for region in regions]).float()
    vectors = functional.normalize((vectors - vectors.mean(0)) / (vectors.std(0, correction=0) + 1e-3), dim=1)
    parts = vectors.split([len(region.vectors) for region in regions])
    return torch.stack([(part @ vectors[:patches].T).amax(0).clamp(min=0) for part in parts])


def _best_regions(
    rows: list[int], each: int, similarity: Tensor, cover: Tensor, weights: Tensor
) -> tuple[list[int], Tensor]:
    """Return the best regions of one case, and the cover with them."""
    left, chosen = list(rows), list[int]()
    while left and len(chosen) < each:
        chosen.append(left.pop(int((torch.maximum(similarity[left], cover) @ weights).argmax())))
        cover = torch.maximum(cover, similarity[chosen[-1]])
    return chosen, cover
