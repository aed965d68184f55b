"""Doubtful slides get their reasons, and sound ones get none."""

import json
import shutil
from pathlib import Path

import cv2
import numpy as np
import pytest
import torch
from helpers import config, feature, geojson, pyramid, read_rows, write_study
from PIL import Image
from shapely import box

import fewslide
from fewslide.annotations.labels import Boxes, Labels
from fewslide.flags.appearance import Appearance, appearance_of
from fewslide.flags.reasons import Flagger
from fewslide.models.provenance import Provenance
from fewslide.slides.grid import cover
from fewslide.slides.rasters import Filled
from fewslide.slides.slide import Slide
from fewslide.slides.tissue import find_tissue
from fewslide.study.sorting import slides_and_masks
from fewslide.tasks import TASKS

STORED = Path(__file__).parents[1] / "stored/0.2.0"


def scrap(picture):
    glass = np.full_like(picture, 243)
    glass[200:330, 280:410] = picture[200:330, 280:410]
    return glass


def scan_lines(picture):
    return picture // np.where(np.arange(len(picture)) % 16 < 3, 2, 1).astype(np.uint8)[:, None, None]


SPOILINGS = {
    "": lambda picture: picture,
    "out of focus": lambda picture: cv2.GaussianBlur(picture, (0, 0), 3),
    "faded": lambda picture: (255 * (picture / 255) ** 0.3).astype(np.uint8),
    "another stain": lambda picture: picture[..., [1, 0, 2]],
    "unlike all that the model learnt from": lambda picture: picture // 2,
    "little tissue": scrap,
}


@pytest.fixture(scope="module")
def picture(tumour_study):
    view = Slide.open(tumour_study.parent / "slides/test-solid-2.tif").at(1)
    return view.read(view.whole)


def test_each_spoiling_gets_its_reason_in_the_summary(swarm_run, picture, tmp_path):
    for number, spoil in enumerate(SPOILINGS.values()):
        Image.fromarray(spoil(picture)).save(tmp_path / f"{number}.png")
    fewslide.predict(swarm_run.model, tmp_path, tmp_path / "out", slide_mpp=1)
    rows = read_rows(tmp_path / "out/summary.csv")
    for reason, row in zip(SPOILINGS, rows, strict=True):
        assert reason in row["flags"].split("; "), row
    assert len(slides_and_masks(tmp_path, [])[0]) == len(SPOILINGS), "a confidence map is not a slide"


@pytest.mark.parametrize(
    ("spoil", "reason"),
    [
        (lambda picture: cv2.filter2D(picture, -1, np.eye(7) / 7), "out of focus"),
        (scan_lines, "unlike all that the model learnt from"),
    ],
)
def test_motion_and_scan_lines_are_told_apart(swarm_run, picture, spoil, reason, tmp_path):
    flagger = Flagger.of(swarm_run.model)
    slide = pyramid(tmp_path / "a.tif", spoil(picture))
    assert flagger.reasons_in_pixels(slide) - {"another stain"} == {reason}


def test_the_same_mean_hue_with_other_nuclei_is_another_stain(tmp_path):
    amounts = np.random.default_rng(0).random((224, 224, 1)) ** 2
    pink, purple = np.array([0.2, 1, 0.5]), np.array([0.8, 1, 0.4])

    def stained(name, dark, pale):
        density = (0.3 + amounts) * (amounts * dark + (1 - amounts) * pale)
        return pyramid(tmp_path / name, (255 * np.exp(-density)).astype(np.uint8))

    usual, other = stained("a.tif", purple, pink), stained("b.tif", pink, purple)
    appearance = appearance_of(usual.at(1), find_tissue(usual, False))
    ranges = {name: (value, value) for name, value in appearance._asdict().items()}
    assert Flagger(config(tissue=False), ranges, 1).reasons_in_pixels(other) == {"another stain"}
    means_only = {name: ranges[name] for name in ("magenta", "blueness", "other_hues")}
    assert not Flagger(config(tissue=False), means_only, 1).reasons_in_pixels(other)


def test_a_grey_picture_has_finite_measures(picture, tmp_path):
    slide = pyramid(tmp_path / "a.tif", picture[..., [1, 1, 1]])
    assert np.isfinite(appearance_of(slide.at(1), find_tissue(slide, False))).all()


def test_a_coarse_scan_is_not_called_out_of_focus(swarm_run, picture, tmp_path):
    slide = pyramid(tmp_path / "a.tif", cv2.resize(picture, None, fx=0.25, fy=0.25), 4, levels=1)
    assert Flagger.of(swarm_run.model).reasons_in_pixels(slide) == {"unlike all that the model learnt from"}


