"""A fine-tuned network and the experts as one teacher, whose labels carry its doubt."""

from dataclasses import dataclass, replace
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn import functional

from fewslide.files import digest
from fewslide.methods.auto.experts import Experts, consult, vote
from fewslide.methods.auto.guests import Guest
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
    experts: Experts | None
    """None in a study with no annotations of its own."""
    expert_share: float
    soft: bool = True
    """With false it predicts like any model."""
    guests: tuple[Guest, ...] = ()

    @property
    def key(self) -> str:
        own = [self.tuned.key, self.experts and self.experts.stage.key, self.expert_share, self.soft]
        return digest(own + [guest.generalist.key for guest in self.guests])

    def load(self) -> Model:
        model = self.tuned.load()
        if model.card.task == "segment":
            return Model(model.card, _BlendedSegmenter(model.network, self))
        if self.expert_share:
            model = self._with_second_opinion(model)
        return Model(model.card, _Doubting(model)) if self.soft else model

    def _with_second_opinion(self, tuned: Model) -> Model:
        """Objects gain nothing from weighting the experts by similarity, and their mean is a linear map."""
        assert isinstance(tuned.network, LightDetector) and self.experts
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
        guests = [guest for guest in blend.guests if guest.generalist != blend.tuned]
        experts = [own for own in (blend.experts, *(guest.experts for guest in blend.guests)) if own]
        self._blend, self._swarms = blend, [own.load() for own in experts]
        self._focuses = [own.focus for own in experts]
        self.swarms = nn.ModuleList(self._swarms)
        self._networks = [tuned, *(guest.generalist.load().network for guest in guests)]
        self.networks = nn.ModuleList(self._networks)
        # A student of the swarms alone knows all that they do. Any other network, what its own experts do.
        known = [swarm.known for swarm in self._swarms]
        if len(known) < len(self._networks):
            known.insert(0, torch.stack(known).any(0))
        self._known = torch.stack(known)
        if blend.expert_share:
            self.features = experts[0].features()

    def infer(self, images: Tensor, confidence: float) -> list[Tensor]:
        opinions = zip(*(network.infer(images, confidence) for network in self._networks), strict=True)
        blended = list(map(self._mixed, images, map(self._agreed, opinions)))
        return list(map(dithered, blended)) if self._blend.soft else blended

    def _agreed(self, opinions: tuple[Tensor, ...]) -> Tensor:
        if len(opinions) == 1:
            return opinions[0]
        shares = torch.stack(opinions)
        with torch.autocast(shares.device.type, enabled=False):
            even = shares.new_full([len(shares)], 1 / len(shares))
            return vote(shares.flatten(2).mT, self._known.to(shares.device), even).T.reshape(shares.shape[1:])

    def _mixed(self, image: Tensor, shares: Tensor) -> Tensor:
        if self._blend.expert_share:
            grid = self.features(image)
            coarse = consult(self._swarms, grid.flatten(1).T, self._focuses).T.unflatten(1, grid.shape[1:])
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
