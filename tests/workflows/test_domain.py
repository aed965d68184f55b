"""Slides on which a model's result would be wrong are refused, by every command alike."""

from pathlib import Path

import numpy as np
import pytest
from helpers import BRIEF, feature, geojson, noise, pyramid, without_plots, write_study
from PIL import Image
from shapely import box

import fewslide
from fewslide import InputError
from fewslide.slides.modality import modality_of

STORED = Path(__file__).parents[1] / "stored/0.2.0/run/model"
QUICK = BRIEF | {"mpp": 1.0, "method": "supervised"}


def colour(seed):
    return noise((128, 96), seed) // 2 + np.uint8([120, 50, 120])


def grey(seed):
    return colour(seed)[..., 1]


def dark(seed):
    return noise((128, 96), seed) // np.uint8([20, 8, 1])


def study_of(folder, annotated, other, row="labels.geojson,1,test"):
    """Two annotated slides of one kind, and c.png, whose cells are `row`."""
    for name, pixels in zip("abc", (annotated(0), annotated(1), other(2)), strict=True):
        Image.fromarray(pixels).save(folder / f"{name}.png")
    halves = [feature(box(0, 0, 64, 96), "Tumor"), feature(box(64, 0, 128, 96), "Stroma")]
    geojson(folder / "labels.geojson", halves)
    rows = f"a.png,labels.geojson,1\nb.png,labels.geojson,1\nc.png,{row}"
    return write_study(folder, "slide,annotations,mpp,split\n" + rows)


@pytest.fixture(scope="module")
@without_plots()
def model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("colour")
    return fewslide.train(study_of(folder, colour, colour), folder / "run", settings=QUICK).model


@pytest.mark.parametrize(
    ("kind", "mpp", "cause", "option"),
    [
        (colour, 4, "4 times coarser", "allow_coarse"),
        (grey, 1, "is grey", "allow_any_colours"),
        (dark, 1, "mostly dark, like fluorescence", "allow_any_colours"),
    ],
)
def test_what_predict_refuses_is_not_scored(model, tmp_path, kind, mpp, cause, option):
    study = study_of(tmp_path, colour, kind, f"labels.geojson,{mpp},test")
    for command in (
        lambda out: fewslide.predict(model, tmp_path / "c.png", out, slide_mpp=mpp),
        lambda out: fewslide.evaluate(model, study, out),
        lambda out: fewslide.explain(model, study, out),
        lambda out: fewslide.train(study, out, settings=QUICK),
    ):
        with pytest.raises(InputError, match=rf"c\.png .*{cause}"):
            command(tmp_path / "refused")
    (row,) = fewslide.predict(model, tmp_path / "c.png", tmp_path / "out", slide_mpp=mpp, **{option: True})
    assert cause in row["note"]
    assert cause in " ".join(
        fewslide.evaluate(model, study, tmp_path / "e", **{option: True}).metrics["notes"]
    )


@pytest.mark.parametrize("kind", [grey, dark])
@without_plots()
def test_a_model_takes_the_kind_of_picture_that_taught_it(tmp_path, kind):
    model = fewslide.train(study_of(tmp_path, kind, kind), tmp_path / "run", settings=QUICK).model
    (row,) = fewslide.predict(model, tmp_path / "c.png", tmp_path / "out", slide_mpp=1)
    assert row["note"] == ""
    with pytest.raises(InputError, match="is in colour"):
        fewslide.predict(model, pyramid(tmp_path / "d.tif", colour(3)).path, tmp_path / "out")
    (row,) = fewslide.predict(STORED, tmp_path / "c.png", tmp_path / "old", slide_mpp=1)
    assert "wrong unless the model learnt from such pictures" in row["note"]


@pytest.mark.parametrize("command", [fewslide.train, fewslide.check, fewslide.compare])
def test_fluorescence_gets_no_pseudo_labels_from_brightfield(tmp_path, command):
    with pytest.raises(InputError, match=r"row 4: c\.png is mostly dark"):
        command(study_of(tmp_path, colour, dark, ",1"), tmp_path / "out", settings=QUICK | {"method": "auto"})


def test_bare_glass_is_not_grey_and_its_row_says_why_it_is_empty(model, tmp_path):
    glass = pyramid(tmp_path / "glass.tif", np.full((96, 128, 3), 240, np.uint8))
    (row,) = fewslide.predict(model, glass.path, tmp_path / "out")
    assert row["tissue mm2"] == 0 and row["note"].startswith("No tissue was found")


def test_a_black_surround_is_no_fluorescence(tmp_path):
    picture = np.pad(colour(0), ((48, 48), (64, 64), (0, 0)), constant_values=5)
    assert modality_of(pyramid(tmp_path / "a.tif", picture)) != "dark"
