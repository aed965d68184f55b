"""Choosing the annotated cases to hold out for validation."""

from collections.abc import Collection, Mapping

import numpy as np

DRAWS = 50


def choose_validation(
    counts: Mapping[str, np.ndarray],
    share: float,
    seed: int,
    unfit: Collection[str] = (),
    enough: float = 0,
    most: int | None = None,
) -> list[str]:
    """Draw cases to hold out, given the amount of each class in each annotated case.

    A case is passed over if it is `unfit`, or if training would be left with under half of some class.
    Of several draws, the first is kept that comes nearest to holding `enough` of each class.
    It has at most `most` cases.
    """
    rng = np.random.default_rng(seed)
    draws = [_draw(counts, share, rng, unfit)[:most] for _ in range(DRAWS if enough else 1)]
    return sorted(
        max(draws, key=lambda cases: np.sqrt(np.minimum(sum(counts[case] for case in cases), enough)).sum())
    )


def _draw(
    counts: Mapping[str, np.ndarray], share: float, rng: np.random.Generator, unfit: Collection[str]
) -> list[str]:
    cases = sorted(counts)
    wanted = min(max(round(len(cases) * share), 1) if share else 0, len(cases) - 1)
    total = np.sum([counts[case] for case in cases], axis=0)
    left, chosen = total, list[str]()
    for index in rng.permutation(len(cases)):
        remaining = left - counts[cases[index]]
        if len(chosen) < wanted and cases[index] not in unfit and (remaining >= total / 2).all():
            left = remaining
            chosen.append(cases[index])
    return chosen
