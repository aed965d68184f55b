"""The settings that all tasks and methods share. docs/settings.md explains each."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from fewslide.annotations.conventions import IGNORE, REGION, normalise_name
from fewslide.study.class_roles import default_expert_classes
from fewslide.study.fields import (
    MAX_CLASSES,
    Count,
    Mpp,
    Positive,
    Scales,
    Section,
    Share,
    Side,
    Weight,
    Whole,
)
from fewslide.study.labelling import Labelling

UNREADABLE = "Unreadable*"
"""The class of the regions that `predict` could not read."""

PLACES = {"device", "slides", "marks", "grandqc", "swarms"}
"""Settings that say where things are. Results depend on what is there, and not on them."""


class NetworkSettings(Section):
    architecture: str = "light"
    encoder: str = "efficientnet-b0"
    pretrained: bool = True
    frozen: bool = False

    @property
    def is_yolo(self) -> bool:
        return self.architecture.startswith("yolo")


class Training(Section):
    tile: Side | None = None
    tile_overlap: Whole = 0
    tile_scales: Scales = [1.0]
    sampling: Literal["random", "grid"] = "random"
    batch: Count | None = None
    epochs: Count = 8
    steps: Count | None = None
    max_steps: Count | None = None
    optimizer: Literal["adamw", "muon"] = "adamw"
    learning_rate: Positive = 1e-3
    encoder_rate: Annotated[float, Field(gt=0, le=1)] = 0.2
    frozen_stride: Whole = 8
    frozen_norm: bool = True
    schedule: Literal["cosine", "step"] = "cosine"
    lr_step_epochs: Count = 10
    weight_decay: Weight = 0.01
    class_weighting: Share = 0.5
    stain_jitter: Share = 0.15
    density_jitter: Share = 0.0
    zoom_jitter: Annotated[float, Field(ge=0, le=0.5)] = 0.15
    oversample: Count = 1
    keep: Literal["last", "best"] = "last"
    patience: Count | None = None

    @property
    def chooses_checkpoint(self) -> bool:
        return self.keep == "best" or self.patience is not None


class Pseudo(Section):
    threshold: Share | None = None
    rounds: Count = 1
    from_teacher: bool = True
    share: Annotated[float, Field(gt=0, lt=1)] = 0.5
    step_share: Positive = 1.0
    rate_share: Annotated[float, Field(gt=0, le=1)] = 0.25
    teach_classes: bool = True
    max_windows: Whole = 48
    artefacts: bool = True


class Prediction(Section):
    window: Side | None = None
    overlap: Annotated[int, Field(ge=0, multiple_of=32)] | None = None
    scales: Scales = [1.0]
    nms_iou: Share = 0.5


class Settings(Labelling):
    """The settings that all studies have. `loading.settings` adds the sections of the tasks and methods."""

    task: str
    slides: str
    marks: str | None = None
    classes: Annotated[list[Annotated[str, Field(min_length=1)]], Field(min_length=1, max_length=MAX_CLASSES)]
    mpp: Mpp
    expert_classes: list[str] = []
    method: str
    preset: Literal["default", "paper"] = "default"
    seed: Annotated[int, Field(ge=0, lt=2**31)] = 0
    minutes: Positive | None = None
    device: Literal["auto", "cpu", "cuda", "mps"] = "auto"
    encoder: str = "dinov2-s"
    adapt_sites: list[str] | None = None
    swarms: list[str] = []
    tissue: bool = True
    grandqc: str | None = None
    validation_share: Annotated[float, Field(ge=0, lt=1)] = 0.2
    network: NetworkSettings = NetworkSettings()
    training: Training = Training()
    pseudo: Pseudo = Pseudo()
    prediction: Prediction = Prediction()

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.minutes and (self.network.is_yolo or self.training.sampling == "grid"):
            raise ValueError("minutes cannot be set for a training in epochs; use training.max_steps")
        known = [normalise_name(name) for name in self.classes]
        if len(set(known)) < len(known):
            raise ValueError("two classes have the same name but for case or spacing")
        for name in self.classes:
            if normalise_name(name) in (normalise_name(REGION), normalise_name(UNREADABLE)):
                raise ValueError(f"fewslide gives the name {name!r} a meaning of its own; rename that class")
        targets = [
            name
            for name in self.aliases.values()
            if normalise_name(name) not in (normalise_name(IGNORE), normalise_name(REGION))
        ]
        for name in [*filter(None, [*self.expert_classes, self.fill_class]), *targets]:
            if normalise_name(name) not in known:
                raise ValueError(f"{name!r} is not one of the classes ({', '.join(self.classes)})")
        return self

    def class_index(self, name: str) -> int:
        return [normalise_name(known) for known in self.classes].index(normalise_name(name))

    @property
    def expert_indices(self) -> list[int]:
        """The expert classes, the tumour class first. Unless they are named, their names tell."""
        if self.expert_classes:
            return [self.class_index(name) for name in self.expert_classes]
        return default_expert_classes(self.classes, self.fill_class)
