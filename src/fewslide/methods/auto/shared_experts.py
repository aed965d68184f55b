"""`auto`'s teacher where hospitals share swarms: their generalists and their experts vote."""

from collections.abc import Sequence
from functools import partial

import torch
from torch import Tensor, nn

from fewslide.methods.auto.experts import Experts, class_shares, fit_experts, predict_with_swarms, vote
from fewslide.methods.auto.pool import Pool
from fewslide.methods.auto.resolution import at_resolution
from fewslide.methods.auto.segmentation import SegmentationTeacher
from fewslide.models.bundle import Model
from fewslide.models.features import Frozen, PatchFeatures
from fewslide.models.networks import Network
from fewslide.runs.run import Run
from fewslide.tasks.samples import Sample, Tile


class SwarmTeacher(SegmentationTeacher[Experts]):
    @staticmethod
    def fit_experts(
        run: Run, features: Frozen[PatchFeatures], pool: Pool
    ) -> tuple[Experts | None, Experts | None]:
        fit = partial(fit_case_experts, run, features)
        return fit(run.annotated), fit(run.annotated + run.validation)

    def load(self) -> Model:
        model = at_resolution(self.tuned.load(), self.imported[0].mpp)
        return Model(model.config, _EnsembleSegmenter(model.network, self))


def fit_case_experts(run: Run, features: Frozen[PatchFeatures], samples: Sequence[Sample]) -> Experts | None:
    """Return an expert for each case of the samples, as a swarm file holds them."""
    return fit_experts(run, features, samples, _cells, ridge=1.0)


def _cells(tile: Tile, network: PatchFeatures, image: Tensor, classes: int) -> tuple[Tensor, Tensor]:
    grid = network(image)
    return grid.flatten(1).T, class_shares(tile, grid, classes)


class _EnsembleSegmenter(Network):
    def __init__(self, tuned: Network, teacher: SwarmTeacher) -> None:
        super().__init__()
        imported = [other for other in teacher.imported if other.generalist != teacher.tuned]
        experts = [own for own in (teacher.experts, *(other.experts for other in teacher.imported)) if own]
        self._teacher, self._swarms = teacher, [own.load() for own in experts]
        self._focuses = [own.focus for own in experts]
        self.swarms = nn.ModuleList(self._swarms)
        self._networks = [
            tuned,
            *(at_resolution(other.generalist.load(), other.mpp).network for other in imported),
        ]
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
        pairs = zip(images, map(self._vote, predictions), strict=True)
        return [self._teacher.combined(own, partial(self._by_experts, image)) for image, own in pairs]

    def _vote(self, predictions: tuple[Tensor, ...]) -> Tensor:
        if len(predictions) == 1:
            return predictions[0]
        probabilities = torch.stack(predictions)
        with torch.autocast(probabilities.device.type, enabled=False):
            even = probabilities.new_full([len(probabilities)], 1 / len(probabilities))
            return vote(probabilities.flatten(2).mT, self._known.to(probabilities.device), even).T.reshape(
                probabilities.shape[1:]
            )

    def _by_experts(self, image: Tensor) -> Tensor:
        grid = self.features(image)
        return predict_with_swarms(self._swarms, grid.flatten(1).T, self._focuses).T.unflatten(
            1, grid.shape[1:]
        )
