"""Kills, full disks and edits lose nothing."""

import json
import signal
from functools import cache

import mishaps
import numpy as np
import pytest
from helpers import BRIEF, as_options, copied, noise, pyramid, read_rows, without_plots

import fewslide
from fewslide.files import OutputFolder, write_csv
from fewslide.inference.predictor import Predictor

KILLED_METHODS = [("tumour_study", "auto"), ("kidney_study", "gan")]
KILLS = 10
"""For each of those."""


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
        rows = read_rows(study.with_name("slides.csv"))
        unannotated = [row for row in rows if not row["annotations"]]
        write_csv(study.with_name("slides.csv"), [*rows[:3], unannotated[-1], rows[-1]])
        status, touches = mishaps.run(training(study, method), folder / "run")
        assert status == 0
        return training(study, method), outcome(folder / "run"), touches

    return train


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


@without_plots()
def test_an_edited_annotation_redoes_only_what_depends_on_it(kidney_study, tmp_path):
    study, made = copied(kidney_study, tmp_path), set()
    rows = {row["split"]: row for row in read_rows(study.with_name("slides.csv")) if row["annotations"]}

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
