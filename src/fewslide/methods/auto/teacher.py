"""A fine-tuned network and the experts as one teacher, whose labels carry its doubt."""

from dataclasses import dataclass, replace
from pathlib import Path

import torch
from torch import Tensor
from torch.nn import functional

from fewslide.files import digest
from fewslide.methods.auto.experts import Experts
from fewslide.models.bundle import Model
from fewslide.models.networks import LightDetector, Network, box_rows
from fewslide.models.second_opinion import OpinionSpec, WithSecondOpinion
from fewslide.runs.fitting import Fitted
from fewslide.runs.run import Run

SHARPEN = 1.5
"""The power of a segmenter's class shares. A blend, and a ridge most of all, is not sure enough."""
LOGIT_SCALE = 5.0
"""From a ridge's class shares to logits that are about as sure as a detector's."""


@dataclass(frozen=True)
class Blend:
    tuned: Fitted
    experts: Experts
    expert_share: float
    soft: bool = True
    """With false it predicts like any model."""

    @property
    def key(self) -> str:
        return digest([self.tuned.key, self.experts.stage.key, self.expert_share, self.soft])

    def load(self) -> Model:
        model = self.tuned.load()
        if model.card.task == "segment":
            return Model(model.card, _BlendedSegmenter(model.network, self))
        if self.expert_share:
            model = self._with_second_opinion(model)
        return Model(model.card, _Doubting(model)) if self.soft else model

    def _with_second_opinion(self, tuned: Model) -> Model:
        """Objects gain nothing from weighting the experts by similarity, and their mean is a linear map."""
        assert isinstance(tuned.network, LightDetector)
        spec = OpinionSpec(encoder=self.experts.encoder, share=self.expert_share, **self.experts.sizes())
        network = WithSecondOpinion(tuned.network, self.experts.features(), spec)
        weight, bias = self.experts.load().mean_map()
        network.probe.load_state_dict({"weight": LOGIT_SCALE * weight, "bias": LOGIT_SCALE * bias})
        return Model(tuned.card.model_copy(update={"format": 2, "second_opinion": spec}), network)


def delivered(run: Run, blend: Blend, like: Fitted | None = None) -> Fitted:
    """The model that a user gets. A segmenter has learnt what the experts know, but a detector needs them.

    Its threshold is that of `like`, or else is chosen on the validation cases.
    """
    if run.settings.task == "segment" or not blend.expert_share:
        return blend.tuned

    def compute(folder: Path) -> None:
        model = replace(blend, soft=False).load()
        if like:
            model.card = model.card.model_copy(update={"confidence": like.card().confidence})
        run.calibrate(model, () if like else run.validation).save(folder)

    inputs = {"blend": blend.key, "like": like and like.key, "validation": [s.key for s in run.validation]}
    return Fitted(run.stages.run("model", inputs, compute))


class _BlendedSegmenter(Network):
    def __init__(self, tuned: Network, blend: Blend) -> None:
        super().__init__()
        self.tuned, self._blend = tuned, blend
        if blend.expert_share:
            self.features, self.swarm = blend.experts.features(), blend.experts.load()

    def infer(self, images: Tensor, confidence: float) -> list[Tensor]:
        blended = list(map(self._mixed, images, self.tuned.infer(images, confidence)))
        return list(map(dithered, blended)) if self._blend.soft else blended

    def _mixed(self, image: Tensor, shares: Tensor) -> Tensor:
        if self._blend.expert_share:
            grid = self.features(image)
            coarse = self.swarm(grid.flatten(1).T, self._blend.experts.focus).T.unflatten(1, grid.shape[1:])
            by_experts = functional.interpolate(coarse[None], shares.shape[1:], mode="bilinear")[0]
            shares = shares.lerp(by_experts, self._blend.expert_share).clamp(min=0)
        return functional.normalize(shares.pow(SHARPEN), p=1, dim=0)


def dithered(shares: Tensor) -> Tensor:
    """(C, H, W) scores of 1 and 0, with each pixel's class drawn by its shares.

    Over a few pixels, cross-entropy on such labels is that on the shares. So soft labels are stored,
    cut and turned like any others, in a byte a pixel.
    """
    draws = torch.rand(shares.shape[1:], generator=torch.Generator().manual_seed(0)).to(shares.device)
    classes = (shares[:-1].cumsum(0) <= draws).sum(0)
    return torch.zeros_like(shares).scatter_(0, classes[None], 1)


class _Doubting(Network):
    """A box counts for nothing at half the operating threshold, and like an annotation at twice it."""

    def __init__(self, model: Model) -> None:
        super().__init__()
        assert isinstance(model.network, LightDetector | WithSecondOpinion)
        self.detector, self._threshold = model.network, model.card.confidence

    def infer(self, images: Tensor, confidence: float) -> list[Tensor]:
        return [
            box_rows(boxes, ((sure / self._threshold - 0.5) / 1.5).clamp(0, 1), shares, confidence)
            for boxes, sure, shares in self.detector.objects(images, self._threshold / 2)
        ]
