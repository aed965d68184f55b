import json
from unittest.mock import patch

import pytest
from made_predictions import areas, drawn, objects, stained, study_of, write_predictions

import fewslide
from fewslide.loading.slide_list import load_slide_list
from fewslide.viewer import numbers
from fewslide.viewer.numbers import Numbers

TABLE = "slide,case,site,split\na.tif,1,X,\nb.tif,1,Y,\nc.tif,2,X,test\nunpredicted.tif,3,X,\ngone.tif,3,X,"
RESULTS = {
    "segment": [
        areas((0, 0, 0, 90, 90), (1, 90, 0, 99, 90)),
        areas((1, 0, 0, 50, 50)),
        areas((0, 0, 0, 9, 9)),
    ],
    "detect": [objects((0, 50, 50), (1, 80, 50)), objects((0, 99, 99), (0, 399, 99)), objects((1, 50, 50))],
}


@pytest.mark.parametrize("task", RESULTS)
def test_the_numbers_are_those_of_measure(tmp_path, task):
    serial = [(20, 20, 200, 280), (320, 20, 500, 280)]
    slides = [stained(tmp_path / f"{n}.tif", (540, 300), serial * (n == "b"), 8) for n in "abc"]
    stained(tmp_path / "unpredicted.tif", (64, 64))
    results, flags = dict(zip(slides, RESULTS[task], strict=True)), {slides[1]: "blurred"}
    found = write_predictions(tmp_path / "found", task, ["Tumor", "Stroma"], results, flags)
    drawn(found / "c.geojson", ("Tumor", 10, 10, 40, 40), ("Stroma", 60, 10, 70, 40))
    study = study_of(tmp_path, TABLE)
    rows, expected = (
        load_slide_list(study, with_settings=False).rows,
        fewslide.measure(study, found, tmp_path / "m"),
    )

    table = Numbers(rows, found, tmp_path / "cache")
    early = table.tables()
    table.wait()
    tables = json.loads(json.dumps(table.tables(lambda row: row.name == "b.tif")))
    assert (early["pending"], tables["pending"]) == (3, 0)
    assert early["slides"][0]["numbers"] == tables["slides"][0]["numbers"]
    assert early["cases"][0]["numbers"].get("objects") is None  # Not a part of the case's count.
    assert len(tables["columns"]) >= 5
    for kind in ("slides", "cases"):
        for ours, theirs in zip(tables[kind], getattr(expected, kind), strict=True):
            assert ours["numbers"] == {column["name"]: theirs[column["name"]] for column in tables["columns"]}
    first, _, last = tables["cases"]
    assert first["numbers"].get("objects", 3) == 3
    assert (first["site"], first["flags"], first["annotated"]) == ("X; Y", ["blurred"], True)
    assert (set(last["numbers"].values()), last["flags"], last["slides"]) == (
        {None},
        ["not predicted"],
        [3, 4],
    )

    with patch.object(numbers, "measure_slide") as measure_slide:
        (again := Numbers(rows, found, tmp_path / "cache")).wait()
    measure_slide.assert_not_called()
    assert again.tables() == table.tables()
    assert Numbers(rows).tables()["slides"][2] == tables["slides"][2] | {"numbers": {}}
