"""Every setting of a study. The defaults here are the `default` preset; docs/settings.md explains each."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from fewslide.annotations.conventions import IGNORE, REGION, plain
from fewslide.study.class_roles import default_expert_classes
from fewslide.study.fields import Count, Positive, Scales, Section, Share, Side, Weight, Whole
from fewslide.study.labelling import Labelling

UNREADABLE = "Unreadable*"
"""The class of the regions that `predict` could not read."""
TaskName = Literal["segment", "detect"]
Architecture = Literal["light", "unet++", "yolov8n", "yolov8s", "yolov8m", "yolov8l", "yolov8x"]

METHODS: dict[str, tuple[str, ...]] = {
    "segment": ("auto", "supervised", "pseudo-label", "mean-teacher", "swarm"),
    "detect": ("auto", "supervised", "pseudo-label", "gan", "gan-pseudo-label"),
}
"""The first of each task is its default."""
PLACES = {"device", "slides", "grandqc", "swarms"}
"""Settings that say where things are. Results depend on what is there, and not on them."""


class Network(Section):
    architecture: Architecture = "light"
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


AUTO_WINDOW = 448
"""The side of the windows that `auto.windows` counts."""


class Auto(Section):
    windows: Count = 400
    expert_share: Share = 0.7
    step_share: Positive = 2.5
    pseudo_share: Annotated[float, Field(gt=0, lt=1)] = 0.6


class Swarm(Section):
    k: Count = 5
    tumour_share: Share = 0.6
    distance: Literal["cosine", "l1", "l2"] = "cosine"
    matching: Literal["nearest", "random"] = "nearest"
    min_similarity: float | None = None
    tile: Side = 224
    max_tiles: Whole = 100
    from_generalist: bool = True
    step_share: Share = 0.05
    expert_validation: Annotated[float, Field(gt=0, lt=1)] = 0.1


class MeanTeacher(Section):
    decay: Share = 0.99
    weight: Weight = 1.0
    ramp: Annotated[float, Field(gt=0, le=1)] = 0.4


class Style(Section):
    augment: bool = False
    shared: bool = True
    filters: Count = 8
    levels: Count = 2
    blocks: Whole = 1
    instance_norm: bool = False
    critic_filters: Count = 32
    critic_layers: Count = 2
    tile: Side = 32
    batch: Count = 8
    steps: Count | None = 900
    max_lengths: Count = 4
    epochs: Count = 100
    learning_rate: Positive = 7e-4
    schedule: Literal["cosine", "constant"] = "cosine"
    cycle_weight: Weight = 1.0
    cycle_worst_share: Annotated[float, Field(gt=0, le=1)] = 0.1
    identity_weight: Weight = 0.5
    residual_weight: Weight = 0.2
    min_ssim: Share = 0.9


class Yolo(Section):
    """Passed to Ultralytics under these names."""

    box: Weight = 7.5
    cls: Weight = 0.5
    dfl: Weight = 1.5
    hsv_h: Share = 0.2
    degrees: Weight = 90.0
    flipud: Share = 0.5


class Prediction(Section):
    window: Side | None = None
    overlap: Annotated[int, Field(ge=0, multiple_of=32)] | None = None
    scales: Scales = [1.0]
    nms_iou: Share = 0.5


class Settings(Labelling):
    task: TaskName
    slides: str
    classes: Annotated[list[Annotated[str, Field(min_length=1)]], Field(min_length=1, max_length=250)]
    mpp: Annotated[float, Field(ge=0.05, le=64)]
    expert_classes: list[str] = []
    method: str
    preset: Literal["default", "paper"] = "default"
    seed: Annotated[int, Field(ge=0, lt=2**31)] = 0
    device: Literal["auto", "cpu", "cuda", "mps"] = "auto"
    encoder: str = "dinov2-s"
    adapt_sites: list[str] | None = None
    swarms: list[str] = []
    tissue: bool = True
    grandqc: str | None = None
    validation_share: Annotated[float, Field(ge=0, lt=1)] = 0.2
    network: Network = Network()
    training: Training = Training()
    pseudo: Pseudo = Pseudo()
    auto: Auto = Auto()
    swarm: Swarm = Swarm()
    mean_teacher: MeanTeacher = MeanTeacher()
    style: Style = Style()
    yolo: Yolo = Yolo()
    prediction: Prediction = Prediction()

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        known = [plain(name) for name in self.classes]
        if len(set(known)) < len(known):
            raise ValueError("two classes have the same name but for case or spacing")
        for name in self.classes:
            if plain(name) in (plain(REGION), plain(UNREADABLE)):
                raise ValueError(f"fewslide gives the name {name!r} a meaning of its own; rename that class")
        if self.task == "segment" and len(known) < 2:
            raise ValueError(
                "segmentation needs two classes or more; add one for all else, as the fill_class"
            )
        targets = [
            name for name in self.aliases.values() if plain(name) not in (plain(IGNORE), plain(REGION))
        ]
        for name in filter(None, [*self.expert_classes, self.fill_class, *targets]):
            if plain(name) not in known:
                raise ValueError(f"{name!r} is not one of the classes ({', '.join(self.classes)})")
        if self.method == "auto" and self.network.is_yolo:
            raise ValueError("auto needs the light detector; with YOLOv8, choose the method pseudo-label")
        if self.method not in METHODS[self.task]:
            choices = ", ".join(METHODS[self.task])
            raise ValueError(f"there is no method {self.method!r} to {self.task}; choose from {choices}")
        if self.swarms and self.task != "segment":
            raise ValueError("swarms are for segmentation")
        if self.task == "segment" and self.pseudo.threshold is not None:
            raise ValueError(
                "pseudo.threshold is for detection; a segmenter's pseudo-labels have no threshold"
            )
        other_task = self.network.is_yolo if self.task == "segment" else self.network.architecture == "unet++"
        if other_task:
            raise ValueError(f"the architecture {self.network.architecture!r} cannot {self.task}")
        return self

    def class_index(self, name: str) -> int:
        return [plain(known) for known in self.classes].index(plain(name))

    @property
    def expert_indices(self) -> list[int]:
        """The expert classes, the tumour class first. Unless they are named, their names tell."""
        if self.expert_classes:
            return [self.class_index(name) for name in self.expert_classes]
        return default_expert_classes(self.classes, self.fill_class)
