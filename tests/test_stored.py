"""What users stored with a release opens whole. See stored/README.md."""

import csv
import json
import shutil
from pathlib import Path

import pytest
from helpers import table_of

import fewslide
from fewslide.models.bundle import model_name

RELEASES = sorted(path for path in (Path(__file__).parent / "stored").iterdir() if path.is_dir())


@pytest.fixture(params=RELEASES, ids=lambda path: path.name)
def stored(request, tmp_path):
    return shutil.copytree(request.param, tmp_path / "stored")


def test_a_model_predicts_what_it_did(stored):
    (then,) = csv.DictReader((stored / "summary.csv").read_text("utf-8-sig").splitlines())
    (now,) = fewslide.predict(stored / "run/model", stored / "3.png", stored / "predictions", slide_mpp=1)
    for column in ("Stroma mm2", "Tumor mm2"):
        assert now[column] == pytest.approx(float(then[column]), rel=0.02)


def test_a_run_trains_again_and_keeps_its_model(stored):
    then, name = json.loads((stored / "run/metrics.json").read_text()), model_name(stored / "run/model")
    result = fewslide.train(stored / "study.toml", stored / "run")
    assert model_name(stored / "run/earlier-models" / name / "model") == name
    assert result.metrics["test"]["mean"] == pytest.approx(then["test"]["mean"], abs=0.03)


def test_a_model_in_its_run_refuses_its_training_slides(stored):
    with table_of(stored) as rows:
        rows[0]["split"] = "test"
    with pytest.raises(fewslide.InputError, match=r"trained or validated on 0\.png"):
        fewslide.evaluate(stored / "run/model", stored / "study.toml", stored / "scores")


def test_a_run_still_exports_its_swarm(stored):
    again = fewslide.swarm_export(stored / "run", stored / "again.swarm")
    assert fewslide.swarm_show(again).tensors == fewslide.swarm_show(stored / "hospital.swarm").tensors


def test_a_swarm_file_teaches_a_study_without_annotations(stored):
    with table_of(stored) as rows:
        for row in rows:
            row["annotations"] *= row["split"] == "test"
    result = fewslide.train(stored / "study.toml", stored / "taught", settings={"swarms": ["hospital.swarm"]})
    assert result.metrics["auto"]["shared_experts"] == 2 and result.metrics["test"]["mean"] > 0.8
