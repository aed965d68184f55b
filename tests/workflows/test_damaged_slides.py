"""A damaged slide is named, and spares the others."""

import json

import pytest
import shapely
import tifffile
from helpers import BRIEF, as_options, copied, noise, pyramid, read_rows, read_shapes, spoil, without_plots
from PIL import Image
from typer.testing import CliRunner

import fewslide
from fewslide import InputError
from fewslide.cli import app
from fewslide.slides.slide import Slide

METHODS = [("tumour_study", "swarm"), ("tumour_study", "mean-teacher"), ("kidney_study", "gan-pseudo-label")]


@pytest.mark.parametrize(("study", "method"), METHODS)
@without_plots()
def test_training_goes_on_without_a_slide_that_proves_damaged(request, tmp_path, study, method):
    study = copied(request.getfixturevalue(study), tmp_path)
    row = next(row for row in read_rows(study.with_name("slides.csv")) if not row["annotations"])
    spoil(study.parent / row["slide"])
    result = CliRunner().invoke(
        app, ["train", str(study), "--method", method, *as_options(BRIEF), "--out", str(tmp_path / "run")]
    )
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
    assert len({row["slide"] for row in read_rows(tmp_path / "out/summary.csv")}) == 199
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
    areas = [float(row["unreadable mm2"]) for row in read_rows(tmp_path / "out/summary.csv")]
    assert areas == [0, pytest.approx(lost.sum() / 1e6, rel=0.02)]
    assert max(Image.open(tmp_path / "out/spoilt.overlay.jpg").getpixel((380, 380))) < 10
    assert Image.open(tmp_path / "out/spoilt.confidence.png").getpixel((95, 95)) == 255
    flagged = ["partly unreadable" in row["flags"] for row in read_rows(tmp_path / "out/summary.csv")]
    assert flagged == [False, True]


def test_no_object_is_reported_from_an_unreadable_region(detector_run, kidney_study, tmp_path):
    view = Slide.open(kidney_study.parent / "slides/test-1.tif").at(3)
    slide = pyramid(tmp_path / "a.tif", view.read(view.whole), 3, levels=1)
    spoil(slide.path, levels=[0], tile=1)
    with pytest.raises(InputError, match="1 region"):
        fewslide.predict(detector_run.model, slide.path, tmp_path / "out")
    *boxes, region = (shape for shape, _ in read_shapes(tmp_path / "out/a.geojson"))
    assert len(boxes) > 10 and not shapely.intersects(boxes, region).any()
