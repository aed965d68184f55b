"""Named encoders as architectures with random weights, and folders as people download them."""

import json
import re
from dataclasses import replace
from pathlib import Path

import pytest
import timm
import torch
from helpers import config
from pydantic import ValidationError
from safetensors.torch import save_file
from timm.layers import SwiGLUPacked

from fewslide import InputError
from fewslide.inference.loading import blank_model, load_model
from fewslide.models.encoder_spec import EncoderSpec
from fewslide.models.encoders import Encoder, build_encoder
from fewslide.models.features import Embedder, Frozen, PatchFeatures
from fewslide.models.named_encoders import ENCODERS

PUBLISHED = {  # Millions of parameters, the width of a tile's vector, and the tokens of a 224 px tile.
    "dinov2-s": (22.1, 384, 257),
    "dinov2-b": (86.6, 768, 257),
    "uni": (303.4, 1024, 197),
    "uni2": (681.4, 1536, 265),
    "virchow2": (631.2, 2560, 261),
    "prov-gigapath": (1135.0, 1536, 197),
    "h-optimus-0": (1134.8, 1536, 261),
    "h-optimus-1": (1134.8, 1536, 261),
    "h0-mini": (85.7, 768, 261),
    "hibou-b": (85.7, 768, 261),
    "hibou-l": (303.7, 1024, 261),
    "phikon": (85.8, 768, 197),
    "phikon-v2": (303.4, 1024, 197),
    "midnight": (1134.8, 3072, 257),  # Its file has 1.7 million more, as positions for 518 px.
    "kaiko-s16": (21.7, 384, 197),
    "kaiko-s8": (21.7, 384, 785),
    "kaiko-b16": (85.8, 768, 197),
    "kaiko-b8": (85.8, 768, 785),
    "kaiko-l14": (304.4, 1024, 261),
}
SMALL = {"embed_dim": 48, "num_heads": 2, "depth": 3}
SWIGLU = {"mlp_layer": SwiGLUPacked, "act_layer": torch.nn.SiLU}
TRANSFORMERS_NAMES = {
    "cls_token": "embeddings.cls_token",
    "reg_token": "embeddings.register_tokens",
    "pos_embed": "embeddings.position_embeddings",
    "patch_embed.proj": "embeddings.patch_embeddings.projection",
    "blocks": "encoder.layer",
    "attn.proj": "attention.output.dense",
    "norm.": "layernorm.",
    "ls1.gamma": "layer_scale1.lambda1",
    "ls2.gamma": "layer_scale2.lambda1",
}


def shrunk(name):
    spec = Encoder.find(name, pretrained=False).spec
    return EncoderSpec(**spec.model_dump() | {"arguments": spec.arguments | SMALL | {"mlp_ratio": 4}})


def scrambled(architecture, **arguments):
    """A model in which no two tensors are alike, so that none can stand in for another."""
    torch.manual_seed(0)
    model = timm.create_model(architecture, num_classes=0, **arguments).eval().requires_grad_(False)
    for parameter in model.parameters():
        parameter += 0.1 * torch.randn_like(parameter)
    return model


def write_folder(folder, state, **files):
    folder.mkdir()
    save_file({key: tensor.clone() for key, tensor in state.items()}, folder / "model.safetensors")
    for name, content in files.items():
        (folder / f"{name}.json").write_text(json.dumps(content))
    return str(folder)


def as_transformers(model, names, prefix=""):
    """The state of a timm model as transformers saves it."""
    state, saved = model.state_dict(), {}
    if "reg_token" in state:
        position = torch.randn_like(state["cls_token"])
        state["pos_embed"] = torch.cat([position, state["pos_embed"]], 1)
        state["cls_token"] = state["cls_token"] - position
    for key, tensor in state.items():
        for ours, theirs in (TRANSFORMERS_NAMES | names).items():
            key = key.replace(ours, theirs)
        if "attn.qkv" in key:
            for part, third in zip(("query", "key", "value"), tensor.chunk(3), strict=True):
                saved[prefix + key.replace("attn.qkv", f"attention.attention.{part}")] = third
        else:
            saved[prefix + key] = tensor
    return saved


