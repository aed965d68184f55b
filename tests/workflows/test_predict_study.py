"""`predict` on a study, and finding its results again."""

import shutil
from pathlib import Path
from unittest.mock import patch

import openpyxl
import pytest
from helpers import feature, geojson, noise, read_rows, table_of
from PIL import Image
from shapely import Point, box

import fewslide
from fewslide import InputError
from fewslide.annotations.conventions import Conventions
from fewslide.annotations.outlines import read_outlines
from fewslide.inference.predictor import Predictor
from fewslide.loading.slide_list import load_slide_list
from fewslide.outputs.found_predictions import find_predictions
from fewslide.study.sorting import GEOJSON, MASK

MODEL = Path(__file__).parents[1] / "stored/0.2.0/run/model"


@pytest.fixture
def study(tmp_path):
    """Three slides, two of them of one name, with no annotations, task or classes."""
    folder = tmp_path / "lab"
    for seed, name in enumerate(("x/a.png", "y/a.png", "y/b.png")):
        (folder / name).parent.mkdir(exist_ok=True, parents=True)
        Image.fromarray(noise((100, 80), seed)).save(folder / name)
    table = "slide,case,site,mpp,regions\nx/a.png,007,North,1,\ny/a.png,007,North,0.5,\ny/b.png,P2,South,1,\n"
    (folder / "slides.csv").write_text(table)
    (folder / "study.toml").write_text('slides = "slides.csv"')
    return folder / "study.toml"


def columns(out, *names):
    return [tuple(row[name] for name in names) for row in read_rows(out / "summary.csv")]


def statuses(out, study):
    return [found.status for found in find_predictions(out, load_slide_list(study).rows).values()]


def test_rows_get_their_names_and_resolutions_and_new_names_cost_no_prediction(study, tmp_path):
    out = tmp_path / "out"
    rows = fewslide.predict(MODEL, study, out)
    assert [(row["case"], row["tissue mm2"], row["mpp from"]) for row in rows] == [
        ("007", 0.008, "table"),
        ("007", 0.002, "table"),
        ("P2", 0.008, "table"),
    ]
    assert rows[1]["path"] == str(study.parent / "y/a.png") and len(list(out.glob("*.geojson"))) == 3
    with table_of(study.parent) as table:
        table[1] |= {"case": "P3", "site": "West", "regions": "not drawn yet.geojson"}
    (out / "b.geojson").write_text("corrected")
    with patch.object(Predictor, "predict", side_effect=AssertionError):
        fewslide.predict(MODEL, study, out)
        fewslide.predict(MODEL, study.parent / "x/a.png", out, slide_mpp=1)
    assert columns(out, "case", "site") == [("007", "North"), ("P3", "West"), ("P2", "South")]
    assert (out / "b.geojson").read_text() == "corrected"


def test_a_failed_slide_is_a_named_row_until_it_is_mended(study, tmp_path):
    out, folder = tmp_path / "out", study.parent
    (folder / "x/a.png").rename(tmp_path / "a.png")
    with table_of(folder) as table:
        table[1]["mpp"] = 8
        table.append(table[2] | {"case": "P4"})
    with pytest.raises(InputError, match=r"(?s)row 2: there is no file.*same slide.*8 times coarser"):
        fewslide.predict(MODEL, study, out)
    assert columns(out, "case", "tissue mm2") == [("P2", "0.008"), ("007", ""), ("P4", ""), ("007", "")]
    assert columns(out, "flags")[1:] == [("not predicted",)] * 3
    coarse = load_slide_list(study).rows[1]
    assert "8 times coarser" in find_predictions(out, [coarse])[coarse].reason

    (tmp_path / "a.png").rename(folder / "x/a.png")
    with table_of(folder) as table:
        table[1]["mpp"] = 1
        table.pop()
    fewslide.predict(MODEL, study, out)
    assert columns(out, "tissue mm2") == [("0.008",)] * 3
    (folder / "x/a.png").unlink()
    with pytest.raises(InputError, match="no file"):
        fewslide.predict(MODEL, study, out)
    assert columns(out, "tissue mm2") == [("0.008",)] * 3, "an archived slide keeps its result"


