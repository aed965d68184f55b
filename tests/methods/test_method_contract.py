"""What every method must do, on each of its tasks. A method inherits these tests by being in METHODS."""

from dataclasses import replace
from types import SimpleNamespace

import pytest
from helpers import TINY, offline, without_plots

import fewslide
from fewslide import InputError
from fewslide.cohort.cohort import Cohort
from fewslide.loading.settings import settings_from
from fewslide.loading.study import load_study
from fewslide.methods import METHODS
from fewslide.methods.applying import apply_method, start_run
from fewslide.slides import tissue
from fewslide.slides.slide import View
from fewslide.tasks import TASKS

EXAMPLES = {
    "segment": ("tumour_study", {"mpp": 2.0, "swarm.tile": 64}),
    "detect": ("kidney_study", {"mpp": 6.0, "training.tile": 64, "training.batch": 2}),
}
"""For each task, the fixture of a study and the settings that make it quick."""
PAPER = {
    "preset": "paper",
    "mpp": 3.0,
    "training.epochs": 2,
    "training.max_steps": 2,
    "training.tile_overlap": 32,
    "training.batch": 2,
    "prediction.window": 704,
    "swarm.tile": 32,
}
"""For segmentation. The paper preset of detection needs YOLO, and is in workflows/test_train.py."""
RUNS = [
    pytest.param((name, task, {}), id=f"{name}-{task}") for name in METHODS for task in METHODS[name].tasks
]
RUNS += [
    pytest.param((name, "segment", PAPER), id=f"{name}-segment-paper")
    for name in METHODS
    if "segment" in METHODS[name].tasks
]


@pytest.fixture(scope="module", params=RUNS)
@without_plots()
def trained(request, tmp_path_factory):
    """One offline training, with the kinds of slide that were read before its model was final."""
    name, task, preset = request.param
    if task not in EXAMPLES:
        pytest.fail(f"The task {task!r} has no example. Add a study for it to EXAMPLES in {__file__}.")
    (fixture, settings), out, read = EXAMPLES[task], tmp_path_factory.mktemp("run"), View.read
    found = SimpleNamespace(
        name=name, method=METHODS[name], study=request.getfixturevalue(fixture), read=set()
    )

    def watched_read(view, window):
        if not (out / "model/model.json").exists():
            found.read.add(view.slide.path.name.split("-")[0])
        return read(view, window)

    def watched_method(run):
        found.run, found.outcome = run, apply_method(run)
        return found.outcome

    def start_without_caches(*arguments):
        for cached in (tissue._read_outline, tissue.find_stained):  # They would hide a read.
            cached.cache_clear()
        return start_run(*arguments)

    # Reading boxes finds the tissue that they lie on, also on test slides. That is done here, unwatched.
    Cohort.read(load_study(found.study))
    with pytest.MonkeyPatch.context() as patch, offline():
        patch.setattr(View, "read", watched_read)
        patch.setattr(View, "read_cached", watched_read)
        patch.setattr("fewslide.workflows.train.start_run", start_without_caches)
        patch.setattr("fewslide.workflows.train.apply_method", watched_method)
        found.result = fewslide.train(found.study, out, method=name, settings=TINY | settings | preset)
    return found


def test_it_scores_every_test_case(trained):
    metrics, cases = trained.result.metrics, len(list(trained.study.parent.glob("slides/test-*.tif")))
    assert metrics["method"] == trained.name and metrics["test"]["cases"] == cases


def test_it_reads_no_test_slide_before_its_model_is_final(trained):
    assert trained.read == ({"annotated"} if trained.name == "supervised" else {"annotated", "unannotated"})


def test_its_model_remembers_every_kind_of_slide_that_it_read(trained):
    rows = trained.outcome.model.rows
    assert {row.slide.path.name.split("-")[0] for row in rows} == trained.read
    assert rows >= {sample.row for sample in [*trained.run.annotated, *trained.outcome.pseudo_labels]}


def test_its_entry_is_true_to_its_recipe(trained):
    method, outcome = trained.method, trained.outcome
    assert method.makes_pseudo_labels == any(trained.result.model.parent.glob("stages/labels-*"))
    assert method.learns_from_validation or outcome.validated is None
    assert method.needs_frozen_encoder == ("frozen_encoder" in vars(trained.run))


def test_its_model_names_no_slide_case_site_or_path(trained):
    files, (sample, *_) = sorted(trained.result.model.iterdir()), trained.run.annotated
    assert [path.name for path in files] == ["model.json", "weights.safetensors"]
    for word in ("annotated-", sample.row.site, str(trained.study.parent)):
        assert not any(word.encode() in path.read_bytes() for path in files), word


def test_running_it_again_computes_no_stage(trained):
    stages = trained.result.model.parent / "stages"
    before = set(stages.iterdir())
    assert apply_method(replace(trained.run)).model.key == trained.outcome.model.key
    assert set(stages.iterdir()) == before


@pytest.mark.parametrize("name", METHODS)
def test_its_tasks_presets_and_stand_in_exist(name):
    method = METHODS[name]
    assert method.tasks and set(method.tasks) <= set(TASKS)
    assert all(
        task in method.tasks and preset in TASKS[task].settings.PRESETS for task, preset in method.presets
    )
    stand_in = METHODS[method.without_unannotated or name]
    assert set(stand_in.tasks) >= set(method.tasks) and stand_in.without_unannotated is None


@pytest.mark.parametrize(
    ("name", "task"), [(name, task) for name in METHODS for task in TASKS if task not in METHODS[name].tasks]
)
def test_it_is_refused_for_other_tasks(name, task):
    with pytest.raises(InputError, match=f"no method '{name}' to {task}; choose from"):
        settings_from({"task": task, "method": name, "slides": "a.csv", "mpp": 1.0, "classes": ["A", "B"]})
