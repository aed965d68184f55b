"""What CVAT, LabelMe and YOLO's many exporters write."""

import base64
import io
import json

import numpy as np
import pytest
from drawings import cvat, labelme, square
from helpers import read_one
from PIL import Image

from fewslide import InputError
from fewslide.annotations import reading
from fewslide.annotations.run_lengths import decompress
from fewslide.files import read_text
from fewslide.slides.grid import Window
from fewslide.slides.slide import Slide

BRUSHED = np.zeros((100, 200), bool)
BRUSHED[10:30, 40:70], BRUSHED[15:20, 50:55], BRUSHED[50:60, 90:100] = True, False, True


def read(folder, name, text, task="detect", **options):
    (folder / name).parent.mkdir(parents=True, exist_ok=True)
    (folder / name).write_text(text)
    return read_one(folder, name, task, "point_size_um = 20", **options)[0]


def pixels(labels):
    return labels.area.read(1, Window(0, 0, 200, 100))


def runs(mask):
    changes = np.flatnonzero(np.diff(mask.ravel(), prepend=False))
    return np.diff([0, *changes, mask.size]).tolist()


def png(mask):
    file = io.BytesIO()
    Image.fromarray(mask.astype(np.uint8)).save(file, "PNG")
    return base64.b64encode(file.getvalue()).decode()


def coco(*items, images=1):
    return json.dumps(
        {
            "images": [{"id": i, "file_name": f"{'a' * (i + 1)}.png"} for i in range(images)],
            "categories": [{"id": 1, "name": "Tumor"}],
            "annotations": [{"image_id": 0, "category_id": 1} | item for item in items],
        }
    )


CROWD = {
    "iscrowd": 1,
    "bbox": [40, 10, 60, 50],
    "segmentation": {"counts": runs(BRUSHED.T), "size": [100, 200]},
}
OWN_RUNS = ", ".join(map(str, runs(BRUSHED[10:60, 40:100])))
BRUSH_FILES = {
    "cvat.json": coco(CROWD | {"attributes": {"occluded": False}}),
    "all-crowds.json": coco(CROWD),
    "a.xml": cvat(f'<mask label="Tumor" rle="{OWN_RUNS}" left="40" top="10" width="60" height="50"/>'),
    "labelme.json": labelme(("Tumor", "mask", [(40, 10), (99, 59)]), mask=png(BRUSHED[10:60, 40:100])),
}


@pytest.mark.parametrize("name", BRUSH_FILES)
def test_a_brushed_mask_is_its_pixels_or_one_object(tmp_path, name):
    assert np.array_equal(pixels(read(tmp_path, name, BRUSH_FILES[name], "segment")) == 0, BRUSHED)
    assert read(tmp_path, name, BRUSH_FILES[name]).boxes.xyxy.tolist() == [[40, 10, 100, 60]]


def test_compressed_run_lengths():
    # 100 is 4 + 3 x 32, with the bit for "more" on the 4. The last two are 2 - 5 and 40 - 7.
    assert decompress("T357MQ1") == [100, 5, 7, 2, 40]


def test_crowds_and_difficult_objects_are_neither_objects_nor_background(tmp_path):
    edges = "<bndbox><xmin>40</xmin><ymin>10</ymin><xmax>70</xmax><ymax>30</ymax></bndbox>"
    edges += "<difficult>1</difficult>"
    files = {
        "a.json": coco(CROWD, {"bbox": [0, 0, 9, 9]}),
        "a.xml": f"<annotation><object><name>Tumor</name>{edges}</object></annotation>",
        "b.json": labelme(("__ignore__", "rectangle", [(40, 10), (70, 30)])),
    }
    for name, text in files.items():
        labels = read(tmp_path, name, text)
        assert len(labels.boxes) == (name == "a.json") and pixels(labels)[12, [45, 150]].tolist() == [255, 0]


