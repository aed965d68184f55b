"""`init`, from folders as labs keep them."""

import json
import shutil
from itertools import count

import numpy as np
import pytest
import scanners
from helpers import TINY, feature, geojson, noise, pyramid
from PIL import Image
from shapely import Point, box
from typer.testing import CliRunner

import fewslide
from fewslide import InputError
from fewslide.cli import app
from fewslide.cohort.cohort import Cohort
from fewslide.loading.study import load_study
from fewslide.slides.grid import Window

TUMOUR, STROMA = feature(Point(60, 60).buffer(50), "Tumor"), feature(Point(140, 60).buffer(25), "Stroma")
REGION = feature(box(0, 0, 200, 128), "Region*")
_seeds = count()


def made(path):
    path.parent.mkdir(parents=True, exist_ok=True)
    return path


def slide(path, mpp=0.5):
    picture = noise((200, 128), next(_seeds))
    if path.suffix == ".tif":
        pyramid(made(path), picture, mpp)
    else:
        Image.fromarray(picture).save(made(path))


def pairs(study):
    return {r.name: r.annotations and r.annotations.relative_to(study.folder).as_posix() for r in study.rows}


def test_a_labs_folder_trains_without_edits(tmp_path):
    for name in ("Köln Nord/1.tif", "東京/1.tif", "東京/標本 2.tif", "東京/test/3.tif", "=4.tif"):
        slide(tmp_path / "slides" / name if name != "=4.tif" else tmp_path / name)
    slide(tmp_path / "slides/東京/1_macro.jpg")
    geojson(made(tmp_path / "annotations/Köln Nord/1.geojson"), [TUMOUR, STROMA])
    geojson(tmp_path / "slides/東京/標本 2_annotations.geojson", [TUMOUR, feature(box(0, 0, 5, 5), "TUMOR")])
    geojson(tmp_path / "slides/東京/test/3.tif.geojson", [TUMOUR])
    geojson(tmp_path / "annotations/1.geojson", [STROMA])
    (tmp_path / "slides/東京/1.xml").write_text("<scanner/>")
    (tmp_path / "slides/broken.svs").write_text("junk")
    Image.new("L", (200, 128), 1).save(tmp_path / "slides/東京/1.tif_mask.png")
    shutil.copy(tmp_path / "slides/東京/1.tif", tmp_path / "slides/東京/copy.tif")

    result = CliRunner().invoke(app, ["init", str(tmp_path)])
    study = load_study(tmp_path)
    assert pairs(study) == {
        "./=4.tif": None,
        "slides/Köln Nord/1.tif": "annotations/Köln Nord/1.geojson",
        "slides/東京/1.tif": None,
        "slides/東京/test/3.tif": "slides/東京/test/3.tif.geojson",
        "slides/東京/標本 2.tif": "slides/東京/標本 2_annotations.geojson",
    }
    assert [(row.site, row.split) for row in study.rows][1:4] == [
        ("Köln Nord", "train"),
        ("東京", "train"),
        ("東京", "test"),
    ]
    for said in (
        "broken.svs is left out",
        "copy of",
        "1_macro.jpg",
        "annotations/1.geojson",
        "patients of 5",
    ):
        assert said in result.stdout
    trained = fewslide.train(tmp_path, tmp_path / "run", method="supervised", settings=TINY)
    assert trained.metrics["classes"] == ["Tumor", "Stroma"] and trained.metrics["test"]["cases"] == 1


