"""Which files of a folder are slides and masks, and that every other one is named."""

import csv
import json
import os
from itertools import count

import numpy as np
import openpyxl
import pytest
import scanners
import tifffile
from helpers import feature, geojson, noise, pyramid
from PIL import Image
from shapely import Point, box

import fewslide
from fewslide.loading.study import load_study
from fewslide.slides.grid import Window
from fewslide.study.sorting import slides_and_masks
from fewslide.tasks.segmentation.labels import read_labels

SIZE = 96, 64
LEFT, RIGHT = np.zeros((2, 64, 96), np.uint8)
LEFT[:, :32] = RIGHT[:, 80:] = 1
"""They mark 2048 and 1024 of 6144 pixels."""
_seeds = count()


def write(folder, files):
    """A name without pixels becomes a slide."""
    for name, pixels in (files if isinstance(files, dict) else dict.fromkeys(files)).items():
        path = folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if isinstance(pixels, str):
            path.write_text(pixels)
        elif pixels is None and path.suffix in (".tif", ".qptiff"):
            pyramid(path, noise(SIZE, next(_seeds)))
        elif path.suffix == ".tif":
            tifffile.imwrite(path, pixels)
        else:
            Image.fromarray(noise(SIZE, next(_seeds)) if pixels is None else pixels).save(path)


def drafted(folder):
    """The study that init writes, its rows as text, and its notes."""
    draft = fewslide.init(folder, slide_mpp=1)
    rows = list(csv.DictReader((folder / "slides.csv").read_text("utf-8-sig").splitlines()))
    return load_study(draft.study), rows, "\n".join(draft.notes)


def areas(study):
    """The labelled pixels of each class."""
    labels = [read_labels(row, study.settings, []) for row in study.rows if row.annotations]
    values = [each.area.read(1, Window(0, 0, *SIZE)) for each in labels]
    return {name: int((np.array(values) == index).sum()) for index, name in enumerate(study.settings.classes)}


@pytest.mark.parametrize(
    ("slide", "mask"),
    [
        ("{}.tif", "{}_mask.png"),
        ("{}.tif", "masks/{}_mask.png"),
        ("{}.png", "mask_{}.png"),
        ("{}.tif", "{}.png"),
        ("{}.tif", "{}Mask.bmp"),
        ("{}.tif", "{}_binary.png"),
        ("img_{}.png", "gt_{}.png"),
        ("{}/image.png", "{}/mask.png"),
        ("train_images/{}.jpg", "train_masks/{}.png"),
        ("imagesTr/{}_0000.png", "labelsTr/{}.png"),
        ("JPEGImages/{}.jpg", "SegmentationClass/{}.png"),
        ("labels/{}_mask.tif", "truth/{}_mask.png"),
        ("{}.tif", "{}.mask.ome.tif"),
    ],
)
def test_masks_as_people_lay_them_out(tmp_path, slide, mask):
    for name in ("one", "two"):
        write(tmp_path, {slide.format(name): None, mask.format(name): LEFT * 255})
    study, rows, _ = drafted(tmp_path)
    expected = [(slide.format(name), mask.format(name), "") for name in ("one", "two")]
    assert [(row["slide"], row["annotations"], row["site"]) for row in rows] == expected
    assert areas(study) == {"Background": 8192, "Foreground": 4096}


@pytest.mark.parametrize(
    "pattern",
    [
        "masks/{class}/NAME.png",
        "{class}_masks/NAME.png",
        "masks/NAME_{class}.png",
        "NAME-{class}-mask.png",
        "masks/{class}_NAME.png",
        "masks/NAME/{class}.png",
    ],
)
def test_a_mask_for_each_class(tmp_path, pattern):
    write(tmp_path, ["images/a.tif", "images/a_2.tif"])
    for name, label, pixels in (("a", "Tumor", LEFT), ("a", "Stroma", RIGHT), ("a_2", "Tumor", LEFT)):
        write(tmp_path, {pattern.replace("NAME", name).replace("{class}", label): pixels * 255})
    study, rows, _ = drafted(tmp_path)
    assert [row["annotations"] for row in rows] == [pattern.replace("NAME", name) for name in ("a", "a_2")]
    assert areas(study) == {"Tumor": 4096, "Stroma": 1024}