def test_results_are_found_by_content_after_everything_moved(study, tmp_path):
    fewslide.predict(MODEL, [study.parent / "y/a.png", study.parent / "x/a.png"], tmp_path / "o", slide_mpp=1)
    out = shutil.move(tmp_path / "o", tmp_path / "elsewhere")
    moved = shutil.copytree(study.parent, tmp_path / "moved") / "study.toml"
    assert statuses(out, moved) == ["done", "outdated", "missing"]
    (found,) = find_predictions(out, load_slide_list(moved).rows[:1]).values()
    assert found.files[MASK].name.startswith("a-") and not found.is_corrected
    found.files[GEOJSON].write_text("corrected")
    assert found.is_corrected
    Image.fromarray(noise((100, 80), 9)).save(study.parent / "x/a.png")
    assert statuses(out, study)[0] == "outdated"
    with pytest.raises(InputError, match="holds no results"):
        statuses(tmp_path, study)


def test_a_study_is_given_alone_and_spelt_right(study, tmp_path):
    with pytest.raises(InputError, match="Give it alone"):
        fewslide.predict(MODEL, [study, study.parent / "x"], tmp_path / "out")
    with pytest.raises(InputError, match="mpp column"):
        fewslide.predict(MODEL, study, tmp_path / "out", slide_mpp=1)
    study.write_text('slide = "other.csv"')
    with pytest.raises(InputError, match="Did you mean 'slides'"):
        fewslide.predict(MODEL, study, tmp_path / "out")


def test_regions_are_merged_by_class_and_cut_to_the_slide(study):
    shapes = [feature(box(0, 0, 20, 10), "Tumour bed"), feature(box(10, 0, 150, 10), "tumour_bed")]
    geojson(study.parent / "bed.geojson", [*shapes, feature(Point(5, 5), "Cell")])
    with table_of(study.parent) as table:
        table[0]["regions"] = "bed.geojson"
    row = load_slide_list(study).rows[0]
    areas = read_outlines(row.regions, row.slide, Conventions())
    assert {name: area.area for name, area in areas.items()} == {"Tumour bed": 1000} and not row.annotations


def test_check_takes_a_study_without_annotations_and_reads_its_regions(study, tmp_path):
    for name, shape in (("bed", box(20, 20, 70, 60)), ("off", box(200, 0, 300, 50))):
        geojson(study.parent / f"{name}.geojson", [feature(shape, "Tumour bed")])
    with table_of(study.parent) as table:
        table[0]["regions"] = "bed.geojson"
    checkup = fewslide.check(study, tmp_path / "check")
    assert "Tumour bed on 1" in str(checkup) and "ready to predict" in checkup.page.read_text()
    with table_of(study.parent) as table:
        table[1]["regions"], table[2]["regions"] = "off.geojson", "none.geojson"
    with pytest.raises(InputError, match=r"(?s)row 4: there is no file.*row 3: off.geojson: it holds no"):
        fewslide.check(study, tmp_path / "check")


def test_what_init_writes_for_bare_slides_can_be_predicted(study, tmp_path):
    study.unlink()
    study.with_name("slides.csv").unlink()
    fewslide.init(study.parent, slide_mpp=1)
    fewslide.check(study, tmp_path / "check")
    assert len(fewslide.predict(MODEL, study, tmp_path / "out")) == 3


def test_a_workbook_keeps_names_as_text_for_as_long_as_one_needs_it(study, tmp_path):
    with table_of(study.parent) as table:
        table[2]["site"] = "1-11"
    fewslide.predict(MODEL, study, tmp_path / "out")
    header, *rows = openpyxl.load_workbook(tmp_path / "out/summary.xlsx").active.values
    assert [row[1:3] for row in rows] == columns(tmp_path / "out", "case", "site")
    assert rows[0][1] == "007" and rows[0][header.index("tissue mm2")] == 0.008
    with table_of(study.parent) as table:
        for row in table:
            row |= {"case": "12", "site": "North"}
    fewslide.predict(MODEL, study, tmp_path / "out")
    assert not (tmp_path / "out/summary.xlsx").exists()