@pytest.mark.parametrize(
    ("shapes", "expected"),
    [
        ([TUMOUR, STROMA], ("segment", ["Tumor", "Stroma"], None, 1)),
        ([TUMOUR, REGION], ("segment", ["Tumor", "Other"], "Other", 1)),
        ([feature(box(0, 0, 20, 20), 'a "b"\\\n𠀀')], ("detect", ['a "b"\\\n𠀀'], None, 0.5)),
        ([feature(Point(9, 9), "Mitosis")], ("detect", ["Mitosis"], None, 0.5)),
        ([feature(Point(99, 60).buffer(60), "Glomerulus")], ("detect", ["Glomerulus"], None, 1)),
    ],
)
def test_the_annotations_tell_the_settings(tmp_path, shapes, expected):
    slide(tmp_path / "a.tif")
    geojson(tmp_path / "a.geojson", shapes)
    study = load_study(fewslide.init(tmp_path).study)
    settings = study.settings
    assert (settings.task, settings.classes, settings.fill_class, settings.mpp) == expected
    assert len(Cohort.read(study).annotated) == 1


def test_masks_are_not_slides_and_barcodes_give_cases(tmp_path):
    names = ["TCGA-A7-A0D9-01Z-00-DX1", "TCGA-A7-A0D9-01Z-00-DX2", "TCGA-A8-A06N-01Z-00-DX1"]
    for name in names:
        slide(tmp_path / f"images/{name}.4f2a.png")
    mask = Image.fromarray((np.arange(100 * 64) % 3).astype(np.uint8).reshape(64, 100))
    mask.save(made(tmp_path / f"masks/{names[0]}.png"))
    mask.save(tmp_path / f"images/{names[2]}.4f2a-labels.tif")
    assert "3 slides state no plausible resolution" in str(fewslide.init(tmp_path))
    for name in ("slides.csv", "study.toml"):
        (tmp_path / name).unlink()
    study = load_study(fewslide.init(tmp_path, slide_mpp=2).study)
    assert [(row.case, row.site, row.slide.mpp, bool(row.annotations)) for row in study.rows] == [
        ("TCGA-A7-A0D9", "TSS-A7", 2, True),
        ("TCGA-A7-A0D9", "TSS-A7", 2, False),
        ("TCGA-A8-A06N", "TSS-A8", 2, True),
    ]
    assert (len(study.settings.classes), study.settings.mpp) == (3, 2)


def test_black_and_white_masks_give_two_classes(tmp_path):
    slide(tmp_path / "a.tif")
    Image.fromarray(np.uint8([[0, 255]]).repeat(50, 1).repeat(64, 0)).save(made(tmp_path / "masks/a.png"))
    study = load_study(fewslide.init(tmp_path).study)
    assert study.settings.classes == ["Background", "Foreground"]
    assert Cohort.read(study).annotated[0].labels.area.read(100, Window(0, 0, 2, 1)).tolist() == [[0, 1]]


def test_a_dicom_series_is_named_by_its_folder(tmp_path):
    for seed, name in enumerate(("a", "b")):
        scanners.write_dicom(made(tmp_path / f"{name}/1.2.826.dcm"), noise((192, 128), seed))
    geojson(made(tmp_path / "annotations/b.geojson"), [TUMOUR, STROMA])
    study = load_study(fewslide.init(tmp_path).study)
    assert pairs(study) == {"a/1.2.826.dcm": None, "b/1.2.826.dcm": "annotations/b.geojson"}
    assert {row.site for row in study.rows} == {"unknown"}


def test_one_coco_file_serves_its_images(tmp_path):
    for name in "abc":
        slide(tmp_path / f"{name}.jpg")
    images = [{"id": n, "file_name": f"{name}.jpg"} for n, name in enumerate("ab")]
    boxes = [{"image_id": 0, "category_id": 1, "bbox": [5, 5, 20, 20]}]
    document = {"images": images, "annotations": boxes, "categories": [{"id": 1, "name": "cell"}]}
    (tmp_path / "all.json").write_text(json.dumps(document))
    study = load_study(fewslide.init(tmp_path, slide_mpp=0.5).study)
    assert pairs(study) == {"a.jpg": "all.json", "b.jpg": "all.json", "c.jpg": None}
    assert (study.settings.task, study.settings.classes) == ("detect", ["cell"])


