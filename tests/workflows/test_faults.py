"""Kills, full disks, edits and damaged slides lose nothing."""

import csv
import json
import shutil
import signal
import socket
from functools import cache

import mishaps
import numpy as np
import pytest
import shapely
import tifffile
import timm
from helpers import BRIEF, as_options, noise, pyramid, read_shapes
from PIL import Image
from safetensors.torch import save_file
from typer.testing import CliRunner

import fewslide
from fewslide import InputError
from fewslide.cli import app
from fewslide.files import OutputFolder, write_csv
from fewslide.inference.predictor import Predictor
from fewslide.models import encoders
from fewslide.slides.damage import SalvagedSlide
from fewslide.slides.slide import Slide

KILLED_METHODS = [("tumour_study", "auto"), ("kidney_study", "gan")]
KILLS = 10
"""For each of those."""
METHODS = [("tumour_study", "swarm"), ("tumour_study", "mean-teacher"), ("kidney_study", "gan-pseudo-label")]


def training(study, method):
    return ["train", str(study), "--method", method, *as_options(BRIEF)]


def outcome(run):
    metrics = json.loads((run / "metrics.json").read_text())
    return [path.read_bytes() for path in sorted((run / "model").iterdir())], metrics["test"]


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    """The command for a few of a study's rows, its outcome, and how often it touched its folder."""

    @cache
    def train(study, method):
        folder = tmp_path_factory.mktemp("unbroken")
        study = copied(study, folder)
        rows = table_of(study.with_name("slides.csv"))
        unannotated = [row for row in rows if not row["annotations"]]
        write_csv(study.with_name("slides.csv"), [*rows[:3], unannotated[-1], rows[-1]])
        status, touches = mishaps.run(training(study, method), folder / "run")
        assert status == 0
        return training(study, method), outcome(folder / "run"), touches

    return train


def copied(study, folder):
    return shutil.copytree(study.parent, folder / "cohort") / "study.toml"


def table_of(path):
    with path.open(encoding="utf-8-sig") as file:
        return list(csv.DictReader(file))


def spoil(path, levels=(0, 1, 2), tile=0):
    """Overwrite one tile of each of these levels, as a failing drive might."""
    with tifffile.TiffFile(path) as file:
        places = [(file.pages[n].dataoffsets[tile], file.pages[n].databytecounts[tile]) for n in levels]
    with path.open("rb+") as file:
        for offset, length in places:
            file.seek(offset)
            file.write(b"\x01" * length)


@pytest.mark.parametrize(("study", "method"), KILLED_METHODS)
def test_kills_at_seeded_moments_lose_nothing(request, tmp_path, unbroken, study, method):
    command, expected, touches = unbroken(request.getfixturevalue(study), method)
    rng, kills, runs = np.random.default_rng(0), 0, 0
    while kills < KILLS:
        status, runs = mishaps.KILLED, runs + 1
        while status == mishaps.KILLED:
            at = int(rng.integers(1, touches * 0.6)) if kills < KILLS else 0
            status, _ = mishaps.run(command, tmp_path / str(runs), send=signal.SIGKILL, at=at)
            kills += status == mishaps.KILLED
        assert status == 0 and outcome(tmp_path / str(runs)) == expected


