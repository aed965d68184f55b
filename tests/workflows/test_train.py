"""`train` and `evaluate`, from a study to the report."""

import json
import shutil

import pytest
import torch
from helpers import BRIEF, TINY, feature, geojson, read_one, without_plots
from PIL import Image
from shapely import box

import fewslide
from fewslide import InputError
from fewslide.annotations.labels import Labels
from fewslide.files import OutputFolder
from fewslide.slides.grid import Window
from fewslide.slides.slide import Slide
from fewslide.training import loop


def weights(result):
    return (result.model / "weights.safetensors").read_bytes()


def stages(run):
    return {path.name for path in (run / "stages").iterdir()}


@pytest.fixture
def own_study(tumour_study, tmp_path):
    return shutil.copytree(tumour_study.parent, tmp_path / "cohort") / "study.toml"


def test_the_swarm_learns_and_reports(swarm_run):
    metrics, page = swarm_run.metrics, swarm_run.report.read_text()
    assert metrics == json.loads((swarm_run.report.parent / "metrics.json").read_text())
    assert metrics["method"] == "swarm" and metrics["test"]["mean"] > 0.6
    assert (
        set(metrics["test"]["by_site"]) == {"North", "South", "West"} and len(metrics["test"]["by_case"]) == 3
    )
    assert all(case.startswith("annotated") for case in metrics["validation"]["by_case"])
    assert len(metrics["swarm"]["experts"]) == 6 and len(metrics["swarm"]["cases"]) == 3
    assert page.count("data:image/svg") == 3 and page.count("data:image/jpeg") == 9 and "://" not in page


@without_plots()
def test_evaluate_repeats_the_test_scores(swarm_run, tumour_study, tmp_path):
    assert (
        fewslide.evaluate(swarm_run.model, tumour_study, tmp_path, device="cpu").metrics["test"]
        == swarm_run.metrics["test"]
    )


def test_evaluate_refuses_slides_that_trained_the_model(swarm_run, own_study, tmp_path):
    table = own_study.with_name("slides.csv")
    table.write_text(table.read_text().replace(",train", ",test"))
    with pytest.raises(InputError, match="was trained or validated on"):
        fewslide.evaluate(swarm_run.model, own_study, tmp_path / "out")


@pytest.mark.parametrize(
    ("study", "settings"),
    [
        (
            "tumour_study",
            {"method": "mean-teacher", "training.keep": "best", "training.epochs": 4, "mpp": 2.0},
        ),
        ("kidney_study", {"method": "gan", "adapt_sites": ["Harbour"], "mpp": 6.0}),
    ],
)
@without_plots()
def test_interrupted_training_gives_the_same_model(request, tmp_path, monkeypatch, study, settings):
    study, settings = (
        request.getfixturevalue(study),
        TINY | {"training.tile": 64, "training.batch": 2} | settings,
    )
    unbroken = fewslide.train(study, tmp_path / "a", settings=settings)
    save, saves = loop._save, []

    def save_and_stop(*arguments):
        save(*arguments)
        saves.append(1)
        if len(saves) % 3 == 0:
            raise KeyboardInterrupt

    monkeypatch.setattr(loop, "CHECKPOINT_SECONDS", 0)
    monkeypatch.setattr(loop, "_save", save_and_stop)
    for stops in range(20):  # noqa: B007
        try:
            resumed = fewslide.train(study, tmp_path / "b", settings=settings)
            break
        except KeyboardInterrupt:
            pass
    monkeypatch.undo()
    assert stops >= 2 and weights(resumed) == weights(unbroken)
    assert weights(fewslide.train(study, tmp_path / "c", seed=1, settings=settings)) != weights(unbroken)


@without_plots()
def test_a_moved_cohort_is_not_redone_but_an_edited_annotation_is(own_study, tumour_study, tmp_path):
    run, settings = tmp_path / "run", BRIEF | {"method": "supervised", "validation_share": 0}
    first = weights(fewslide.train(tumour_study, run, settings=settings))
    before = stages(run)
    assert weights(fewslide.train(own_study, run, settings=settings)) == first and stages(run) == before
    geojson(own_study.parent / "annotations/annotated-solid-2.geojson", [feature(box(0, 0, 900, 900), "Fat")])
    assert weights(fewslide.train(own_study, run, settings=settings)) != first
    with pytest.raises(InputError, match="seed was 0 and is now 3"):
        fewslide.train(own_study, run, seed=3, settings=settings)


@without_plots()
def test_artefacts_are_left_out_of_pseudo_labels(own_study, tmp_path):
    slides = sorted(own_study.parent.glob("slides/unannotated-*.tif"))
    mask = Image.new("L", (704, 576), 1)
    mask.paste(4, (0, 0, 352, 576))
    for slide in slides:
        mask.save(f"{slide}_mask.png")
    fewslide.train(own_study, tmp_path / "run", method="pseudo-label", settings=TINY)
    folders = list(tmp_path.glob("run/stages/labels-*"))
    assert len(folders) == 3
    for folder in folders:
        labelled = (
            Labels.load(folder, Slide.open(slides[0]).at(1)).area.read(2, Window(0, 100, 600, 376)) != 255
        )
        assert not labelled[:, :352].any() and labelled[:, 353:].mean() > 0.95


def test_one_labelled_class_is_refused(tmp_path):
    geojson(tmp_path / "a.geojson", [feature(box(0, 0, 90, 90), "Tumor")])
    read_one(tmp_path, "a.geojson")
    with pytest.raises(InputError, match="Only the class 'Tumor' is labelled"):
        fewslide.train(tmp_path / "study.toml", tmp_path / "run", settings=TINY)


