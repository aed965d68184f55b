"""What users stored with a release opens whole. See stored/README.md."""

import csv
import json
import shutil
from pathlib import Path

import pytest
import shapely
from helpers import read_shapes, table_of, without_plots

import fewslide
from fewslide.cohort.cohort import Cohort
from fewslide.loading.study import load_study
from fewslide.models.bundle import model_name
from fewslide.slides.grid import Window

STORED = Path(__file__).parent / "stored"
RELEASES = sorted(path for path in STORED.iterdir() if path.is_dir())
DETECTORS = sorted(path.parent for path in STORED.glob("*/detectors/*/model.json"))
PAINTED = sorted(STORED.glob("*/painted.toml"))


def release_and_name(path):
    return path.relative_to(STORED).as_posix()


@pytest.fixture(params=RELEASES, ids=lambda path: path.name)
def stored(request, tmp_path):
    return shutil.copytree(request.param, tmp_path / "stored")


def test_a_model_predicts_what_it_did(stored):
    (then,) = csv.DictReader((stored / "summary.csv").read_text("utf-8-sig").splitlines())
    (now,) = fewslide.predict(stored / "run/model", stored / "3.png", stored / "predictions", slide_mpp=1)
    for column in ("Stroma mm2", "Tumor mm2"):
        assert now[column] == pytest.approx(float(then[column]), rel=0.02)


@pytest.mark.parametrize("model", DETECTORS, ids=release_and_name)
def test_a_detector_finds_what_it_did(model, tmp_path, monkeypatch):
    monkeypatch.setenv("FEWSLIDE_FP32", "1")  # In bf16, an object near the threshold could come or go.
    fewslide.predict(model, model.parent / "3.png", tmp_path, slide_mpp=1)
    then, now = read_shapes(model.with_suffix(".geojson")), read_shapes(tmp_path / "3.geojson")
    assert len(now) == len(then) > 10
    for outline, properties in then:
        nearest, own = min(now, key=lambda shape: shape[0].centroid.distance(outline.centroid))
        assert shapely.hausdorff_distance(nearest, outline) < 2
        assert own["classification"] == properties["classification"]


@pytest.mark.parametrize("path", PAINTED, ids=release_and_name)
def test_the_viewers_marks_keep_their_settings_widths_and_order(path):
    study = load_study(path)
    assert (study.settings.task, study.settings.mpp) == ("segment", 1)
    (sample,) = (sample for sample in Cohort.read(study).annotated if sample.row.slide.path.name == "2.png")
    area = sample.labels.area.read(1, Window(0, 0, 256, 256))
    names = dict(enumerate(study.settings.classes))
    assert [names.get(area[y, x]) for x, y in [(200, 40), (130, 40), (145, 150), (150, 150)]] == [
        "Stroma",
        "Tumor",
        "Tumor",
        None,
    ]


@without_plots()
def test_a_run_trains_again_and_keeps_its_model(stored):
    then, name = json.loads((stored / "run/metrics.json").read_text()), model_name(stored / "run/model")
    result = fewslide.train(stored / "study.toml", stored / "run")
    is_replaced = model_name(result.model) != name  # The same release may train the same model again.
    assert model_name(stored / "run/earlier-models" / name / "model" if is_replaced else result.model) == name
    assert result.metrics["test"]["mean"] == pytest.approx(then["test"]["mean"], abs=0.03)


def test_a_model_in_its_run_refuses_its_training_slides(stored):
    with table_of(stored) as rows:
        rows[0]["split"] = "test"
    with pytest.raises(fewslide.InputError, match=r"trained or validated on 0\.png"):
        fewslide.evaluate(stored / "run/model", stored / "study.toml", stored / "scores")


def test_a_run_still_exports_its_swarm(stored):
    again = fewslide.swarm_export(stored / "run", stored / "again.swarm")
    assert fewslide.swarm_show(again).tensors == fewslide.swarm_show(stored / "hospital.swarm").tensors


@without_plots()
def test_a_swarm_file_teaches_a_study_without_annotations(stored):
    with table_of(stored) as rows:
        for row in rows:
            row["annotations"] *= row["split"] == "test"
    result = fewslide.train(stored / "study.toml", stored / "taught", settings={"swarms": ["hospital.swarm"]})
    assert result.metrics["auto"]["shared_experts"] == 2 and result.metrics["test"]["mean"] > 0.8
