"""A model in memory gives what the command writes."""

import json
import shutil
import weakref
from pathlib import Path

import numpy as np
import pytest
import shapely
import tifffile
from helpers import noise, read_shapes
from PIL import Image

import fewslide
from fewslide import InputError
from fewslide.slides.slide import Slide

STORED = Path(__file__).parents[1] / "stored/0.2.0/run/model"


@pytest.fixture(scope="module")
def segmenter():
    return fewslide.load(STORED)


def commanded(model, picture, mpp, folder):
    Image.fromarray(picture).save(folder / "a.png")
    return fewslide.predict(model, folder / "a.png", folder / "out", slide_mpp=mpp)


def is_part_of(table, rows):
    return all(own.items() <= row.items() for own, row in zip(table, rows, strict=True))


@pytest.mark.parametrize(("mpp", "window"), [(1, None), (0.7, None), (0.5, 128), (1.3, 128)])
def test_a_segmenter_of_0_2_0_equals_the_command(tmp_path, mpp, window):
    model = shutil.copytree(STORED, tmp_path / "model")
    if window:
        config = json.loads((model / "model.json").read_text()) | {"window": window, "overlap": 32}
        (model / "model.json").write_text(json.dumps(config))
    picture = np.full((350, 900, 3), 243, np.uint8)
    picture[:, :384] = np.tile(Image.open(STORED.parents[1] / "3.png"), (4, 4, 1))[:350]
    result = fewslide.load(model).predict(picture, mpp=mpp)
    assert is_part_of(result.table, commanded(model, picture, mpp, tmp_path))
    assert np.array_equal(result.classes, tifffile.imread(tmp_path / "out/a.mask.ome.tif"))
    assert "flags" in result.table[0]
    tissue = result.classes != 255
    assert set(np.unique(result.classes)) == {0, 1, 255}
    assert np.allclose(result.probabilities.sum(axis=2), tissue, atol=1e-5)
    chosen = np.take_along_axis(result.probabilities[tissue], result.classes[tissue][:, None], axis=1)
    assert chosen.min() >= 0.5 - 1e-6


@pytest.mark.parametrize("factor", [1, 0.7])
def test_a_detector_equals_the_command(detector_run, kidney_study, tmp_path, factor):
    model = fewslide.load(detector_run.model)
    view = Slide.open(kidney_study.parent / "slides/test-1.tif").at(model.mpp * factor)
    picture = view.read(view.whole)
    result = model.predict(picture, mpp=view.mpp)
    assert is_part_of(result.table, commanded(detector_run.model, picture, view.mpp, tmp_path))
    shapes = read_shapes(tmp_path / "out/a.geojson")
    assert len(shapes) > 10 and "flags" in result.table[0]
    for (shape, written), found, outline in zip(shapes, result.objects, result.outlines, strict=True):
        assert found["class"] == written["classification"]["name"]
        assert found["confidence"] == written["measurements"]["confidence"]
        assert shapely.hausdorff_distance(shape, outline) < 0.5
    assert model.predict(np.full((64, 64, 3), 240, np.uint8), mpp=model.mpp).objects == []


def test_other_forms_of_a_picture_give_the_same_and_none_is_kept(segmenter):
    picture = noise((90, 70))
    expected = segmenter.predict(picture, mpp=1).classes
    rgba = np.dstack([picture, np.full((70, 90), 255, np.uint8)])
    for form in (Image.fromarray(picture), rgba, np.asfortranarray(picture)):
        assert np.array_equal(segmenter.predict(form, mpp=np.float32(1)).classes, expected)
    assert "grey" in segmenter.predict(picture[..., 0], mpp=1).notes[0]
    assert segmenter.predict(picture[:1, :1], mpp=1).classes.shape == (1, 1)
    own = picture.copy()[::-1].copy()
    segmenter.predict(own, mpp=1)
    reference = weakref.ref(own)
    del own
    assert reference() is None


@pytest.mark.parametrize(
    ("picture", "options", "message"),
    [
        (np.zeros((64, 64, 3)), {}, "holds float64"),
        (np.zeros((3, 64, 64), np.uint8), {}, "channels last"),
        (np.zeros((2, 64, 64, 3), np.uint8), {}, "one brightfield picture"),
        (np.zeros((0, 64, 3), np.uint8), {}, "shape"),
        (None, {}, "shape"),
        ([[1], [1, 2]], {}, "NumPy array"),
        ("a.png", {}, "is a path"),
        (noise((64, 64)), {"mpp": None}, "mpp is None"),
        (noise((64, 64)), {"mpp": float("nan")}, "mpp is nan"),
        (noise((64, 64)), {"mpp": 8}, "8 times coarser"),
        (noise((64, 64)), {"confidence": 0.5}, "detectors only"),
    ],
)
def test_a_bad_picture_is_refused_with_the_way_out(segmenter, picture, options, message):
    with pytest.raises(InputError, match=message):
        segmenter.predict(picture, **{"mpp": 1} | options)
