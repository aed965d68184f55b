"""How many truly rare objects the first finds in Confirm hold, against as many finds at random.

    python benchmarks/confirm.py MODEL STUDY.toml ALL.toml OUT CLASS...

ALL.toml is the study with every slide annotated. Only the train slides that STUDY.toml leaves unannotated
are searched, once. The predictions folder is written from that same search, by `predict`'s writers.
A find is truly of a class if its box overlaps a true box of that class by an IoU of 0.5, each at most once.
"""

import sys
import time
from pathlib import Path
from unittest.mock import patch

import numpy as np

import fewslide
from fewslide.annotations.labels import Boxes, Labels
from fewslide.cohort.cohort import Cohort
from fewslide.inference.predictor import Predictor
from fewslide.loading.study import load_study
from fewslide.tasks.detection.matching import first_choices, match_boxes
from fewslide.viewer.finds import Finds

FIRST = 60


def hits(xyxy: list | np.ndarray, truth: Boxes, index: int) -> int:
    found = Boxes(np.reshape(xyxy, (-1, 4)), np.zeros(len(xyxy), int), np.ones(len(xyxy)))
    return int((match_boxes(found, truth[truth.classes == index], same_class=False) >= 0).sum())


def searched(finds: Finds, label: str) -> Finds:
    start = time.process_time()
    finds.start()
    finds.wait()
    state = finds.state()
    print(f"{label}: {state.done} slides in {time.process_time() - start:.1f} s of CPU", *state.skipped)
    assert not state.unavailable, state.unavailable
    return finds


def main(model: Path, study: Path, everything: Path, out: Path, names: list[str]) -> None:
    own, full = load_study(study), load_study(everything)
    boxes_of = {sample.row.slide.key: sample.labels.boxes for sample in Cohort.read(full).annotated}
    rows = [row for row in own.rows if row.split == "train" and not row.annotations]
    truth = {row: boxes_of.get(row.slide.key, Boxes()) for row in rows}
    real_predict, counted = Predictor.predict, dict[str, Labels]()

    def recording(predictor: Predictor, slide, *arguments) -> Labels:
        labels = real_predict(predictor, slide, *arguments)
        boxes = first_choices(labels.boxes)
        counted[slide.key] = Labels(labels.area, boxes[boxes.scores >= predictor.config.confidence])
        return labels

    out.mkdir(parents=True)
    with patch.object(Predictor, "predict", recording):
        sources = {"model": searched(Finds(rows, out / "cache", model=model), "model")}
    with patch.object(Predictor, "predict", lambda _, slide, *__: counted[slide.key]):
        fewslide.predict(model, [row.slide.path for row in rows], out / "found", force_mpp=rows[0].slide.mpp)
    sources["predictions"] = searched(Finds(rows, out / "cache", predictions=out / "found"), "predictions")

    total = sum(len(labels.boxes) for labels in counted.values())
    for name in names:
        index = full.settings.classes.index(name)
        present = sum(int((boxes.classes == index).sum()) for boxes in truth.values())
        among = sum(hits(counted[row.slide.key].boxes.xyxy, truth[row], index) for row in rows)
        expected = FIRST * among / total
        print(
            f"{name}: {present} in all, {among} among the {total} finds, {expected:.1f} in {FIRST} at random"
        )
        for label, finds in sources.items():
            for order in ("likeliest", "doubtful"):
                gallery = finds.gallery(name, order, FIRST)
                count = sum(
                    hits([find.outline.bounds for find in gallery if find.row == row], truth[row], index)
                    for row in rows
                )
                print(f"  {label}, {order}: {count} of {len(gallery)}, {count / expected:.1f} times as many")


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:5]), sys.argv[5:])