@pytest.mark.parametrize(("slides", "masks"), [(("North", "South"),) * 2, (("", ""), ("batch 1", "batch 2"))])
def test_folders_of_sites_and_batches_are_no_classes(tmp_path, slides, masks):
    for name, own, other in zip("ab", slides, masks, strict=True):
        write(tmp_path, {f"images/{own}/{name}.tif": None, f"masks/{other}/{name}.png": LEFT * 255})
    assert areas(drafted(tmp_path)[0]) == {"Background": 8192, "Foreground": 4096}


def smoothed(pixels):
    return np.asarray(Image.fromarray(pixels[::4, ::4]).resize(SIZE, Image.Resampling.BILINEAR))


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({"a.png": LEFT, "b.png": RIGHT * 255}, {"class 0": 9216, "class 1": 3072}),
        ({"a.png": LEFT + RIGHT * 255}, {"class 0": 3072, "class 1": 2048}),
        ({"a.png": smoothed(LEFT * 255)}, {"Background": 4096, "Foreground": 2048}),
        ({"a.jpg": LEFT * 255}, {"Background": 4096, "Foreground": 2048}),
        ({"a.tif": LEFT.astype(np.int32), "b.tif": RIGHT > 0}, {"class 0": 9216, "class 1": 3072}),
        ({"a.png": LEFT * 128 + RIGHT * 255}, {"class 0": 3072, "class 128": 2048, "class 255": 1024}),
        ({"a.png": LEFT * 255, "classes.txt": "Tumor\n"}, {"Background": 4096, "Tumor": 2048}),
        ({"a.png": LEFT * 255, "classes.txt": "Other\nTumor"}, {"Other": 4096, "Tumor": 2048}),
        (
            {"a.png": np.dstack([LEFT, RIGHT, 0 * LEFT]) * 255, "../labelmap.txt": "#\nTumor:255,0,0::"},
            {"Tumor": 2048, "colour 000000": 3072, "colour 00ff00": 1024},
        ),
    ],
)
def test_the_values_of_masks_get_their_classes(tmp_path, files, expected):
    write(tmp_path, ["images/a.tif", "images/b.tif"])
    write(tmp_path / "masks", files)
    assert areas(drafted(tmp_path)[0]) == expected


@pytest.mark.parametrize(
    "labels", [{"background": 0, "gland": 1, "ignore": 2}, {"0": "background", "1": "gland", "2": "ignore"}]
)
def test_nnunets_layout_gives_the_split_and_the_names(tmp_path, labels):
    for part, pixels in (("Tr", LEFT + 2 * RIGHT), ("Ts", RIGHT)):
        write(tmp_path, {f"images{part}/case_1_0000.png": None, f"labels{part}/case_1.png": pixels})
    write(tmp_path, {"dataset.json": json.dumps({"labels": labels})})
    study, rows, _ = drafted(tmp_path)
    assert [(row["annotations"], row["site"], row["split"]) for row in rows] == [
        ("labelsTr/case_1.png", "", "train"),
        ("labelsTs/case_1.png", "", "test"),
    ]
    assert areas(study) == {"background": 8192, "gland": 3072}


def test_vocs_masks_of_classes_come_first(tmp_path):
    files = {"JPEGImages/a.jpg": None, "Annotations/a.xml": "<annotation/>"}
    write(tmp_path, files | {"SegmentationClass/a.png": LEFT, "SegmentationObject/a.png": RIGHT})
    study, _, notes = drafted(tmp_path)
    assert areas(study) == {"class 0": 4096, "class 1": 2048}
    assert "Annotations/a.xml" in notes and "SegmentationObject/a.png" in notes


def test_slides_that_are_named_like_masks_or_previews_are_kept(tmp_path):
    sparse = np.full((64, 96, 3), 255, np.uint8)
    sparse[:16, :16] = noise((16, 16))
    slides = [
        "North/a.png",
        "a.png",
        "a.tif",
        "a_2.png",
        "a_mask.tif",
        "b.qptiff",
        "macro.png",
        "labels/c.png",
    ]
    write(tmp_path / "in", slides[:-2])
    write(tmp_path, {"macro.png": None, "labels/c.png": sparse})
    found, masks = slides_and_masks(tmp_path, notes := [])
    assert sorted(path.relative_to(tmp_path).as_posix().removeprefix("in/") for path in found) == sorted(
        slides
    )
    assert not masks and not notes


