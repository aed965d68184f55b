import json
from dataclasses import replace

import numpy as np
import pytest
import scanners
import shapely
from drawings import asap, imagescope, layer, ndpa, region, square
from helpers import feature, noise, read_one
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from fewslide import InputError
from fewslide.annotations.conventions import Conventions
from fewslide.annotations.masks import read_mask
from fewslide.annotations.reading import read_drawing
from fewslide.slides.grid import Window
from fewslide.slides.slide import Slide

OUTER, HOLE, ISLAND = square(10, 10, 80), square(30, 30, 40), square(45, 45, 10)


def read(folder, text, extra="", encoding="utf-8"):
    (folder / "a.xml").write_text(text, encoding)
    labels, notes = read_one(folder, "a.xml", extra=extra)
    return labels.area.read(1, Window(0, 0, 200, 100)), notes


@pytest.mark.parametrize(
    "text",
    [
        asap(("_2", HOLE), ("tumor", OUTER), ("Tumor", ISLAND)),
        asap(("Tumor", ISLAND), ("Tumor", OUTER), ("Exclusion", HOLE)).replace('0"', '0,0"'),
        imagescope(layer("Tumor", region(HOLE, negative=1), region(ISLAND), region(OUTER[:4], 1))),
        imagescope(
            layer(
                "Tumor",
                region(OUTER[[0, 2]], "Rectangle", tag="V"),
                region(HOLE, "Polygon", 1, tag="V"),
                region(ISLAND, "Polygon", tag="V"),
            )
        ),
    ],
)
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_negative_is_a_hole_whatever_the_order_and_keeps_its_island(tmp_path, text, encoding):
    expected = np.full((100, 200), 255)
    expected[10:90, 10:90], expected[30:70, 30:70], expected[45:55, 45:55] = 0, 255, 0
    assert np.array_equal(read(tmp_path, text, encoding=encoding)[0], expected)


def test_a_negative_cuts_only_its_own_layer_and_one_without_a_parent_is_reported(tmp_path):
    text = imagescope(layer("Tumor", region(OUTER)), layer("Stroma", region(HOLE, negative=1)))
    pixels, notes = read(tmp_path, text)
    assert pixels[50, 50] == 0 and "1 shape was not used, like all that are negative" in notes[0]


def test_an_exclusion_in_a_region_is_filled_unless_the_study_names_it(tmp_path):
    text = asap(("Region*", square(0, 0, 100)), ("_0", OUTER), ("_2", HOLE))
    extra = 'fill_class = "Stroma"\n[aliases]\n_0 = "Tumor"\n'
    assert read(tmp_path, text, extra)[0][50, [5, 20, 50, 150]].tolist() == [1, 0, 1, 255]
    assert read(tmp_path, text, extra + '_2 = "Ignore*"')[0][50, 50] == 255


def test_ellipses_are_round_and_rulers_are_reported(tmp_path):
    corners = [(0, 0), (100, 50)]
    pixels, notes = read(tmp_path, imagescope(layer("Tumor", region(corners, 2), region(corners, 4))))
    assert (pixels == 0).sum() == pytest.approx(np.pi * 50 * 25, rel=0.01)
    assert "1 shape was not used, like all that are points, rulers" in notes[0]


@pytest.mark.parametrize(
    ("labelled", "extra"),
    [
        (layer("Stroma", region(OUTER, text="check this")), ""),
        (layer("Layer 1", region(OUTER, text="Stroma")), ""),
        (layer("", region(OUTER), attribute="Stroma"), ""),
        (layer("", region(OUTER), value="Stroma"), ""),
        (layer("Tumor", region(OUTER, text="Stroma")), 'label_field = "text"'),
        (layer("Tumor", region(OUTER)), 'label_field = "colour"\n[aliases]\n"#ff0000" = "Stroma"'),
    ],
)
def test_imagescope_labels_are_found_wherever_they_are(tmp_path, labelled, extra):
    assert read(tmp_path, imagescope(labelled), extra)[0][50, 50] == 1


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (imagescope(layer("Tumor", region(OUTER, text="Stroma"))), 'label_field to "layer".* or "text"'),
        (imagescope(layer("Tumor", region(OUTER)), mpp=0.25), "drawn at 0.25 µm/px"),
        (asap(("Tumour", OUTER)), r"'Tumour' \(1\). Did you mean"),
        (asap(("None", OUTER)), "1 have no class"),
        (asap(("Tumor", OUTER + 500)), "outside"),
        (asap(("Tumor", [("a", 1)])), "'a' where a coordinate should be"),
        (ndpa("Tumor", OUTER), "Give the NDPI"),
        ("<annotations><image/></annotations>", "is not that of ASAP"),
    ],
)
def test_doubtful_xml_is_refused(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, text)


