"""`train --from`."""

import json
import shutil
from pathlib import Path

import pytest
import torch
from helpers import BRIEF, config, feature, geojson, noise, table_of, without_plots, write_study
from PIL import Image
from shapely import box
from typer.testing import CliRunner

import fewslide
from fewslide import InputError
from fewslide.cli import app
from fewslide.inference.loading import blank_model, load_model
from fewslide.models.bundle import OpinionSpec
from fewslide.models.encoder_spec import EncoderSpec
from fewslide.runs.earlier import EarlierModel

STORED = Path(__file__).parents[1] / "stored/0.2.0"
STILL = {"training.steps": 1, "training.learning_rate": 1e-9, "method": "supervised"}
"""Training that changes no weight."""
QUICK = BRIEF | {"mpp": 1.0}
IMAGES = torch.rand(1, 3, 64, 64, generator=torch.Generator().manual_seed(0))


@pytest.fixture
def stored(tmp_path):
    return shutil.copytree(STORED, tmp_path / "stored")


def continued(tmp_path, before, **changes):
    """Return a random model, and one of the classes B, New and A that has its weights."""
    old = blank_model(before)
    for name, tensor in old.network.named_parameters():
        if name.endswith("bias"):
            torch.nn.init.normal_(tensor, std=0.1)
    old.save(tmp_path)
    new = blank_model(before.model_copy(update={"classes": ["b", "New", "A"], **changes}))
    is_voting = before.architecture == "voting"
    EarlierModel.open(tmp_path).load_into(new.network.head if is_voting else new.network, new.config)
    return old.network.eval(), new.network.eval()


@pytest.mark.parametrize("architecture", ["light", "unet++"])
def test_a_segmenters_known_classes_keep_their_scores(architecture, tmp_path):
    old, new = continued(tmp_path, config(architecture=architecture))
    torch.testing.assert_close(new(IMAGES)[:, [2, 0]], old(IMAGES))


@pytest.mark.parametrize("outlines", [(False, True), (True, False), (True, True)])
@pytest.mark.parametrize("kind", ["light", "with classifier", "voting"])
def test_a_detector_keeps_its_boxes_classes_and_outlines(kind, outlines, tmp_path):
    before = config("detect", architecture="voting" if kind == "voting" else "light", outlines=outlines[0])
    if kind == "with classifier":
        sizes = {"counts": [1, 1], "log_sizes": [1, 1], "log_spreads": [1, 1]}
        before.second_opinion = OpinionSpec(encoder=before.encoder, share=0.5, **sizes)
    old, new = continued(tmp_path, before, outlines=outlines[1], second_opinion=None)
    if kind == "voting":
        then, now = (own.head(old.features(IMAGES[0])[None], (64, 64)) for own in (old, new))
    else:
        then, now = getattr(old, "detector", old)(IMAGES), new(IMAGES)
    torch.testing.assert_close(now[:2], then[:2])
    torch.testing.assert_close(now.class_logits[..., [2, 0]], then.class_logits)
    if all(outlines):
        torch.testing.assert_close(now.radii, then.radii)


def test_yolo_keeps_its_boxes_and_classes(tmp_path):
    pytest.importorskip("fewslide.tasks.detection.yolo", exc_type=InputError)
    before = config("detect", architecture="yolov8n", encoder=EncoderSpec(architecture="yolov8n"))
    old, new = continued(tmp_path, before)
    torch.testing.assert_close(new.compute_maps(IMAGES)[:, [*range(64), 66, 64]], old.compute_maps(IMAGES))


@without_plots()
def test_a_model_of_0_2_0_continues_with_a_class_added_and_its_own_network(stored):
    study = stored / "study.toml"
    study.write_text(study.read_text().replace('network.encoder = "encoder"\n', ""))
    settings = STILL | {"classes": ["Necrosis", "Tumor", "Stroma"], "aliases": {"0": "Stroma", "1": "Tumor"}}
    result = fewslide.train(study, stored / "next", settings=settings, from_model=stored / "run")
    old, new = (load_model(folder).network.head.out.weight for folder in (stored / "run", result.model))
    torch.testing.assert_close(new[[2, 1]], old)
    metrics = result.metrics
    assert metrics["validation"] is None and "lacks: Necrosis." in " ".join(metrics["notes"])
    assert f"continued from the model {metrics['continued_from']}" in metrics["methods"]["text"]


