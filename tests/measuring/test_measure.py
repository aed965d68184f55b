"""`measure` against values known by construction. At 2 µm/px, 500 x 500 px are 1 mm²."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import openpyxl
import pytest
import shapely
from helpers import feature, read_rows
from made_predictions import areas, drawn, objects, stained, study_of, write_predictions
from pytest import approx
from typer.testing import CliRunner

import fewslide
from fewslide import InputError
from fewslide.cli import app
from fewslide.measuring import slide as measuring_slide
from fewslide.slides.slide import Slide

TISSUES, CELLS = ["Tumor", "Stroma", "Other"], ["lymphocyte", "tumor"]
GLOMERULI = ["normal", "sclerosed"]
TABLE = (
    "slide,case,site,regions\na.tif,007,North,a.json\nb.tif,007,North,b.json\nc.tif,=1+1,<b>South,c.json\n"
)


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    """Three slides of 2 mm², with tumour to the left of x = 500, 100 and 0, and a bed to the left of 750."""
    folder = tmp_path_factory.mktemp("measure")
    a, b, c = (stained(folder / f"{name}.tif", (1000, 500)) for name in "abc")
    for name in "ac":
        drawn(folder / f"{name}.json", ("Tumor bed", 0, 0, 750, 500))
    drawn(folder / "b.json", ("tumor_bed", 0, 0, 250, 500))
    stroma = (1, 0, 0, 1000, 500)
    tissue = {a: areas(stroma, (0, 0, 0, 500, 500)), b: areas(stroma, (0, 0, 0, 100, 500)), c: areas(stroma)}
    write_predictions(folder / "tissue", "segment", TISSUES, tissue, {b: "out of focus; faded"})
    row = [(0, x, 100) for x in (50, 200, 470, 498, 502, 540, 900)]
    cells = {a: objects(*row, (1, 300, 300), (0, 300, 300, 0.03)), b: objects((0, 50, 50)), c: objects(*row)}
    write_predictions(folder / "cells", "detect", CELLS, cells, {b: "faded"})
    study_of(folder, TABLE)
    return folder


@pytest.fixture
def lab(original, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(original, tmp_path / "lab"))
    return Path.cwd()


def measure(*folders, **options):
    return fewslide.measure("study.toml", folders, "out", **options)


def column(table, name):
    return [row[name] for row in table]


def edit(path, change):
    document = json.loads(Path(path).read_text())
    document["features"] = change(document["features"])
    Path(path).write_text(json.dumps(document, indent=1))


def test_a_case_pools_its_areas_within_the_tumour_bed(lab, no_connections):
    result = measure("tissue", within="Tumor bed")
    assert column(result.slides, "Tumor mm2") == [1, 0.2, 0]
    assert column(result.slides, "tumour-stroma ratio") == [0.6667, 0.4, 0]
    assert column(result.cases, "tumour-stroma ratio") == [0.6, 0]  # The mean of the ratios is 0.533.
    assert column(result.cases, "tissue mm2") == [2, 1.5]
    assert result.objects == []


def test_whole_slides_have_the_numbers_of_the_summary(lab):
    result = measure("tissue")
    for name in ("tissue mm2", "Stroma mm2", "tumour-stroma ratio"):
        assert column(result.slides, name) == list(
            map(float, column(read_rows(lab / "tissue/summary.csv"), name))
        )
    cells = measure("cells")
    assert column(cells.slides, "lymphocyte count") == [7, 1, 7]  # Without the runner-up.
    assert column(cells.cases, "lymphocyte per mm2") == [2, 3.5]
    assert column(cells.cases, "tumor share") == [0.1111, 0]


@pytest.mark.parametrize("samples", [4e6, 2e4], ids=["every pixel", "a coarse grid"])
def test_the_density_within_another_models_class(lab, monkeypatch, samples):
    monkeypatch.setattr(measuring_slide, "MAX_SAMPLES", samples)
    result = measure("tissue", "cells", within="tumor")
    assert column(result.slides, "lymphocyte count") == [4, 1, 0]  # Objects are placed to the pixel.
    assert column(result.cases, "lymphocyte per mm2") == [
        approx(5 / 1.2, rel=1e-4 if samples > 1e6 else 0.03),
        None,
    ]
    assert len(result.objects) == 6
    assert result.objects[0] == {
        **{"case": "007", "site": "North", "slide": "a.tif", "class": "lymphocyte", "section": 1},
        **{"x": 50, "y": 100, "width um": 20, "height um": 20, "diameter um": 20, "area um2": None},
        "confidence": 0.9,
    }


@pytest.mark.parametrize(
    ("within", "inner", "outer", "mm2", "count"),
    [
        ("Tumor", 100, 0, 0.1, 2),
        ("Tumor", 0, 50, 0.05, 1),
        ("Tumor", 20, 100, 0.12, 3),
        ("Tumor bed", 500, 0, 0.5, 2),
        ("Tumor bed", 0, 400, 0.4, 1),
    ],
)
def test_margins_follow_the_border_and_not_the_slides_edge(lab, within, inner, outer, mm2, count):
    row = measure("tissue", "cells", within=within, inner_margin=inner, outer_margin=outer).slides[0]
    assert (row["tissue mm2"], row["lymphocyte count"]) == (approx(mm2), count)


def test_a_lumen_makes_no_margin(lab):
    holed = areas((0, 0, 0, 1000, 500), (255, 100, 100, 200, 200), (1, 900, 0, 1000, 500))
    write_predictions(lab / "holed", "segment", TISSUES, {Slide.open(lab / "a.tif"): holed})
    assert measure("holed", within="Tumor", inner_margin=100).slides[0]["tissue mm2"] == approx(0.1)


def test_hot_spots_are_found_exported_and_cleared(lab):
    result = measure("tissue", "cells", hot_spots=["lymphocyte", "Stroma"], field_mm2=0.04)
    assert column(result.cases, "lymphocyte hot spot per mm2") == [100, 100]
    # Tumour must reach into each quarter, which leaves 9 of 20 steps for stroma, and no field without any.
    assert column(result.slides, "Stroma hot spot area share") == [0.45, 0.45, None]
    cells, _ = json.loads((lab / "out/hot-spots/a.geojson").read_text())["features"]
    field = shapely.geometry.shape(cells["geometry"])
    assert field.area == approx(100 * 100) and field.contains(shapely.LineString([(471, 101), (540, 101)]))
    assert cells["properties"]["measurements"]["lymphocyte count"] == 4
    measure("tissue")
    assert not list(lab.glob("out/hot-spots/*"))


def test_serial_sections_count_once_unless_told_otherwise(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    pieces = [(40, 40, 440, 180), (600, 40, 740, 450), (40, 300, 240, 500)]  # The first two are alike.
    a, b = stained(tmp_path / "a.tif", (800, 560), pieces), stained(tmp_path / "b.tif", (300, 300))
    marks = objects((0, 90, 90), (1, 200, 90), (0, 650, 90), (1, 650, 200), (0, 100, 400))
    write_predictions(tmp_path / "p", "detect", GLOMERULI, {a: marks, b: objects((1, 50, 50))})
    study_of(tmp_path, "slide,case\na.tif,1\nb.tif,1\n")
    result = measure("p")
    assert [result.slides[0][name] for name in ("objects", "sections", "sections left out")] == [3, 2, 1]
    assert result.slides[0]["tissue mm2"] == approx((140 * 410 + 200 * 200) * 4e-6, rel=0.05)
    assert (result.cases[0]["sclerosed count"], result.cases[0]["sclerosed share"]) == (2, 0.5)
    assert len(result.objects) == 4 and "taken for serial sections" in str(result)
    for choice, count in {"all": 6, "largest": 3, "largest-of-case": 1}.items():
        assert measure("p", sections=choice).cases[0]["objects"] == count


def test_missing_slides_are_named_gaps_and_flags_are_carried(lab):
    stained(lab / "d.tif", (64, 64))
    study_of(lab, TABLE + "gone.tif,007,North,\nd.tif,9,North,\n")
    result = measure("tissue", "cells")
    first, _, last = read_rows(lab / "out/cases.csv")
    assert (first["slides"], first["slides measured"], first["Tumor mm2"]) == ("3", "2", "1.2")
    assert first["gaps"].startswith("gone.tif: there is no file") and "d.tif" in last["gaps"]
    assert (last["Tumor mm2"], last["lymphocyte count"], last["lymphocyte per mm2"]) == ("", "", "")
    assert first["flags"] == "out of focus (b.tif); faded (b.tif)"
    assert column(result.slides, "flags") == ["", "out of focus; faded", "", "", ""]


def test_what_could_not_be_read_leaves_both_the_count_and_the_area(lab):
    slide = Slide.open(lab / "a.tif")
    everywhere = {slide: areas((0, 0, 0, 1000, 500))}
    write_predictions(lab / "p", "segment", TISSUES, everywhere, unreadable=[(0, 0, 250, 500)])
    marks = {slide: objects((0, 100, 100), (0, 400, 100), (0, 900, 100))}
    write_predictions(lab / "q", "detect", CELLS, marks, unreadable=[(750, 0, 1000, 500)])
    row = measure("p", "q").slides[0]
    assert (row["Tumor mm2"], row["tissue mm2"], row["lymphocyte count"]) == (1, 1, 1)


@pytest.mark.parametrize("fault", ["rescan", "no region", "another region", "another mpp"])
def test_a_slide_that_would_mislead_is_refused_and_the_rest_measured(lab, fault):
    if fault == "rescan":
        write_predictions(lab / "tissue", "segment", TISSUES, {Slide.open(lab / "c.tif"): areas()})
        stained(lab / "c.tif", (1000, 502))
    elif fault == "another region":
        drawn(lab / "c.json", ("Margin", 0, 0, 9, 9))
    elif fault == "no region":
        study_of(lab, TABLE.replace("c.json", ""))
    else:
        study_of(lab, TABLE.replace("regions", "regions,mpp").replace("c.json", "c.json,1"))
    result = CliRunner().invoke(
        app, ["measure", "study.toml", "tissue", "--out", "out", "--within", "Tumor bed"]
    )
    assert result.exit_code == 2 and "row 4: c.tif: " in result.output
    assert column(read_rows(lab / "out/cases.csv"), "Tumor mm2") == ["1.2", ""]


def test_unknown_ambiguous_and_clashing_names_are_refused(lab):
    with pytest.raises(InputError, match="Did you mean 'Stroma'"):
        measure("tissue", within="Strome")
    with pytest.raises(InputError, match="must be a class of a segmenter"):
        measure("cells", within="lymphocyte")
    with pytest.raises(InputError, match="needs --within"):
        measure("tissue", inner_margin=5)
    for name in "abc":
        drawn(lab / f"{name}.json", ("Tumor", 0, 0, 750, 500), ("Ignore*", 0, 0, 250, 500))
    with pytest.raises(InputError, match='"regions:Tumor" or "tissue:Tumor"'):
        measure("tissue", within="Tumor")
    whole = {Slide.open(lab / "a.tif"): areas((0, 0, 0, 1000, 500))}
    write_predictions(lab / "rival", "segment", ["stroma", "Fat"], whole)
    with pytest.raises(InputError, match="both have the class 'stroma'"):
        measure("tissue", "rival")
    assert not (lab / "out").exists()
    assert measure("tissue", within="regions:Tumor").slides[0]["tissue mm2"] == 1
    write_predictions(lab / "beds", "segment", ["Bed", "Other"], whole)
    assert {"tissue Other mm2", "beds Other mm2"} <= measure("tissue", "beds", within="Bed").cases[0].keys()


def test_folders_of_one_model_are_batches(lab):
    shutil.copytree("cells", "more")
    Path("cells/a.geojson").unlink()
    assert column(measure("cells", "more").slides, "objects") == [8, 1, 7]


def test_a_detectors_folder_without_the_tissue_file_gives_the_same(lab):
    before = measure("cells", within="Tumor bed").cases
    for path in lab.glob("cells/*.tissue.ome.tif"):
        path.unlink()
    assert measure("cells", within="Tumor bed").cases == before and before[1]["lymphocyte per mm2"] == 4


def test_predictions_corrected_in_place_are_measured_as_they_stand(lab):
    edit("tissue/c.geojson", lambda old: [*old, feature(shapely.box(0, 0, 250, 500), "Tumor")])
    marks = [(50, 100, "tumor"), (200, 100, "Rejected*"), (20, 20, "lymphocyte"), (30, 30, "lymphocyte")]
    edit(
        "cells/c.geojson", lambda old: old[:-1] + [feature(shapely.Point(x, y), name) for x, y, name in marks]
    )
    row = measure("tissue", "cells").slides[2]
    assert (row["Tumor mm2"], row["Stroma mm2"], row["lymphocyte count"], row["tumor count"]) == (
        0.5,
        1.5,
        6,
        1,
    )
    assert measure("tissue", "cells", within="Tumor").slides[2]["lymphocyte per mm2"] == 4
    edit("cells/c.geojson", lambda old: [*old, feature(shapely.Point(5, 5), "lymfocyte")])
    with pytest.raises(InputError, match="'lymfocyte'"):
        measure("cells")


def test_drawn_areas_count_only_where_they_are_complete(lab):
    drawn(lab / "a.json", ("Region*", 0, 0, 500, 500), ("Tumor", 375, 0, 1000, 500))
    drawn(lab / "b.json", ("Tumor", 0, 0, 50, 50), ("Stroma", 100, 100, 150, 150))
    drawn(lab / "c.json", ("Tumor", 0, 0, 400, 500), ("Stroma", 400, 0, 1000, 500))
    settings = 'task = "segment"\nmpp = 2.0\nclasses = ["Tumor", "Stroma"]\nfill_class = "Stroma"'
    study_of(lab, TABLE.replace("regions", "annotations"), settings)
    result = fewslide.measure("study.toml", None, "out")
    assert column(result.slides, "tumour-stroma ratio") == [0.25, None, 0.4]
    assert "cover only 1%" in result.slides[1]["gap"]


def test_marked_objects_count_only_where_they_are_complete(lab):
    marks = [("normal", 50, 50), ("sclerosed", 100, 100, 130, 130), ("normal", 900, 50)]
    drawn(lab / "a.json", ("Region*", 0, 0, 500, 500), ("Ignore*", 250, 0, 500, 500), *marks)
    for name in "bc":
        drawn(lab / f"{name}.json", *marks)
    table = "slide,case,annotations,complete\na.tif,1,a.json,\nb.tif,2,b.json,no\nc.tif,3,c.json,yes\n"
    study_of(lab, table, f'task = "detect"\nmpp = 2.0\nclasses = {json.dumps(GLOMERULI)}\npoint_size_um = 20')
    cases = measure().cases
    assert column(cases, "sclerosed share") == [0.5, None, 0.3333]
    assert column(cases, "normal per mm2") == [2, None, 1]
    assert (cases[0]["sclerosed median diameter um"], cases[0]["normal median diameter um"]) == (60, None)


def test_names_stay_text_and_each_point_leads_to_its_case(lab, visit):
    result = measure("tissue", "cells")
    assert column(result.cases, "case") == ["007", "=1+1"] and result.objects[-1]["case"] == "=1+1"
    assert column(read_rows(lab / "out/cases.csv"), "case") == ["007", "'=1+1"]
    cells = openpyxl.load_workbook("out/measure.xlsx")["cases"]["A"]
    assert [(cell.value, cell.data_type) for cell in cells[1:]] == [("007", "s"), ("=1+1", "s")]
    page = visit(lab / "out/measure.html")
    assert "<b>South" in page.inner_text(".charts")
    page.locator("circle.flag").first.click()
    assert "out of focus" in page.inner_text("tr:target") and page.locator("tr:target img").count() == 2


def test_a_stored_models_predictions_have_the_numbers_of_their_summary(tmp_path):
    stored = Path(__file__).parents[1] / "stored/0.2.0"
    summary = fewslide.predict(stored / "run", stored / "study.toml", tmp_path / "p")
    result = fewslide.measure(stored, tmp_path / "p", tmp_path / "out", sections="all")
    shared = [name for name in summary[0] if name.endswith((" count", " mm2")) and name in result.cases[0]]
    assert len(shared) > 1
    for name in shared:
        assert sum(column(result.cases, name)) == approx(sum(column(summary, name)), abs=1e-5)
    assert column(result.slides, "flags") == column(summary, "flags")
    assert 'href="../p/0.overlay.jpg"' in result.report.read_text()


def test_measuring_predictions_loads_no_pytorch(lab):
    script = "import sys, fewslide.cli; fewslide.measure('.', ['tissue', 'cells'], 'out', within='Tumor bed')"
    paths = {"PYTHONPATH": str(Path(fewslide.__file__).parents[1])}
    subprocess.run(
        [sys.executable, "-c", f"{script}; assert 'torch' not in sys.modules"],
        check=True,
        env=os.environ | paths,
    )
