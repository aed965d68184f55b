"""A damaged annotation file gives labels or a message. FEWSLIDE_FUZZ sets the number of rounds."""

import json
import os
import random
import re
from collections import Counter
from dataclasses import replace

import pytest
import scanners
import shapely
from drawings import BOX_FILES, arcs, asap, cvat, imagescope, labelme, layer, ndpa, region, square
from helpers import feature, noise, write_study

from fewslide import InputError
from fewslide.loading.study import load_study
from fewslide.slides.grid import Window
from fewslide.tasks import TASKS

OUTER, HOLE = square(10, 10, 80), square(30, 30, 40)
SHAPES = [
    shapely.Polygon(OUTER, [HOLE]),
    shapely.MultiPolygon([shapely.box(0, 0, 5, 5)]),
    shapely.GeometryCollection([shapely.Point(3, 4), shapely.LineString(HOLE[:2])]),
]
SEEDS = {name: BOX_FILES[name] for name in ("a.txt", "a.xml", "a.json", "createml.json")} | {
    "outlines.json": BOX_FILES["a.json"].replace('"bbox"', '"segmentation": [[1, 1, 30, 1, 9, 20]], "bbox"'),
    "a.geojson": json.dumps({"features": [feature(s, "Tumor", measurements={"a": 1}) for s in SHAPES]}),
    "asap.xml": asap(("Tumor", OUTER), ("_2", HOLE), ("Region*", OUTER), ("Stroma", HOLE[:1], "Dot")),
    "scope.xml": imagescope(
        layer("Tumor", region(OUTER), region(HOLE[::2][:2], 2, 1), region(HOLE[::2][:2], 1)), mpp=1
    ),
    "strokes.xml": imagescope(layer("Tumor", *(region(xy) for xy in arcs(3, steps=4)))),
    "labelme.json": labelme(
        ("Tumor", "polygon", OUTER, 1),
        ("Tumor", "circle", HOLE[:2], 1),
        ("_background_", "rectangle", HOLE[:3:2]),
    ),
    "cvat.xml": cvat(
        '<mask label="Tumor" rle="1, 3, 2, 2" left="9" top="9" width="4" height="2"/>',
        '<box label="Tumor" xtl="20" ytl="20" xbr="40" ybr="30" rotation="30" group_id="1"/>',
        '<polyline label="ROI" points="1,1;90,1;90,90;1,90"/>',
    ).replace("a.png", "a.svs"),
    "runs.json": BOX_FILES["a.json"].replace(
        '"bbox"', '"segmentation": {"counts": [505, 9], "size": [50, 100]}, "bbox"'
    ),
    "a.ndpa": ndpa("Tumor", square(-9000, -9000, 8000)),
}
NUMBERS = ["0", "-1", "10", "90", "1e999", "1e-320", "NaN", "1e8", "1e30", "9" * 400, "null", "[]", ""]
WORDS = ["", "Polygon", "MultiPoint", "LineString", "Ellipse", "Dot", "Region*", "Ignore*", "\\ud800"]
PARTS = ["", "null", "true", "1", "[]", "{}", "[[]]", "[1]", '"a"']
MUTATIONS = [
    (r"-?\d[\d.]*", NUMBERS),
    (r'(?<=[=:]") ?[^"]*|(?<=: ")[^"]*|(?<=>)[^<>]+', WORDS + NUMBERS),
    (r'"[^"]*"', PARTS),
    (r"\[[^\[\]]*\]|\{[^{}]*\}|<[^<>]*/>|<(\w+)>[^<>]*</\1>", PARTS),
    (r"(?:<[^<>]*/>){1,4}|(?:\[[^\[\]]*\], ){1,4}", [""]),
]
"""What to replace, and with what. They keep the syntax more often than not, to reach the shapes."""


def mutated(text, chance):
    for pattern, choices in chance.choices(MUTATIONS, (3, 2, 1, 1, 1), k=chance.choice((1, 1, 2, 4))):
        if found := list(re.finditer(pattern, text)):
            old, other = chance.choices(found, k=2)
            text = text[: old.start()] + chance.choice([chance.choice(choices), other[0]]) + text[old.end() :]
    return text


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    folder = tmp_path_factory.mktemp("fuzz")
    scanners.write_svs(folder / "a.svs", noise((200, 100)))
    extra = 'point_size_um = 5\nfill_class = "Stroma"'
    study = load_study(write_study(folder, "slide,case,mpp\na.svs,1,1", extra=extra))
    study.rows[0].slide.reader.properties |= {f"hamamatsu.{axis}OffsetFromSlideCentre": "0" for axis in "XY"}

    def outcome(name, text, task):
        (folder / name).unlink(missing_ok=True)  # Some file systems flush a file that is rewritten.
        (folder / name).write_text(text)
        try:
            labels = TASKS[task].labels.read_labels(
                replace(study.rows[0], annotations=folder / name), study.settings, []
            )
        except InputError:
            return "refused"
        if labels:
            assert set(labels.area.read(4, Window(0, 0, 50, 25)).ravel()) <= {0, 1, 255}
            assert (labels.boxes.sizes > 0).all() and (labels.boxes.xyxy <= 200).all()
        return "read"

    return outcome


@pytest.mark.parametrize("name", SEEDS)
def test_mutated_files_give_labels_or_a_message(read, name):
    chance, outcomes = random.Random(name), Counter()
    for _ in range(int(os.environ.get("FEWSLIDE_FUZZ", 100))):
        text = mutated(SEEDS[name], chance)
        outcomes.update(read(name, text, task) for task in TASKS)
    assert outcomes.keys() == {"read", "refused"}
