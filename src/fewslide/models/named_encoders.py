"""The encoders that a study names with one word. To add one, add an entry, and a row in docs/encoders.md."""

from dataclasses import dataclass, field, replace
from typing import Any

from fewslide.models.encoder_spec import IMAGENET_MEAN, IMAGENET_STD, Colour
from fewslide.models.weights import PYTORCH_FILE, SAFETENSORS_FILE

SWIGLU = {"mlp_layer": "SwiGLUPacked", "act_layer": "silu"}
TOKEN_AND_MEAN = "token+avg"
"""A `global_pool` that timm lacks: the class token, joined with the mean of the patch tokens."""


@dataclass(frozen=True)
class Named:
    repository: str
    architecture: str
    """timm's name for it, even where the weights are published for transformers."""
    licence: str
    gated: bool = False
    file: str = SAFETENSORS_FILE
    arguments: dict[str, Any] = field(default_factory=dict)
    mean: Colour = IMAGENET_MEAN
    std: Colour = IMAGENET_STD

    @property
    def spec_fields(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in ("architecture", "arguments", "mean", "std", "licence")}


def _kaiko(architecture: str) -> Named:
    """The makers publish on GitHub. These are the copies on Hugging Face that TRIDENT loads."""
    return Named(
        f"1aurent/{architecture}.kaiko_ai_towards_large_pathology_fms",
        architecture,
        "Kaiko Non-Commercial Public License",
        mean=(0.5, 0.5, 0.5),
        std=(0.5, 0.5, 0.5),
    )


_H_OPTIMUS = Named(
    "bioptimus/H-optimus-0",
    "vit_giant_patch14_reg4_dinov2",
    "Apache-2.0",
    gated=True,
    file=PYTORCH_FILE,
    arguments={"img_size": 224},
    mean=(0.707223, 0.578729, 0.703617),
    std=(0.211883, 0.230117, 0.177517),
)
_HIBOU = Named(
    "histai/hibou-b",
    "vit_base_patch14_reg4_dinov2",
    "Apache-2.0",
    gated=True,
    arguments={"img_size": 224, "mlp_ratio": 5.33334, **SWIGLU},
    mean=(0.7068, 0.5755, 0.722),
    std=(0.195, 0.2316, 0.1816),
)

ENCODERS = {
    "resnet18": Named("timm/resnet18.a1_in1k", "resnet18", "Apache-2.0"),
    "resnet50": Named("timm/resnet50.a1_in1k", "resnet50", "Apache-2.0"),
    "efficientnet-b0": Named("timm/efficientnet_b0.ra_in1k", "efficientnet_b0", "Apache-2.0"),
    "mobilenetv4-s": Named(
        "timm/mobilenetv4_conv_small.e2400_r224_in1k", "mobilenetv4_conv_small", "Apache-2.0"
    ),
    "dinov2-s": Named("timm/vit_small_patch14_dinov2.lvd142m", "vit_small_patch14_dinov2", "Apache-2.0"),
    "dinov2-b": Named("timm/vit_base_patch14_dinov2.lvd142m", "vit_base_patch14_dinov2", "Apache-2.0"),
    "uni": Named(
        "MahmoodLab/UNI",
        "vit_large_patch16_224",
        "CC BY-NC-ND 4.0",
        gated=True,
        file=PYTORCH_FILE,
        arguments={"init_values": 1e-5},
    ),
    "uni2": Named(
        "MahmoodLab/UNI2-h",
        "vit_giant_patch14_224",
        "CC BY-NC-ND 4.0",
        gated=True,
        file=PYTORCH_FILE,
        arguments={
            "embed_dim": 1536,
            "depth": 24,
            "num_heads": 24,
            "init_values": 1e-5,
            "reg_tokens": 8,
            "no_embed_class": True,
            "mlp_ratio": 5.33334,
            **SWIGLU,
        },
    ),
    "virchow2": Named(
        "paige-ai/Virchow2",
        "vit_huge_patch14_224",
        "CC BY-NC-ND 4.0",
        gated=True,
        file=PYTORCH_FILE,
        arguments={
            "init_values": 1e-5,
            "reg_tokens": 4,
            "global_pool": TOKEN_AND_MEAN,
            "mlp_ratio": 5.3375,
            **SWIGLU,
        },
    ),
    "prov-gigapath": Named(
        "prov-gigapath/prov-gigapath",
        "vit_giant_patch14_dinov2",
        "Apache-2.0, with the terms on its model page",
        gated=True,
        file=PYTORCH_FILE,
        arguments={"img_size": 224, "patch_size": 16},
    ),
    "h-optimus-0": _H_OPTIMUS,
    "h-optimus-1": replace(_H_OPTIMUS, repository="bioptimus/H-optimus-1", licence="CC BY-NC-ND 4.0"),
    "h0-mini": replace(
        _H_OPTIMUS,
        repository="bioptimus/H0-mini",
        architecture="vit_base_patch14_reg4_dinov2",
        licence="CC BY-NC-ND 4.0",
        arguments={"img_size": 224, "mlp_ratio": 5.33334, **SWIGLU},
    ),
    "hibou-b": _HIBOU,
    "hibou-l": replace(
        _HIBOU,
        repository="histai/hibou-L",
        architecture="vit_large_patch14_reg4_dinov2",
        arguments={"img_size": 224, "mlp_ratio": 5.34375, **SWIGLU},
    ),
    "phikon": Named("owkin/phikon", "vit_base_patch16_224", "Owkin non-commercial licence"),
    "phikon-v2": Named(
        "owkin/phikon-v2",
        "vit_large_patch16_224",
        "Owkin non-commercial licence",
        arguments={"init_values": 1e-5},
    ),
    "midnight": Named(
        "kaiko-ai/midnight",
        "vit_giant_patch14_dinov2",
        "MIT",
        arguments={"img_size": 224, "global_pool": TOKEN_AND_MEAN},
        mean=(0.5, 0.5, 0.5),
        std=(0.5, 0.5, 0.5),
    ),
    "kaiko-s16": _kaiko("vit_small_patch16_224"),
    "kaiko-s8": _kaiko("vit_small_patch8_224"),
    "kaiko-b16": _kaiko("vit_base_patch16_224"),
    "kaiko-b8": _kaiko("vit_base_patch8_224"),
    "kaiko-l14": _kaiko("vit_large_patch14_reg4_dinov2"),
}
FAMILIES = {"h-optimus": "h-optimus-0", "hibou": "hibou-b", "kaiko": "kaiko-s16"}


def named_encoder(name: str) -> Named | None:
    """Return the entry for a word, a family, or a repository such as `MahmoodLab/UNI2-h` or `UNI2-h`."""
    name = name.lower()
    by_repository = {
        form: entry
        for entry in ENCODERS.values()
        if not entry.repository.startswith("timm/")  # timm's own names are looked up in timm.
        for form in (entry.repository.lower(), entry.repository.lower().partition("/")[2])
    }
    return ENCODERS.get(FAMILIES.get(name, name)) or by_repository.get(name)
