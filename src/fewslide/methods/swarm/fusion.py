"""An expert and the generalist as one teacher."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from fewslide.files import digest
from fewslide.models.bundle import Model
from fewslide.models.networks import Network
from fewslide.runs.fitting import TrainedModel


def fuse(expert: Tensor, generalist: Tensor, expert_classes: Sequence[int], known: Sequence[int]) -> Tensor:
    """Return (H, W) classes from two (C, H, W) sets of scores. `known` are the expert's case's classes.

    The expert gives the expert classes and wins on overlap. Elsewhere the generalist gives its best other
    class. Where the generalist finds a class that the expert's case lacks, the generalist wins.
    """
    everything = range(len(generalist))
    others = [index for index in everything if index not in expert_classes]

    def best(scores: Tensor, among: Sequence[int]) -> Tensor:
        return torch.tensor(among, device=scores.device)[scores[list(among)].max(0).indices]

    def within(classes: Tensor, among: Sequence[int]) -> Tensor:
        return torch.tensor([index in among for index in everything], device=classes.device)[classes]

    by_expert, by_generalist = best(expert, known), best(generalist, everything)
    fused = (
        torch.where(within(by_expert, expert_classes), by_expert, best(generalist, others))
        if others
        else by_expert
    )
    return torch.where(within(by_generalist, known), fused, by_generalist)


@dataclass(frozen=True)
class Fused:
    expert: TrainedModel
    generalist: TrainedModel
    expert_classes: tuple[int, ...]
    known: tuple[int, ...]

    @property
    def key(self) -> str:
        return digest([self.expert.key, self.generalist.key, self.expert_classes, self.known])

    def load(self) -> Model:
        generalist = self.generalist.load()
        return Model(generalist.config, _FusedNetwork(self.expert.load().network, generalist.network, self))


class _FusedNetwork(Network):
    def __init__(self, expert: Network, generalist: Network, rule: Fused) -> None:
        super().__init__()
        self.expert, self.generalist, self._rule = expert, generalist, rule

    def infer(self, images: Tensor, confidence: float) -> list[Tensor]:
        """Return one-hot scores, so that where windows overlap the nearer one decides."""
        pairs = zip(
            self.expert.infer(images, confidence), self.generalist.infer(images, confidence), strict=True
        )
        return [
            torch.zeros_like(own).scatter_(
                0, fuse(own, other, self._rule.expert_classes, self._rule.known)[None], 1
            )
            for own, other in pairs
        ]
