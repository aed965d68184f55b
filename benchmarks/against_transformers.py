"""Does a folder in transformers' format give fewslide the vectors that it gives transformers?

Needs `pip install transformers`, and downloads about 700 MB.
"""

import json
import tempfile
from pathlib import Path

import torch
import transformers
from huggingface_hub import hf_hub_download

from fewslide.models.encoders import Encoder
from fewslide.models.features import Embedder, Frozen

PUBLISHED = {
    "facebook/dinov2-small": "vit_small_patch14_dinov2.lvd142m",
    "facebook/dinov2-with-registers-small": "vit_small_patch14_reg4_dinov2.lvd142m",
    "google/vit-base-patch16-224": None,
}
"""With timm's own copy of the same weights."""


def downloaded(repository):
    files = ("config.json", "preprocessor_config.json", "model.safetensors")
    return next(iter({Path(hf_hub_download(repository, file)).parent for file in files}))


def with_swiglu(folder, model_type):
    """Published models with SwiGLU are large or gated, so this one is small and random."""
    sizes = {"hidden_size": 64, "num_hidden_layers": 3, "num_attention_heads": 4, "patch_size": 14}
    config = transformers.AutoConfig.for_model(
        model_type, use_swiglu_ffn=True, image_size=518, initializer_range=0.2, **sizes
    )
    model = transformers.AutoModel.from_config(config)
    for parameter in model.parameters():
        parameter.data += 0.1 * torch.randn_like(parameter)
    model.save_pretrained(folder)
    (folder / "preprocessor_config.json").write_text(json.dumps({"do_normalize": False}))
    return folder


def compare(name, folder, timm_name=None):
    ours, images = Frozen(Embedder, Encoder.find(str(folder)), "cpu")(), torch.rand(1, 3, 224, 224)
    theirs = transformers.AutoModel.from_pretrained(folder, use_kernels=False).eval()
    with torch.inference_mode():
        pixels = ours.normalise(images)
        tokens, expected = ours.encoder.forward_features(pixels), theirs(pixels).last_hidden_state
    print(f"{name}: tokens differ by at most {(tokens - expected).abs().max():.1e}")
    if timm_name:
        copy = Frozen(Embedder, Encoder.find(timm_name), "cpu")().encoder.state_dict()
        differing = [key for key, tensor in ours.encoder.state_dict().items() if not tensor.equal(copy[key])]
        print(f"  of {len(copy)} tensors, these differ from timm's: {differing}")


if __name__ == "__main__":
    torch.manual_seed(0)
    for repository, timm_name in PUBLISHED.items():
        compare(repository, downloaded(repository), timm_name)
    for model_type in ("dinov2", "dinov2_with_registers"):
        with tempfile.TemporaryDirectory() as scratch:
            compare(f"{model_type} with SwiGLU", with_swiglu(Path(scratch), model_type))