def test_the_command_refuses_a_model_that_does_not_suit(stored):
    def refusal(*options, out="next"):
        words = ["train", stored / "study.toml", "--from", stored / "run/model", "--out", stored / out]
        result = CliRunner().invoke(app, [*map(str, words), *options])
        assert result.exit_code == 2 and not (stored / "next/model").exists()
        return " ".join(result.output.split())

    assert "task is to detect, but" in refusal("--set", "task=detect")
    assert "would train at 4" in refusal("--set", "mpp=4")
    assert "is another (test_resnet" in refusal("--set", "network.encoder=resnet18")
    assert "the model needs 'light'" in refusal("--set", "network.architecture=unet++")
    assert "Choose another output folder" in refusal(out="run")
    with table_of(stored) as rows:
        rows[0]["split"] = "test"
    assert "trained or validated on 0.png" in refusal()


def study_of(folder, train, test="", task="segment"):
    """A study of one picture for each letter. A capital letter is another slide of the same patient."""
    sides = (0, 64) if task == "segment" else (20, 70)
    width, height = (64, 96) if task == "segment" else (30, 30)
    shapes = [
        feature(box(x, 0, x + width, height), name)
        for x, name in zip(sides, ["Tumor", "Stroma"], strict=True)
    ]
    geojson(folder / "labels.geojson", shapes)
    rows = ["slide,annotations,case,mpp,split"]
    for name in train + test:
        Image.fromarray(noise((128, 96), ord(name))).save(folder / f"{ord(name)}.png")
        rows.append(f"{ord(name)}.png,labels.geojson,P{name.lower()},1,{'test' if name in test else 'train'}")
    return write_study(folder, "\n".join(rows), task)


@without_plots()
def test_what_taught_an_earlier_model_never_tests_or_validates_a_later_one(tmp_path):
    def train(out, cases, start=None):
        settings = QUICK | STILL | {"validation_share": 0.5}
        return fewslide.train(study_of(tmp_path, cases), tmp_path / out, settings=settings, from_model=start)

    first = train("first", "abcd")
    second = train("second", "Abcxy", first.model)
    assert list(second.metrics["validation"]["by_case"]) in (["Px"], ["Py"])
    third = train("third", "z", second.model)
    copy = shutil.copytree(third.model, tmp_path / "copy")
    for model, slide, cause in [(copy, "d", "validated on 100.png"), (third.model, "D", "on case Pd")]:
        with pytest.raises(InputError, match=cause):
            fewslide.evaluate(model, study_of(tmp_path, "", slide), tmp_path / "scores")
    # Another start is other work, though the folder and the settings are the same.
    again = train("third", "z", first.model)
    assert (
        len(list((tmp_path / "third/stages").glob("model-*"))) == 2
        and again.metrics["model"] != third.metrics["model"]
    )


@without_plots()
def test_a_gap_in_the_record_is_handed_on(stored, tmp_path):
    loose = shutil.copytree(stored / "run/model", tmp_path / "loose")
    result = fewslide.train(stored / "study.toml", stored / "next", settings=STILL, from_model=loose)
    assert "may have learnt from the validation cases" in " ".join(result.metrics["notes"])
    scores = fewslide.evaluate(result.model, stored / "study.toml", stored / "scores")
    assert "continued from one that holds no fingerprints" in " ".join(scores.metrics["notes"])


@pytest.mark.parametrize("detector", ["light", "voting"])
@without_plots()
def test_auto_continues_either_detector_with_its_encoders_and_threshold(detector, tmp_path, no_connections):
    study = study_of(tmp_path, "ab", task="detect")
    first = fewslide.train(study, tmp_path / "first", settings=QUICK | {"auto.detector": detector})
    model = load_model(first.model)
    calibration = {"confidence": 0.4, "class_shifts": [0.5, -0.5], "calibration_counts": [20, 30]}
    stored = first.model / "model.json"
    stored.write_text(json.dumps(json.loads(stored.read_text()) | calibration))

    unnamed = {key: value for key, value in QUICK.items() if not key.endswith(("encoder", "pretrained"))}
    settings = unnamed | {"classes": ["Stroma", "New", "Tumor"]}
    result = fewslide.train(study, tmp_path / "second", settings=settings, from_model=first.model)
    second = load_model(result.model)
    assert "so the threshold is that of" in " ".join(result.metrics["notes"])
    assert second.config.architecture == detector
    assert (second.config.confidence, second.config.class_shifts) == (0.4, [-0.5, 0, 0.5])
    torch.testing.assert_close(second.network.features.state_dict(), model.network.features.state_dict())
    if detector == "voting":
        torch.testing.assert_close(second.network.head.mean, model.network.head.mean, rtol=0, atol=0)
    with pytest.raises(InputError, match="trained with --from"):
        fewslide.review(study, tmp_path / "second", of="pseudo-labels")
