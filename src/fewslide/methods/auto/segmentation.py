"""`auto`'s teacher for segmentation: the mean of the networks' and the experts' probabilities."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from fewslide.methods.auto.experts import Experts, fit_experts, predict_with_swarms, vote
from fewslide.methods.auto.teacher import EnsembleTeacher
from fewslide.models.bundle import Model, ModelConfig
from fewslide.models.features import Frozen, PatchFeatures
from fewslide.models.networks import Network
from fewslide.runs.fitting import TrainedModel
from fewslide.runs.run import Run
from fewslide.tasks.samples import Sample, Tile
from fewslide.tasks.segmentation.soft_labels import dithered

SHARPEN = 1.5
"""The power to which the teacher's probabilities are raised, since an ensemble is underconfident."""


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
        """Return the network alone: a segmenter learns what the experts know."""
        return self.tuned


def _cells(tile: Tile, network: PatchFeatures, image: Tensor, classes: int) -> tuple[Tensor, Tensor]:
    """Return each cell's vector and class fractions. A partly labelled cell sums to less than 1."""
    grid = network(image)
    present = (torch.from_numpy(tile.area) == torch.arange(classes)[:, None, None]).float()
    fractions = functional.adaptive_avg_pool2d(present, (grid.shape[1], grid.shape[2]))
    return grid.flatten(1).T, fractions.flatten(1).T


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
        # A network knows the classes of its own experts. One that has none learnt those of all the swarms.
        known = [swarm.known for swarm in self._swarms]
        if len(known) < len(self._networks):
            known.insert(0, torch.stack(known).any(0))
        self._known = torch.stack(known)
        if teacher.expert_share:
            self.features = experts[0].features()

    def infer(self, images: Tensor, confidence: float) -> list[Tensor]:
        predictions = zip(*(network.infer(images, confidence) for network in self._networks), strict=True)
        mixed = list(map(self._add_experts, images, map(self._vote, predictions), strict=True))
        return list(map(dithered, mixed)) if self._teacher.soft else mixed

    def _vote(self, predictions: tuple[Tensor, ...]) -> Tensor:
        if len(predictions) == 1:
            return predictions[0]
        probabilities = torch.stack(predictions)
        with torch.autocast(probabilities.device.type, enabled=False):
            even = probabilities.new_full([len(probabilities)], 1 / len(probabilities))
            return vote(probabilities.flatten(2).mT, self._known.to(probabilities.device), even).T.reshape(
                probabilities.shape[1:]
            )

    def _add_experts(self, image: Tensor, probabilities: Tensor) -> Tensor:
        if self._teacher.expert_share:
            grid = self.features(image)
            coarse = predict_with_swarms(self._swarms, grid.flatten(1).T, self._focuses).T.unflatten(
                1, grid.shape[1:]
            )
            by_experts = functional.interpolate(coarse[None], probabilities.shape[1:], mode="bilinear")[0]
            probabilities = probabilities.lerp(by_experts, self._teacher.expert_share).clamp(min=0)
        return functional.normalize(probabilities.pow(SHARPEN), p=1, dim=0)
