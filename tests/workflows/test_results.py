"""An output folder is one consistent result, and a test is no leak."""

import csv
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import tifffile
from helpers import BRIEF, feature, geojson, noise, pyramid, table_of, without_plots, write_study
from PIL import Image
from shapely import box

import fewslide
from fewslide import InputError
from fewslide.files import OutputFolder, recall
from fewslide.inference.predictor import Predictor
from fewslide.models.bundle import model_name
from fewslide.version import VERSION

STORED = Path(__file__).parents[1] / "stored/0.2.0/run/model"
QUICK = BRIEF | {"mpp": 1.0}
HEADER = "slide,annotations,case,site,mpp,split,corrected\n"


def summary(folder):
    return list(csv.DictReader((folder / "summary.csv").read_text("utf-8-sig").splitlines()))


def picture(path, seed, size=(128, 96)):
    path.parent.mkdir(exist_ok=True)
    Image.fromarray(noise(size, seed)).save(path)
    return path


def renamed_model(folder, **changes):
    shutil.copytree(STORED, folder)
    (folder / "model.json").write_text(json.dumps(json.loads((STORED / "model.json").read_text()) | changes))
    return folder


def small_study(folder):
    """Two annotated cases, one unannotated, and one to test."""
    for seed, name in enumerate("abcd"):
        picture(folder / f"{name}.png", seed)
    halves = [feature(box(0, 0, 64, 96), "Tumor"), feature(box(64, 0, 128, 96), "Stroma")]
    geojson(folder / "labels.geojson", halves)
    rows = "a.png,labels.geojson,P 1,,1\nb.png,labels.geojson,P2,,1\n"
    rows += "c.png,,P3,,1\nd.png,labels.geojson,P4,,1,test"
    return write_study(folder, HEADER + rows)


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("small")
    return fewslide.train(small_study(folder), folder / "run", settings=QUICK), folder


def test_a_folder_never_mixes_models_or_thresholds(tmp_path, detector_run):
    a, b, out = picture(tmp_path / "a.png", 0), picture(tmp_path / "b.png", 1), tmp_path / "out"
    other = renamed_model(tmp_path / "other", window=512)
    fewslide.predict(STORED, a, out, slide_mpp=1)
    with pytest.raises(InputError, match=r"another model.*predicted again: a\."):
        fewslide.predict(other, b, out, slide_mpp=1)
    assert [(row["slide"], row["model"]) for row in summary(out)] == [("a.png", model_name(STORED))]
    fewslide.predict(other, [a, b], out, slide_mpp=1)
    assert [(row["model"], row["fewslide"]) for row in summary(out)] == [(model_name(other), VERSION)] * 2

    fewslide.predict(detector_run.model, [a, b], out, slide_mpp=3, confidence=0.5)
    assert {row["threshold"] for row in summary(out)} == {"0.5"} and not list(out.glob("*.mask.ome.tif"))
    with pytest.raises(InputError, match="threshold"):
        fewslide.predict(detector_run.model, a, out, slide_mpp=3, confidence=0.6)


def test_rows_go_with_their_files(tmp_path):
    slides = [picture(tmp_path / f"{seed}.png", seed) for seed in range(3)]
    fewslide.predict(STORED, slides[:2], tmp_path / "out", slide_mpp=1)
    (tmp_path / "out/0.geojson").unlink()
    fewslide.predict(STORED, slides[2], tmp_path / "out", slide_mpp=1)
    assert [row["slide"] for row in summary(tmp_path / "out")] == ["1.png", "2.png"]
    fewslide.predict(STORED, slides[0], tmp_path / "out", slide_mpp=1)
    assert len(summary(tmp_path / "out")) == len(list(tmp_path.glob("out/*.geojson"))) == 3


def test_a_rescan_replaces_its_results_and_a_namesake_does_not(tmp_path):
    out = tmp_path / "out"
    for path, width in (("x/a.png", 128), ("y/a.png", 160), ("y/a.png", 192), ("x/a.png", 224)):
        fewslide.predict(STORED, picture(tmp_path / path, width, (width, 100)), out, slide_mpp=1)
    areas = {row["output"][:2]: float(row["tissue mm2"]) for row in summary(out)}
    assert areas == {"a": 0.0224, "a-": 0.0192} and len(list(out.glob("*.geojson"))) == 2
    (tmp_path / "x/a.png").write_text("junk")
    with pytest.raises(InputError, match="cannot be read"):
        fewslide.predict(STORED, tmp_path / "x/a.png", out, slide_mpp=1)
    assert len(summary(out)) == 1 and not (out / "a.geojson").exists()


def test_a_class_keeps_clear_of_our_columns(tmp_path):
    model = renamed_model(tmp_path / "model", classes=["Tissue", "unreadable"])
    (row,) = fewslide.predict(model, picture(tmp_path / "a.png", 0), tmp_path / "out", slide_mpp=1)
    assert (row["tissue mm2"], row["unreadable mm2"]) == (0.012288, 0)
    assert row["Tissue mm2 (class)"] + row["unreadable mm2 (class)"] == pytest.approx(0.012288)


