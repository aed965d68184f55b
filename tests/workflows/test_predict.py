import csv
import shutil
import subprocess
import sys
from functools import partial

import numpy as np
import pytest
import tifffile
from helpers import TINY, pyramid, read_rows, read_shapes
from PIL import Image
from typer.testing import CliRunner

import fewslide
from fewslide import InputError
from fewslide.cli import app
from fewslide.slides.slide import Slide
from fewslide.synthetic import kidney
from fewslide.workflows import demo


@pytest.fixture
def slide(tumour_study):
    return tumour_study.parent / "slides/test-solid-2.tif"


def summary(folder):
    with (folder / "summary.csv").open(encoding="utf-8-sig") as file:
        return list(csv.DictReader(file))


def test_polygons_mask_and_summary_agree(swarm_run, slide, tmp_path):
    (row,) = fewslide.predict(swarm_run.model, slide, tmp_path)
    with tifffile.TiffFile(tmp_path / "test-solid-2.mask.ome.tif") as file:
        mask, coarser = (level.asarray() for level in file.series[0].levels)
        assert 'PhysicalSizeX="1.0"' in file.ome_metadata
    assert mask.shape == (576, 704) and np.array_equal(coarser, mask[1::2, 1::2])
    assert mask[0, 0] == 255, "glass has no class"
    shapes = read_shapes(tmp_path / "test-solid-2.geojson")
    assert all(shape.is_valid for shape, _ in shapes)
    for index, name in enumerate(swarm_run.metrics["classes"]):
        traced = sum(
            shape.area for shape, properties in shapes if properties["classification"]["name"] == name
        )
        assert row[f"{name} mm2"] == pytest.approx((mask == index).sum() / 1e6)
        assert row[f"{name} mm2"] == pytest.approx(traced * 0.5**2 / 1e6, abs=5e-4)
    assert row["tumour-stroma ratio"] == pytest.approx(
        row["Tumor mm2"] / (row["Tumor mm2"] + row["Stroma mm2"]), abs=1e-4
    )
    assert Image.open(tmp_path / "test-solid-2.overlay.jpg").width == 704


def test_a_bad_slide_spares_the_rest_and_twins_keep_their_results(swarm_run, slide, tmp_path):
    for site, name in (("a", "test-solid-2"), ("b", "test-clear-3")):
        (tmp_path / "in" / site).mkdir(parents=True)
        shutil.copy(slide.with_stem(name), tmp_path / "in" / site / "=1.tif")
    (tmp_path / "in/a/0.svs").write_text("junk")
    result = CliRunner().invoke(
        app, ["predict", str(swarm_run.model), str(tmp_path / "in"), "--out", str(tmp_path / "out")]
    )
    assert result.exit_code == 2 and "0.svs cannot be read" in result.stderr
    assert len(list(tmp_path.glob("out/*.geojson"))) == 2
    assert [row["slide"] for row in summary(tmp_path / "out")] == ["'=1.tif"] * 2


def test_a_corrected_prediction_is_never_overwritten(swarm_run, slide, tmp_path):
    for _ in range(2):
        fewslide.predict(swarm_run.model, slide, tmp_path)
    assert len(summary(tmp_path)) == 1
    (tmp_path / "test-solid-2.geojson").write_text("corrected")
    with pytest.raises(InputError, match="has been edited"):
        fewslide.predict(swarm_run.model, slide, tmp_path)
    assert (tmp_path / "test-solid-2.geojson").read_text() == "corrected"


def test_empty_glass_gives_empty_results(swarm_run, detector_run, tmp_path):
    Image.new("RGB", (300, 200), (240, 240, 240)).save(tmp_path / "glass.png")
    with pytest.raises(InputError, match="--slide-mpp"):
        fewslide.predict(swarm_run.model, tmp_path / "glass.png", tmp_path / "out")
    for run, column in ((swarm_run, "tissue mm2"), (detector_run, "objects")):
        (row,) = fewslide.predict(run.model, tmp_path / "glass.png", tmp_path / "out", slide_mpp=1)
        assert row[column] == 0 and read_shapes(tmp_path / "out/glass.geojson") == []


