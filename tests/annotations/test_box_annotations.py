import json

import numpy as np
import pytest
import shapely
from drawings import BOX_FILES, VOC, coco
from helpers import feature, geojson, noise, read_one
from shapely import box

from fewslide import InputError
from fewslide.slides.grid import Window


def labelled(labels, x, y):
    return labels.area.read(1, Window(x, y, 1, 1))[0, 0] == 0


@pytest.mark.parametrize("name", ["text-ids.json", "a.geojson", "point.geojson"])
def test_text_ids_a_circle_and_a_point_give_the_same_box(tmp_path, name):
    (tmp_path / name).write_text(BOX_FILES[name])
    labels, _ = read_one(tmp_path, name, "detect", "point_size_um = 40")
    assert labels.boxes.xyxy == pytest.approx(np.array([[20, 10, 60, 50]]))
    assert labels.boxes.classes.tolist() == [1]


def test_coco_polygons_segment_a_whole_image_and_its_boxes_do_not(tmp_path):
    document = json.loads(BOX_FILES["a.json"])
    (tmp_path / "a.json").write_text(json.dumps(document))
    with pytest.raises(InputError, match="needs outlines"):
        read_one(tmp_path, "a.json")
    document["annotations"][0]["segmentation"] = [[10, 5, 30, 5, 10, 25]]
    (tmp_path / "a.json").write_text(json.dumps(document))
    area = read_one(tmp_path, "a.json", extra='fill_class = "Tumor"')[0].area
    assert area.read(1, Window(0, 0, 200, 100))[[15, 45, 99], [25, 55, 199]].tolist() == [1, 0, 0]


def test_yolo_numbers_mean_what_the_folders_class_list_says(tmp_path):
    (tmp_path / "a.txt").write_text(BOX_FILES["a.txt"])
    (tmp_path / "classes.txt").write_text("stroma\ntumor\n")
    assert read_one(tmp_path, "a.txt", "detect")[0].boxes.classes.tolist() == [0]
    (tmp_path / "classes.txt").write_text("\n")
    with pytest.raises(InputError, match=r"classes\.txt: the file is empty"):
        read_one(tmp_path, "a.txt", "detect")


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.txt", "2 0.5 0.5 0.1 0.1", "class 2"),
        ("a.txt", "0 50 50 10 10", "shares"),
        ("a.txt", "0 0,5 0,5 0,1 0,1", "decimal points"),
        ("a.xml", VOC.format(50), "not the shape"),
        ("a.xml", '<!DOCTYPE a [<!ENTITY e "x">]><annotation>&e;</annotation>', "XML entities"),
        ("a.json", coco([(7, [n, n, n + 4, n + 4]) for n in range(10, 16)]), "x1, y1, x2, y2"),
        ("a.json", coco([(7, [40, 30, 90, 45])]), "x1, y1, x2, y2"),
        ("a.json", BOX_FILES["a.json"].replace('"width": 100', '"width": null'), "only one of"),
        ("point.geojson", BOX_FILES["point.geojson"], "point_size_um"),
    ],
)
def test_doubtful_boxes_are_refused(tmp_path, name, text, message):
    (tmp_path / name).write_text(text)
    with pytest.raises(InputError, match=message):
        read_one(tmp_path, name, "detect")


def test_each_part_of_an_outline_is_an_object_unless_it_is_a_speck_or_ignored(tmp_path):
    parts = shapely.MultiPolygon(
        [box(0, 0, 30, 30), box(32, 0, 34, 2), box(50, 0, 70, 20), box(100, 0, 130, 30)]
    )
    geojson(tmp_path / "a.geojson", [feature(parts, "Tumor"), feature(box(90, 0, 200, 100), "Ignore*")])
    labels, notes = read_one(tmp_path, "a.geojson", "detect")
    assert labels.boxes.xyxy[:, 0].tolist() == [0, 50] and "specks" in notes[0]


def test_an_empty_yolo_file_is_a_negative_image(tmp_path):
    (tmp_path / "a.txt").write_text("")
    labels, _ = read_one(tmp_path, "a.txt", "detect")
    assert len(labels.boxes) == 0 and labelled(labels, 199, 99)


def test_negatives_are_the_region_or_else_the_sections_with_boxes(tmp_path):
    picture = np.full((400, 1200, 3), 245, np.uint8)
    picture[50:350, 50:450] = picture[50:350, 750:1150] = noise((400, 300))
    one = feature(box(100, 100, 130, 130), "Tumor")
    geojson(tmp_path / "a.geojson", [one])
    labels, _ = read_one(tmp_path, "a.geojson", "detect", picture=picture)
    assert [labelled(labels, x, 200) for x in (400, 800)] == [True, False]
    geojson(tmp_path / "a.geojson", [one, feature(box(700, 0, 900, 400), "Region*")])
    labels, _ = read_one(tmp_path, "a.geojson", "detect", picture=picture)
    assert [labelled(labels, x, 110) for x in (110, 400, 800, 1000)] == [True, False, True, False]


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("classes.txt", "\nTumor\nStroma\n", r"class 0, whose name is blank in classes\.txt"),
        ("data.yaml", "names:\n  0:\n  1: Tumor\n", r"class 0, whose name is blank in data\.yaml"),
        ("data.yaml", "", r"data\.yaml: the file is empty"),
    ],
)
def test_a_class_list_with_missing_names_is_refused(tmp_path, name, text, message):
    (tmp_path / "a.txt").write_text("0 0.2 0.2 0.1 0.1\n1 0.6 0.6 0.1 0.1\n")
    (tmp_path / name).write_text(text)
    with pytest.raises(InputError, match=message):
        read_one(tmp_path, "a.txt", "detect")


def test_an_alias_for_no_class_is_refused(tmp_path):
    (tmp_path / "a.txt").write_text("0 0.2 0.2 0.1 0.1\n")
    with pytest.raises(InputError, match="'' is not one of the classes"):
        read_one(tmp_path, "a.txt", "detect", '[aliases]\nTumour = ""')
