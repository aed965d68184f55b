"""`auto`'s teacher for detection: the network finds objects, and the experts help to classify them."""

from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from fewslide.methods.auto.experts import Experts, fit_experts
from fewslide.methods.auto.pool import Pool, choose_pool
from fewslide.methods.auto.settings import AUTO_WINDOW
from fewslide.methods.auto.teacher import EnsembleTeacher
from fewslide.models.bundle import Model, OpinionSpec
from fewslide.models.features import Frozen, PatchFeatures
from fewslide.models.networks import Network
from fewslide.planning.plan import Plan
from fewslide.runs.fitting import TrainedModel
from fewslide.runs.run import Run
from fewslide.tasks.detection.calibration import CALIBRATION
from fewslide.tasks.detection.detector import Detector
from fewslide.tasks.detection.light_detector import LightDetector
from fewslide.tasks.detection.objects import box_rows
from fewslide.tasks.detection.second_opinion import WithSecondOpinion
from fewslide.tasks.detection.settings import COMPACT
from fewslide.tasks.samples import Tile, rare

DETECTION_DEFAULTS = {"auto": {"windows": 240, "expert_share": 0.6, "step_share": 1.0, "pseudo_share": 0.5}}
LOGIT_SCALE = 5.0
"""Turns a ridge's probabilities into logits that are about as confident as a detector's."""


class DetectionTeacher(EnsembleTeacher[Experts]):
    @staticmethod
    def fit_experts(
        run: Run, features: Frozen[PatchFeatures], pool: Pool
    ) -> tuple[Experts | None, Experts | None]:
        fit = partial(fit_experts, run, features, examples_of=_objects, ridge=3.0)
        return fit(run.annotated), fit(run.annotated + run.validation)

    @staticmethod
    def choose_pool(run: Run) -> tuple[Pool, tuple[int, int]]:
        grid = max(AUTO_WINDOW, 3 * run.config.overlap), run.config.overlap
        return choose_pool(run, grid), grid

    def load_network(self) -> Model:
        return self.tuned.load()

    def load(self) -> Model:
        model = self._with_second_opinion(self.load_network()) if self.expert_share else self.load_network()
        return Model(model.config, SoftLabelDetector(model)) if self.soft else model

    def final_model(self, run: Run, like: TrainedModel | None = None) -> TrainedModel:
        """Return the detector, with the experts built in unless it has learnt what they know.

        The compact detector does so, except for rare classes.
        """
        has_learnt = self.tuned.config().architecture == COMPACT and not has_rare_class(run.plan)
        if has_learnt or not self.expert_share:
            return self.tuned

        def compute(folder: Path) -> None:
            model = replace(self, soft=False).load()
            if like:
                model.config = model.config.model_copy(update=like.config().model_dump(include=CALIBRATION))
            run.calibrate(model, () if like else run.validation).save(folder)

        inputs = {
            "teacher": self.key,
            "like": like and like.key,
            "validation": [s.key for s in run.validation],
        }
        return TrainedModel(run.stages.run("model", inputs, compute, version=2))

    def _with_second_opinion(self, tuned: Model) -> Model:
        """Add the experts' mean as a linear probe. Objects gain nothing from weighting by similarity."""
        assert isinstance(tuned.network, LightDetector) and self.experts
        spec = OpinionSpec(encoder=self.experts.encoder, share=self.expert_share, **self.experts.sizes())
        network = WithSecondOpinion(tuned.network, self.experts.features(), spec)
        weight, bias = self.experts.load().mean_map()
        network.probe.load_state_dict({"weight": LOGIT_SCALE * weight, "bias": LOGIT_SCALE * bias})
        # The network's own shifts do not hold for the pair.
        return Model(tuned.config.model_copy(update={"second_opinion": spec, "class_shifts": []}), network)


def has_rare_class(plan: Plan) -> bool:
    return bool(rare(np.array(plan.class_totals)).any())


def _objects(tile: Tile, network: PatchFeatures, image: Tensor, classes: int) -> tuple[Tensor, Tensor]:
    if not len(tile.boxes):
        return torch.zeros(0, network.width), torch.zeros(0, classes)
    vectors = network.at(image, torch.from_numpy(tile.boxes.xyxy).float())
    return vectors, functional.one_hot(torch.from_numpy(tile.boxes.classes), classes).float()


class SoftLabelDetector(Network):
    """Rescales a detector's scores into soft labels: 0 at half its threshold, and 1 at twice it."""

    def __init__(self, model: Model) -> None:
        super().__init__()
        assert isinstance(model.network, Detector)
        self.detector, self._threshold = model.network, model.config.confidence

    def infer(self, images: Tensor, confidence: float) -> list[Tensor]:
        rows = []
        for found in self.detector.objects(images, self._threshold / 2):
            weights = ((found.objectness / self._threshold - 0.5) / 1.5).clamp(0, 1)
            rows.append(box_rows(found._replace(objectness=weights), confidence))
        return rows
