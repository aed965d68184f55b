"""A model as one folder: weights in safetensors, and all else that prediction needs in JSON."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ValidationError
from safetensors import SafetensorError
from safetensors.torch import load_file, save

from fewslide.errors import InputError, located
from fewslide.files import digest, file_digest, read_json, write_json
from fewslide.models.device import on_cpu
from fewslide.models.encoders import EncoderSpec
from fewslide.models.features import PatchFeatures
from fewslide.models.networks import LightDetector, LightSegmenter, Network, UnetPlusPlus
from fewslide.models.second_opinion import OpinionSpec, WithSecondOpinion
from fewslide.study.settings import Architecture, TaskName

FORMATS = (1, 2)
"""A model has format 2 only if it holds a second opinion, so that earlier releases open all others."""
CARD, WEIGHTS = "model.json", "weights.safetensors"
Colour = tuple[int, int, int]


class Card(BaseModel):
    """Holds no slide names, case ids or paths, so a model can be shared."""

    format: Literal[1, 2] = 1
    task: TaskName
    classes: list[str]
    colours: list[Colour]
    mpp: float
    architecture: Architecture
    encoder: EncoderSpec
    max_stride: int = 32
    window: int
    overlap: int
    scales: list[float] = [1.0]
    tissue: bool = True
    nms_iou: float = 0.5
    confidence: float = 0.25
    """A detector's operating threshold."""
    rare_classes: list[str] = []
    second_opinion: OpinionSpec | None = None


@dataclass
class Model:
    card: Card
    network: Network

    @classmethod
    def blank(cls, card: Card) -> "Model":
        """The card's network with random weights."""
        if card.architecture.startswith("yolo"):
            from fewslide.models.yolo import YoloDetector

            return cls(card, YoloDetector(card.architecture, len(card.classes)))
        if card.architecture == "unet++":
            return cls(card, UnetPlusPlus(card.encoder, len(card.classes)))
        if card.task == "segment":
            return cls(card, LightSegmenter(card.encoder, len(card.classes), card.max_stride))
        detector = LightDetector(card.encoder, len(card.classes), card.max_stride)
        if spec := card.second_opinion:
            return cls(card, WithSecondOpinion(detector, PatchFeatures(spec.encoder), spec))
        return cls(card, detector)

    def save(self, folder: Path) -> None:
        (folder / WEIGHTS).write_bytes(save(on_cpu(self.network.state_dict())))
        write_json(folder / CARD, self.card.model_dump())

    @classmethod
    def load(cls, folder: Path) -> "Model":
        """Open a model's folder, or the run that holds it."""
        folder = model_folder(folder)
        model = cls.blank(read_card(folder))
        try:
            model.network.load_state_dict(load_file(folder / WEIGHTS))
        except (OSError, RuntimeError, SafetensorError) as error:
            raise InputError(
                f"{folder / WEIGHTS} is missing, damaged, or from another model. Copy the whole folder again."
            ) from error
        model.network.eval()
        return model


def model_folder(folder: Path) -> Path:
    for candidate in (folder, folder / "model"):
        if (candidate / CARD).is_file():
            return candidate
    raise InputError(f"{folder} holds no {CARD}. Give the folder RUN/model that `fewslide train` wrote.")


def model_name(folder: Path) -> str:
    """The name by which results know a model, such as segment-3fa9c1d2. It is the same for every copy."""
    card = read_card(folder)
    return f"{card.task}-{digest([file_digest(folder / name) for name in (CARD, WEIGHTS)])[:8]}"


def read_card(folder: Path) -> Card:
    with located(folder / CARD):
        stored = read_json(folder / CARD)
        if isinstance(stored, dict) and stored.get("format", 1) not in FORMATS:
            raise InputError(f"the model has format {stored['format']}. Upgrade fewslide to open it.")
        try:
            return Card.model_validate(stored)
        except ValidationError as error:
            raise InputError("this does not describe a fewslide model.") from error


_PALETTE = "d55e00 009e73 0072b2 f0e442 cc79a7 56b4e9 e69f00 332288 882255 44aa99 999933 777777"
"""Okabe and Ito's colours, then some of Paul Tol's: both sets are made for colour-blind readers."""


def class_colours(count: int, first: int = 0) -> list[Colour]:
    """A colour for each class. The class `first`, such as the tumour, gets the warm one."""
    palette = [(rgb[0], rgb[1], rgb[2]) for rgb in map(bytes.fromhex, _PALETTE.split())]
    order = [first, *(index for index in range(count) if index != first)]
    colours = {}
    for rank, index in enumerate(order):
        red, green, blue = (
            round(value * 0.7 ** (rank // len(palette))) for value in palette[rank % len(palette)]
        )
        colours[index] = (red, green, blue)
    return [colours[index] for index in range(count)]