@pytest.mark.parametrize("size", [(8, 8), (300, 40)])
@pytest.mark.parametrize("value", [0, 255])
def test_a_blank_picture_has_little_tissue_even_if_all_counts_as_tissue(size, value, tmp_path):
    Image.new("RGB", size, (value,) * 3).save(tmp_path / "a.png")
    flagger = Flagger(config(tissue=False), {"depth": (0, 1)}, 1)
    assert flagger.reasons_in_pixels(Slide.open(tmp_path / "a.png", 1)) == {"little tissue"}


def test_a_model_carries_two_numbers_for_each_measure(swarm_run):
    ranges = json.loads((swarm_run.model / "model.json").read_text())["provenance"]["appearance"]
    assert set(ranges) == set(Appearance._fields) and all(low <= high for low, high in ranges.values())


def test_a_model_of_0_2_0_gives_the_flags_that_need_no_training(picture, tmp_path):
    for name in ("out of focus", "little tissue"):
        Image.fromarray(SPOILINGS[name](picture)).save(tmp_path / f"{name}.png")
    model = shutil.copytree(STORED / "run/model", tmp_path / "model")
    small, blurred = fewslide.predict(model, tmp_path, tmp_path / "out", slide_mpp=1)
    assert "little tissue" in small["flags"] and "out of focus" not in blurred["flags"]
    assert (tmp_path / "out/out of focus.confidence.png").exists()


def test_a_segmenters_confidence_is_its_probability_without_seams(picture, tmp_path):
    slide, task = pyramid(tmp_path / "a.tif", picture), TASKS["segment"]
    view, settings = slide.at(1), config(window=128, overlap=30)
    first = torch.where(torch.arange(view.size[0]) < 500, 0.6, 0.1).expand(view.size[1], -1)
    stitcher = task.stitching.stitcher(settings, slide, Filled((0, 0, view.size[0], 400)))
    for window in cover(view.size, 128, 30):
        if window.y < 390:  # The rest is skipped, as glass is.
            part = first[window.slices_in(view.whole)]
            stitcher.add(view, window, torch.stack([part, 1 - part]).numpy())
    predicted = stitcher.finish()
    percent = task.confidence.confidence_map(predicted, view, settings)
    assert percent.shape == (144, 176) and (percent[100:] == 255).all()
    assert (percent[:98, :125] == 60).all() and (percent[:98, 125:] == 90).all()
    reasons, share = Flagger(settings, {}, 1).flags(slide, predicted)
    assert reasons == ["mostly uncertain"] and share == pytest.approx(125 / 176)


@pytest.mark.parametrize(("scores", "share"), [([0.32] * 8 + [0.9] * 2 + [0.1] * 9, 0.8), ([0.32] * 9, None)])
def test_a_detector_is_uncertain_of_objects_just_above_its_threshold(scores, share, picture, tmp_path):
    slide, settings = pyramid(tmp_path / "a.tif", picture), config("detect", confidence=0.3)
    corners = np.array([[24.0 * index, 8, 24 * index + 16, 24] for index in range(len(scores))])
    predicted = Labels(
        Filled((0, 0, *slide.size)), Boxes(corners, np.zeros(len(scores), int), np.array(scores))
    )
    assert Flagger(settings, {}, 1).flags(slide, predicted) == (["mostly uncertain"] * bool(share), share)
    percent = TASKS["detect"].confidence.confidence_map(predicted, slide.at(1), settings)
    assert percent[3, :7].tolist() == [32, 32, 32, 32, 255, 255, 32]


def test_the_report_lists_its_flagged_test_slides(swarm_run, picture, tmp_path):
    geojson(tmp_path / "labels.geojson", [feature(box(250, 200, 450, 350), "Tumor")])
    for name in ("", "faded"):
        Image.fromarray(SPOILINGS[name](picture)).save(tmp_path / f"a{name}.png")
    rows = "".join(f"\n{name}.png,labels.geojson,<b>,1,test" for name in ("a", "afaded"))
    study = write_study(tmp_path, "slide,annotations,case,mpp,split" + rows)
    study.write_text(study.read_text().replace('"Stroma"', '"Stroma", "Necrosis", "Fat"'))
    result = fewslide.evaluate(swarm_run.model, study, tmp_path / "out")
    (flagged,) = (slide for slide in result.metrics["flagged"] if "faded" in slide["flags"])
    assert flagged["slide"] == "afaded.png" and 0 <= flagged["mean"] <= 1
    page = result.report.read_text()
    assert "<td>afaded.png</td><td>&lt;b&gt;</td><td>faded" in page and "of 2 test slides" in page


def test_a_continued_model_knows_the_appearance_of_both_sets_of_slides():
    earlier, later = (
        Provenance.model_construct(fingerprints=[], appearance={"depth": (0, 2)}),
        Provenance.model_construct(slide_keys=[], fingerprints=[], appearance={"depth": (1, 3)}),
    )
    assert later.after(earlier, []).appearance == {"depth": (0, 3)}
    assert later.after(None, []).appearance == {"depth": (1, 3)}
