"""What every annotation format must do. A format inherits these tests by being in ANNOTATION_FORMATS."""

import json
from dataclasses import replace

import numpy as np
import pytest
import scanners
import shapely
from drawings import BOX_FILES, asap, cvat, imagescope, labelme, layer, ndpa, region, square
from helpers import feature, noise, write_study

from fewslide import InputError
from fewslide.annotations.formats import ANNOTATION_FORMATS, formats_for
from fewslide.loading.study import load_study
from fewslide.slides.grid import Window
from fewslide.tasks import TASKS

SQUARE = square(20, 10, 40)
BOXES = {
    "coco": ("a.json", BOX_FILES["a.json"]),
    "createml": ("a.json", BOX_FILES["createml.json"]),
    "voc": ("a.xml", BOX_FILES["a.xml"]),
    "yolo": ("a.txt", BOX_FILES["a.txt"]),
}
OUTLINES = {
    "labelme": ("a.json", labelme(("Stroma", "polygon", SQUARE))),
    "qupath": ("a.geojson", json.dumps([feature(shapely.Polygon(SQUARE), "Stroma")])),
    "asap": ("a.xml", asap(("Stroma", SQUARE))),
    "imagescope": ("a.xml", imagescope(layer("Stroma", region(SQUARE)))),
    "ndpa": ("a.ndpa", ndpa("Stroma", (SQUARE - (100, 50)) * 500)),
    "cvat": ("a.xml", cvat('<polygon label="Stroma" points="20,10;60,10;60,50;20,50"/>')),
}
EXAMPLES = BOXES | OUTLINES
"""For each format, a file name and a text that marks SQUARE as Stroma on a slide of 200 x 100 px."""


@pytest.fixture(params=ANNOTATION_FORMATS)
def kind(request):
    if request.param not in EXAMPLES:
        pytest.fail(
            f"The format {request.param!r} has no example. Add one to BOXES or OUTLINES in {__file__}."
        )
    return request.param


@pytest.fixture
def read(kind, tmp_path):
    """Reads the format's example, or other bytes under its name, for a task."""
    scanners.write_svs(tmp_path / "a.svs", noise((200, 100)))
    study = load_study(write_study(tmp_path, "slide,case\na.svs,1"))
    study.rows[0].slide.reader.properties |= {f"hamamatsu.{axis}OffsetFromSlideCentre": "0" for axis in "XY"}
    name, text = EXAMPLES[kind]

    def labels(task, change=lambda data: data):
        (tmp_path / name).write_bytes(change(text.encode()))
        row = replace(study.rows[0], annotations=tmp_path / name)
        return TASKS[task].labels.read_labels(row, study.settings, [])

    return labels


def test_no_earlier_format_takes_its_files(kind, tmp_path):
    name, text = EXAMPLES[kind]
    path = tmp_path / name.upper()
    path.write_text(text)
    first = next(each for each in formats_for(path) if each.recognises(each.load(path)))
    assert first is ANNOTATION_FORMATS[kind]


@pytest.mark.parametrize("start", [b"", b"\xef\xbb\xbf"], ids=["plain", "byte order mark"])
def test_it_gives_the_box_in_level_0_pixels(read, start):
    boxes = read("detect", lambda data: start + data).boxes
    assert boxes.xyxy == pytest.approx(np.array([[20, 10, 60, 50]])) and boxes.classes.tolist() == [1]


def test_an_outline_segments_and_a_box_is_refused(kind, read):
    if kind in BOXES:
        with pytest.raises(InputError, match="needs outlines"):
            read("segment")
    else:
        expected = np.full((100, 200), 255)
        expected[10:50, 20:60] = 1
        assert np.array_equal(read("segment").area.read(1, Window(0, 0, 200, 100)), expected)


def test_a_file_that_is_cut_short_is_refused(read):
    with pytest.raises(InputError):
        read("detect", lambda data: data[: len(data) // 2])
