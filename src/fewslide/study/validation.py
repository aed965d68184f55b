"""Choosing the annotated cases to hold out for validation."""

from collections.abc import Collection, Mapping

import numpy as np

DRAWS = 50
SEVERAL_STROKES = 4
"""Validation should have this many strokes of each class."""
MIN_STROKES, MIN_STROKES_PER_CLASS = 40, 3 * SEVERAL_STROKES
"""With fewer in all, or for the average class, training needs every stroke."""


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


def choose_stroke_validation(
    strokes: Mapping[str, np.ndarray], share: float, seed: int, unfit: Collection[str], lacking: np.ndarray
) -> list[str]:
    """Draw cases to hold out, given the number of strokes of each class in each case that has only strokes.

    They hold `share` of the strokes, and more if that gives several to each class that validation is
    `lacking`. Training keeps half of each class. Where other cases validate, they hold only what is lacking.
    """
    total = np.sum([np.zeros(len(lacking)), *strokes.values()], axis=0)
    if not share or total.sum() < max(MIN_STROKES, MIN_STROKES_PER_CLASS * np.count_nonzero(total)):
        return []
    wanted, is_alone = SEVERAL_STROKES * lacking, bool(lacking[total > 0].all())
    rng, cases, draws = np.random.default_rng(seed), sorted(strokes.keys() - set(unfit)), []
    for _ in range(DRAWS):
        held, chosen = np.zeros_like(total), []
        for case in (cases[index] for index in rng.permutation(len(cases))):
            helps = strokes[case][held < wanted].any() or (is_alone and held.sum() < share * total.sum())
            if helps and (held + strokes[case] <= total / 2).all():
                held = held + strokes[case]
                chosen.append(case)
        draws.append((np.sqrt(np.minimum(held, wanted)).sum(), -held.sum(), sorted(chosen), held))
    *_, best, held = max(draws, key=lambda draw: draw[:2])
    # A score of one class says nothing, since a model that predicts it everywhere would be perfect.
    return best if not is_alone or np.count_nonzero(held >= SEVERAL_STROKES) >= 2 else []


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
