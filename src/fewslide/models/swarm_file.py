"""A hospital's experts, generalist and signatures as one safetensors file, which holds nothing else."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, ValidationError
from safetensors import SafetensorError, safe_open
from safetensors.torch import load_file, save
from torch import Tensor

from fewslide.errors import InputError, located
from fewslide.files import file_digest
from fewslide.models.bundle import ModelConfig
from fewslide.models.device import on_cpu
from fewslide.models.encoder_spec import EncoderSpec
from fewslide.models.encoders import Encoder
from fewslide.study.classes import class_index, require_same_classes
from fewslide.study.settings import Settings

PARTS = GENERALIST, EXPERTS = "generalist/", "experts/"
_KEY = "fewslide swarm"


class Header(BaseModel):
    model_config = ConfigDict(extra="forbid")

    format: Literal[1, 2] = 1
    generalist: ModelConfig
    shrink: Annotated[Literal[1, 2], Field(exclude_if=lambda shrink: shrink == 1)] = 1
    """How many times coarser than the experts the generalist works. Only format 2 states it."""
    encoder: EncoderSpec
    """The frozen encoder, whose vectors the experts take."""
    encoder_weights: str | None
    """A hash, or None for random weights."""
    tumour_class: str
    """The class that the signatures describe."""
    experts: Annotated[int, Field(ge=1)]
    annotated_mm2: Annotated[float, Field(ge=0, allow_inf_nan=False)]

    @property
    def mpp(self) -> float:
        """The resolution of the sender's study, at which the experts work."""
        return self.generalist.mpp / self.shrink


@dataclass(frozen=True)
class SwarmFile:
    path: Path
    header: Header
    tensors: dict[str, tuple[str, list[int]]]
    """The type and shape of each tensor."""

    @classmethod
    def open(cls, path: Path) -> SwarmFile:
        with located(path):
            if not path.is_file():
                raise InputError("there is no such file.")
            try:
                with safe_open(path, "pt") as file:
                    texts, parts = file.metadata() or {}, {key: file.get_slice(key) for key in file.keys()}  # noqa: SIM118
                    tensors = {key: (part.get_dtype(), part.get_shape()) for key, part in parts.items()}
                header = Header.model_validate_json(texts.get(_KEY, ""))
            except (SafetensorError, ValidationError) as error:
                raise InputError(_describe_fault(error)) from error
            if len(texts) > 1 or not all(key.startswith(PARTS) for key in tensors):
                raise InputError("it holds more than `fewslide swarm export` writes. Ask for it again.")
        return cls(path, header, tensors)

    @cached_property
    def key(self) -> str:
        return file_digest(self.path)

    def part(self, prefix: str) -> dict[str, Tensor]:
        found = {k.removeprefix(prefix): v for k, v in load_file(self.path).items() if k.startswith(prefix)}
        if not all(tensor.isfinite().all() for tensor in found.values()):
            raise InputError(f"{self.path} is damaged: some weights are not numbers. Ask for it again.")
        return found

    def require_fit(self, settings: Settings, encoder: Encoder) -> None:
        """Refuse a file whose classes, mpp or encoder differ from the study's. Weights count if at hand."""
        header, name = self.header, self.path.name
        require_same_classes(header.generalist, settings, name, "the study")
        class_index(header.tumour_class, settings.classes)
        if header.mpp != settings.mpp:
            raise InputError(
                f"{name} has mpp = {header.mpp:g}, but the study has {settings.mpp:g}. They must agree."
            )
        if _without_licence(header.encoder) != _without_licence(encoder.spec):
            raise InputError(
                f"{name} is for the encoder {header.encoder.architecture}, but the study's encoder is "
                f"{encoder.spec.architecture}, or is set up differently. Use the same encoder."
            )
        pretrained = header.encoder_weights is not None
        if (encoder.weights and header.encoder_weights != encoder.identity["weights"]) or (
            pretrained and not encoder.weights and not settings.network.pretrained
        ):
            raise InputError(
                f"{name} is for other weights of the encoder {encoder.spec.architecture}. Use the same."
            )


def packed(header: Header, generalist: dict[str, Tensor], experts: dict[str, Tensor]) -> bytes:
    tensors = {
        prefix + k: v
        for prefix, part in zip(PARTS, (generalist, experts), strict=True)
        for k, v in part.items()
    }
    return save(on_cpu(tensors), {_KEY: header.model_dump_json()})


def _without_licence(spec: EncoderSpec) -> dict[str, Any]:
    return spec.model_dump(exclude={"licence"})


def _describe_fault(error: Exception) -> str:
    faults = error.errors() if isinstance(error, ValidationError) else []
    for fault in faults:
        if fault["loc"][-1:] == ("format",):
            return f"it has format {fault['input']}. Upgrade fewslide to open it."
    return "it is damaged, or is not from `fewslide swarm export`. Ask for it again."