def test_slide_mpp_only_fills_in_and_coarse_slides_are_refused(tmp_path):
    stated, unstated = (
        pyramid(tmp_path / "a.tif", noise((200, 100)), 0.5).path,
        picture(tmp_path / "b.png", 1),
    )
    rows = fewslide.predict(STORED, [stated, unstated], tmp_path / "out", slide_mpp=2)
    assert [(row["slide mpp"], row["mpp from"]) for row in rows] == [(0.5, "file"), (2, "option")]
    assert (rows[0]["tissue mm2"], rows[0]["note"]) == (0.005, "") and "2 times coarser" in rows[1]["note"]
    assert fewslide.predict(STORED, stated, tmp_path / "out", force_mpp=1)[0]["tissue mm2"] == 0.02
    with pytest.raises(InputError, match="4 times coarser"):
        fewslide.predict(STORED, unstated, tmp_path / "coarse", slide_mpp=4)
    assert fewslide.predict(STORED, unstated, tmp_path / "coarse", slide_mpp=4, allow_coarse=True)[0]["note"]


@pytest.mark.parametrize("error", [MemoryError(), RuntimeError("DefaultCPUAllocator: can't allocate memory")])
def test_lack_of_memory_on_one_slide_spares_the_rest(tmp_path, monkeypatch, error):
    predict = Predictor.predict

    def failing(predictor, slide, *rest):
        if slide.path.stem == "0":
            raise error
        return predict(predictor, slide, *rest)

    monkeypatch.setattr(Predictor, "predict", failing)
    slides = [picture(tmp_path / f"{seed}.png", seed) for seed in range(2)]
    with pytest.raises(InputError, match=r"0\.png: there is not enough memory"):
        fewslide.predict(STORED, slides, tmp_path / "out", slide_mpp=1)
    assert [row["slide"] for row in summary(tmp_path / "out")] == ["1.png"]


def test_the_ledger_survives_a_kill_and_is_saved_once(tmp_path):
    with OutputFolder(tmp_path) as folder:
        for name in "ab":
            folder.remember("slides", name, value=1)
        assert not (tmp_path / ".fewslide.json").exists()
        left = (tmp_path / ".fewslide.journal").read_bytes()
    (tmp_path / ".fewslide.json").unlink()
    (tmp_path / ".fewslide.journal").write_bytes(left[:-4])
    with OutputFolder(tmp_path) as folder:
        folder.remember("slides", "c", value=2)
    assert recall(tmp_path) == {"slides": {"a": 1, "c": 2}}


@without_plots()
def test_an_earlier_model_is_kept_and_still_knows_its_cases(tmp_path):
    study, settings = small_study(tmp_path), QUICK | {"method": "supervised"}
    first = fewslide.train(study, tmp_path / "run", settings=settings).metrics
    geojson(
        tmp_path / "labels.geojson",
        [feature(box(0, 0, 30, 96), "Tumor"), feature(box(64, 0, 99, 96), "Stroma")],
    )
    second = fewslide.train(study, tmp_path / "run", settings=settings)
    kept = tmp_path / "run/earlier-models" / first["model"]
    assert model_name(kept / "model") == first["model"] != second.metrics["model"] == model_name(second.model)
    assert json.loads((kept / "metrics.json").read_text()) == first
    assert f"replaces {first['model']}" in second.report.read_text()
    write_study(tmp_path, HEADER + "d.png,labels.geojson,P2,,1,test")
    with pytest.raises(InputError, match="trained on case P2"):
        fewslide.evaluate(kept, study, tmp_path / "out")


@pytest.mark.parametrize(
    ("source", "change"),
    [
        ("c", lambda image: image),
        ("a", lambda image: image.resize((256, 192))),
        ("b", lambda image: image.transpose(Image.Transpose.FLIP_LEFT_RIGHT)),
    ],
    ids=["pseudo-labelled", "resized", "mirrored"],
)
def test_a_copied_model_refuses_copies_of_its_slides(trained, tmp_path, source, change):
    result, folder = trained
    model = shutil.copytree(result.model, tmp_path / "shipped")
    change(Image.open(folder / f"{source}.png")).save(tmp_path / "new.jpg", quality=80)
    study = write_study(tmp_path, HEADER + f"new.jpg,{folder}/labels.geojson,other,,1,test")
    for command in (fewslide.evaluate, fewslide.explain):
        with pytest.raises(InputError, match=r"trained or validated on a copy of new\.jpg"):
            command(model, study, tmp_path / "out")


