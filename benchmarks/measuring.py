"""The time and memory of `measure`, on many whole slides and on a million objects.

One generated slide of 20 x 15 mm and its predictions stand for all. They are read from the page cache.
"""

import argparse
import os
import resource
import shutil
from pathlib import Path

import cv2
import imagecodecs
import numpy as np
import shapely
import tifffile
from measure import run_command

from fewslide.annotations.geojson_writer import feature, write_geojson
from fewslide.annotations.labels import Boxes, Labels
from fewslide.files import OutputFolder, write_csv
from fewslide.models.bundle import ModelConfig
from fewslide.models.colours import class_colours
from fewslide.outputs.prediction_folder import PredictionFolder
from fewslide.slides.rasters import Area, Layers
from fewslide.slides.slide import Slide
from fewslide.tasks import TASKS

SIZE, MPP, SHRINK, TILE = (40_000, 30_000), 0.5, 8, 1024
RNG = np.random.default_rng(0)


def write_slide(path):
    """Write a slide whose level 0 is blank, and return its tissue: 130 mm² in the coarser level."""
    tissue = np.zeros((SIZE[1] // SHRINK, SIZE[0] // SHRINK), np.uint8)
    cv2.ellipse(tissue, (2500, 1875), (2000, 1300), 15, 0, 360, 1, cv2.FILLED)
    blank = imagecodecs.zstd_encode(np.full((TILE, TILE, 3), 243, np.uint8))
    tiles = iter([blank] * (-(-SIZE[0] // TILE) * -(-SIZE[1] // TILE)))
    shared = {"tile": (TILE, TILE), "compression": "zstd", "photometric": "rgb"}
    resolution = {"resolution": (1e4 / MPP,) * 2, "resolutionunit": "CENTIMETER"}
    with tifffile.TiffWriter(path) as writer:
        writer.write(tiles, shape=(*SIZE[::-1], 3), dtype=np.uint8, subifds=1, **resolution, **shared)
        writer.write(np.array([[243] * 3, [190, 100, 170]], np.uint8)[tissue], subfiletype=1, **shared)
    return tissue.view(bool)


def nests(tissue):
    smooth = cv2.resize(RNG.normal(size=(90, 120)), tissue.shape[::-1], interpolation=cv2.INTER_CUBIC)
    return Labels(Layers(((Area(tissue & (smooth > 0.2), SHRINK), 0), (Area(tissue, SHRINK), 1))))


def scattered(tissue, count, side):
    places = np.argwhere(tissue)
    xy = (places[RNG.integers(len(places), size=count), ::-1] + RNG.random((count, 2))) * SHRINK
    boxes = Boxes(np.hstack([xy - side / 2, xy + side / 2]), RNG.integers(2, size=count), np.ones(count))
    return Labels(Area(tissue, SHRINK), boxes)


def write_predictions(out, slides, task, classes, labels):
    """Write one prediction with `predict`'s writers, and enter it for each slide."""
    outputs, view, template, scratch = TASKS[task].outputs, slides[0].at(2), out / "template", out / "scratch"
    config = ModelConfig.model_construct(
        classes=classes, colours=class_colours(len(classes)), architecture="light", mpp=2
    )
    for path in (template, scratch):
        path.mkdir(parents=True)
    outputs.write_files(labels, view, config, template / "a")
    write_geojson(template / "a.geojson", outputs.features(labels, view, config))
    shared = {"slide mpp": MPP, "unreadable regions": 0}
    rows = [shared | row for row in outputs.summary_rows(labels, view, config)]
    with OutputFolder(out) as folder:
        results = PredictionFolder(folder, {"model": out.name})
        for slide in slides:
            stem = results.claim(slide)
            for file in template.iterdir():
                os.link(file, scratch / (stem + file.name[1:]))
            results.add(stem, scratch, rows)


def generate(out, count):
    out.mkdir(parents=True)
    tissue, slides = write_slide(out / "template.tif"), []
    for index in range(count):
        path = Path(shutil.copy(out / "template.tif", out / f"{index}.tif"))
        with path.open("ab") as file:
            file.write(b"%d" % index)  # Copies of one file would be taken for one slide.
        slides.append(Slide.open(path))
    bed = shapely.Point(20_000, 15_000).buffer(9000)
    write_geojson(out / "bed.geojson", [feature(bed, "Tumor bed", (0, 0, 0), "annotation", {})])
    rows = [
        {
            "slide": slide.path.name,
            "case": index // 2,
            "site": f"Site {index // 2 % 4}",
            "regions": "bed.geojson",
        }
        for index, slide in enumerate(slides)
    ]
    for name, table in (("many", rows), ("one", rows[:1])):
        write_csv(out / f"{name}.csv", table)
        (out / f"{name}.toml").write_text(f'slides = "{name}.csv"\n')
    write_predictions(out / "tissue", slides, "segment", ["Tumor", "Stroma"], nests(tissue))
    write_predictions(
        out / "glomeruli", slides, "detect", ["normal", "sclerosed"], scattered(tissue, 100, 400)
    )
    write_predictions(
        out / "cells", slides[:1], "detect", ["lymphocyte", "other"], scattered(tissue, 10**6, 16)
    )


def cpu_seconds():
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, required=True, help="The inputs are kept there for the next run.")
    parser.add_argument("--slides", type=int, default=1000)
    options = parser.parse_args()
    out = options.out
    if not out.exists():
        generate(out, options.slides)
    many, one = out / "many.toml", out / "one.toml"
    for title, words in {
        "Areas of whole slides": [many, out / "tissue"],
        "Areas within a drawn region": [many, out / "tissue", "--within", "Tumor bed"],
        "100 objects a slide": [many, out / "glomeruli"],
        "100 objects a slide, within a class": [many, out / "tissue", out / "glomeruli", "--within", "Tumor"],
        "A million objects, and a hot spot": [one, out / "cells", "--hot-spot", "lymphocyte"],
    }.items():
        before = cpu_seconds()
        cost = run_command("measure", *words, "--out", out / "results", OMP_NUM_THREADS="1")
        print(f"{title}: {cpu_seconds() - before:.1f} s of CPU; {cost}", flush=True)