def test_predictions_are_neither_slides_nor_annotations(swarm_run, tumour_study, tmp_path):
    shutil.copy(tumour_study.parent / "slides/test-solid-2.tif", tmp_path / "a.tif")
    fewslide.predict(swarm_run.model, tmp_path, tmp_path / "predictions")
    assert pairs(load_study(fewslide.init(tmp_path).study)) == {"a.tif": None}


@pytest.mark.parametrize("name", ["slides.csv", "study.toml"])
def test_nothing_is_overwritten(tmp_path, name):
    slide(tmp_path / "a.tif")
    (tmp_path / name).write_text("mine")
    with pytest.raises(InputError, match="would be overwritten"):
        fewslide.init(tmp_path)
    assert (tmp_path / name).read_text() == "mine" and len(list(tmp_path.iterdir())) == 2


def image(number, uri, size=(200, 128), mpp=0.5, **metadata):
    stated = {
        "width": size[0],
        "height": size[1],
        "pixelCalibration": {"pixelWidth": {"value": mpp, "unit": "µm"}},
    }
    builder = {"builderType": "uri", "uri": uri, "metadata": stated}
    return {"serverBuilder": builder, "entryID": number, "imageName": f"Image {number}", "metadata": metadata}


def test_a_qupath_project_from_another_computer_gives_the_slides(tmp_path):
    project = tmp_path / "project"
    for name in ("scans/North 1/a.tif", "scans/South/a.tif", "project/moved/b.png", "project/unlisted.tif"):
        slide(tmp_path / name)
    images = [
        image(1, "file:/D:/lab/scans/North%201/a.tif", Patient="007"),
        image(2, "file:/D:/lab/scans/South/a.tif", mpp=0.25, Split="test"),
        image(3, "file:////server/share/b.png"),
        image(4, "file:/D:/lab/scans/gone.tif"),
        image(5, "file:/D:/lab/scans/South/a.tif", size=(20, 12)),
        image(6, "") | {"serverBuilder": {"builderType": "rotated"}},
    ]
    images[2]["serverBuilder"] |= {"builderType": "pyramidize", "builder": dict(images[2]["serverBuilder"])}
    document = {"uri": "file:/D:/lab/project/project.qpproj", "images": images}
    (project / "project.qpproj").write_text(json.dumps(document))
    geojson(made(project / "fewslide-annotations/a.tif.1.geojson"), [])
    geojson(project / "fewslide-annotations/a.tif.2.geojson", [TUMOUR, STROMA])
    draft = fewslide.init(project / "project.qpproj")
    study = load_study(draft.study)
    assert pairs(study) == {
        "../scans/North 1/a.tif": None,
        "../scans/South/a.tif": "fewslide-annotations/a.tif.2.geojson",
        "moved/b.png": None,
    }
    assert [row.slide.mpp for row in study.rows] == [0.5, 0.25, 0.5]
    assert (study.rows[0].case, study.rows[1].split) == ("007", "test")
    assert sum("left out" in note for note in draft.notes) == 3


def test_a_project_gets_the_scripts_and_keeps_an_edited_one(tmp_path):
    export, _ = fewslide.scripts(tmp_path)
    assert export.parent == tmp_path / "scripts" and "'fewslide-annotations'" in export.read_text()
    export.write_text("mine")
    assert CliRunner().invoke(app, ["scripts", str(tmp_path)]).exit_code == 2 and export.read_text() == "mine"


def test_a_real_cohort_gets_the_study_that_comes_with_it(real_data, tmp_path):
    for name in ("images", "labels"):
        (tmp_path / name).symlink_to(real_data / "cells" / name)
    found, given = (
        load_study(fewslide.init(tmp_path, slide_mpp=0.5).study),
        load_study(real_data / "cells/study-all.toml"),
    )
    assert pairs(found) == pairs(given) and found.settings == given.settings.model_copy(
        update={"slides": "slides.csv"}
    )
    assert {(r.name, r.case, r.site) for r in found.rows} == {(r.name, r.case, r.site) for r in given.rows}