UPRIGHT = "<bndbox><xmin>30</xmin><ymin>40</ymin><xmax>70</xmax><ymax>60</ymax></bndbox>"
TURNED = "<attributes><attribute><name>rotation</name><value>90.0</value></attribute></attributes>"
ONE_BOX = {
    "coco.json": coco({"bbox": [30, 40, 40, 20], "attributes": {"occluded": False, "rotation": 90}}),
    "voc.xml": f"<annotation><object><name>Tumor</name>{UPRIGHT}{TURNED}</object></annotation>",
    "box.xml": cvat('<tag label="x"/><box label="Tumor" xtl="30" ytl="40" xbr="70" ybr="60" rotation="90"/>'),
    "ellipse.xml": cvat('<ellipse label="Tumor" cx="50" cy="50" rx="20" ry="10" rotation="90"/>'),
    "group.xml": cvat(
        '<polygon label="Tumor" points="40,30;60,30;50,40" group_id="2"/>',
        '<polygon label="Tumor" points="40,70;60,70;50,60" group_id="2"/>',
    ),
    "rectangle.json": labelme(("Tumor", "rectangle", [(60, 70), (40, 30)])),
    "group.json": labelme(
        ("Tumor", "circle", [(50, 40), (56, 48)], 0), ("Tumor", None, square(45, 60, 10), 0)
    ),
    "outline.txt": "0 0.2 0.3 0.3 0.3 0.25 0.7",
    "certain.txt": "0 0.25 0.5 0.1 0.4 1.0",
}


@pytest.mark.parametrize("name", ONE_BOX)
def test_turned_and_grouped_shapes_give_the_same_box(tmp_path, name):
    assert read(tmp_path, name, ONE_BOX[name]).boxes.xyxy == pytest.approx(np.array([[40, 30, 60, 70]]))


def test_cvat_turns_a_box_clockwise(tmp_path):
    text = cvat('<box label="Tumor" xtl="10" ytl="45" xbr="90" ybr="55" rotation="45"/>')
    assert pixels(read(tmp_path, "a.xml", text, "segment"))[[70, 30], 70].tolist() == [0, 255]


def test_labelmes_background_is_a_hole(tmp_path):
    text = labelme(("Tumor", "polygon", square(0, 0, 50)), ("_background_", "polygon", square(9, 9, 10)))
    assert (pixels(read(tmp_path, "a.json", text, "segment")) == 0).sum() == 2400


def test_yolo_outlines_segment_and_confidences_need_checking(tmp_path):
    text = "1 0 0 0.5 0 0.5 0.5 0 0.5 0.87"
    with pytest.raises(InputError, match="a model's predictions"):
        read(tmp_path, "a.txt", text, "segment")
    assert (pixels(read(tmp_path, "a.txt", text, "segment", corrected="yes")) == 1).sum() == 5000


@pytest.mark.parametrize(
    ("labels", "listing", "text"),
    [
        ("labels", "classes.txt", "Stroma\r\nTumor\r\n"),
        ("labels", "images/classes.txt", "0 Stroma\n1 Tumor"),
        ("obj_train_data", "obj.names", "Stroma\nTumor"),
        ("train", "train/_darknet.labels", "Stroma\nTumor"),
        ("train/labels", "data.yaml", "nc: 2\nnames: ['Stroma', 'Tumor']"),
        ("labels/val", "kidney.yml", "names:\n  1: Tumor\n  0: Stroma  # first"),
        ("labels", "notes.json", '{"categories": [{"id": 1, "name": "Tumor"}, {"id": 0, "name": "Stroma"}]}'),
    ],
)
def test_the_list_of_names_is_found_where_each_exporter_puts_it(tmp_path, labels, listing, text):
    (tmp_path / listing).parent.mkdir(exist_ok=True)
    (tmp_path / listing).write_text(text)
    (tmp_path / "environment.yml").write_text("name: lab")
    assert read(tmp_path, f"{labels}/a.txt", "0 0.5 0.5 0.1 0.1").boxes.classes.tolist() == [1]


def test_lists_that_disagree_are_refused(tmp_path):
    (tmp_path / "classes.txt").write_text("Stroma\nTumor")
    (tmp_path / "data.yaml").write_text("names: [Tumor, Stroma]")
    with pytest.raises(InputError, match=r"classes\.txt and data\.yaml .* differently"):
        read(tmp_path, "labels/a.txt", "0 0.5 0.5 0.1 0.1")


def test_a_file_for_many_images_is_parsed_once_until_it_changes(tmp_path, monkeypatch):
    parsed, parse = [], read_text
    monkeypatch.setattr(
        "fewslide.annotations.json.read_text", lambda path: parsed.append(path) or parse(path)
    )
    read(tmp_path, "a.json", coco({"bbox": [0, 0, 9, 9]}, images=200))
    path, slide = tmp_path / "a.json", Slide.open(tmp_path / "a.png", 1)
    assert reading.listed_images(path)[:2] == ["a.png", "aa.png"]
    assert len(reading.read_drawing(path, slide, []).shapes) == len(parsed) == 1
    path.write_text(coco(images=200))
    assert not reading.read_drawing(path, slide, []).shapes
