"""Whole commands: the training time to the mAP50 of Ultralytics' YOLOv8n, then its weights beside SAHI."""

import argparse
import json
import shutil
import tempfile
from pathlib import Path

import numpy as np
from measure import run, run_command
from mosaic import write_mosaic

import fewslide
from fewslide.cohort.cohort import Cohort
from fewslide.files import write_json
from fewslide.loading.study import load_study
from fewslide.models.bundle import CONFIG, WEIGHTS, ModelConfig
from fewslide.models.colours import class_colours
from fewslide.models.encoder_spec import EncoderSpec

PEERS = Path(__file__).parent / "peers"
WINDOW, OVERLAP, CONFIDENCE = 1024, 64, 0.25


def export(study, folder):
    for kind in ("images", "labels"):
        (folder / kind).mkdir(parents=True, exist_ok=True)
    for sample in Cohort.read(study).annotated:
        slide, boxes = sample.row.slide, sample.labels.boxes
        shutil.copy(slide.path, folder / "images")
        rows = np.column_stack([boxes.classes, boxes.centres / slide.size, boxes.sizes / slide.size])
        np.savetxt(folder / "labels" / f"{slide.path.stem}.txt", rows, "%g")
    data = {"path": str(folder.resolve()), "train": "images", "val": "images"}
    write_json(folder / "data.yaml", data | {"nc": len(study.settings.classes)})


def race_training(python, study_path, folder, epochs):
    study = load_study(study_path)
    export(study, folder)
    peer, settings = run(python, PEERS / "fit.py", folder, epochs), study.settings
    config = ModelConfig(
        **settings.model_dump(include={"task", "classes", "mpp"}),
        colours=class_colours(len(settings.classes)),
        architecture="yolov8n",
        encoder=EncoderSpec(architecture="yolov8n"),
        window=WINDOW,
        overlap=OVERLAP,
        confidence=CONFIDENCE,
    )
    write_json(folder / CONFIG, config.model_dump())
    goal = fewslide.evaluate(folder, study_path, folder / "scores").metrics["test"]["mean"]
    print(f"Ultralytics, {epochs} epochs: {peer}; mAP50 {goal:.3f}", flush=True)
    for steps in (50, 100, 200, 400, 800):
        with tempfile.TemporaryDirectory() as out:
            short = (
                "--method",
                "supervised",
                "--set",
                f"training.steps={steps}",
                "--set",
                "validation_share=0",
            )
            own = run_command("train", study_path, "--out", out, *short)
            score = json.loads((Path(out) / "metrics.json").read_text())["test"]["mean"]
        print(
            f"fewslide, {steps} steps: {own}; mAP50 {score:.3f}; {peer.seconds / own.seconds:.1f}x",
            flush=True,
        )
        if score >= goal:
            break


def race_detection(python, study_path, folder, side):
    with tempfile.TemporaryDirectory() as name:
        out, slide = Path(name), Path(name) / "slide.svs"
        print(f"{write_mosaic(slide, study_path, side, 0.5, 1000):.0f} mm² of tissue")
        tiling = WINDOW, OVERLAP, CONFIDENCE
        peer = run(python, PEERS / "detect.py", folder / "run/weights/last.pt", slide, *tiling, out / "peer")
        print(f"SAHI: {peer}; {len(json.loads((out / 'peer').read_text()))} objects")
        own = run_command("predict", folder, slide, "--out", out)
        count = len(json.loads((out / "slide.geojson").read_text())["features"])
        print(f"fewslide: {own}; {count} objects; {peer.seconds / own.seconds:.1f}x", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("python", help="Of an environment with peers/requirements.txt.")
    parser.add_argument("study", type=Path, help="Of flat images at 0.5 µm/px.")
    parser.add_argument("--out", type=Path, required=True, help="Where it has weights, training is skipped.")
    parser.add_argument("--epochs", type=int, default=200)
    parser.add_argument("--sides", type=int, nargs="*", default=[4608, 10_752])
    options = parser.parse_args()
    if not (options.out / WEIGHTS).exists():
        race_training(options.python, options.study, options.out, options.epochs)
    for side in options.sides:
        race_detection(options.python, options.study, options.out, side)
