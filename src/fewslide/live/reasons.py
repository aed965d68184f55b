"""Saying why a place was chosen, in words for a pathologist."""

from collections.abc import Sequence

from torch import Tensor

from fewslide.live.head import Head
from fewslide.live.labels import BACKGROUND

CLOSE = 0.35
"""The model is torn between two classes whose probabilities differ by less than this."""


def explain(descriptor: Tensor, head: Head, classes: Sequence[str], is_new_case: bool) -> str:
    """Return the reason to mark the cell with this descriptor."""
    names = ["background" if value == BACKGROUND else classes[value] for value in head.values.tolist()]
    if not names:
        return "Nothing is marked yet, and this tissue is typical of the cohort."
    if not head.can_predict:
        reason = (
            f"Only {names[0]} is marked so far. This tissue looks different, and is common in the cohort."
        )
    else:
        (first, second), (one, other) = (
            own.tolist() for own in head.probabilities(descriptor[None])[0].topk(2)
        )
        if first - second < CLOSE:
            reason = f"The model cannot tell {names[one]} from {names[other]} in tissue like this."
        else:
            reason = f"The model takes this for {names[one]}, but has seen few marks on tissue like it."
    return reason + " This case has no marks yet." * is_new_case
