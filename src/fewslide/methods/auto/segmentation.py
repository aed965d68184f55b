"""`auto`'s teacher for segmentation: the mean of the networks' and the experts' probabilities."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from fewslide.methods.auto.experts import Experts, consult, fit_experts, vote
from fewslide.methods.auto.teacher import EnsembleTeacher
from fewslide.models.bundle import Model, ModelConfig
from fewslide.models.features import Frozen, PatchFeatures
from fewslide.models.networks import Network
from fewslide.runs.fitting import TrainedModel
from fewslide.runs.run import Run
from fewslide.tasks.samples import Sample, Tile
from fewslide.tasks.segmentation.soft_labels import dithered

SHARPEN = 1.5
"""The power of a segmenter's class shares. A blend, and a ridge most of all, is not sure enough."""


class SegmentationTeacher(EnsembleTeacher):
    @staticmethod
    def fit_experts(run: Run, features: Frozen[PatchFeatures], samples: Sequence[Sample]) -> Experts | None:
        return fit_experts(run, features, samples, _cells, ridge=1.0)

    @staticmethod
    def window_overlap(config: ModelConfig) -> int:
        return 0

    def load(self) -> Model:
        model = self.tuned.load()
        return Model(model.config, _EnsembleSegmenter(model.network, self))

    def final_model(self, run: Run, like: TrainedModel | None = None) -> TrainedModel:
        """A segmenter has learnt what the experts know, and does without them."""
        return self.tuned


def _cells(tile: Tile, network: PatchFeatures, image: Tensor, classes: int) -> tuple[Tensor, Tensor]:
    """The shares of a cell that is labelled in part sum to less than 1, and it counts that much less."""
    grid = network(image)
    present = (torch.from_numpy(tile.area) == torch.arange(classes)[:, None, None]).float()
    shares = functional.adaptive_avg_pool2d(present, (grid.shape[1], grid.shape[2]))
    return grid.flatten(1).T, shares.flatten(1).T


class _EnsembleSegmenter(Network):
    def __init__(self, tuned: Network, teacher: EnsembleTeacher) -> None:
        super().__init__()
        imported = [other for other in teacher.imported if other.generalist != teacher.tuned]
        experts = [own for own in (teacher.experts, *(other.experts for other in teacher.imported)) if own]
        self._teacher, self._swarms = teacher, [own.load() for own in experts]
        self._focuses = [own.focus for own in experts]
        self.swarms = nn.ModuleList(self._swarms)
        self._networks = [tuned, *(other.generalist.load().network for other in imported)]
        self.networks = nn.ModuleList(self._networks)
        # A student of the swarms alone knows all that they do. Any other network, what its own experts do.
        known = [swarm.known for swarm in self._swarms]
        if len(known) < len(self._networks):
            known.insert(0, torch.stack(known).any(0))
        self._known = torch.stack(known)
        if teacher.expert_share:
            self.features = experts[0].features()

    def infer(self, images: Tensor, confidence: float) -> list[Tensor]:
        opinions = zip(*(network.infer(images, confidence) for network in self._networks), strict=True)
        mixed = list(map(self._mixed, images, map(self._agreed, opinions)))
        return list(map(dithered, mixed)) if self._teacher.soft else mixed

    def _agreed(self, opinions: tuple[Tensor, ...]) -> Tensor:
        if len(opinions) == 1:
            return opinions[0]
        shares = torch.stack(opinions)
        with torch.autocast(shares.device.type, enabled=False):
            even = shares.new_full([len(shares)], 1 / len(shares))
            return vote(shares.flatten(2).mT, self._known.to(shares.device), even).T.reshape(shares.shape[1:])

    def _mixed(self, image: Tensor, shares: Tensor) -> Tensor:
        if self._teacher.expert_share:
            grid = self.features(image)
            coarse = consult(self._swarms, grid.flatten(1).T, self._focuses).T.unflatten(1, grid.shape[1:])
            by_experts = functional.interpolate(coarse[None], shares.shape[1:], mode="bilinear")[0]
            shares = shares.lerp(by_experts, self._teacher.expert_share).clamp(min=0)
        return functional.normalize(shares.pow(SHARPEN), p=1, dim=0)
