"""What a folder that was downloaded from Hugging Face says about its encoder."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import timm

from fewslide.errors import InputError, located
from fewslide.files import read_json
from fewslide.models import transformers_format
from fewslide.models.named_encoders import ENCODERS, IMAGENET_MEAN, IMAGENET_STD, SWIGLU, named_encoder

CONFIG, PREPROCESSOR = "config.json", "preprocessor_config.json"


def candidate_specs(folder: Path) -> Iterator[dict[str, Any]]:
    """Yield the fields of each spec that the folder may mean, the likeliest first. Its weights decide."""
    named = named_encoder(folder.resolve().name)
    if named and not (folder / CONFIG).exists():
        yield named.spec_fields
        return
    config = _read(folder / CONFIG)
    try:
        if timm.is_model(config.get("architecture", "")):
            yield from _timm_specs(config, named.licence if named else "unknown")
        elif config.get("model_type") in transformers_format.MODEL_TYPES:
            if named:  # These files state no pooling or licence, and Midnight's no normalisation.
                yield named.spec_fields
            yield _transformers_spec(folder, config)
        else:
            raise InputError(
                f"{folder / CONFIG} names neither a timm architecture nor one of the model types "
                f"{', '.join(transformers_format.MODEL_TYPES)}. Choose another encoder."
            )
    except (TypeError, AttributeError, LookupError, ArithmeticError) as error:
        raise InputError(f"{folder / CONFIG} has a wrong value ({error}). Download it again.") from error


def _timm_specs(config: Mapping[str, Any], licence: str) -> Iterator[dict[str, Any]]:
    """Makers leave arguments out of config.json, and tell users on the model's page to pass them."""
    stated = config.get("pretrained_cfg", config)
    fields = {
        "architecture": config["architecture"],
        "mean": stated.get("mean", IMAGENET_MEAN),
        "std": stated.get("std", IMAGENET_STD),
        "licence": stated.get("license") or licence,
    }
    layer_scale = {"init_values": config["init_values"]} if "init_values" in config else {}
    arguments = layer_scale | config.get("model_args", {})
    if arguments.get("global_pool") == "":  # That gives all tokens, and no vector for the tile.
        del arguments["global_pool"]
    yield fields | {"arguments": arguments}
    for entry in ENCODERS.values():
        if entry.architecture == config["architecture"]:
            yield fields | {"arguments": entry.arguments}
    size = {"img_size": stated["input_size"][-1]} if "input_size" in stated else {}
    for omitted in ({}, {"init_values": 1e-5}, SWIGLU, {"init_values": 1e-5, **SWIGLU}):
        yield fields | {"arguments": size | omitted | arguments}


def _transformers_spec(folder: Path, config: Mapping[str, Any]) -> dict[str, Any]:
    preprocessor = _read(folder / PREPROCESSOR) if (folder / PREPROCESSOR).exists() else {}
    if not preprocessor.get("do_normalize", True):
        preprocessor = {"image_mean": (0, 0, 0), "image_std": (1, 1, 1)}
    if not {"image_mean", "image_std"} <= preprocessor.keys():
        raise InputError(
            f"{folder} does not say how to normalise images. Add the model's {PREPROCESSOR}, or write one "
            'from its page, such as {"image_mean": [0.5, 0.5, 0.5], "image_std": [0.5, 0.5, 0.5]}.'
        )
    with located(folder / CONFIG):
        return {
            "architecture": transformers_format.ARCHITECTURE,
            "arguments": transformers_format.timm_arguments(config),
            "mean": preprocessor["image_mean"],
            "std": preprocessor["image_std"],
        }


def _read(path: Path) -> dict[str, Any]:
    with located(path):
        if not isinstance(config := read_json(path), dict):
            raise InputError("the file holds no settings. Download it again.")
    return config
