"""The teacher of `auto`: an ensemble of a fine-tuned network and the experts, which gives soft labels."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar, Protocol

from fewslide.files import digest
from fewslide.methods.auto.imported import ImportedExperts
from fewslide.methods.auto.pool import Pool
from fewslide.models.bundle import Model
from fewslide.models.features import Frozen, PatchFeatures
from fewslide.runs.fitting import TrainedModel
from fewslide.runs.run import Run


class Keyed(Protocol):
    @property
    def key(self) -> str: ...


@dataclass(frozen=True)
class EnsembleTeacher[E: Keyed](ABC):
    """What the recipe needs of a teacher. Its experts are heads on the frozen encoder."""

    CLASS_WEIGHTING: ClassVar[float] = 0.5
    """The share of the class weighting that a student keeps. Pseudo-labels favour scarce classes already."""

    tuned: TrainedModel
    experts: E | None
    """None in a study with no annotations of its own."""
    expert_share: float
    soft: bool = True
    """Whether it gives soft labels. If not, it predicts like any model."""
    imported: tuple[ImportedExperts, ...] = ()

    @property
    def key(self) -> str:
        imported = [own.generalist.key for own in self.imported]
        return digest(
            [self.tuned.key, self.experts and self.experts.key, self.expert_share, self.soft, imported]
        )

    @staticmethod
    @abstractmethod
    def fit_experts(run: Run, features: Frozen[PatchFeatures], pool: Pool) -> tuple[E | None, E | None]:
        """Return experts that have not learnt from the validation cases, and experts that have."""

    @staticmethod
    @abstractmethod
    def choose_pool(run: Run) -> tuple[Pool, tuple[int, int]]:
        """Return the windows that the teacher labels, and their side and overlap."""

    @abstractmethod
    def load(self) -> Model: ...

    @abstractmethod
    def final_model(self, run: Run, like: TrainedModel | None = None) -> TrainedModel:
        """Return the model that a user gets, calibrated as `like` is, or else on the validation cases."""