def test_objects_are_counted_for_each_section(detector_run, kidney_study, tmp_path):
    rows = fewslide.predict(detector_run.model, kidney_study.parent / "slides/test-1.tif", tmp_path)
    true_count = len(read_shapes(kidney_study.parent / "annotations/test-1.geojson"))
    assert [row["objects"] for row in rows] == pytest.approx([true_count] * 2, abs=3)
    assert f"{rows[0]['Normal count']} of {rows[0]['objects']} objects: Normal" in rows[0]["in words"]
    shapes = read_shapes(tmp_path / "test-1.geojson")
    assert len(shapes) == sum(row["objects"] for row in rows)
    assert (
        min(p["measurements"]["confidence"] for _, p in shapes) >= detector_run.metrics["test"]["confidence"]
    )


def test_shifting_the_grid_keeps_the_count(detector_run, kidney_study, tmp_path):
    view = Slide.open(kidney_study.parent / "slides/test-1.tif").at(3)
    picture, counts = np.tile(view.read(view.whole), (2, 2, 1)), []
    for shift in (0, 352):
        padded = np.pad(picture, ((shift, 0), (shift, 0), (0, 0)), mode="edge")
        rows = fewslide.predict(
            detector_run.model, pyramid(tmp_path / f"{shift}.tif", padded, 3).path, tmp_path / "out"
        )
        counts.append(sum(row["objects"] for row in rows))
    assert counts[0] > 200 and counts[1] == pytest.approx(counts[0], rel=0.01)


def test_the_cli_trains_and_evaluates(tumour_study, tmp_path):
    sets = [word for key, value in TINY.items() for word in ("--set", f"{key}={str(value).lower()}")]
    trained = CliRunner().invoke(
        app, ["train", str(tumour_study), "--out", str(tmp_path / "run"), "--method", "supervised", *sets]
    )
    scored = CliRunner().invoke(
        app, ["evaluate", str(tmp_path / "run/model"), str(tumour_study), "--out", str(tmp_path / "e")]
    )
    assert (trained.exit_code, scored.exit_code) == (0, 0)
    assert "On 3 test cases, mean Dice is" in trained.stdout and "8 steps" in trained.stderr


@pytest.mark.parametrize(
    "arguments",
    [
        ["train", "none.toml"],
        ["train", "s", "--set", "k"],
        ["predict", ".", "a.svs"],
        ["demo", "--task", "x"],
    ],
)
def test_bad_input_exits_with_2_and_a_message(tmp_path, arguments):
    result = CliRunner().invoke(app, [*arguments, "--out", str(tmp_path)])
    assert result.exit_code == 2 and "Error: " in result.stderr


def test_the_demo_says_that_it_is_synthetic_and_predicts(tmp_path, monkeypatch):
    small = partial(kidney.write_cohort, section=(400, 300), counts=(2, 1, 1))
    monkeypatch.setitem(demo._COHORTS, "detect", small)
    monkeypatch.setattr(demo, "train", partial(fewslide.train, settings=TINY))
    result = CliRunner().invoke(app, ["demo", "--task", "detect", "--out", str(tmp_path)])
    assert result.exit_code == 0 and "synthetic" in result.stderr
    assert "synthetic" in (tmp_path / "detect/run/report.html").read_text()
    cases = read_rows(tmp_path / "detect/patients/cases.csv")
    assert len(cases) == 4 and "Normal count" in cases[0] and "cases.csv" in result.stdout


def test_help_does_not_load_pytorch():
    script = "import sys, fewslide.cli; sys.exit('torch' in sys.modules or 'numpy' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0


def test_reading_a_study_loads_neither_scikit_learn_nor_matplotlib():
    script = "import sys, fewslide.loading.study\n"
    script += "sys.exit('sklearn' in sys.modules or 'matplotlib' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0
