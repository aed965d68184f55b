"""Which of its two detectors `auto` trains."""

from collections.abc import Sequence

import numpy as np

from fewslide.inference.predictor import Predictor
from fewslide.inference.scoring import main_scores, score_slides
from fewslide.methods.auto.settings import AutoSettings
from fewslide.methods.auto.validation_gate import MARGIN
from fewslide.methods.auto.voting.recipe import Heads
from fewslide.methods.baselines import fit_supervised
from fewslide.metrics.bootstrap import mean_of_defined
from fewslide.runs.fitting import TrainedModel
from fewslide.runs.run import Run
from fewslide.study.settings import Settings
from fewslide.tasks.detection.training import LARGE_PX, object_sizes
from fewslide.tasks.samples import Sample

SMALL_PX, BIG_PX = 28, 40
"""Between these median sizes, in working pixels, the validation cases decide."""


def suits_voting(settings: Settings, samples: Sequence[Sample]) -> bool | None:
    """Large objects get the voting detector, and small ones a faster one. None leaves it to validation."""
    if (wanted := AutoSettings.of(settings).detector) != "auto":
        return wanted == "voting"
    median, large = np.percentile(object_sizes(samples, settings.mpp), [50, 98])
    if median >= BIG_PX or (median < SMALL_PX and large <= LARGE_PX):
        return bool(median >= BIG_PX)
    return None


def prefers_voting(heads: Heads) -> bool:
    run = heads.run
    if (suits := suits_voting(run.settings, run.annotated + run.validation)) is not None:
        return suits
    if not run.validation:
        return bool(np.percentile(object_sizes(run.annotated, run.settings.mpp), 98) > LARGE_PX)
    return _score(run, heads.whole_model(heads.supervised)) > _score(run, fit_supervised(run)) + MARGIN / 2


def _score(run: Run, trained: TrainedModel) -> float:
    scored = score_slides(Predictor(trained.load(), run.device), run.validation, "Comparing the detectors")
    return mean_of_defined(main_scores(scored, run.task))
