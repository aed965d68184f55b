"""Score a segmenter on small labelled regions: alone, on glass, and among the regions of other cases."""

import argparse
from contextlib import nullcontext
from pathlib import Path
from unittest.mock import patch

import numpy as np
import torch
from sklearn.metrics import f1_score

from fewslide.cohort.cohort import Cohort
from fewslide.inference.loading import load_model
from fewslide.inference.predictor import padded
from fewslide.loading.study import load_study
from fewslide.models.device import Device
from fewslide.slides.rasters import UNLABELLED

GLASS = 240


def alone(pictures, index, side):
    return pictures[index]


def on_glass(pictures, index, side):
    margins = [(0, side - extent) for extent in pictures[index].shape[:2]]
    return np.pad(pictures[index], [*margins, (0, 0)], constant_values=GLASS)


def among_others(pictures, index, side):
    across = -(-side // min(pictures[index].shape[:2]))
    others = np.random.default_rng(index).permutation(np.delete(range(len(pictures)), index))
    chosen = np.array([pictures[own] for own in [index, *others[: across**2 - 1]]])
    return np.vstack([np.hstack(line) for line in np.split(chosen, across)])[:side, :side]


@torch.inference_mode()
def mean_dice(model, pictures, labels, surrounded):
    device, true, predicted = Device.choose("cpu"), [], []
    network = device.place(model.network).eval()
    for index, own in enumerate(labels):
        window = surrounded(pictures, index, model.config.window)
        classes = network.infer(device.images(window[None]), 0)[0].argmax(0).numpy()
        true.append(own[own != UNLABELLED])
        predicted.append(classes[: own.shape[0], : own.shape[1]][own != UNLABELLED])
    return f1_score(np.concatenate(true), np.concatenate(predicted), average="macro")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("study", type=Path, help="Its test regions must all have one size.")
    options = parser.parse_args()
    model, pictures, labels = load_model(options.model), [], []
    for sample in {own.row.case: own for own in Cohort.read(load_study(options.study)).test}.values():
        view = sample.row.slide.at(model.config.mpp)
        pictures.append(view.read(padded(view.whole)))
        labels.append(sample.labels.area.read(view.scale, view.whole))
    plain = patch("fewslide.models.networks.local_means", nullcontext)
    for name, context in ("Local means", nullcontext()), ("The window's means", plain):
        with context:
            for surrounded in alone, on_glass, among_others:
                dice = mean_dice(model, pictures, labels, surrounded)
                print(f"{name}, {surrounded.__name__.replace('_', ' ')}: {dice:.3f}", flush=True)


if __name__ == "__main__":
    main()
