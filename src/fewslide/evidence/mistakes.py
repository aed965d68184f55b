"""The places worth explaining: a model's worst errors, and a success for each class."""

from collections.abc import Sequence

from fewslide.evidence.crops import evenly
from fewslide.inference.scoring import ScoredSlide
from fewslide.models.bundle import ModelConfig
from fewslide.tasks import TASKS
from fewslide.tasks.base import Place


def places_to_explain(
    scored_slides: Sequence[ScoredSlide], config: ModelConfig, errors: int, only: int | None
) -> list[Place]:
    """Return the most confident success of each class, then the worst of each kind of error in turn."""
    find = TASKS[config.task].explanations.notable_places
    places = sorted(
        (place for item in scored_slides for place in find(item.sample, item.predicted, config)),
        key=lambda place: -place.weight,
    )
    places = [place for place in places if only is None or only in (place.true, place.found)]
    right = {place.true: place for place in reversed(places) if place.true == place.found}
    wrong = evenly((place for place in places if place.true != place.found), lambda place: place.row)
    return [
        *sorted(right.values(), key=lambda place: place.explained),
        *evenly(wrong, lambda place: (place.true, place.found))[:errors],
    ]