def test_a_full_disk_and_ctrl_c_lose_nothing(tumour_study, tmp_path, unbroken):
    command, expected, touches = unbroken(tumour_study, "pseudo-label")
    for largest_file in (100, 100_000):  # Too small for the plan, and then for a checkpoint.
        assert mishaps.run(command, tmp_path, largest_file=largest_file)[0] == 2
    assert mishaps.run(command, tmp_path, send=signal.SIGINT, at=touches // 2)[0] == 130
    assert mishaps.run(command, tmp_path)[0] == 0 and outcome(tmp_path) == expected
    assert not list(tmp_path.rglob("*partial*"))


def test_a_second_command_leaves_a_folder_in_use_alone(tumour_study, tmp_path):
    with OutputFolder(tmp_path):
        assert mishaps.run(training(tumour_study, "supervised"), tmp_path)[0] == 2
    assert {path.name for path in tmp_path.iterdir()} <= {".fewslide.lock"}


def test_an_edited_annotation_redoes_only_what_depends_on_it(kidney_study, tmp_path):
    study, made = copied(kidney_study, tmp_path), set()
    rows = {row["split"]: row for row in table_of(study.with_name("slides.csv")) if row["annotations"]}

    def new_stages():
        settings = BRIEF | {"adapt_sites": ["Harbour"], "validation_share": 0}
        fewslide.train(study, tmp_path / "run", method="gan", settings=settings)
        new = set(tmp_path.glob("run/stages/*-*")) - made
        made.update(new)
        return sorted(path.name.split("-")[0] for path in new)

    def drop_a_shape(split):
        path = study.parent / rows[split]["annotations"]
        path.write_text(json.dumps(json.loads(path.read_text())["features"][:-1]))

    assert new_stages() == ["model", "plan", "release", "style"]
    drop_a_shape("test")
    assert new_stages() == []
    drop_a_shape("train")
    assert new_stages() == ["model", "plan", "release"]


@pytest.mark.parametrize(("study", "method"), METHODS)
def test_training_goes_on_without_a_slide_that_proves_damaged(request, tmp_path, study, method):
    study = copied(request.getfixturevalue(study), tmp_path)
    row = next(row for row in table_of(study.with_name("slides.csv")) if not row["annotations"])
    spoil(study.parent / row["slide"])
    result = CliRunner().invoke(app, [*training(study, method), "--out", str(tmp_path / "run")])
    assert result.exit_code == 2 and "finished without these slides" in result.stderr
    metrics = json.loads((tmp_path / "run/metrics.json").read_text())
    (message,) = metrics["damaged"]
    assert f"{row['case']}.tif cannot be read" in message and message in result.stderr
    assert metrics["method"] == method and metrics["cohort"]["unannotated_cases"] == 2
    assert "Left out: slides.csv, row" in (tmp_path / "run/report.html").read_text()


def test_the_other_test_slides_are_scored(swarm_run, tumour_study, tmp_path):
    study = copied(tumour_study, tmp_path)
    spoil(study.parent / "slides/test-solid-2.tif", levels=[1])
    with pytest.raises(InputError, match=r"(?s)test-solid-2\.tif cannot be read.*On 2 test cases"):
        fewslide.evaluate(swarm_run.model, study, tmp_path / "out", device="cpu")
    cases = json.loads((tmp_path / "out/metrics.json").read_text())["test"]["by_case"]
    assert cases == {k: v for k, v in swarm_run.metrics["test"]["by_case"].items() if k != "test-solid-2"}


@pytest.mark.parametrize(
    ("pattern", "message"), [("annotated-solid-2.tif", "cannot be read"), ("unannotated-*", "too many")]
)
def test_damage_that_would_spoil_the_model_stops_the_training(tumour_study, tmp_path, pattern, message):
    study = copied(tumour_study, tmp_path)
    for path in study.parent.glob(f"slides/{pattern}"):
        path.write_text("junk")
    with pytest.raises(InputError, match=message):
        fewslide.train(study, tmp_path / "run", method="supervised", settings=BRIEF)
    assert not (tmp_path / "run").exists()


def test_one_damaged_slide_among_200_spares_the_rest(detector_run, tmp_path):
    (tmp_path / "in").mkdir()
    for number in range(200):
        Image.fromarray(noise((32, 32), number)).save(tmp_path / f"in/{number:03}.png")
    cut = tmp_path / "in/077.png"
    cut.write_bytes(cut.read_bytes()[:900])
    with pytest.raises(InputError, match=r"^\S*077\.png: 077\.png cannot be read[^\n]*$"):
        fewslide.predict(detector_run.model, tmp_path / "in", tmp_path / "out", slide_mpp=3)
    assert len({row["slide"] for row in table_of(tmp_path / "out/summary.csv")}) == 199
    assert not list(tmp_path.glob("out/*077*"))


def test_an_unreadable_region_is_marked_and_the_rest_is_predicted(swarm_run, tumour_study, tmp_path):
    view = Slide.open(tumour_study.parent / "slides/test-solid-2.tif").at(1)
    for name in ("sound", "spoilt"):
        pyramid(tmp_path / f"{name}.tif", view.read(view.whole), levels=1)
    spoil(tmp_path / "spoilt.tif", levels=[0], tile=4)
    with pytest.raises(InputError, match=r"spoilt\.tif: it cannot be read in 1 region"):
        fewslide.predict(swarm_run.model, tmp_path, tmp_path / "out")
    sound, spoilt = (tifffile.imread(tmp_path / f"out/{name}.mask.ome.tif") for name in ("sound", "spoilt"))
    lost = spoilt == 254
    assert lost[256:512, 256:512].all() and lost.mean() < 0.45
    assert (spoilt == sound)[~lost].mean() > 0.9
    shapes = read_shapes(tmp_path / "out/spoilt.geojson")
    (region,) = (
        shape for shape, properties in shapes if properties["classification"]["name"] == "Unreadable*"
    )
    assert region.covers(shapely.box(256, 256, 512, 512))
    assert sum(shape.intersects(region.buffer(-2)) for shape, _ in shapes) == 1
    areas = [float(row["unreadable mm2"]) for row in table_of(tmp_path / "out/summary.csv")]
    assert areas == [0, pytest.approx(lost.sum() / 1e6, rel=0.02)]
    assert max(Image.open(tmp_path / "out/spoilt.overlay.jpg").getpixel((380, 380))) < 10


def test_no_object_is_reported_from_an_unreadable_region(detector_run, kidney_study, tmp_path):
    view = Slide.open(kidney_study.parent / "slides/test-1.tif").at(3)
    slide = pyramid(tmp_path / "a.tif", view.read(view.whole), 3, levels=1)
    spoil(slide.path, levels=[0], tile=1)
    with pytest.raises(InputError, match="1 region"):
        fewslide.predict(detector_run.model, slide.path, tmp_path / "out")
    *boxes, region = (shape for shape, _ in read_shapes(tmp_path / "out/a.geojson"))
    assert len(boxes) > 10 and not shapely.intersects(boxes, region).any()


def test_a_damaged_coarse_level_is_read_from_a_finer_one(tmp_path):
    view = pyramid(tmp_path / "a.tif", noise((40, 40)).repeat(16, 0).repeat(16, 1)).at(4)
    expected = view.read(view.whole)
    spoil(tmp_path / "a.tif", levels=[2])
    slide = SalvagedSlide.open(tmp_path / "a.tif")
    assert np.abs(slide.at(4).read(view.whole).astype(int) - expected).mean() < 4
    assert not slide.losses.parts


def test_an_interrupted_prediction_goes_on_where_it_stopped(detector_run, tmp_path, monkeypatch):
    slides = [pyramid(tmp_path / f"{name}.tif", noise((64, 64), ord(name)), 3).path for name in "abc"]
    predict, seen = Predictor.predict, []

    def stopping(predictor, slide, *rest):
        seen.append(slide.path.stem)
        if seen == ["a", "b"]:
            raise KeyboardInterrupt
        return predict(predictor, slide, *rest)

    monkeypatch.setattr(Predictor, "predict", stopping)
    with pytest.raises(KeyboardInterrupt):
        fewslide.predict(detector_run.model, slides, tmp_path / "out")
    rows = fewslide.predict(detector_run.model, slides, tmp_path / "out")
    assert seen == ["a", "b", "b", "c"] and {row["output"] for row in rows} == set("abc")


def test_no_connection_is_opened_once_the_weights_are_local(tumour_study, tmp_path, monkeypatch):
    """The weights lie in the hub's cache, as after a first download."""
    repository = tmp_path / "hub/models--lab--tiny"
    for folder in ("refs", "snapshots/0"):
        (repository / folder).mkdir(parents=True)
    (repository / "refs/main").write_text("0")
    save_file(timm.create_model("test_resnet").state_dict(), repository / "snapshots/0/model.safetensors")
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setitem(encoders.ENCODERS, "tiny", encoders.Named("lab/tiny", "test_resnet", "MIT"))
    attempts = []

    def refuse(*arguments, **_):
        attempts.append(arguments)
        raise OSError

    for owner, name in ((socket.socket, "connect"), (socket.socket, "connect_ex"), (socket, "getaddrinfo")):
        monkeypatch.setattr(owner, name, refuse)
    settings = BRIEF | {"encoder": "tiny", "network.encoder": "tiny", "network.pretrained": True}
    result = fewslide.train(tumour_study, tmp_path / "run", method="swarm", settings=settings)
    rows = fewslide.predict(result.model, tumour_study.parent / "slides/test-solid-2.tif", tmp_path / "out")
    assert rows[0]["tissue mm2"] > 0 and not attempts
