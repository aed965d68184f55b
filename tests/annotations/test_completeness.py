"""Where unmarked tissue counts as background."""

import json

import numpy as np
import pytest
import shapely
from drawings import arcs, asap, imagescope, layer, region, square
from helpers import feature, geojson, noise, pyramid, read_one
from shapely import box

from fewslide import InputError
from fewslide.annotations.completeness import complete_for_outlines
from fewslide.annotations.conventions import Conventions
from fewslide.annotations.regions import Regions
from fewslide.slides.grid import Window
from fewslide.slides.rasters import UNLABELLED

SIDE = 800
FEW = [(100, 120), (650, 200), (400, 700)]
CORNER = [(x, y) for x in range(20, 300, 40) for y in range(20, 300, 40)]
ALL_OVER = [(x, y) for x in range(80, SIDE, 160) for y in range(80, SIDE, 160)]
TISSUE = noise((SIDE, SIDE))


def cells(places):
    return [feature(box(x, y, x + 10, y + 10), "Tumor") for x, y in places]


def read(folder, features, extra="", task="detect", picture=TISSUE):
    """The labelled area as pixels, and the notes as one text."""
    geojson(folder / "a.geojson", features)
    labels, notes = read_one(folder, "a.geojson", task, extra, picture)
    return labels and labels.area.read(1, Window(0, 0, *picture.shape[1::-1])), " ".join(notes)


def labelled(pixels):
    return int((pixels != UNLABELLED).sum())


@pytest.mark.parametrize("name", ["ROI", "roi_2", "ROI (3)", "Region of interest", "Tumour bed", "FOV 1"])
def test_a_regions_name_has_its_role_unless_the_study_lists_it(name):
    assert Conventions().is_region(name) and Conventions().value(name) is None
    for study in (Conventions(["A", name]), Conventions(["A", "B"], {name: "B"})):
        assert not study.is_region(name) and study.value(name) == 1


def test_tools_own_names_are_ignored_and_look_alikes_are_not():
    ignored = ["Ignore*", "Artefact*", "Ignore*: Fold", "__ignore__", "Exclude", "Excluded area 2"]
    assert {Conventions().value(name) for name in ignored} == {UNLABELLED}
    assert not any(map(Conventions().knows, ["Tumor", "Thyroid", "Regional node", "Tumor ROI", "Negative"]))


def test_a_few_examples_say_nothing_about_the_tissue_round_them(tmp_path):
    pixels, notes = read(tmp_path, cells(FEW))
    assert labelled(pixels) == 300 and "only part of the tissue" in notes
    pixels, notes = read(tmp_path, cells(FEW), "complete = true")
    assert labelled(pixels) > 0.98 * SIDE**2 and not notes


def test_marks_all_over_are_complete_unless_the_study_denies_it(tmp_path):
    pixels, notes = read(tmp_path, cells(ALL_OVER))
    assert labelled(pixels) > 0.98 * SIDE**2 and "taken as fully annotated" in notes
    assert labelled(read(tmp_path, cells(ALL_OVER), "complete = false")[0]) == 2500


@pytest.mark.parametrize("height", [300, SIDE])
def test_dense_marks_on_one_side_are_complete_only_among_themselves(tmp_path, height):
    pixels, _ = read(tmp_path, cells((x, y) for x in range(20, 300, 40) for y in range(20, height, 40)))
    assert labelled(pixels[25:265, 25:265]) == 240**2 and not labelled(pixels[:, 270:])


def test_a_core_with_sparse_objects_is_complete_and_its_unmarked_twin_is_not(tmp_path):
    picture = np.full((700, 2000, 3), 245, np.uint8)
    picture[50:250, 50:1950] = picture[450:650, 50:1950] = noise((1900, 200))
    pixels, _ = read(tmp_path, cells([(200, 100), (900, 200), (1050, 80), (1700, 150)]), picture=picture)
    assert labelled(pixels[60:240, 60:1940]) == 180 * 1880 and not labelled(pixels[300:])


@pytest.mark.parametrize(
    ("places", "extra", "share"),
    [
        (FEW, "", 1),
        (ALL_OVER, "", 1),
        (CORNER, "", 0.09),
        (CORNER, "complete = true", 1),
        (FEW, "complete = false", 0),
    ],
)
def test_a_field_with_yolo_labels_is_complete_unless_they_crowd_a_corner(tmp_path, places, extra, share):
    (tmp_path / "a.txt").write_text("".join(f"0 {x / SIDE} {y / SIDE} 0.0125 0.0125\n" for x, y in places))
    labels, _ = read_one(tmp_path, "a.txt", "detect", extra, TISSUE)
    assert labelled(labels.area.read(1, Window(0, 0, SIDE, SIDE))) / SIDE**2 == pytest.approx(share, abs=0.01)


