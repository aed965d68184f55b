"""Pretrained encoders: the named ones, any timm model, or a local folder."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import timm
import torch
from pydantic import ValidationError
from timm.layers import LayerNorm
from torch import Tensor, nn

from fewslide.errors import InputError, did_you_mean
from fewslide.files import file_digest
from fewslide.models.encoder_folders import CONFIG, candidate_specs
from fewslide.models.encoder_spec import EncoderSpec
from fewslide.models.named_encoders import ENCODERS, TOKEN_AND_MEAN, named_encoder
from fewslide.models.transformers_format import is_transformers_state, timm_state
from fewslide.models.weights import WEIGHT_FILES, hub_weights, read_weights

_VISION_TRANSFORMERS = ("vit_", "test_vit")


@dataclass(frozen=True)
class Encoder:
    spec: EncoderSpec
    weights: Path | None
    repository: str | None = None
    """Where on Hugging Face the weights are from. A local folder has none."""

    @classmethod
    def find(cls, name: str, pretrained: bool = True, folder: Path = Path()) -> Encoder:
        """Look `name` up, downloading its weights once. A local name is relative to `folder`, and wins."""
        local, named = folder / name, named_encoder(name)
        if files := [local / file for file in WEIGHT_FILES if (local / file).is_file()]:
            return cls(_spec_of_folder(files[0]), files[0])
        if named:
            weights = hub_weights(named.repository, named.file, named.gated) if pretrained else None
            return cls(EncoderSpec(**named.spec_fields), weights, named.repository)
        if local.is_dir():
            raise InputError(f"{local} holds no weights. It needs {' or '.join(WEIGHT_FILES)}, and {CONFIG}.")
        return _from_timm(name.removeprefix("timm/"), pretrained)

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
        own = module.state_dict()
        # timm's feature extractors nest the model, or flatten the names of its stages.
        state = {key.replace(".", "_"): v for key, v in _for_timm(read_weights(self.weights), own).items()}
        names = {key: key.removeprefix("model.").replace(".", "_") for key in own}
        found = {key: state[name] for key, name in names.items() if name in state}
        if misfit := _misfit(found, own):
            raise InputError(
                f"{self.weights} does not fit {self.spec.architecture}: {misfit}. "
                "Check that it is this encoder's file."
            )
        module.load_state_dict(found, strict=False)


def build_encoder(spec: EncoderSpec, **options: Any) -> nn.Module:
    """Build the encoder with random weights, for images of any size."""
    arguments = spec.arguments | options
    if spec.architecture.startswith((*_VISION_TRANSFORMERS, "deit", "eva")):
        arguments["dynamic_img_size"] = True
    if "mlp_layer" in arguments:
        arguments["mlp_layer"] = getattr(timm.layers, arguments["mlp_layer"])
    if "norm_eps" in arguments and spec.architecture.startswith(_VISION_TRANSFORMERS):
        arguments["norm_layer"] = partial(LayerNorm, eps=arguments.pop("norm_eps"))
    if arguments.get("global_pool") == TOKEN_AND_MEAN:  # The Embedder adds the mean.
        arguments["global_pool"] = "token"
    return timm.create_model(spec.architecture, pretrained=False, **arguments)


def _from_timm(name: str, pretrained: bool) -> Encoder:
    try:
        config = timm.get_pretrained_cfg(name) if timm.is_model(name) else None
    except RuntimeError:  # A known architecture with an unknown tag.
        config = None
    if config is None:
        raise InputError(
            f"there is no encoder {name!r}.{did_you_mean(name.lower(), [*ENCODERS, *timm.list_models()])} "
            f"Give one of {', '.join(ENCODERS)}, a timm model's name, or a folder."
        )
    if pretrained and not config.hf_hub_id:
        raise InputError(f"timm has no pretrained weights for {name!r}. Choose another encoder.")
    spec = EncoderSpec(
        architecture=name.split(".")[0], mean=config.mean, std=config.std, licence=config.license or "unknown"
    )
    return Encoder(spec, hub_weights(config.hf_hub_id) if pretrained else None, config.hf_hub_id)


def _spec_of_folder(weights: Path) -> EncoderSpec:
    """Return the first of a folder's candidate specs that its weights fit. Only a ViT has several."""
    config, misfits = weights.with_name(CONFIG), []
    shapes = {key: tensor.to("meta") for key, tensor in read_weights(weights).items()}
    for fields in candidate_specs(weights.parent):
        try:
            spec = EncoderSpec(**fields)
        except ValidationError as error:
            raise InputError(f"{config}: {error.errors()[0]['msg']}.") from error
        if not spec.architecture.startswith(_VISION_TRANSFORMERS):
            return spec
        if not (misfit := _transformer_misfit(spec, shapes)):
            return spec
        misfits.append(f"{spec.architecture}: {misfit}")
    raise InputError(
        f"{weights} does not fit {misfits[0]}. Check that {config} is this model's. For a timm model, add "
        'the arguments that its page gives to that file, as "model_args".'
    )


def _transformer_misfit(spec: EncoderSpec, state: dict[str, Tensor]) -> str | None:
    """Say why `state` does not fit a ViT, if so. A tensor that the ViT would leave unused counts too."""
    try:
        with torch.device("meta"):
            own = build_encoder(spec, num_classes=0).state_dict()
    except (TypeError, ValueError, AssertionError, LookupError, ArithmeticError, RuntimeError) as error:
        return f"it cannot be built with these arguments ({error})"
    state, trunk = _for_timm(state, own), ("patch_embed.", "pos_embed", "reg_token", "blocks.")
    unused = [key for key in state if key.startswith(trunk) and key not in own]
    misfit = _misfit(state, {key: tensor for key, tensor in own.items() if key.startswith(trunk)})
    return misfit or (f"it also holds {unused[0]}" if unused else None)


def _misfit(state: Mapping[str, Tensor], own: Mapping[str, Tensor]) -> str | None:
    """Say which of a model's `own` tensors `state` cannot fill, if any."""
    for key, tensor in own.items():
        if key not in state and "num_batches" not in key:
            return f"it lacks {key}"
        if key in state and state[key].shape != tensor.shape:
            return f"its {key} has the shape {list(state[key].shape)}, not {list(tensor.shape)}"
    return None


def _for_timm(state: dict[str, Tensor], own: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Translate weights that were saved by transformers, for the model whose tensors are `own`."""
    positions = own.get("pos_embed", own.get("model.pos_embed"))
    if positions is None or not is_transformers_state(state):
        return state
    return timm_state(state, grid=math.isqrt(positions.shape[1]))
