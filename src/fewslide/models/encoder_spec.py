"""The description of an encoder that is saved with a model. Reading it needs no PyTorch."""

from typing import Annotated, Any

from pydantic import BaseModel, Field, field_validator

Colour = tuple[float, float, float]
IMAGENET_MEAN, IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
_MLP_LAYERS = ("SwiGLUPacked",)
"""The names in `timm.layers` that an encoder's `mlp_layer` may have."""
_LOADING = ("checkpoint_path", "cache_dir", "pretrained", "pretrained_cfg", "pretrained_cfg_overlay")


class EncoderSpec(BaseModel):
    """Enough to rebuild an encoder without a network. It is saved with a model, so it holds no path."""

    architecture: Annotated[str, Field(pattern=r"^[\w.]+$")]
    arguments: dict[str, Any] = {}
    """timm's, as plain JSON: `mlp_layer` is a name, and `norm_eps` stands for a LayerNorm."""
    mean: Colour = IMAGENET_MEAN
    std: Colour = IMAGENET_STD
    licence: str = "unknown"

    @field_validator("arguments")
    @classmethod
    def _names_no_file_or_code(cls, arguments: dict[str, Any]) -> dict[str, Any]:
        """A spec may come from a stranger, and with these timm would open files or connections."""
        if any(key in _LOADING for key in arguments):
            raise ValueError("an encoder's arguments may not name weights")
        if "mlp_layer" in arguments and str(arguments["mlp_layer"]) not in _MLP_LAYERS:
            raise ValueError(f"an encoder's mlp_layer may only be {' or '.join(_MLP_LAYERS)}")
        return arguments
