"""Slides and predictions whose every area and object is known, written by `predict`'s own writers."""

import shutil

import numpy as np
import shapely
from helpers import config, feature, geojson, noise, pyramid

from fewslide.annotations.convert import ShapeRaster
from fewslide.annotations.geojson_writer import write_geojson
from fewslide.annotations.labels import Boxes, Labels
from fewslide.files import OutputFolder
from fewslide.inference.unreadable import Unreadable
from fewslide.outputs.prediction_folder import PredictionFolder
from fewslide.slides.rasters import Filled
from fewslide.study.sorting import GEOJSON
from fewslide.tasks import TASKS


def stained(path, size, pieces=(), mpp=2.0):
    """A slide that is tissue in the rectangles, or everywhere."""
    picture = np.full((size[1], size[0], 3), 243, np.uint8)
    tissue = noise(size, sum(map(ord, str(path)))) // 4 + np.array([160, 70, 140], np.uint8)
    for left, top, right, bottom in pieces or [(0, 0, *size)]:
        picture[top:bottom, left:right] = tissue[top:bottom, left:right]
    path.parent.mkdir(exist_ok=True)
    return pyramid(path, picture, mpp)


def areas(*rectangles):
    """A segmenter's result from (class, left, top, right, bottom). Later ones lie on top."""
    return Labels(ShapeRaster([shapely.box(*each[1:]) for each in rectangles], [r[0] for r in rectangles]))


def objects(*marks, side=10):
    """A detector's result from (class, x, y), or (class, x, y, confidence)."""
    table = np.array([(*mark, 0.9)[:4] for mark in marks]).reshape(-1, 4)
    xyxy = np.hstack([table[:, 1:3] - side / 2, table[:, 1:3] + side / 2])
    return Labels(Filled((0, 0, 1e6, 1e6)), Boxes(xyxy, table[:, 0].astype(int), table[:, 3]))


def write_predictions(out, task, classes, results, flags=None, unreadable=()):
    """Fill a folder as `predict` would, from a result for each slide."""
    outputs, scratch = TASKS[task].outputs, out / "scratch"
    with OutputFolder(out) as folder:
        scratch.mkdir()
        ledger = PredictionFolder(folder, {"model": f"{task}-{'-'.join(classes)}"})
        for slide, labels in results.items():
            model, view, stem = config(task, classes, mpp=slide.mpp), slide.at(slide.mpp), ledger.claim(slide)
            lost = Unreadable(unreadable)
            labels = lost.taken_from(labels)
            outputs.write_files(
                Labels(lost.marked_in(labels.area), labels.boxes), view, model, scratch / stem
            )
            write_geojson(
                scratch / (stem + GEOJSON), [*outputs.features(labels, view, model), *lost.features()]
            )
            shared = {"slide": slide.path.name, "slide mpp": slide.mpp, "flags": (flags or {}).get(slide, "")}
            shared |= {"unreadable regions": len(lost.regions), "unreadable mm2": lost.mm2(slide.mpp)}
            ledger.add(stem, scratch, [shared | row for row in outputs.summary_rows(labels, view, model)])
        ledger.write_summary()
    shutil.rmtree(scratch)
    return out


def drawn(path, *shapes):
    """A QuPath file from (class, left, top, right, bottom) or (class, x, y)."""
    kinds = {2: shapely.Point, 4: shapely.box}
    return geojson(path, [feature(kinds[len(place)](*place), name) for name, *place in shapes]).name


def study_of(folder, table, settings=""):
    (folder / "slides.csv").write_text(table, encoding="utf-8")
    (folder / "study.toml").write_text(f'slides = "slides.csv"\n{settings}')
    return folder / "study.toml"
