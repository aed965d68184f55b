"""Checks on generated cohorts that train for longer than a test may. They prove plumbing, not accuracy."""

import argparse
from pathlib import Path

import numpy as np

import fewslide
from fewslide.cohort.cohort import Cohort
from fewslide.files import OutputFolder
from fewslide.inference.loading import load_model
from fewslide.inference.predictor import Predictor
from fewslide.inference.scoring import score_slides
from fewslide.loading.study import load_study
from fewslide.models.device import Device
from fewslide.synthetic import kidney
from fewslide.tasks.detection.matching import Matches, first_choices


def sizes(out):
    """The voting detector, with half its usual windows, on objects of 16 px and of 300 px."""
    with OutputFolder(out / "cohort") as folder:
        kidney.write_cohort(folder, section=(1300, 520), diameters=(16, 300), counts=(8, 0, 4))
    settings = {"auto.detector": "voting", "auto.windows": 120}
    result = fewslide.train(folder.path, out / "run", settings=settings)
    predictor = Predictor(load_model(result.model), Device.choose())
    scored_slides = score_slides(predictor, Cohort.read(load_study(folder.path)).test, "")
    for name, large in (("16 px", False), ("300 px", True)):
        parts = []
        for item in scored_slides:
            sides = (item.sample.labels.boxes, first_choices(item.predicted.boxes))
            truth, found = (boxes[(boxes.sizes.max(axis=1) > 140) == large] for boxes in sides)
            truth.classes[:], found.classes[:] = 0, 0  # Whether an object is found, whatever its class.
            parts.append(Matches.between(truth, found, 1))
        pooled = Matches.pooled(parts)
        scores = {
            key: np.round(value[0], 3).item()
            for key, value in pooled.scores_at(predictor.config.confidence).items()
        }
        print(f"{name}: {pooled.truth[0]} objects, {scores}")


def yolo(out):
    """YOLOv8n from random weights, through the paper preset with small tiles and a short schedule."""
    with OutputFolder(out / "cohort") as folder:
        kidney.write_cohort(folder, counts=(6, 0, 4))
    settings = {"network.architecture": "yolov8n", "network.pretrained": False, "training.tile": 160}
    settings |= {"training.batch": 8, "training.steps": 700}
    result = fewslide.train(folder.path, out / "run", method="supervised", preset="paper", settings=settings)
    print(
        result.headline, {name: scores["ap50"] for name, scores in result.metrics["test"]["classes"].items()}
    )


if __name__ == "__main__":
    checks = {"sizes": sizes, "yolo": yolo}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("check", choices=checks)
    parser.add_argument("--out", type=Path, required=True)
    options = parser.parse_args()
    checks[options.check](options.out)