def assert_same_model(encoder, source):
    images = torch.rand(1, 3, 224, 224)
    embedder, features = (Frozen(kind, encoder, "cpu")() for kind in (Embedder, PatchFeatures))
    pixels = embedder.normalise(images)
    token = source.forward_features(pixels)[:, 0]
    torch.testing.assert_close(embedder(images)[:, : token.shape[1]], token, atol=1e-3, rtol=1e-3)
    maps = torch.cat(source.forward_intermediates(pixels, intermediates_only=True), 1)
    torch.testing.assert_close(features(images[0]), maps[0], atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize("name", PUBLISHED)
def test_a_named_encoder_has_its_published_size(name):
    millions, width, tokens = PUBLISHED[name]
    spec = Encoder.find(name, pretrained=False).spec
    with torch.device("meta"):
        embedder = Embedder(spec.model_copy(update={"arguments": spec.arguments | {"weight_init": "skip"}}))
        assert sum(map(torch.numel, embedder.parameters())) / 1e6 == pytest.approx(millions, abs=0.051)
        del embedder.encoder.blocks[:]  # They keep the shape, and are slow on this device.
        assert embedder(torch.zeros(1, 3, 224, 224)).shape == (1, width)
        assert embedder.encoder.forward_features(torch.zeros(1, 3, 224, 224)).shape[1] == tokens


@pytest.mark.parametrize("name", PUBLISHED)
def test_a_named_encoder_takes_images_of_any_size(name):
    spec, image = EncoderSpec.model_validate_json(shrunk(name).model_dump_json()), torch.rand(3, 50, 90)
    features, embedder = PatchFeatures(spec).eval(), Embedder(spec).eval()
    with torch.inference_mode():
        grid, vectors = features(image), embedder(image[None])
        at_box = features.at(image, torch.tensor([[0.0, 0, 20, 20]]))
    patch = embedder.encoder.patch_embed.patch_size[0]
    assert grid.shape == (features.width, round(50 / patch), round(90 / patch))
    assert at_box.shape == (1, features.width) and features.width == 3 * 48
    assert vectors.shape == (1, 96 if name in ("virchow2", "midnight") else 48)
    assert grid.isfinite().all() and vectors.isfinite().all()


def test_the_docs_list_every_encoder_with_its_repository_licence_and_gate():
    rows = (Path(__file__).parents[2] / "docs/encoders.md").read_text().splitlines()
    assert set(ENCODERS) - set(PUBLISHED) == {"resnet18", "resnet50", "efficientnet-b0", "mobilenetv4-s"}
    for name, entry in ENCODERS.items():
        row = next(row for row in rows if row.startswith(f"| `{name}` |"))
        assert entry.repository in row and entry.licence in row and ("gated" in row) == entry.gated, name


def test_registers_are_left_out_of_the_mean_of_the_patches():
    embedder, images = Embedder(shrunk("virchow2")).eval(), torch.rand(1, 3, 28, 28)
    tokens = embedder.encoder.forward_features(embedder.normalise(images))
    assert tokens.shape[1] == 1 + 4 + 4
    torch.testing.assert_close(embedder(images), torch.cat([tokens[:, 0], tokens[:, 5:].mean(1)], 1))


def test_a_network_on_a_pathology_encoder_is_saved_and_opened(tmp_path):
    model, images = blank_model(config(encoder=shrunk("virchow2"))), torch.rand(1, 3, 64, 64)
    model.save(tmp_path)
    with torch.inference_mode():
        before, after = (m.network.eval().infer(images, 0)[0] for m in (model, load_model(tmp_path)))
    assert torch.equal(before, after)


@pytest.mark.parametrize(
    ("given", "meant"),
    [("UNI2-h", "uni2"), ("paige-ai/Virchow2", "virchow2"), ("Hibou", "hibou-b"), ("kaiko", "kaiko-s16")],
)
def test_a_repository_or_a_family_names_an_encoder(given, meant):
    assert Encoder.find(given, pretrained=False) == Encoder.find(meant, pretrained=False)


def test_a_spec_names_no_code():
    with pytest.raises(ValidationError, match="may only be SwiGLUPacked"):
        EncoderSpec(architecture="test_vit", arguments={"mlp_layer": "torch.nn.Linear"})


@pytest.mark.parametrize("architecture", ["test_resnet", "test_efficientnet", "test_convnext", "test_vit"])
def test_a_local_folder_loads_as_encoder_and_as_embedder(tmp_path, architecture):
    source = timm.create_model(architecture).eval()
    save_file(source.state_dict(), tmp_path / "model.safetensors")
    (tmp_path / "config.json").write_text(json.dumps({"architecture": architecture}))
    encoder, images = Encoder.find(str(tmp_path)), torch.rand(1, 3, 160, 160)
    assert str(tmp_path) not in encoder.spec.model_dump_json()
    embedder, features = Embedder(encoder.spec).eval(), build_encoder(encoder.spec, features_only=True).eval()
    encoder.load_into(embedder.encoder)
    encoder.load_into(features)
    pooled = source.forward_head(source.forward_features(images), pre_logits=True)
    assert torch.allclose(embedder.encoder(images), pooled, atol=1e-5)
    assert torch.allclose(
        features(images)[-1], source.forward_intermediates(images, intermediates_only=True)[-1], atol=1e-5
    )


@pytest.mark.parametrize(
    ("architecture", "stated", "omitted"),
    [
        ("vit_huge_patch14_224", {"reg_tokens": 4, "init_values": 1e-5, "global_pool": ""}, SWIGLU),
        ("vit_giant_patch14_reg4_dinov2", {"mlp_ratio": 4}, {"img_size": 224}),
        ("vit_large_patch16_224", {}, {"init_values": 1e-5}),
    ],
    ids=["like Virchow2", "like H-optimus", "like UNI"],
)
def test_arguments_that_a_timm_config_leaves_out_are_found(tmp_path, architecture, stated, omitted):
    source = scrambled(architecture, **SMALL, **stated, **omitted)
    pretrained = {"input_size": [3, 224, 224], "mean": [0.7, 0.6, 0.7], "license": "MIT"}
    stated = {"architecture": architecture, "model_args": SMALL | stated, "pretrained_cfg": pretrained}
    encoder = Encoder.find(write_folder(tmp_path / "lab", source.state_dict(), config=stated))
    assert (encoder.spec.mean, encoder.spec.licence) == ((0.7, 0.6, 0.7), "MIT")
    assert_same_model(encoder, source)


@pytest.mark.parametrize(
    ("folder", "files"), [("lab", {"config": {"architecture": "vit_giant_patch14_224"}}), ("UNI2-h", {})]
)
def test_a_folder_of_a_named_encoder_is_known_by_its_shapes_or_its_name(tmp_path, monkeypatch, folder, files):
    monkeypatch.setitem(ENCODERS, "uni2", replace(ENCODERS["uni2"], arguments=shrunk("uni2").arguments))
    registers = {"reg_tokens": 8, "no_embed_class": True, "init_values": 1e-5, "mlp_ratio": 4}
    source = scrambled("vit_giant_patch14_224", **SMALL, **SWIGLU, **registers)
    write_folder(tmp_path / folder, {}, **files)
    (tmp_path / folder / "model.safetensors").unlink()
    torch.save(source.state_dict(), tmp_path / folder / "pytorch_model.bin")
    assert_same_model(Encoder.find(folder, folder=tmp_path), source)


@pytest.mark.parametrize(
    ("stated", "arguments", "names", "prefix"),
    [
        (
            {"model_type": "vit", "intermediate_size": 100},
            {"mlp_ratio": 2.09},
            {
                "norm1": "layernorm_before",
                "norm2": "layernorm_after",
                "mlp.fc1": "intermediate.dense",
                "mlp.fc2": "output.dense",
            },
            "vit.",
        ),
        ({"model_type": "dinov2"}, {"init_values": 1.0}, {}, ""),
        (
            {"model_type": "dinov2", "num_register_tokens": 4, "use_swiglu_ffn": True},
            {"init_values": 1.0, "reg_tokens": 4, "no_embed_class": True, "mlp_ratio": 5.34, **SWIGLU},
            {"fc1": "weights_in", "fc2": "weights_out"},
            "",
        ),
    ],
    ids=["like Phikon", "like Phikon-v2", "like Hibou"],
)
def test_a_transformers_folder_is_the_same_model(tmp_path, stated, arguments, names, prefix):
    source = scrambled("vit_base_patch16_224", patch_size=14, **SMALL, **arguments)
    sizes = {"hidden_size": 48, "num_attention_heads": 2, "num_hidden_layers": 3, "patch_size": 14}
    state, colours = as_transformers(source, names, prefix), {"image_mean": [0.7] * 3, "image_std": [0.2] * 3}
    encoder = Encoder.find(
        write_folder(tmp_path / "lab", state, config=stated | sizes, preprocessor_config=colours)
    )
    assert encoder.spec.std == (0.2, 0.2, 0.2)
    assert_same_model(encoder, source)
    (tmp_path / "lab/preprocessor_config.json").unlink()
    with pytest.raises(InputError, match="does not say how to normalise"):
        Encoder.find(str(tmp_path / "lab"))


def test_midnights_positions_are_resized_as_transformers_does(tmp_path):
    source = scrambled("vit_giant_patch14_dinov2", **SMALL, mlp_ratio=4)
    write_folder(tmp_path / "lab", as_transformers(source, {"fc1": "weights_in", "fc2": "weights_out"}))
    embedder = Frozen(Embedder, Encoder(shrunk("midnight"), tmp_path / "lab/model.safetensors"), "cpu")()
    grid = source.pos_embed[0, 1:].T.reshape(1, 48, 37, 37)
    expected = torch.nn.functional.interpolate(grid, (16, 16), mode="bicubic")
    torch.testing.assert_close(embedder.encoder.pos_embed[0, 1:], expected.reshape(48, -1).T)


@pytest.mark.parametrize(
    ("stated", "message"),
    [
        ({"model_type": "clip"}, "names neither a timm architecture"),
        ([], "holds no settings"),
        ({"architecture": "test_vit", "model_args": 3}, "has a wrong value"),
        ({"architecture": "test_vit", "model_args": {"colour": 1}}, "cannot be built"),
        ({"architecture": "test_vit", "model_args": {"depth": 2}}, "it also holds blocks.2"),
        ({"architecture": "test_vit", "model_args": {"depth": 7}}, "it lacks blocks.6"),
        ({"architecture": "test_vit", "model_args": {"embed_dim": 32}}, "has the shape"),
    ],
)
def test_a_folder_that_does_not_fit_is_refused_before_any_work(tmp_path, stated, message):
    folder = write_folder(tmp_path / "lab", timm.create_model("test_vit").state_dict(), config=stated)
    with pytest.raises(InputError, match=f"{re.escape(folder)}.*{message}"):
        Encoder.find(folder, pretrained=False)


@pytest.mark.parametrize("name", ["model.safetensors", "pytorch_model.bin"])
def test_missing_or_damaged_weights_are_named(tmp_path, name):
    with pytest.raises(InputError, match="holds no weights"):
        Encoder.find(str(tmp_path))
    (tmp_path / name).write_text("version https://git-lfs.github.com/spec/v1")
    with pytest.raises(InputError, match=f"{name} is damaged"):
        Encoder.find(str(tmp_path))


def test_a_gated_encoder_says_how_to_go_on(monkeypatch):
    def refuse(*_):
        raise OSError

    monkeypatch.setattr("huggingface_hub.try_to_load_from_cache", lambda *_: None)
    monkeypatch.setattr("huggingface_hub.hf_hub_download", refuse)
    with pytest.raises(InputError, match=f"{ENCODERS['uni'].repository}.*hf auth login.*encoder=dinov2-s"):
        Encoder.find("uni")
    with pytest.raises(InputError, match="Did you mean 'dinov2-s'"):
        Encoder.find("dinov2s")
