"""`auto`'s teacher for segmentation: the mean of the network's and the probe's probabilities."""

from collections.abc import Callable
from functools import partial

from torch import Tensor
from torch.nn import functional

from fewslide.methods.auto.pool import Pool, choose_pool
from fewslide.methods.auto.probe.fitting import Probe, fit_probes
from fewslide.methods.auto.resolution import at_resolution
from fewslide.methods.auto.settings import AUTO_WINDOW
from fewslide.methods.auto.teacher import EnsembleTeacher, Keyed
from fewslide.models.bundle import Model
from fewslide.models.features import Frozen, PatchFeatures
from fewslide.models.networks import Network, resized
from fewslide.runs.fitting import TrainedModel
from fewslide.runs.run import Run
from fewslide.study.settings import Settings
from fewslide.tasks.segmentation.settings import COMPACT
from fewslide.tasks.segmentation.soft_labels import dithered

SHARPEN = 1.5
"""The power to which the teacher's probabilities are raised, since an ensemble is underconfident."""


class SegmentationTeacher[E: Keyed](EnsembleTeacher[E]):
    @staticmethod
    def choose_pool(run: Run) -> tuple[Pool, tuple[int, int]]:
        return choose_pool(run, (AUTO_WINDOW, 0), by_area=True), (AUTO_WINDOW, 0)

    def final_model(self, run: Run, like: TrainedModel | None = None) -> TrainedModel:
        """Return the network alone: a segmenter learns what the experts know."""
        return self.tuned

    def combined(self, by_network: Tensor, by_experts: Callable[[], Tensor]) -> Tensor:
        """Mix (C, H, W) probabilities with the experts' (C, h, w), which are computed only if they count."""
        if self.expert_share:
            enlarged = functional.interpolate(by_experts()[None], by_network.shape[1:], mode="bilinear")[0]
            by_network = by_network.lerp(enlarged, self.expert_share).clamp(min=0)
        return self.as_labels(by_network)

    def as_labels(self, probabilities: Tensor) -> Tensor:
        sharpened = functional.normalize(probabilities.pow(SHARPEN), p=1, dim=0)
        return dithered(sharpened) if self.soft else sharpened


class ProbeTeacher(SegmentationTeacher[Probe]):
    CLASS_WEIGHTING = 0.0

    @staticmethod
    def fit_experts(run: Run, features: Frozen[PatchFeatures], pool: Pool) -> tuple[Probe, Probe]:
        return fit_probes(run, features, pool)

    def load(self) -> Model:
        """Return the teacher, which works at the probe's resolution. The network's may be coarser."""
        assert self.experts
        model = at_resolution(self.tuned.load(), self.experts.mpp)
        return Model(model.config, _WithProbe(model.network, self))


def is_compact(settings: Settings) -> bool:
    return settings.network.architecture == COMPACT and not settings.swarms


class _WithProbe(Network):
    def __init__(self, tuned: Network, teacher: ProbeTeacher) -> None:
        super().__init__()
        assert teacher.experts
        self.tuned, self.probe, self._teacher = tuned, teacher.experts.load(), teacher

    def infer(self, images: Tensor, confidence: float) -> list[Tensor]:
        if self._teacher.expert_share == 1:
            return [
                self._teacher.as_labels(resized(self.probe(own)[None], own.shape[1:])[0]) for own in images
            ]
        pairs = zip(images, self.tuned.infer(images, confidence), strict=True)
        return [self._teacher.combined(own, partial(self.probe, image)) for image, own in pairs]
