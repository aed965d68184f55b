"""A simulated annotator, which writes a study whose only training labels are its strokes.

It sees the true labels only in the tile that it is sent to. It starts at the patch of one class that is
nearest to the place, and draws the longest straight line of up to 7 such patches through it.
"""

import argparse
import uuid
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
import shapely
from studies import write_study

from fewslide.annotations.marks import Mark
from fewslide.cohort.cohort import Cohort
from fewslide.live.model import LiveModel, LiveSettings, Place
from fewslide.live.tiles import TileGrid
from fewslide.loading.study import load_study
from fewslide.slides.rasters import UNLABELLED
from fewslide.study.marks import MarkStore

PATCH, WIDTH, LONGEST = 14, 10, 7
"""In working pixels, in working pixels, and in patches."""
PURITY = 0.8
"""A patch is of one class if that covers this much of it."""
DIRECTIONS = np.array([(0, 1), (1, 0), (1, 1), (1, -1)])


def labelled_study(truth, split=None):
    """Return the study `truth` with the rows and splits of the study `split`, and the labels of each row."""
    study = load_study(truth)
    if split:
        splits = {row.slide.key: row.split for row in load_study(split).rows}
        rows = [replace(row, split=splits[row.slide.key]) for row in study.rows if row.slide.key in splits]
        study = replace(study, rows=rows)
    cohort = Cohort.read(study)
    return study, {sample.row: sample.labels for sample in cohort.annotated + cohort.test}


class Annotator:
    def __init__(self, study, truth, seed):
        self.settings, self.truth, self.rng = study.settings, truth, np.random.default_rng(seed)
        self.grids = {row: TileGrid.of(row, self.settings.mpp) for row in truth if row.split == "train"}
        self.tiles = [tile for grid in self.grids.values() for tile in grid.tiles()]

    def random_place(self):
        """Return a labelled point of the training rows. All are equally likely."""
        while True:
            tile = self.tiles[self.rng.integers(len(self.tiles))]
            values = self.truth[tile.row].area.read(tile.scale, tile.window)
            y, x = self.rng.integers(values.shape)
            if values[y, x] != UNLABELLED:
                x, y = (np.array([x, y]) + tile.window[:2] + 0.5) * tile.scale
                return Place(tile.row, x, y, tile.bounds, "At random.")

    def stroke(self, place):
        """Return the mark that it makes at a place, or None if no patch there is of one class."""
        if place.row not in self.grids:
            return None
        (tile,) = self.grids[place.row].part((place.x, place.y, place.x + 1e-3, place.y + 1e-3)).tiles()
        patches = self._patches(tile)
        corner, pitch = (
            np.array(tile.bounds[1::-1]),
            np.array(tile.window[:1:-1]) * tile.scale / patches.shape,
        )
        if not len(pure := np.argwhere(patches != UNLABELLED)):
            return None
        start = pure[np.linalg.norm(corner + (pure + 0.5) * pitch - (place.y, place.x), axis=1).argmin()]
        line = max((line_through(patches, start, way) for way in self.rng.permutation(DIRECTIONS)), key=len)
        ends = (corner + (line[[0, -1]] + 0.5) * pitch)[:, ::-1]
        return Mark(
            str(uuid.UUID(bytes=self.rng.bytes(16), version=4)),
            self.settings.classes[patches[tuple(start)]],
            shapely.LineString(ends) if len(line) > 1 else shapely.Point(ends[0]),
            WIDTH * tile.scale,
        )

    def _patches(self, tile):
        values = self.truth[tile.row].area.read(tile.scale, tile.window)
        size = [max(round(side / PATCH), 1) for side in tile.window[2:]]
        patches = np.full(size[::-1], UNLABELLED, np.uint8)
        for value in range(len(self.settings.classes)):
            shares = cv2.resize((values == value).astype(np.float32), size, interpolation=cv2.INTER_AREA)
            patches[shares >= PURITY] = value
        return patches


def line_through(patches, start, direction):
    """Return the patches of the line through `start` that stays within its class, from end to end."""
    padded, steps = np.pad(patches, 1, constant_values=UNLABELLED), [0]
    for sign in (1, -1):
        step = sign
        while padded[tuple(start + 1 + step * direction)] == patches[tuple(start)]:
            steps.append(step)
            step += sign
    return start + np.outer(sorted(sorted(steps, key=abs)[:LONGEST]), direction)


def annotate(annotator, count, model=None, follow_next=False):
    """Visit `count` places, and yield the marks of all rows after each. A visit without a stroke counts."""
    marks, visited = {}, []
    for _ in range(count):
        if follow_next:
            model.wait()
        visited.append(place := model.next_place(visited) if follow_next else annotator.random_place())
        if mark := annotator.stroke(place):
            marks.setdefault(place.row, []).append(mark)
            if model:
                model.set_marks(place.row, marks[place.row])
        yield marks


def live_model(study, seed, cache_folder):
    """Return a model that has encoded its whole sample of the cohort."""
    model = LiveModel(study.rows, replace(LiveSettings.of(study), seed=seed), cache_folder)
    model.wait(whole_sample=True)
    return model


def write_strokes(truth, out, count=200, *, split=None, seed=0, follow_next=False):
    """Write a study with `count` strokes in its marks folder, and return its path. Test rows keep labels."""
    study, labels = labelled_study(truth, split)
    rows = [row if row.split == "test" else replace(row, annotations=None) for row in study.rows]
    path = write_study(split or truth, rows, out)
    store = MarkStore.of_study(path)
    if store.folder.exists():
        raise SystemExit(f"{store.folder} is there already. Choose another folder.")
    model = live_model(study, seed, out / "cache") if follow_next else None
    *_, marks = annotate(Annotator(study, labels, seed), count, model, follow_next)
    if model:
        model.close()
    for row, own in marks.items():
        store.change(row.slide, own)
    return path


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("truth", type=Path, help="a study whose rows all have their true labels")
    parser.add_argument("--split", type=Path, help="a study that gives the rows to use, and their splits")
    parser.add_argument("-n", type=int, default=200, help="the number of strokes")
    parser.add_argument("--next", action="store_true", help="go where Next says, not to random places")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--out", type=Path, required=True)
    given = parser.parse_args()
    print(
        write_strokes(
            given.truth, given.out, given.n, split=given.split, seed=given.seed, follow_next=given.next
        )
    )


if __name__ == "__main__":
    main()