def test_a_folder_in_use_or_with_other_files_is_refused(tumour_study, tmp_path):
    with OutputFolder(tmp_path), pytest.raises(InputError, match="in use"):
        fewslide.train(tumour_study, tmp_path, settings=TINY)
    (tmp_path / "report.html").write_text("mine")
    with pytest.raises(InputError, match="not written by fewslide"):
        fewslide.train(tumour_study, tmp_path, settings=TINY)
    assert (tmp_path / "report.html").read_text() == "mine"


def test_names_stay_text_in_the_report(own_study, tmp_path):
    table = own_study.with_name("slides.csv")
    table.write_text(
        table.read_text()
        .replace("North", "<script>x</script>")
        .replace(",annotated-solid-2,", ",$\\frac{<b>東$,")
    )
    result = fewslide.train(own_study, tmp_path / "run", method="swarm", settings=BRIEF)
    page = result.report.read_text()
    assert "&lt;script&gt;x" in page and "<script>" not in page and "frac{&lt;b&gt;東" in page


@without_plots()
def test_translation_augments_segmentation(tumour_study, tmp_path):
    settings = TINY | {"method": "supervised", "mpp": 4.0, "training.tile": 64}
    plain = fewslide.train(tumour_study, tmp_path / "a", settings=settings)
    restyled = fewslide.train(tumour_study, tmp_path / "b", settings=settings | {"style.augment": True})
    assert sum(name.startswith("style") for name in stages(tmp_path / "b")) == 1
    assert weights(plain) != weights(restyled)


def test_the_detector_learns_and_scores_each_category(detector_run):
    test = detector_run.metrics["test"]
    assert test["classes"]["Normal"]["ap50"] > 0.8
    assert list(test["by_category"]) == [
        "other scanner: Scanner B",
        "other scanner: Scanner C",
        "other site, same scanner",
        "same site",
    ]
    config = json.loads((detector_run.model / "model.json").read_text())
    assert config["confidence"] == test["confidence"] != 0.25
    assert set(config["rare_classes"]) == {"Segmental sclerosis", "Crescent"}
    assert "Precision and recall" in detector_run.report.read_text()


@pytest.mark.parametrize(
    ("settings", "counts"),
    [
        (
            {"method": "pseudo-label", "pseudo.rounds": 2, "network.frozen": True},
            {"model": 3, "labels": 6, "style": 0},
        ),
        ({"method": "gan", "style.shared": False}, {"model": 1, "labels": 0, "style": 2}),
        ({"method": "gan-pseudo-label", "adapt_sites": ["East"]}, {"model": 2, "labels": 1, "style": 1}),
    ],
)
@without_plots()
def test_the_stages_of_the_detection_methods(kidney_study, tmp_path, no_connections, settings, counts):
    fewslide.train(kidney_study, tmp_path, settings=BRIEF | {"mpp": 6.0} | settings)
    assert {kind: sum(name.startswith(kind) for name in stages(tmp_path)) for kind in counts} == counts


def test_the_paper_preset_fits_yolo_offline_and_saves_it_like_any_model(
    kidney_study, tmp_path, no_connections
):
    pytest.importorskip("fewslide.tasks.detection.yolo", exc_type=InputError)
    small = {
        "preset": "paper",
        "network.architecture": "yolov8n",
        "mpp": 6.0,
        "adapt_sites": ["Harbour"],
        "training.steps": 1,
    }
    small |= {
        "training.tile": 128,
        "training.batch": 16,
        "style.tile": 32,
        "style.steps": 1,
        "pseudo.threshold": 0.001,
    }
    result = fewslide.train(kidney_study, tmp_path, method="gan-pseudo-label", settings=TINY | small)
    assert json.loads((result.model / "model.json").read_text())["encoder"]["licence"] == "AGPL-3.0"
    assert result.metrics["test"]["cases"] == 4
    assert not [*tmp_path.rglob("*.pt"), *tmp_path.rglob("*.jpg")], "exported tiles and pickles are removed"


@without_plots()
def test_interrupted_yolo_training_resumes(kidney_study, tmp_path, monkeypatch):
    trainer = pytest.importorskip("fewslide.tasks.detection.yolo", exc_type=InputError).DetectionTrainer
    settings = TINY | {
        "method": "supervised",
        "network.architecture": "yolov8n",
        "mpp": 9.0,
        "training.steps": 6,
    }
    settings |= {"training.batch": 64, "training.oversample": 1, "training.tile": 64}
    save, epochs = trainer.save_model, []

    def save_or_stop(self):
        epochs.append(self.epoch)
        if len(epochs) == 3:
            raise KeyboardInterrupt
        return save(self)

    monkeypatch.setattr(trainer, "save_model", save_or_stop)
    with pytest.raises(KeyboardInterrupt):
        fewslide.train(kidney_study, tmp_path, settings=settings)
    fewslide.train(kidney_study, tmp_path, settings=settings)
    assert epochs[:4] == [0, 1, 2, 2]


@pytest.mark.parametrize("device", ["cuda", "mps"])
@pytest.mark.parametrize(
    ("study", "method"),
    [("tumour_study", m) for m in ("auto", "swarm", "mean-teacher")]
    + [("kidney_study", m) for m in ("auto", "gan-pseudo-label")],
)
def test_a_model_trained_on_an_accelerator_scores_alike_on_the_cpu(request, tmp_path, device, study, method):
    if not getattr(torch, device).is_available():
        pytest.skip(f"no {device} device")
    study = request.getfixturevalue(study)
    result = fewslide.train(
        study, tmp_path / "run", method=method, settings=TINY | {"device": device, "training.steps": 150}
    )
    on_cpu = fewslide.evaluate(result.model, study, tmp_path / "cpu", device="cpu")
    assert on_cpu.metrics["test"]["mean"] == pytest.approx(result.metrics["test"]["mean"], abs=0.03)
