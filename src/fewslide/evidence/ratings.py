"""Raters' files, and the tables made from them. The unit of every test is a rater."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from pydantic import BaseModel, Field, StringConstraints, ValidationError

from fewslide.errors import InputError, located
from fewslide.files import read_json
from fewslide.inference.scoring import rounded
from fewslide.metrics.statistics import dunnett

SCORES = (0, 1, 2)
Ratings = Mapping[str, Mapping[int, int]]
"""By rater, the score of each item's number."""


class _Saved(BaseModel):
    review: str
    rater: Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]
    scores: dict[int, Annotated[int, Field(ge=0, le=2, strict=True)]]


def read_ratings(paths: Sequence[Path], review: str, items: int) -> Ratings:
    """Read raters' files. A rater may hand in several, as long as they agree."""
    ratings: dict[str, dict[int, int]] = {}
    spellings: dict[str, str] = {}
    for path in paths:
        with located(path):
            try:
                saved = _Saved.model_validate(read_json(path))
            except ValidationError as error:
                raise InputError(
                    "this is not a file that the review page saved. Save it there again."
                ) from error
            if saved.review != review or not set(saved.scores) <= set(range(1, items + 1)):
                raise InputError("these scores are of another review. Give the folder of that one.")
            rater = spellings.setdefault(" ".join(saved.rater.casefold().split()), saved.rater)
            own = ratings.setdefault(rater, {})
            for number, score in saved.scores.items():
                if own.setdefault(number, score) != score:
                    raise InputError(
                        f"another file of {rater} scores item {number} otherwise. Give only the latest."
                    )
    if not any(ratings.values()):
        raise InputError("The files hold no scores.")
    return {rater: own for rater, own in ratings.items() if own}


def shares(ratings: Ratings, numbers: Sequence[int]) -> np.ndarray:
    """Return (raters, 3): the percentage of each score, for each rater who scored any of the items."""
    counts = np.array([[sum(own.get(n) == s for n in numbers) for s in SCORES] for own in ratings.values()])
    counts = counts[counts.any(axis=1)]
    return 100 * counts / counts.sum(axis=1, keepdims=True)


def table(ratings: Ratings, groups: Mapping[str, Sequence[int]]) -> list[dict[str, Any]]:
    """Return each group's mean and deviation over raters, and Dunnett's test against its reference."""
    found = {name: own for name, numbers in groups.items() if len(own := shares(ratings, numbers))}
    rows = {
        name: {"group": name, "items": len(groups[name]), "raters": len(own)}
        | {"reference": _reference(name, list(found))}
        for name, own in found.items()
    }
    for score in SCORES:
        for name, own in found.items():
            spread = rounded(own[:, score].std(ddof=1)) if len(own) > 1 else None
            rows[name] |= {
                f"mean_{score}": rounded(own[:, score].mean()),
                f"sd_{score}": spread,
                f"p_{score}": None,
            }
        for reference, control in found.items():
            rivals = [name for name, row in rows.items() if row["reference"] == reference != name]
            for name, p in zip(
                rivals, dunnett([found[n][:, score] for n in rivals], control[:, score]), strict=True
            ):
                rows[name][f"p_{score}"] = p
    return list(rows.values())


def _reference(name: str, names: Sequence[str]) -> str | None:
    """Return a group's control: the translation within its source's scanner, or else the first group."""
    source, arrow, _ = name.partition(" → ")
    wanted = f"{source}{arrow}{source}" if arrow else names[0]
    return wanted if wanted in names else None
