"""The viewer's times in Chromium: on one whole slide, and on 1,000 slides of which one has 500,000 objects.

The first run generates the slides. The slide for the live model is a mosaic of --study's test regions.
"""

import argparse
import shutil
import subprocess
import time
import uuid
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import shapely
from measure import FEWSLIDE
from measuring import scattered, write_predictions, write_slide
from mosaic import write_mosaic
from playwright.sync_api import sync_playwright

from fewslide.annotations.marks import Mark
from fewslide.files import write_csv
from fewslide.slides.slide import Slide
from fewslide.study.marks import MarkStore

RNG = np.random.default_rng(0)
SIDE, CLASSES = 20_000, ["A", "B"]
_FETCH = """async (paths) => { const times = [];
  for (const path of paths) { const start = performance.now();
    await (await fetch(path)).blob(); times.push(performance.now() - start); }
  return times; }"""
_FIRST_PAINTED = """() => performance.getEntriesByType("resource")
  .find((entry) => entry.name.includes("/layers/live/") && entry.responseStatus === 200).responseEnd"""
_MOVE = """async ([x, y, zoom]) => { const { map } = await import(document.baseURI + "map.js");
  performance.setResourceTimingBufferSize(10_000); performance.clearResourceTimings();
  performance.clearMarks(); performance.mark("moved"); map.setView([y, x], zoom, { animate: false }); }"""


def generate(out, study, slides, objects):
    out.mkdir(parents=True)
    write_mosaic(out / "mosaic.svs", study, SIDE, 0.5, 100)
    tissue = write_slide(out / "0.tif")
    for index in range(1, slides):  # Copies of one file would be taken for one slide.
        (out / f"{index}.tif").write_bytes((out / "0.tif").read_bytes() + b"%d" % index)
    write_predictions(
        out / "cells", [Slide.open(out / "0.tif")], "detect", CLASSES, scattered(tissue, objects, 16)
    )
    for name, files in (("one", ["mosaic.svs"]), ("many", [f"{index}.tif" for index in range(slides)])):
        write_csv(out / f"{name}.csv", [{"slide": file} for file in files])
        (out / f"{name}.toml").write_text(
            f'slides = "{name}.csv"\ntask = "segment"\nmpp = 1.0\nclasses = {CLASSES}'
        )


def marked(page, name):
    """Wait for one of the page's performance marks, and return its latest time in seconds."""
    latest = "(name) => performance.getEntriesByName(name).at(-1)?.startTime"
    return page.wait_for_function(latest, arg=name, polling=50, timeout=120_000).json_value() / 1000


@contextmanager
def viewing(browser, *words):
    page, start = browser.new_page(viewport={"width": 1504, "height": 1046}), time.time()
    command = [*FEWSLIDE, "view", *map(str, words), "--port", "0", "--no-browser"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            page.goto(next(line for line in process.stdout if line.startswith("http")))
            origin = page.evaluate("performance.timeOrigin") / 1000
            print(
                f"  From the command to the first picture: {origin + marked(page, 'picture') - start:.2f} s"
            )
            yield page, page.evaluate("async () => (await fetch('overview')).json()")
        finally:
            page.close()
            process.terminate()


def report(title, milliseconds):
    median, high = np.percentile(milliseconds, [50, 95])
    print(f"  {title}: median {median:.0f} ms, 95% {high:.0f} ms, of {len(milliseconds)}", flush=True)


def time_tiles(page, title, path, side, levels):
    places = [
        (level, *RNG.integers(SIDE / 2**level // side + 1, size=2)) for level in levels for _ in range(15)
    ]
    report(title, page.evaluate(_FETCH, [f"{path}/{level + 4}/{x}/{y}" for level, x, y in set(places)]))


def settle(page):
    page.wait_for_timeout(400)
    page.wait_for_function("() => !document.querySelector('#layers .busy')", polling=50, timeout=120_000)
    marked(page, "drawn live")
    page.wait_for_timeout(400)


def time_painting(browser, out):
    for folder in ("one.marks", "one.cache"):
        shutil.rmtree(out / folder, ignore_errors=True)
    starts = RNG.uniform(2000, 4600, (500, 2))
    strokes = [
        Mark(str(uuid.uuid4()), CLASSES[int(xy[0] > 3300)], shapely.LineString([xy, xy + 60]), 16)
        for xy in starts
    ]
    MarkStore.of_study(out / "one.toml").change(Slide.open(out / "mosaic.svs"), strokes)
    with viewing(browser, out / "one.toml") as (page, overview):
        time_tiles(page, "A slide's tile", f"slides/{overview['slides'][0]['id']}/tiles", 256, range(6))
        page.evaluate(_MOVE, [3300, 3300, -1.5])  # All strokes are in this view, and so get encoded.
        page.keyboard.press("p")
        settle(page)
        size = page.locator("#map").bounding_box()
        assert (size["width"], size["height"]) == (1000, 1000), size
        firsts, views, repaints = [], [], []
        for place in (8000, 12_100, 16_200):  # At this zoom, a pixel of the screen is a working pixel.
            page.evaluate(_MOVE, [place, place, -1])
            settle(page)
            firsts.append(page.evaluate(_FIRST_PAINTED) - 1000 * marked(page, "moved"))
            views.append(1000 * (marked(page, "drawn live") - marked(page, "moved")))
        report("The first painted tile of a new 1,000 px view", firsts)
        report("The whole prediction of that view", views)
        for y in range(200, 900, 100):
            page.mouse.move(500, y)
            page.mouse.down()
            page.mouse.move(600, y + 20, steps=4)
            page.evaluate("performance.clearMarks()")
            page.mouse.up()
            settle(page)
            repaints.append(1000 * (marked(page, "drawn live") - marked(page, "stroke")))
        report("From a stroke to the repainted view, with 500 strokes", repaints)


def time_cohort(browser, out):
    with viewing(browser, out / "many.toml", "--predictions", out / "cells") as (page, overview):
        slide, layer = overview["slides"][0]["id"], overview["layers"][1]["id"]
        print(f"  From the page's opening to the objects: {marked(page, f'drawn {layer}'):.1f} s")
        time_tiles(page, "A tile of objects", f"slides/{slide}/layers/{layer}", 512, range(7))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--study", type=Path, required=True)
    parser.add_argument("--out", type=Path, required=True, help="The inputs are kept there for the next run.")
    parser.add_argument("--slides", type=int, default=1000)
    parser.add_argument("--objects", type=int, default=500_000)
    options = parser.parse_args()
    if not options.out.exists():
        generate(options.out, options.study, options.slides, options.objects)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        print("Many slides and objects")
        time_cohort(browser, options.out)
        print("One whole slide")
        time_painting(browser, options.out)
