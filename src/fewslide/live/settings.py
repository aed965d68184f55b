"""What the live model needs to know of a study."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from fewslide.study.study import Study
from fewslide.tasks import TASKS


@dataclass(frozen=True)
class LiveSettings:
    task: str
    classes: Sequence[str]
    mpp: float
    encoder: str = "dinov2-s"
    device: str = "auto"
    tissue: bool = True
    folder: Path = Path()
    """Where a local encoder is looked for."""
    pretrained: bool = True
    fill_class: str | None = None
    """For segmentation: the class of what is unmarked in a fully annotated region."""
    seed: int = 0

    @classmethod
    def of(cls, study: Study) -> Self:
        shared = {"task", "classes", "mpp", "encoder", "device", "tissue", "fill_class", "seed"}
        given = study.settings.model_dump(include=shared)
        return cls(**given, folder=study.folder, pretrained=study.settings.network.pretrained)

    @property
    def has_objects(self) -> bool:
        return TASKS[self.task].labels.HAS_OBJECTS