def test_patients_are_checked_in_the_run_and_the_limit_is_stated_outside_it(trained, tmp_path):
    result, folder = trained
    for case in ("p-1", "P 3"):
        study = write_study(tmp_path, HEADER + f"{folder}/d.png,{folder}/labels.geojson,{case},,1,test")
        with pytest.raises(InputError, match=f"trained on case {case}"):
            fewslide.evaluate(result.model, study, tmp_path / "out")
    for model, limit in ((result.model, "other slides of those patients"), (STORED, "holds no fingerprints")):
        shipped = renamed_model(tmp_path / "old", classes=["Tumor", "Stroma"]) if model == STORED else None
        metrics = fewslide.evaluate(
            shipped or shutil.copytree(model, tmp_path / "new"), study, tmp_path / "out"
        ).metrics
        assert limit in metrics["notes"][0]


def test_labels_that_began_as_predictions_are_no_test(trained, tmp_path):
    result, folder = trained
    fewslide.predict(result.model, folder / "d.png", tmp_path / "p", slide_mpp=1)
    for labels in ("d.geojson", "d.mask.ome.tif"):
        study = write_study(tmp_path, HEADER + f"{folder}/d.png,p/{labels},P4,,1,test,yes")
        with pytest.raises(InputError, match="its labels began as fewslide's predictions"):
            fewslide.evaluate(result.model, study, tmp_path / "out")


@without_plots()
def test_a_copy_in_another_case_stops_folds_and_never_validates(tmp_path):
    study = small_study(tmp_path)
    Image.open(tmp_path / "a.png").save(tmp_path / "c.png", compress_level=1)
    with pytest.raises(InputError, match=r"a\.png .* same scan as c\.png"):
        fewslide.compare(study, tmp_path / "out", folds=2, settings=QUICK)
    for seed in range(3):
        result = fewslide.train(study, tmp_path / str(seed), method="supervised", seed=seed, settings=QUICK)
        assert list(result.metrics["validation"]["by_case"]) == ["P2"]


def test_scores_are_those_of_what_predict_delivers(tmp_path):
    image = np.full((400, 1200, 3), 242, np.uint8)
    image[:, :600] = noise((600, 400))
    Image.fromarray(image).save(tmp_path / "a.png")
    truth = np.full((400, 1200), 255, np.uint8)
    truth[:, 300:450], truth[:, 450:900] = 0, 1  # The last 300 columns of class 1 look like glass.
    Image.fromarray(truth).save(tmp_path / "truth.png")
    study = write_study(tmp_path, HEADER + "a.png,truth.png,1,,1,test")
    model = renamed_model(tmp_path / "model", classes=["Tumor", "Stroma"])
    result = fewslide.evaluate(model, study, tmp_path / "scores")
    fewslide.predict(model, tmp_path / "a.png", tmp_path / "out", slide_mpp=1)
    delivered = tifffile.imread(tmp_path / "out/a.mask.ome.tif")
    for index, scores in enumerate(result.metrics["test"]["classes"].values()):
        assert scores["recall"] == pytest.approx((delivered[truth == index] == index).mean(), abs=1e-4)
    assert result.metrics["test"]["taken_for_glass"] == [0, pytest.approx(300 * 400, rel=0.03)]
    assert "The labels cover 50% of the slides' tissue" in result.headline

    study.write_text(study.read_text() + 'fill_class = "Stroma"')
    assert fewslide.evaluate(model, study, tmp_path / "scores").metrics["test"]["taken_for_glass"] == [0, 0]


def test_a_rotation_tag_is_refused_only_beside_annotations(tmp_path):
    study, exif = small_study(tmp_path), Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(noise((128, 96), 9)).save(tmp_path / "turned.jpg", exif=exif)
    for index, refused in ((2, False), (0, True)):
        with table_of(tmp_path) as rows:
            rows[2]["slide"], rows[index]["slide"] = "c.png", "turned.jpg"
        if refused:
            with pytest.raises(InputError, match="rotation tag"):
                fewslide.check(study, tmp_path / "out", settings=QUICK)
        else:
            assert fewslide.check(study, tmp_path / "out", settings=QUICK).sites["unknown"]["Slides"] == 4


def test_the_baseline_gets_the_time_and_the_cases_of_auto(tmp_path, monkeypatch):
    """Every stage is said to take a second, so auto takes as many times longer as it has more stages."""
    monkeypatch.setattr("fewslide.stages.cache.read_json", lambda path: {"seconds": 1})
    results = fewslide.compare(small_study(tmp_path), tmp_path / "out", repeats=1, settings=QUICK).results
    supervised, auto = results["arms"]
    assert auto["seconds"] > 6 and supervised["steps"] == [round(3 * auto["seconds"] / 3)]
    plans = [json.loads(path.read_text()) for path in tmp_path.glob("out/stages/plan-*/plan.json")]
    (longer,) = (plan for plan in plans if plan["training"]["steps"] > 3)
    assert longer["validation_cases"] == [] and results["equal_time"] == ["supervised"]