@pytest.fixture(scope="module")
def offset_slide(tmp_path_factory):
    """Its scanned part starts at (128, 192), and only the left of that is tissue."""
    picture = np.full((256, 512, 3), 240, np.uint8)
    picture[:, :100] = noise((100, 256))
    return Slide.open(scanners.write_mrxs(tmp_path_factory.mktemp("offset") / "a.mrxs", picture))


def bounds_of(slide, name, text, origin="auto"):
    (slide.path.parent / name).write_text(text)
    drawing = read_drawing(slide.path.parent / name, slide, Conventions(origin=origin))
    return drawing.shapes[0].geometry.bounds, drawing.doubts


def as_geojson(xy):
    return json.dumps(feature(shapely.Polygon(xy), "Tumor"))


@given(st.integers(0, 50), st.integers(0, 200))
def test_each_tool_counts_from_its_own_corner(offset_slide, x, y):
    in_bounds, on_canvas = square(x, y, 30), square(x + 128, y + 192, 30)
    for file in [
        ("a.json", as_geojson(in_bounds)),
        ("a.json", as_geojson(on_canvas), "canvas"),
        ("a.xml", asap(("Tumor", on_canvas))),
        ("a.xml", asap(("Tumor", in_bounds)), "bounds"),
        ("a.xml", imagescope(layer("Tumor", region(on_canvas))), "canvas"),
    ]:
        assert bounds_of(offset_slide, *file) == ((x, y, x + 30, y + 30), [])


def test_a_doubtful_origin_is_never_guessed(offset_slide, tmp_path):
    with pytest.raises(InputError, match=r"starts at \(128, 192\)"):
        bounds_of(offset_slide, "a.xml", imagescope(layer("Tumor", region(OUTER))))
    with pytest.raises(InputError, match='Set annotation_origin = "canvas"'):
        bounds_of(offset_slide, "a.json", as_geojson(square(150, 200, 30)))
    assert "no tissue" in bounds_of(offset_slide, "a.json", as_geojson(square(400, 0, 30)))[1][0]
    scenes = Slide.open(scanners.write_czi(tmp_path / "a.czi", noise((99, 99)), noise((99, 99))))
    with pytest.raises(InputError, match="2 scenes"):
        bounds_of(scenes, "a.json", as_geojson(OUTER))


def test_a_mask_may_show_the_whole_canvas(offset_slide, tmp_path):
    mask = np.zeros((160, 160), np.uint8)
    mask[50:, 40:] = 1
    Image.fromarray(mask).save(tmp_path / "m.png")
    area = read_mask(tmp_path / "m.png", offset_slide, Conventions(["A", "B"]), False, [])
    assert area.read(1, Window(31, 7, 2, 2)).tolist() == [[0, 0], [0, 1]]


def test_ndpa_counts_nanometres_from_the_centre_of_the_glass(tmp_path):
    slide = Slide.open(scanners.write_svs(tmp_path / "a.svs", noise((200, 100))))
    slide.reader.properties |= {
        "hamamatsu.XOffsetFromSlideCentre": "12000000",
        "hamamatsu.YOffsetFromSlideCentre": "-96000",
        "openslide.mpp-y": "0.4",
    }
    text = ndpa("Tumor", square(11_990_000, -100_000, 8000))
    # The file's own resolution places them, even where the slide table overrides it.
    assert bounds_of(replace(slide, mpp=1), "a.ndpa", text) == ((80, 40, 96, 60), [])