def test_all_that_is_not_used_is_named(tmp_path):
    unread = ["c.isyntax", "d.kfb", "e.nd2", "f.ome.zarr", "gone.svs"]
    by_both = ["a_macro.jpg", "a_label.tif", "a.tif_mask.png", "a.overlay.jpg", "thumbnails/a.png", "a.jpg"]
    write(tmp_path, ["a.tif", "b.tif", *by_both])
    Image.open(tmp_path / "a.tif").resize((48, 32)).save(tmp_path / "a.jpg")
    packed = ["scans.zip", "a.npy", "a.nii.gz", "a.geojson.gz", "g.svs.part", "b.isyntax"]
    by_init = ["a.qpdata", "a.csv", "z.geojson", "b.geojson"]
    write(tmp_path, dict.fromkeys([*unread[:3], "f.ome.zarr/0/0", *packed, *by_init[:3], "costs.csv"], "x"))
    for name in ("gone.svs", "SiteB", "b.geojson"):
        (tmp_path / name).symlink_to(tmp_path / "unmounted")
    scanners.write_dicom(tmp_path / "h.dcm", noise((192, 128)), (1,)).rename(tmp_path / "IM0001")

    slides, masks = slides_and_masks(tmp_path, notes := [])
    assert [path.name for path in slides] == ["a.tif", "b.tif", *unread] and not masks
    study, _, init_notes = drafted(tmp_path)
    assert [row.name for row in study.rows] == ["a.tif", "b.tif"]
    for name in (*unread, *by_both, *packed, "SiteB", "IM0001"):
        assert name in " ".join(notes) and name in init_notes
    assert all(name in init_notes for name in by_init) and "costs.csv" not in init_notes
    assert "does not read .kfb files: export it" in init_notes


def test_a_folder_that_cannot_be_listed_is_named(tmp_path, monkeypatch):
    write(tmp_path, ["a.png", "locked/b.png"])
    scandir = os.scandir

    def refusing(path):
        if str(path).endswith("locked"):
            raise PermissionError(13, "Permission denied", path)
        return scandir(path)

    monkeypatch.setattr(os, "scandir", refusing)
    assert slides_and_masks(tmp_path, notes := []) == ([tmp_path / "a.png"], [])
    assert notes == ["locked is left out: the folder cannot be listed (Permission denied)."]


def test_many_unused_files_are_named_in_a_table(tmp_path):
    names = [f"{number:03}.kfb" for number in range(200)]
    write(tmp_path, {"a.tif": None, "unused-files.csv": "mine", **dict.fromkeys(names, "")})
    notes = drafted(tmp_path)[2]
    assert "and 197 more" in notes and "unused-files-2.csv names all 200" in notes
    listed = csv.DictReader((tmp_path / "unused-files-2.csv").read_text("utf-8-sig").splitlines())
    assert [row["file"] for row in listed] == names


def test_a_workbook_of_slides_is_pointed_out_and_kept(tmp_path):
    write(tmp_path, ["a.tif"])
    book = openpyxl.Workbook()
    for row in (["slide", "case"], ["a.tif", 1]):
        book.active.append(row)
    book.save(tmp_path / "slides.xlsx")
    before = (tmp_path / "slides.xlsx").read_bytes()
    assert 'slides = "slides.xlsx"' in drafted(tmp_path)[2]
    assert (tmp_path / "slides.xlsx").read_bytes() == before


@pytest.mark.parametrize("region", ["ROI", "Region 2", None])
def test_names_with_a_role_are_no_classes(tmp_path, region):
    write(tmp_path, ["a.tif"])
    shapes = [feature(Point(20, 20).buffer(15), "Tumor"), feature(box(0, 0, 64, 64), region)]
    geojson(tmp_path / "a.geojson", [*shapes, feature(box(70, 0, 90, 9), "Artefact*")])
    settings = drafted(tmp_path)[0].settings
    assert (settings.task, settings.classes, settings.fill_class) == ("segment", ["Tumor", "Other"], "Other")


def test_yolos_names_come_from_the_folder_above(tmp_path):
    files = {"images/a.png": None, "labels/a.txt": "2 .5 .5 .1 .1\n1 .5 .5 .9 .9"}
    write(tmp_path, files | {"data.yaml": "names: [Mitosis, ROI, Lymphocyte]"})
    assert drafted(tmp_path)[0].settings.classes == ["Mitosis", "Lymphocyte"]
