"""Matching each unannotated case to the expert that labels it."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.spatial.distance import cdist

from fewslide.files import digest
from fewslide.methods.swarm.settings import SwarmSettings
from fewslide.study.table import Row

_SCIPY_NAMES = {"cosine": "cosine", "l1": "cityblock", "l2": "euclidean"}


def similarity(first: np.ndarray, second: np.ndarray, distance: str) -> float:
    """Return the mean over all pairs of vectors of their cosine, or of minus their L1 or L2 distance."""
    mean = float(cdist(first, second, _SCIPY_NAMES[distance]).mean())
    return 1 - mean if distance == "cosine" else -mean


@dataclass(frozen=True)
class Matching:
    experts: list[str]
    without_expert: list[str]
    """Annotated cases with a single class, or with no tumour tile."""
    among_experts: list[list[float]]
    similarities: dict[str, list[float]]
    """For each unannotated case, its similarity to each expert. Empty if it has no signature."""
    tiles: dict[str, int]
    settings: SwarmSettings
    seed: int

    @classmethod
    def of(
        cls,
        annotated: Mapping[str, np.ndarray],
        unannotated: Mapping[str, np.ndarray],
        trained: Collection[str | None],
        settings: SwarmSettings,
        seed: int = 0,
    ) -> Matching:
        experts = [case for case, signature in annotated.items() if case in trained and len(signature)]

        def to_experts(signature: np.ndarray) -> list[float]:
            return [similarity(signature, annotated[e], settings.distance) for e in experts if len(signature)]

        return cls(
            experts=experts,
            without_expert=[case for case in annotated if case not in experts],
            among_experts=[to_experts(annotated[case]) for case in experts],
            similarities={case: to_experts(signature) for case, signature in unannotated.items()},
            tiles={case: len(signature) for case, signature in unannotated.items()},
            settings=settings,
            seed=seed,
        )

    def expert_for(self, case: str) -> str | None:
        """Return the case's expert, or None where the generalist labels it alone."""
        values, floor = self.similarities[case], self.settings.min_similarity
        if not values or (floor is not None and max(values) < floor):
            return None
        if self.settings.matching == "random":
            return self.experts[int(digest([self.seed, case]), 16) % len(values)]
        return self.experts[int(np.argmax(values))]

    def route(self, case: str) -> str:
        if not self.tiles[case]:
            return "no tumour tile"
        if self.expert_for(case) is None:
            return "below the similarity floor" if self.experts else "no expert"
        tiles, k = self.tiles[case], self.settings.k
        return f"matched on {tiles} of {k} tiles" if tiles < k else "matched"

    def describe(self, rows: Sequence[Row]) -> dict[str, Any]:
        sites = {row.case: row.site for row in rows}
        cases = [
            {"case": case, "site": sites[case], "expert": self.expert_for(case), "route": self.route(case)}
            | {"similarities": np.round(values, 5).tolist()}
            for case, values in self.similarities.items()
        ]
        return {
            "distance": self.settings.distance,
            "experts": self.experts,
            "without_expert": self.without_expert,
            "among_experts": np.round(self.among_experts, 5).tolist(),
            "cases": cases,
        }
