"""Pretrained encoders: the named ones, any timm model, or a local folder."""

from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any

import huggingface_hub
import timm
import torch
from pydantic import BaseModel, Field, ValidationError, field_validator
from safetensors.torch import load_file
from torch import nn

from fewslide.errors import InputError, did_you_mean, located
from fewslide.files import file_digest, read_json

IMAGENET_MEAN, IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
_LOADING = ("checkpoint_path", "cache_dir", "pretrained", "pretrained_cfg", "pretrained_cfg_overlay")
_WEIGHT_FILES = ("model.safetensors", "pytorch_model.bin")


class EncoderSpec(BaseModel):
    """Enough to rebuild an encoder without a network. It is saved with a model, so it holds no path."""

    architecture: Annotated[str, Field(pattern=r"^[\w.]+$")]
    arguments: dict[str, Any] = {}
    mean: tuple[float, float, float] = IMAGENET_MEAN
    std: tuple[float, float, float] = IMAGENET_STD
    licence: str = "unknown"

    @field_validator("arguments")
    @classmethod
    def _names_no_file(cls, arguments: dict[str, Any]) -> dict[str, Any]:
        """A spec may come from a stranger, and with these timm would open files or connections."""
        if any(key in _LOADING for key in arguments):
            raise ValueError("an encoder's arguments may not name weights")
        return arguments


@dataclass(frozen=True)
class Named:
    repository: str
    architecture: str
    licence: str
    gated: bool = False
    arguments: dict[str, Any] = field(default_factory=dict)


ENCODERS = {
    "resnet18": Named("timm/resnet18.a1_in1k", "resnet18", "Apache-2.0"),
    "resnet50": Named("timm/resnet50.a1_in1k", "resnet50", "Apache-2.0"),
    "efficientnet-b0": Named("timm/efficientnet_b0.ra_in1k", "efficientnet_b0", "Apache-2.0"),
    "dinov2-s": Named("timm/vit_small_patch14_dinov2.lvd142m", "vit_small_patch14_dinov2", "Apache-2.0"),
    "uni": Named("MahmoodLab/UNI", "vit_large_patch16_224", "CC BY-NC-ND 4.0", True, {"init_values": 1e-5}),
    "prov-gigapath": Named(
        "prov-gigapath/prov-gigapath",
        "vit_giant_patch14_dinov2",
        "Apache-2.0, with the terms on its model page",
        True,
        {"img_size": 224, "patch_size": 16},
    ),
}


@dataclass(frozen=True)
class Encoder:
    spec: EncoderSpec
    weights: Path | None

    @classmethod
    def find(cls, name: str, pretrained: bool = True, folder: Path = Path()) -> "Encoder":
        """Look `name` up, downloading its weights once. A local name is relative to `folder`."""
        if named := ENCODERS.get(name.lower()):
            spec = EncoderSpec(
                architecture=named.architecture, arguments=named.arguments, licence=named.licence
            )
            return cls(spec, _download(named.repository, named.gated) if pretrained else None)
        if (folder / name).is_dir():
            return _from_folder(folder / name)
        name = name.removeprefix("timm/")
        try:
            config = timm.get_pretrained_cfg(name) if timm.is_model(name) else None
        except RuntimeError:  # A known architecture with an unknown tag.
            config = None
        if config is None:
            raise InputError(
                f"there is no encoder {name!r}.{did_you_mean(name, [*ENCODERS, *timm.list_models()])} "
                f"Give one of {', '.join(ENCODERS)}, a timm model's name, or a folder."
            )
        if pretrained and not config.hf_hub_id:
            raise InputError(f"timm has no pretrained weights for {name!r}. Choose another encoder.")
        spec = EncoderSpec(
            architecture=name.split(".")[0],
            mean=config.mean,
            std=config.std,
            licence=config.license or "unknown",
        )
        return cls(spec, _download(config.hf_hub_id, gated=False) if pretrained else None)

    @cached_property
    def identity(self) -> dict[str, Any]:
        """What results depend on, for the key of a stage."""
        return {
            **self.spec.model_dump(exclude={"licence"}),
            "weights": self.weights and file_digest(self.weights),
        }

    def load_into(self, module: nn.Module) -> None:
        """Give `module`, built from our spec, its pretrained weights. It may lack the classifier's layers."""
        if self.weights is None:
            return
        if self.weights.suffix == ".safetensors":
            state = load_file(self.weights)
        else:
            state = torch.load(self.weights, map_location="cpu", weights_only=True)
        # timm's feature extractors nest the model, or flatten the names of its stages.
        by_name = {key.replace(".", "_"): value for key, value in state.items()}
        wanted = {key: key.removeprefix("model.").replace(".", "_") for key in module.state_dict()}
        missing = [key for key, name in wanted.items() if name not in by_name and "num_batches" not in key]
        if missing:
            raise InputError(f"{self.weights} does not fit {self.spec.architecture}: it lacks {missing[0]}.")
        module.load_state_dict(
            {key: by_name[name] for key, name in wanted.items() if name in by_name}, strict=False
        )


def build_encoder(spec: EncoderSpec, **options: Any) -> nn.Module:
    """The encoder with random weights, for images of any size."""
    if spec.architecture.startswith(("vit_", "deit", "eva", "test_vit")):
        options["dynamic_img_size"] = True
    return timm.create_model(spec.architecture, pretrained=False, **{**spec.arguments, **options})


def _from_folder(folder: Path) -> Encoder:
    with located(folder / "config.json"):
        config = read_json(folder / "config.json")
    weights = [folder / name for name in _WEIGHT_FILES if (folder / name).is_file()]
    if not weights or not timm.is_model(config.get("architecture", "")):
        raise InputError(
            f"{folder} is not a timm model. It needs a config.json that names an architecture, "
            f"and {' or '.join(_WEIGHT_FILES)}."
        )
    stated = config.get("pretrained_cfg", config)
    layer_scale = {"init_values": config["init_values"]} if "init_values" in config else {}
    try:
        spec = EncoderSpec(
            architecture=config["architecture"],
            arguments=layer_scale | config.get("model_args", {}),
            mean=stated.get("mean", IMAGENET_MEAN),
            std=stated.get("std", IMAGENET_STD),
            licence=stated.get("license", "unknown"),
        )
    except ValidationError as error:
        raise InputError(f"{folder / 'config.json'}: {error.errors()[0]['msg']}.") from error
    return Encoder(spec, weights[0])


def _download(repository: str, gated: bool) -> Path:
    """The weights file. Once it is in the cache, no connection is opened."""
    for name in _WEIGHT_FILES:
        if isinstance(cached := huggingface_hub.try_to_load_from_cache(repository, name), str):
            return Path(cached)
    name = _WEIGHT_FILES[gated]  # The gated encoders are published as PyTorch files only.
    try:
        return Path(huggingface_hub.hf_hub_download(repository, name))
    except Exception as error:  # The hub's client lets the errors of its HTTP library through.
        way_out = (
            f"It is gated: ask for access at https://huggingface.co/{repository}, then run `hf auth login`. "
            "Or use the open encoder: --set encoder=dinov2-s"
            if gated
            else "Check the connection, or download it elsewhere and give its folder as the encoder."
        )
        raise InputError(
            f"{repository} could not be downloaded ({type(error).__name__}). {way_out}"
        ) from error