FRAME = square(0, 0, 200)


@pytest.mark.parametrize(
    "frame",
    [
        [feature(shapely.Polygon(FRAME))],
        [feature(shapely.Polygon(FRAME), "ROI 1")],
        [feature(shapely.LineString(FRAME))],
        [feature(shapely.LineString(FRAME[:4]), "Region*")],
        [feature(shapely.LineString(FRAME[i : i + 2]), "Region*") for i in (2, 0, 3, 1)],
        [feature(shapely.Polygon(FRAME)), feature(box(500, 500, 700, 700))],
        [feature(shapely.Polygon(FRAME), "ROI"), feature(box(0, 0, 700, 700), "Tumor bed")],
        [feature(shapely.Polygon(FRAME)), feature(box(0, 0, SIDE, SIDE))],
    ],
)
@pytest.mark.parametrize("task", ["detect", "segment"])
def test_a_region_counts_however_it_was_drawn(tmp_path, frame, task):
    pixels, _ = read(tmp_path, cells([(20, 20), (50, 20)]) + frame, 'fill_class = "Stroma"', task)
    assert labelled(pixels) == labelled(pixels[:200, :200]) == 200**2


def test_a_region_without_an_area_is_refused(tmp_path):
    with pytest.raises(InputError, match="regions is a point or an open line"):
        read(tmp_path, [*cells(FEW), feature(shapely.LineString(FRAME[:2]), "ROI")])


def test_a_tumour_bed_is_complete_only_if_its_marks_cover_it(tmp_path):
    bed = feature(box(0, 0, 700, 700), "Tumor bed")
    assert labelled(read(tmp_path, [bed, *cells(FEW[:2])])[0]) == 200
    assert labelled(read(tmp_path, [bed, *cells(ALL_OVER)])[0]) == 700**2 + 900
    assert labelled(read(tmp_path, [bed, *cells(FEW[:2])], '[aliases]\n"Tumor bed" = "Region*"')[0]) == 700**2
    assert read(tmp_path, [bed])[0] is None


def test_complete_outlines_leave_the_rest_of_their_tissue_to_the_fill_class(tmp_path):
    shapes = [feature(box(0, 0, 100, 100), "Tumor"), feature(box(200, 0, 300, 100), "Exclude")]
    for stated, rest in (("", UNLABELLED), ("complete = true", 1)):
        pixels, _ = read(tmp_path, shapes, f'fill_class = "Stroma"\n{stated}', "segment")
        assert pixels[50, [50, 250, 500]].tolist() == [0, UNLABELLED, rest]


@pytest.mark.parametrize("task", ["detect", "segment"])
def test_a_suggested_region_counts_once_it_is_marked_or_called_empty(tmp_path, task):
    def suggested(left, name="Region*"):
        return feature(box(left, 0, left + 100, 100), name, measurements={"fewslide suggestion": 1})

    shapes = [suggested(0), suggested(100), suggested(300, "Empty*"), *cells([(92, 50)])]
    pixels, notes = read(tmp_path, shapes, 'fill_class = "Stroma"', task)
    assert (pixels[20, [50, 150, 350]] != UNLABELLED).tolist() == [True, False, True]
    assert "1 shape was not used, like all that are suggested regions" in notes
    assert read(tmp_path, [suggested(0)], 'fill_class = "Stroma"', task)[0] is None


@pytest.mark.parametrize(
    "text",
    [
        asap(("ROI", FRAME), ("Tumor", [(20, 20)], "Dot"), ("Exclusion", square(100, 100, 50))),
        imagescope(
            layer("Tumor", region([(20, 20)], 5)),
            layer("ROI", region(FRAME, 1)),
            layer("Exclude", region(square(100, 100, 50), negative=1)),
        ),
        imagescope(
            layer("Tumor", region([(20, 20)], 5)),
            layer("", region(FRAME, 1), region(square(100, 100, 50), negative=1)),
        ),
    ],
)
def test_each_tools_exclusion_is_cut_from_its_region(tmp_path, text):
    (tmp_path / "a.xml").write_text(text)
    labels, _ = read_one(tmp_path, "a.xml", "detect", "point_size_um = 10", TISSUE)
    assert len(labels.boxes) == 1 and labelled(labels.area.read(1, Window(0, 0, SIDE, SIDE))) == 200**2 - 2500


