"""Fitting YOLOv8 as the paper does: with Ultralytics' own trainer, on tiles exported for this stage alone."""

import json
import math
import shutil
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from safetensors.torch import load_file, save_file

from fewslide.files import atomic, read_json
from fewslide.models.device import Device, on_cpu
from fewslide.progress import track
from fewslide.study.settings import Settings
from fewslide.tasks.detection.settings import YoloSettings
from fewslide.tasks.detection.yolo import DetectionTrainer, YoloDetector, coco_weights, kept_offline
from fewslide.tasks.samples import Tile
from fewslide.training.loop import History
from fewslide.training.steps import Styles, TrainingData


def fit_yolo(
    network: YoloDetector,
    training_data: TrainingData,
    fresh: bool,
    settings: Settings,
    device: Device,
    name: str,
    folder: Path,
) -> History:
    """Train `network` in place. A `fresh` one starts from COCO weights; a student keeps its teacher's."""
    if fresh and settings.network.pretrained:
        network.yolo.load(coco_weights(settings.network.architecture))
    work, training, sampler = folder.resolve() / "ultralytics", training_data.training, training_data.sampler
    assert training.batch
    tiles = (sampler.tiles.tile(index) for index in track(sampler.epoch.tolist(), "Exporting tiles"))
    count = sum(
        _export(tile, work / "train", number, training_data.styles, device)
        for number, tile in enumerate(tiles)
    )
    for number in range(len(training_data.validation)):
        _export(training_data.validation.tile(number), work / "val", number, None, device)
    # JSON is YAML, and numbers for names keep users' text away from Ultralytics' parser.
    data = {"path": str(work), "train": "train", "val": "val" if len(training_data.validation) else "train"}
    (work / "data.yaml").write_text(json.dumps(data | {"nc": len(settings.classes)}), encoding="utf-8")

    batches = math.ceil(count / training.batch)
    steps = min(training.steps or training.epochs * batches, training.max_steps or math.inf)
    epochs = math.ceil(steps / batches)
    resumable, kept, log = work / "resume.pt", work / "kept.safetensors", work / "history.json"
    history = History(**read_json(log)) if resumable.exists() else History()
    keep_best = training.chooses_checkpoint and len(training_data.validation) > 0
    bar = track(range(len(history.steps), epochs), name)

    class Trainer(DetectionTrainer):
        def get_model(self, cfg: Any = None, weights: Any = None, verbose: bool = False) -> Any:
            return super().get_model(cfg, weights or network.yolo, verbose=False)

        def save_model(self) -> Any:
            saved, step = super().save_model(), (self.epoch + 1) * batches
            history.steps.append(step)
            history.losses.append(sum(self.label_loss_items(self.tloss).values()))
            if len(training_data.validation):
                history.checks.append((step, float(self.metrics["metrics/mAP50(B)"])))
            if not keep_best or self.best_fitness == self.fitness:
                history.kept_step = step
                with atomic(kept) as temporary:
                    save_file(on_cpu(self.ema.ema.state_dict()), temporary)
            with atomic(log) as temporary:
                temporary.write_text(json.dumps(vars(history)), encoding="utf-8")
            if not self.stop:
                with atomic(resumable) as temporary:
                    shutil.copyfile(self.last, temporary)
            next(bar, None)
            return saved

        def final_eval(self) -> None:
            """The model is scored on whole slides instead, like any other."""

    overrides = YoloSettings.of(settings).model_dump() | {
        "model": f"{settings.network.architecture}.yaml",
        "data": str(work / "data.yaml"),
        "save_dir": str(work / "run"),
        "resume": resumable.exists() and str(resumable),
        "epochs": epochs,
        "patience": (training.patience or 0) if keep_best else 0,
        "val": len(training_data.validation) > 0,
        "batch": training.batch,
        "nbs": min(training.batch, 64),
        "imgsz": training.tile,
        "iou": settings.prediction.nms_iou,
        "max_det": max(300, 2 * int(sampler.tiles.counts[:, :-1].sum(axis=1).max())),
        "freeze": 10 if training_data.frozen_encoder else None,  # The layers of the backbone.
        "seed": settings.seed,
        "device": {"cuda": "0"}.get(device.name, device.name),
        "plots": False,
    }
    threads = torch.get_num_threads()
    with kept_offline():
        trainer = Trainer(overrides=overrides)
        torch.set_num_threads(threads)  # Ultralytics leaves a core free for loaders, which a CPU run lacks.
        next(bar, None)
        trainer.train()
    for _ in bar:  # Early stopping leaves epochs over.
        pass
    network.yolo.load_state_dict(load_file(kept))
    shutil.rmtree(work)
    return history


def _export(tile: Tile, folder: Path, number: int, styles: Styles | None, device: Device) -> int:
    """Write a tile and its translated copies, and return how many that makes.

    YOLO cannot ignore a place, so what is unlabelled is painted white.
    """
    pictures = [tile.image]
    for target in styles.targets(tile.site) if styles else []:
        assert styles
        translated = styles.translate(device.images(tile.image[None]), tile.site, target)[0]
        pictures.append(translated.mul(255).round().byte().permute(1, 2, 0).cpu().numpy())
    hidden = tile.area != 0
    for left, top, right, bottom in tile.boxes.xyxy.round().astype(int):
        hidden[top:bottom, left:right] = False
    shares = np.hstack([tile.boxes.centres, tile.boxes.sizes]) / len(tile.area)
    lines = [
        f"{index} {x:.6f} {y:.6f} {w:.6f} {h:.6f}\n"
        for index, (x, y, w, h) in zip(tile.boxes.classes, shares, strict=True)
    ]
    for kind in ("images", "labels"):
        (folder / kind).mkdir(parents=True, exist_ok=True)
    for copy, picture in enumerate(pictures):
        picture = np.where(hidden[..., None], np.uint8(255), picture)
        Image.fromarray(picture).save(folder / "images" / f"{number}-{copy}.jpg", quality=95, subsampling=0)
        (folder / "labels" / f"{number}-{copy}.txt").write_text("".join(lines), encoding="utf-8")
    return len(pictures)
