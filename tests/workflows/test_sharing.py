"""Swarm files: what they hold, who may use them, and that they teach."""

import json
import shutil

import pytest
import torch
from helpers import BRIEF, TINY, table_of, without_plots
from safetensors import safe_open
from safetensors.torch import load_file, save_file
from typer.testing import CliRunner

import fewslide
from fewslide.cli import app
from fewslide.loading.study import load_study
from fewslide.methods.auto.experts import vote


@pytest.fixture(scope="module")
@without_plots()
def north(tumour_study, tmp_path_factory):
    """A hospital's run, and its swarm."""
    folder = tmp_path_factory.mktemp("north")
    result = fewslide.train(
        tumour_study, folder / "run", settings=TINY | {"mpp": 4.0, "training.tile": 64, "training.steps": 60}
    )
    return result, fewslide.swarm_export(folder / "run", folder / "north.swarm")


@pytest.fixture
def south(tumour_study, north, tmp_path):
    """A hospital with no annotations but those of its test rows."""
    folder = shutil.copytree(tumour_study.parent, tmp_path / "south")
    with table_of(folder) as rows:
        for row in rows:
            row["annotations"] *= row["split"] == "test"
    shutil.copy(north[1], folder)
    (folder / "study.toml").write_text('swarms = ["north.swarm"]\n' + tumour_study.read_text())
    return folder / "study.toml"


def rewritten(path, change):
    with safe_open(path, "pt") as file:
        header = json.loads(file.metadata()["fewslide swarm"])
    tensors = {name: tensor.clone() for name, tensor in load_file(path).items()}
    change(header, tensors)
    save_file(tensors, path, {"fewslide swarm": json.dumps(header)})


@without_plots()
def test_a_study_without_annotations_learns_from_a_swarm(south, north, tmp_path):
    settings = TINY | {"mpp": 4.0, "training.tile": 64, "training.steps": 40}
    result = fewslide.train(south, tmp_path / "run", settings=settings)
    assert result.metrics["cohort"]["annotated_cases"] == 0
    assert result.metrics["test"]["mean"] > max(north[0].metrics["test"]["mean"] - 0.15, 0.4)
    assert f"{result.metrics['auto']['shared_experts']} experts from other" in result.report.read_text()


@without_plots()
def test_a_swarm_changes_the_labels_of_a_study_with_annotations(tumour_study, north, tmp_path):
    def labels():
        return {path.name for path in tmp_path.glob("stages/labels-*")}

    fewslide.train(tumour_study, tmp_path, settings=BRIEF)
    alone = labels()
    result = fewslide.train(tumour_study, tmp_path, settings=BRIEF | {"swarms": [str(north[1])] * 2})
    assert len(labels()) == 2 * len(alone)
    assert result.metrics["auto"]["shared_experts"] == fewslide.swarm_show(north[1]).header["experts"]


def test_the_file_names_no_slide_case_site_or_path_and_show_lists_all_of_it(north, tumour_study):
    data, rows = north[1].read_bytes(), load_study(tumour_study).rows
    header = data[8 : 8 + int.from_bytes(data[:8], "little")].decode()
    for text in {
        str(tumour_study.parent),
        *(t for row in rows for t in (row.slide.path.stem, row.case, row.site)),
    }:
        assert text not in header
    shown, tensors = CliRunner().invoke(app, ["swarm", "show", str(north[1])]).output, load_file(north[1])
    assert all(f"{name}: " in shown for name in tensors)
    assert len(data) == 8 + len(header.encode()) + sum(tensor.nbytes for tensor in tensors.values())
    weights = load_file(north[0].model / "weights.safetensors")
    own = {"mean", "spread", "slopes", "offsets", "signatures"}
    assert set(tensors) == {f"generalist/{name}" for name in weights} | {f"experts/{name}" for name in own}
    annotated = {row.case for row in rows if row.annotations and row.split == "train"}
    assert len(tensors["experts/signatures"]) == len(annotated)


def test_a_study_is_exported_without_a_run_and_no_file_is_overwritten(tumour_study, north, tmp_path):
    folder = shutil.copytree(tumour_study.parent, tmp_path / "cohort")
    tiny = "".join(f"{key} = {json.dumps(value)}\n" for key, value in BRIEF.items() if key != "mpp")
    (folder / "study.toml").write_text(tiny + tumour_study.read_text().partition("[training]")[0])
    path = fewslide.swarm_export(folder, tmp_path / "a.swarm")
    assert fewslide.swarm_show(path).header["experts"] == fewslide.swarm_show(north[1]).header["experts"]
    with pytest.raises(fewslide.InputError, match="would be overwritten"):
        fewslide.swarm_export(north[0].model.parent, path)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"mpp": 2.0}, "north.swarm has mpp = 4, but the study has 2"),
        ({"encoder": "test_convnext"}, "encoder test_resnet, but the study's encoder is test_convnext"),
        ({"swarms": ["nowhere.swarm"]}, "nowhere.swarm: there is no such file"),
        ({"swarms": ["slides.csv"]}, "is not from `fewslide swarm export`"),
        ({"method": "supervised"}, "No training slide is annotated"),
    ],
)
def test_a_swarm_that_does_not_fit_is_refused_by_name(south, tmp_path, settings, message):
    with pytest.raises(fewslide.InputError, match=message):
        fewslide.train(south, tmp_path / "run", settings=BRIEF | settings)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda h, t: h["generalist"]["classes"].append("Fat"), "'Fat'.*classes must agree"),
        (lambda h, t: h.update(encoder_weights="0123"), "other weights of the encoder"),
        (lambda h, t: h.update(format=3), "format 3. Upgrade"),
        (lambda h, t: h.update(format=2, shrink=2), "has mpp = .*They must agree"),
        (lambda h, t: h.update(experts=99), "do not fit its header"),
        (lambda h, t: t.update(pixels=torch.zeros(3)), "holds more than"),
        (lambda h, t: t["experts/slopes"].fill_(torch.nan), "not numbers"),
        (lambda h, t: h["generalist"]["encoder"].update(architecture="local-dir:a"), "damaged"),
        (lambda h, t: h["generalist"]["encoder"]["arguments"].update(checkpoint_path="a.pt"), "damaged"),
    ],
)
def test_a_changed_file_is_refused(south, tmp_path, change, message):
    rewritten(south.with_name("north.swarm"), change)
    with pytest.raises(fewslide.InputError, match=message):
        fewslide.train(south, tmp_path / "run", settings=BRIEF)


def test_a_hospital_has_no_say_on_a_class_that_it_lacks():
    shares = torch.tensor([[0.1, 0.1, 0.8], [1.0, 0, 0], [1.0, 0, 0]])[:, None]
    known = torch.tensor([[True, True, True], [True, True, False], [True, True, False]])
    agreed = vote(shares, known, torch.full((3,), 1 / 3))[0]
    assert agreed[2] == pytest.approx(0.8) and agreed.sum() == pytest.approx(1)
