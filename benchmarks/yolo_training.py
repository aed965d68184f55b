"""Train Ultralytics' YOLOv8n into a fewslide model folder, then time fewslide's training to its mAP50.

The model's threshold is the one at which it finds as many objects as the test rows have. The folder is for
timing prediction, which depends on that number.
"""

import argparse
import json
import tempfile
from pathlib import Path

import numpy as np
from measure import run, run_command
from PIL import Image

from fewslide.cohort.cohort import Cohort
from fewslide.files import write_json
from fewslide.inference.predictor import Predictor
from fewslide.inference.scoring import main_scores, score_slides
from fewslide.loading.study import load_study
from fewslide.models.bundle import CONFIG, ModelConfig
from fewslide.models.colours import class_colours
from fewslide.models.encoder_spec import EncoderSpec
from fewslide.slides.grid import whole_tiles

WINDOW, OVERLAP = 1024, 64


def export(samples, settings, side, folder):
    """Write tiles of the annotated slides as a data set of Ultralytics."""
    for kind in ("images", "labels"):
        (folder / kind).mkdir(parents=True, exist_ok=True)
    for sample in samples:
        view, boxes = sample.row.slide.at(settings.mpp), sample.labels.boxes
        for number, window in enumerate(whole_tiles(view.size, side)):
            name, bounds = f"{sample.row.slide.key}-{number}", window.level0(view.scale)
            Image.fromarray(view.read(window)).save(folder / "images" / f"{name}.png")
            own = boxes[boxes.centred_in(bounds)].clipped(bounds)
            places = np.column_stack([own.centres - bounds[:2], own.sizes]) / (side * view.scale)
            np.savetxt(folder / "labels" / f"{name}.txt", np.column_stack([own.classes, places]), "%g")
    data = {"path": str(folder.resolve()), "train": "images", "val": "images"}
    write_json(folder / "data.yaml", data | {"nc": len(settings.classes)})


def finish_model(samples, settings, folder):
    """Write the config beside the weights, and return their mAP50 on the samples."""
    config = ModelConfig(
        **settings.model_dump(include={"task", "classes", "mpp"}),
        colours=class_colours(len(settings.classes)),
        architecture="yolov8n",
        encoder=EncoderSpec(architecture="yolov8n"),
        window=WINDOW,
        overlap=OVERLAP,
    )
    write_json(folder / CONFIG, config.model_dump())
    predictor = Predictor.open(folder, "cpu")
    scored = score_slides(predictor, samples, "Scoring")
    matches = predictor.task.scores.pool([item.state for item in scored])
    confidence = matches.scores[: matches.truth.sum()][-1]
    write_json(folder / CONFIG, config.model_dump() | {"confidence": round(float(confidence), 4)})
    return np.nanmean(main_scores(scored, predictor.task))


def race(study, peer, goal):
    for steps in (50, 100, 200, 400, 800):
        with tempfile.TemporaryDirectory() as out:
            short = "--set", f"training.steps={steps}", "--set", "validation_share=0"
            own = run_command("train", study, "--out", out, "--method", "supervised", *short)
            score = json.loads((Path(out) / "metrics.json").read_text())["test"]["mean"]
        print(f"fewslide, {steps} steps: {own}; mAP50 {score:.3f}; {peer.seconds / own.seconds:.1f}x")
        if score >= goal:
            break


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("python", help="Of an environment with peers/requirements.txt.")
    parser.add_argument("study", type=Path)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--epochs", type=int, default=200)
    parser.add_argument("--tile", type=int, default=512)
    parser.add_argument("--no-race", action="store_true", help="Only make the model.")
    options = parser.parse_args()
    study = load_study(options.study)
    cohort, script = Cohort.read(study), Path(__file__).parent / "peers/fit.py"
    export(cohort.annotated, study.settings, options.tile, options.out)
    peer = run(options.python, script, options.out, options.epochs, options.tile)
    goal = finish_model(cohort.test, study.settings, options.out)
    print(f"Ultralytics, {options.epochs} epochs: {peer}; mAP50 {goal:.3f}", flush=True)
    if not options.no_race:
        race(options.study, peer, goal)


if __name__ == "__main__":
    main()
