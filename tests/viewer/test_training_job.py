import subprocess
import sys
import time
import uuid

import psutil
import pytest
import shapely
from helpers import BRIEF, read_rows
from made_predictions import stained, study_of

from fewslide.annotations.marks import Mark
from fewslide.errors import InputError
from fewslide.study.marks import MarkStore
from fewslide.viewer.training.folder import next_run
from fewslide.viewer.training.job import Training

STAND_IN = """
import os, time
import fewslide
from fewslide.progress import say, track
from fewslide.viewer.training.process import main

def train(study, run, settings):
    print("A library prints this.", flush=True)
    if "refusal" in settings:
        raise fewslide.InputError(settings["refusal"])
    for _ in track(range(3), "Waiting"):
        say(str(os.getpid()))
        time.sleep(60)

fewslide.train = train
main()
"""
CHILD = sys.executable, "-c", STAND_IN


@pytest.fixture
def study(tmp_path, monkeypatch):
    """A study whose training only waits, or refuses."""
    monkeypatch.setattr("fewslide.viewer.training.job._CHILD", CHILD)
    return study_of(tmp_path, "slide")


def child_of(job):
    while not (state := job.state()).lines:
        assert state.status == "running", state.error
        time.sleep(0.02)
    return psutil.Process(int(state.lines[0]))


def test_a_job_trains_on_the_marks_as_they_were_and_is_found_again(tmp_path):
    slides = [stained(tmp_path / f"{name}.tif", (128, 128), mpp=4) for name in "ab"]
    stained(tmp_path / "coarse.tif", (64, 64), mpp=20)
    study = study_of(tmp_path, "slide,split\na.tif,\nb.tif,\ncoarse.tif,test")
    store = MarkStore.of_study(study)
    store.set_up("segment", 4)
    for name, y in (("A", 30), ("B", 90)):
        stroke = Mark(str(uuid.uuid4()), store.add_class(name), shapely.LineString([(9, y), (119, y)]), 40)
        store.change(slides[0], [stroke])
    job = Training(study, settings=BRIEF | {"method": "supervised"})
    assert (job.state().status, job.latest_finished()) == ("idle", {})
    assert job.start().status == "running"
    store.add_class("Late")
    state = job.wait()
    assert (state.status, state.error, state.step) == ("done", None, "measure")
    assert state.run == tmp_path / "study.runs" / "001"
    assert state.lines[0].startswith("Cases: 1 annotated")
    assert "coarse.tif" in state.problems[0]
    assert state.results.keys() == {"model", "report", "predictions", "measure_page", "cases"}
    assert {"A mm2", "B mm2", "Late mm2"} & read_rows(state.results["cases"])[0].keys() == {"A mm2", "B mm2"}
    assert Training(study).state() == state
    assert next_run(job.folder) == (job.folder / "002", None)
    assert Training(study).latest_finished() == state.results


def test_one_job_runs_at_a_time_until_it_is_cancelled(study):
    job, other = Training(study), Training(study, settings={"refusal": "No marks: 癌"})
    job.start()
    child = child_of(job)
    assert job.state().bars == [{"description": "Waiting", "done": 0, "total": 3}]
    assert (other.state().status, other.state().elsewhere) == ("running", True)
    for viewer, message in ((job, "running already"), (other, "Another viewer")):
        with pytest.raises(InputError, match=message):
            viewer.start()
    job.cancel()
    assert not child.is_running()
    assert job.state().status == other.state().status == "cancelled"
    other.start()
    state = other.wait()
    assert (state.status, state.error, state.run.name) == ("failed", "No marks: 癌", "001")


def test_a_killed_child_is_a_failure(study):
    (job := Training(study)).start()
    child_of(job).kill()
    assert job.wait().status == "failed"
    assert "job.log" in job.state().error


def test_the_viewer_needs_no_pytorch_and_its_child_dies_with_it(study):
    code = f"""
import pathlib, sys
from fewslide.viewer import finds, numbers
from fewslide.viewer.training import job as training
training._CHILD = {CHILD!r}
(job := training.Training(pathlib.Path(sys.argv[1]))).start()
print("torch" in sys.modules, flush=True)
job.wait()
"""
    with subprocess.Popen([sys.executable, "-c", code, study], stdout=subprocess.PIPE) as viewer:
        try:
            assert viewer.stdout.readline().strip() == b"False"
            child = child_of(Training(study))
        finally:
            viewer.kill()
    child.wait(30)
    assert Training(study).state().status == "cancelled"


def test_a_run_with_a_model_is_never_used_again_but_hands_on_its_stages(tmp_path):
    for file in ("009/model/model.json", "009/stages/plan/stage.json"):
        (tmp_path / file).parent.mkdir(parents=True)
        (tmp_path / file).touch()
    assert next_run(tmp_path) == (tmp_path / "010", tmp_path / "009")
    assert (tmp_path / "010/stages/plan/stage.json").exists()
    assert (tmp_path / "009/model/model.json").exists()