def test_what_an_open_stroke_bends_round_is_not_filled(tmp_path):
    shapes = [feature(shapely.LineString(xy), "Tumor") for xy in arcs(4)[:3]]
    pixels, _ = read(
        tmp_path,
        [*shapes, feature(box(0, 0, 200, 200), "ROI"), feature(box(150, 150, 160, 160), "Tumor")],
        'fill_class = "Stroma"',
        "segment",
    )
    assert pixels[50, [50, 150]].tolist() == [UNLABELLED, 1]


def test_a_region_limits_a_format_that_promises_the_whole_image(tmp_path):
    categories = [{"id": 1, "name": "Tumor"}, {"id": 2, "name": "ROI"}]
    items = [{"image_id": 1, "category_id": i, "bbox": [0, 0, 30 * i, 30 * i]} for i in (1, 2)]
    document = {"images": [{"id": 1, "file_name": "a.png"}], "categories": categories, "annotations": items}
    (tmp_path / "a.json").write_text(json.dumps(document))
    labels, _ = read_one(tmp_path, "a.json", "detect")
    assert len(labels.boxes) == 1 and labelled(labels.area.read(1, Window(0, 0, 200, 100))) == 3600


@pytest.mark.parametrize(("task", "background"), [("detect", 0), ("segment", 1)])
def test_a_shape_whose_class_was_forgotten_is_no_background(tmp_path, task, background):
    shapes = [*cells([(20, 20)]), feature(box(0, 0, 200, 200), "ROI"), feature(box(100, 100, 130, 130))]
    copy = feature(box(20, 20, 30, 30))
    pixels, notes = read(tmp_path, [*shapes, copy], 'fill_class = "Stroma"', task)
    assert pixels[[25, 115, 60], [25, 115, 60]].tolist() == [0, UNLABELLED, background]
    assert labelled(pixels) == 200**2 - 30**2 and "2 shapes have no class" in notes


def test_a_point_without_a_class_is_no_background(tmp_path):
    shapes = [*cells([(20, 20)]), feature(box(0, 0, 200, 200), "ROI"), feature(shapely.Point(100, 100))]
    assert labelled(read(tmp_path, shapes, "point_size_um = 10")[0]) == 200**2 - 10**2


def test_an_outline_without_a_class_does_not_hide_the_empty_region_in_it(tmp_path):
    shapes = [feature(box(100, 100, 200, 200), "Empty*"), feature(box(0, 0, 700, 700))]
    assert labelled(read(tmp_path, shapes)[0]) == 100**2


def test_marks_on_one_half_leave_the_other_half_unlabelled(tmp_path):
    places = [(x, y) for x in range(30, 400, 115) for y in range(30, SIDE, 145)]
    pixels, notes = read(tmp_path, cells(places))
    assert labelled(pixels[:, :400]) and not labelled(pixels[:, 400:]) and "only part" in notes


def test_lumens_do_not_make_a_wide_piece_a_needle_core(tmp_path):
    rows, columns = np.mgrid[:1800, :1800]
    picture = noise((1800, 1800))
    picture[(rows % 600 // 100 % 5 > 0) & (columns % 600 // 100 % 5 > 0)] = 245
    assert labelled(read(tmp_path, cells([(50, 50), (1200, 600), (600, 1700)]), picture=picture)[0]) == 300


def test_a_few_cells_do_not_vouch_for_a_long_core(tmp_path):
    picture = np.full((300, 8000, 3), 245, np.uint8)
    picture[50:250, 50:7950] = noise((7900, 200))
    assert labelled(read(tmp_path, cells([(500, 100), (4000, 200), (7000, 150)]), picture=picture)[0]) == 300


@pytest.mark.parametrize(
    ("mpp", "outlines", "stated", "is_whole"),
    [
        (8, [(10, 10, 20), (50, 10, 20), (10, 50, 20)], None, False),
        (8, [(10, 10, 20), (50, 10, 20), (10, 50, 20)], True, True),
        (1, [(10, 10, 20), (50, 10, 20), (10, 50, 20)], None, True),
        (8, [(10, 10, 5), (50, 10, 5), (0, 0, 600)], None, True),
        (8, [(x, y, 20) for x, y in ALL_OVER], None, True),
    ],
)
def test_outlines_in_a_corner_do_not_fill_a_large_picture(tmp_path, mpp, outlines, stated, is_whole):
    xyxy = np.array([(x, y, x + side, y + side) for x, y, side in outlines], float)
    slide, no_regions = (
        pyramid(tmp_path / "a.tif", TISSUE, mpp),
        Regions(np.array([]), np.array([]), 0, np.array([])),
    )
    complete = complete_for_outlines(xyxy, no_regions, slide, True, stated)
    assert (shapely.area(complete.polygons.tolist()).sum(), complete.is_partial) == (
        SIDE**2 * is_whole,
        not is_whole,
    )
