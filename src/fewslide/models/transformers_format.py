"""ViT and DINOv2 models as the transformers library saves them, translated for timm's VisionTransformer."""

import math
import re
from collections.abc import Mapping
from typing import Any

import torch
from timm.layers import resample_abs_pos_embed
from torch import Tensor

from fewslide.errors import InputError
from fewslide.models.named_encoders import SWIGLU

MODEL_TYPES = ("vit", "dinov2", "dinov2_with_registers")
ARCHITECTURE = "vit_base_patch16_224"
"""Any plain ViT of timm's would do, since the arguments set all its sizes."""
_SIDE = 224
_RENAMED = {
    r"^(vit|dinov2|dinov2_with_registers)\.": "",
    r"^embeddings\.cls_token": "cls_token",
    r"^embeddings\.register_tokens": "reg_token",
    r"^embeddings\.position_embeddings": "pos_embed",
    r"^embeddings\.patch_embeddings\.projection": "patch_embed.proj",
    r"^encoder\.layer": "blocks",
    r"^layernorm": "norm",
    r"layernorm_before": "norm1",
    r"layernorm_after": "norm2",
    r"attention\.attention": "attn",
    r"attention\.output\.dense": "attn.proj",
    r"layer_scale(\d)\.lambda1": r"ls\1.gamma",
    r"intermediate\.dense|mlp\.weights_in": "mlp.fc1",
    r"output\.dense|mlp\.weights_out": "mlp.fc2",
}


def timm_arguments(config: Mapping[str, Any]) -> dict[str, Any]:
    """Translate a config.json into arguments for ARCHITECTURE. The defaults are those of transformers."""
    if (activation := config.get("hidden_act", "gelu")) != "gelu" and not config.get("use_swiglu_ffn"):
        raise InputError(f"the activation {activation!r} is not supported. Convert the model to timm.")
    plain = config["model_type"] == "vit"
    width, patch = config.get("hidden_size", 768), config.get("patch_size", 16 if plain else 14)
    hidden = config.get("intermediate_size", 3072) if plain else int(width * config.get("mlp_ratio", 4))
    arguments = {
        "img_size": round(_SIDE / patch) * patch,
        "patch_size": patch,
        "embed_dim": width,
        "depth": config.get("num_hidden_layers", 12),
        "num_heads": config.get("num_attention_heads", 12),
        "qkv_bias": config.get("qkv_bias", True),
        "norm_eps": config.get("layer_norm_eps", 1e-12 if plain else 1e-6),
    }
    if not plain:
        arguments["init_values"] = 1e-5
    if config.get("use_swiglu_ffn"):
        hidden = 2 * math.ceil(int(hidden * 2 / 3) / 8) * 8
        arguments |= SWIGLU
    if registers := config.get("num_register_tokens", 4 * config["model_type"].endswith("registers")):
        arguments |= {"reg_tokens": registers, "no_embed_class": True}
    return arguments | {"mlp_ratio": (hidden + 0.5) / width}  # timm rounds the product down.


def is_transformers_state(state: Mapping[str, Tensor]) -> bool:
    return all(
        any(name.endswith(f"embeddings.{part}") for name in state)
        for part in ("cls_token", "position_embeddings")
    )


def timm_state(state: Mapping[str, Tensor], grid: int) -> dict[str, Tensor]:
    """Return the same weights under timm's names, with positions for `grid` × `grid` patches."""
    renamed = {_timm_name(name): tensor for name, tensor in state.items()}
    for query in [name for name in renamed if ".attn.query." in name]:
        parts = [query.replace("query", part) for part in ("query", "key", "value")]
        if all(part in renamed for part in parts):
            renamed[query.replace("query", "qkv")] = torch.cat([renamed.pop(part) for part in parts])
    # transformers smooths the positions of models with registers only, where timm would smooth all.
    registers = "reg_token" in renamed
    positions = resample_abs_pos_embed(renamed["pos_embed"].float(), [grid, grid], antialias=registers)
    if registers:  # They have no position. In timm the class token then has none either.
        renamed["cls_token"], positions = renamed["cls_token"] + positions[:, :1], positions[:, 1:]
    return renamed | {"pos_embed": positions}


def _timm_name(name: str) -> str:
    for theirs, ours in _RENAMED.items():
        name = re.sub(theirs, ours, name)
    return name
