"""A model as one folder: weights in safetensors, and all else that prediction needs in JSON."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from pydantic import BaseModel, Field, ValidationError

from fewslide.errors import InputError, located
from fewslide.files import digest, file_digest, read_json, write_json
from fewslide.models.colours import Colour
from fewslide.models.device import on_cpu
from fewslide.models.encoder_spec import EncoderSpec

if TYPE_CHECKING:
    from fewslide.models.networks import Network

FORMAT = 3
"""The format that this release writes. It opens all earlier ones too."""
CONFIG, WEIGHTS = "model.json", "weights.safetensors"
SIDE_MULTIPLE = 32
"""The sides of the images that the networks take are multiples of this."""


class OpinionSpec(BaseModel):
    encoder: EncoderSpec
    share: float
    """The weight of the second opinion, against the detector's own."""
    counts: list[int]
    log_sizes: list[float]
    log_spreads: list[float]
    """For each class: its annotated objects, and the mean and deviation of their log size in pixels."""


class ModelConfig(BaseModel):
    """All that prediction needs besides the weights. It holds no slide name, case or path."""

    format: Annotated[int, Field(ge=1, le=FORMAT)] = FORMAT
    task: str
    classes: list[str]
    colours: list[Colour]
    mpp: float
    architecture: str
    encoder: EncoderSpec
    max_stride: int = 32
    window: int
    overlap: int
    scales: list[float] = [1.0]
    tissue: bool = True
    nms_iou: float = 0.5
    confidence: float = 0.25
    """A detector's operating threshold."""
    class_shifts: list[float] = []
    """What is added to the logit of each class's confidence, so that the threshold counts each rightly."""
    calibration_counts: list[int] = []
    """The objects of each class from which the threshold and the shifts were found."""
    outlines: bool = False
    """Whether a detector draws outlines, and not only boxes."""
    rare_classes: list[str] = []
    second_opinion: OpinionSpec | None = None


@dataclass
class Model:
    config: ModelConfig
    network: Network

    def save(self, folder: Path) -> None:
        from safetensors.torch import save  # It imports PyTorch.

        (folder / WEIGHTS).write_bytes(save(on_cpu(self.network.state_dict())))
        write_json(folder / CONFIG, self.config.model_dump())


def model_folder(folder: Path) -> Path:
    for candidate in (folder, folder / "model"):
        if (candidate / CONFIG).is_file():
            return candidate
    raise InputError(f"{folder} holds no {CONFIG}. Give the folder RUN/model that `fewslide train` wrote.")


def model_name(folder: Path) -> str:
    """Return the model's name in results, such as segment-3fa9c1d2. Every copy has the same name."""
    config = read_config(folder)
    return f"{config.task}-{digest([file_digest(folder / name) for name in (CONFIG, WEIGHTS)])[:8]}"


def read_config(folder: Path) -> ModelConfig:
    with located(folder / CONFIG):
        stored = read_json(folder / CONFIG)
        if isinstance(stored, dict) and stored.get("format", 1) not in range(1, FORMAT + 1):
            raise InputError(f"the model has format {stored['format']}. Upgrade fewslide to open it.")
        try:
            return ModelConfig.model_validate(stored)
        except ValidationError as error:
            raise InputError("this does not describe a fewslide model.") from error
