"""The teacher of `auto`: an ensemble of a fine-tuned network and the experts, which gives soft labels."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass

from fewslide.files import digest
from fewslide.methods.auto.experts import Experts
from fewslide.methods.auto.imported import ImportedExperts
from fewslide.models.bundle import Model, ModelConfig
from fewslide.models.features import Frozen, PatchFeatures
from fewslide.runs.fitting import TrainedModel
from fewslide.runs.run import Run
from fewslide.tasks.samples import Sample


@dataclass(frozen=True)
class EnsembleTeacher(ABC):
    """What the recipe needs of a teacher. Each task has a subclass."""

    tuned: TrainedModel
    experts: Experts | None
    """None in a study with no annotations of its own."""
    expert_share: float
    soft: bool = True
    """Whether it gives soft labels. If not, it predicts like any model."""
    imported: tuple[ImportedExperts, ...] = ()

    @property
    def key(self) -> str:
        imported = [own.generalist.key for own in self.imported]
        return digest(
            [self.tuned.key, self.experts and self.experts.stage.key, self.expert_share, self.soft, imported]
        )

    @staticmethod
    @abstractmethod
    def fit_experts(run: Run, features: Frozen[PatchFeatures], samples: Sequence[Sample]) -> Experts | None:
        """Return an expert for each case of the samples, or None if there are none."""

    @staticmethod
    @abstractmethod
    def window_overlap(config: ModelConfig) -> int:
        """Return the overlap between the windows that the teacher labels."""

    @abstractmethod
    def load(self) -> Model: ...

    @abstractmethod
    def final_model(self, run: Run, like: TrainedModel | None = None) -> TrainedModel:
        """Return the model that a user gets, calibrated as `like` is, or else on the validation cases."""
