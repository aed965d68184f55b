"""What a method declares, and what its recipe returns."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from fewslide.cohort.cohort import Cohort
from fewslide.models.encoders import Encoder
from fewslide.planning.estimate import Work
from fewslide.planning.plan import Plan
from fewslide.runs.fitting import TrainedModel
from fewslide.runs.run import Run
from fewslide.study.fields import NamedSection
from fewslide.study.settings import Settings
from fewslide.study.table import Row
from fewslide.tasks.samples import Sample


@dataclass(frozen=True)
class Outcome:
    """What a recipe returns."""

    model: TrainedModel
    trainings: Sequence[TrainedModel]
    """Every network that was trained on the way, in order. The report draws their learning curves."""
    pseudo_labels: Sequence[Sample] = ()
    """What the last student was taught."""
    validated: TrainedModel | None = None
    """If `model` has also learnt from the validation cases, the last model that had not."""
    findings: Mapping[str, Any] = field(default_factory=dict)
    """What the method adds to metrics.json and the report."""
    notes: Sequence[str] = ()
    encoder: Encoder | None = None
    """The model's fine-tuned encoder, if the method chose it."""

    @property
    def taught_by(self) -> set[Row]:
        """The slides that any of the networks was trained or validated on."""
        return {row for trained in self.trainings for row in trained.rows}


@dataclass(frozen=True)
class Method:
    recipe: Callable[[Run], Outcome]
    tasks: Sequence[str]
    work: Callable[[Settings, Cohort, Plan], Work] = lambda *_: Work()
    """What it does, for the estimate of time and disk."""
    sections: Sequence[type[NamedSection]] = ()
    """Its own settings."""
    presets: Mapping[tuple[str, str], Mapping[str, Any]] = field(default_factory=dict)
    """What each task and preset changes in the defaults of those settings."""
    check: Callable[[Settings], None] = lambda _: None
    """Raises a ValueError for settings that it cannot work with."""
    without_unannotated: str | None = None
    """The method to use instead where there is no unannotated slide, if this one needs any."""
    needs_frozen_encoder: bool = False
    takes_swarms: bool = False
    makes_pseudo_labels: bool = False
    learns_from_validation: bool = False
    further_encoders: Callable[[Settings], Sequence[str]] = lambda _: ()
    """The pretrained encoders that it needs beside those that the settings name."""
