"""Which of its two detectors `auto` trains."""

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
from fewslide.tasks.detection.training import LARGE_PX, object_sizes

SMALL_PX, BIG_PX = 28, 40
"""Between these median sizes, in working pixels, the validation cases decide."""


def prefers_voting(heads: Heads) -> bool:
    """Large objects get the voting detector, and small ones the light detector, which is faster."""
    run = heads.run
    if (wanted := AutoSettings.of(run.settings).detector) != "auto":
        return wanted == "voting"
    median, large = np.percentile(object_sizes(run.annotated + run.validation, run.settings.mpp), [50, 98])
    if median >= BIG_PX or (median < SMALL_PX and large <= LARGE_PX):
        return bool(median >= BIG_PX)
    if not run.validation:
        return bool(large > LARGE_PX)
    return _score(run, heads.whole_model(heads.supervised)) > _score(run, fit_supervised(run)) + MARGIN / 2


def _score(run: Run, trained: TrainedModel) -> float:
    scored = score_slides(Predictor(trained.load(), run.device), run.validation, "Comparing the detectors")
    return mean_of_defined(main_scores(scored, run.task))
