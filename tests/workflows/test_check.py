"""`check`, and the same checks in `train`."""

import re
import shutil

import cv2
import numpy as np
import pytest
from helpers import TINY, feature, geojson, noise, pyramid, write_study
from PIL import Image
from shapely import box
from typer.testing import CliRunner

import fewslide
from fewslide import InputError
from fewslide.cli import app
from fewslide.planning import estimate
from fewslide.slides.duplicates import copies
from fewslide.slides.slide import Slide

TWO_CLASSES = [feature(box(100, 100, 200, 300), "Tumor"), feature(box(200, 100, 300, 200), "Stroma")]
HEADER = "slide,annotations,case,site,mpp,split\n"


def core(seed):
    """Tissue of its own texture, in the same round outline whatever the seed."""
    texture = cv2.GaussianBlur(noise((600, 400), seed), (0, 0), 2)
    inside = cv2.circle(np.zeros((400, 600), np.uint8), (200, 200), 170, 1, cv2.FILLED)
    return np.where(inside[..., None], texture, np.uint8(240))


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for seed, name in enumerate("abcd"):
        pyramid(tmp_path / f"{name}.tif", core(seed))
    geojson(tmp_path / "a.geojson", TWO_CLASSES)
    return tmp_path


def test_every_problem_is_listed_in_one_pass_by_check_and_by_train(folder):
    geojson(folder / "b.geojson", [feature(box(0, 0, 9, 9), "Tumour")])
    Image.fromarray(core(0)).save(folder / "copy.jpg", quality=60)
    (folder / "junk.svs").write_text("junk")
    rows = "a.tif,a.geojson,1,,,\nb.tif,b.geojson,2,,,\nc.tif,,1,,,test\nD.tif,,4,,,tset\n"
    rows += "copy.jpg,,5,,1,test\njunk.svs"
    study = write_study(folder, HEADER + rows, extra='fil_class = "Stroma"\nmethod = "gan"')
    expected = [
        "no setting 'fil_class'. Did you mean 'fill_class'?",
        "no method 'gan'",
        "row 3: b.geojson",
        "row 4: case 1 is in the test split",
        "row 5: the split is 'tset'",
        "Did you mean 'd.tif'?",
        "row 6: copy.jpg shows the same scan as a.tif",
        "row 7: junk.svs",
    ]
    for command in ("check", "train"):
        result = CliRunner().invoke(app, [command, str(study), "--out", command])
        assert result.exit_code == 2 and [part for part in expected if part not in result.stderr] == []
    assert "8 problems" in (folder / "check/check.html").read_text() and not (folder / "train").exists()


def test_the_table_is_checked_even_if_the_settings_cannot_be_read(folder):
    study = write_study(folder, HEADER + "lost.tif", extra="mpp = 0,5")
    with pytest.raises(InputError, match=r"(?s)not valid TOML.*row 2: there is no file"):
        fewslide.check(study)


def test_counts_notes_and_thumbnails(folder):
    geojson(folder / "b.geojson", [feature(box(450, 100, 550, 300), "Tumor")])
    pyramid(folder / "glass.tif", np.full((99, 99, 3), 240, np.uint8))
    rows = "a.tif,a.geojson,1,<b>東,,\nb.tif,b.geojson,2,W,,test\n"
    rows += "c.tif,,3,W,0.1,\nd.tif,,3,W,,\nglass.tif,,4,W,,"
    checkup = fewslide.check(write_study(folder, HEADER + rows), method="supervised")
    assert checkup.classes == {
        "Tumor": {"Train cases": 1, "Train mm²": 0.02, "Test cases": 1, "Test mm²": 0.02},
        "Stroma": {"Train cases": 1, "Train mm²": 0.01, "Test cases": 0, "Test mm²": 0},
    }
    assert checkup.sites["W"] == {"Annotated cases": 0, "Unannotated cases": 2, "Test cases": 1, "Slides": 4}
    assert [re.split(r"\. |, ", note)[0] for note in checkup.notes] == [
        "c.tif has 0.1 µm/px",
        "The mpp column",
        "b.tif: 100% of what is annotated lies on no tissue",
        "No tissue was found on glass.tif",
    ]
    page = checkup.page.read_text()
    assert page.count("data:image/jpeg") == 5 and "&lt;b&gt;東" in page and "<b>" not in page
    assert "supervised, 300 steps" in checkup.plan


def test_a_dark_slide_is_pointed_out(folder):
    pyramid(folder / "dark.tif", 255 - core(5))
    study = write_study(folder, HEADER + "a.tif,a.geojson,1,,,\ndark.tif,,2,,,")
    notes = fewslide.check(study, method="supervised").notes
    assert [note.split()[0] for note in notes if "fluorescence" in note] == ["dark.tif"]


def test_the_estimate_follows_the_work(folder):
    study = write_study(folder, HEADER + "a.tif,a.geojson\nb.tif")

    def seconds(method, steps):
        checkup = fewslide.check(study, method=method, settings=TINY | {"training.steps": steps})
        return checkup.estimate.seconds - estimate.START_SECONDS - 2 * estimate.SECONDS_PER_SLIDE

    assert seconds("supervised", 2000) == pytest.approx(2 * seconds("supervised", 1000))
    assert seconds("swarm", 1000) > seconds("pseudo-label", 1000) > 2 * seconds("supervised", 1000)
    assert seconds("auto", 1000) > 3 * seconds("supervised", 1000)


def test_a_resized_copy_is_found_and_a_like_outline_is_not(folder):
    Image.fromarray(core(1)).resize((400, 267)).save(folder / "small.jpg")
    small, (a, b, c) = Slide.open(folder / "small.jpg", 1.5), (Slide.open(folder / f"{n}.tif") for n in "abc")
    assert list(copies([small, c], [a, b])) == [(small, b)]


def test_no_real_region_is_taken_for_a_copy_of_another(real_data):
    slides = [Slide.open(path, 1) for path in sorted(real_data.glob("tumour/images/*.jpg"))[:60]]
    assert list(copies(slides[::2], slides[1::2])) == []


def test_evaluate_refuses_another_slide_of_a_training_case(swarm_run, tumour_study, tmp_path):
    cohort = shutil.copytree(tumour_study.parent, tmp_path / "cohort")
    lines = (cohort / "slides.csv").read_text().splitlines()
    trained, test = lines[1].split(","), lines[-1].split(",")
    (cohort / "slides.csv").write_text(f"{lines[0]}\n{','.join([*test[:2], *trained[2:5], 'test'])}")
    with pytest.raises(InputError, match=f"trained on case {trained[2]}"):
        fewslide.evaluate(swarm_run.model, cohort, tmp_path / "out")
