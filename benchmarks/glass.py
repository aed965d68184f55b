"""Score a segmenter on small labelled regions alone, and in a window that is otherwise glass."""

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


@torch.inference_mode()
def mean_dice(model, samples, on_glass):
    device, true, predicted = Device.choose("cpu"), [], []
    network = device.place(model.network).eval()
    for sample in samples:
        view = sample.row.slide.at(model.config.mpp)
        pixels, (width, height) = view.read(padded(view.whole)), view.size
        margins = [(0, on_glass * (model.config.window - side)) for side in pixels.shape[:2]]
        window = np.pad(pixels, [*margins, (0, 0)], constant_values=GLASS)
        classes = network.infer(device.images(window[None]), 0)[0].argmax(0)[:height, :width].numpy()
        labels = sample.labels.area.read(view.scale, view.whole)
        true.append(labels[labels != UNLABELLED])
        predicted.append(classes[labels != UNLABELLED])
    return f1_score(np.concatenate(true), np.concatenate(predicted), average="macro")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("study", type=Path)
    options = parser.parse_args()
    model, samples = load_model(options.model), Cohort.read(load_study(options.study)).test
    samples = list({sample.row.case: sample for sample in samples}.values())
    plain = patch("fewslide.models.networks.ignoring_glass", nullcontext)
    for name, context in ("of the tissue", nullcontext()), ("of the window", plain):
        with context:
            alone, amid = (mean_dice(model, samples, on_glass) for on_glass in (False, True))
        print(f"Means {name}: {alone:.3f} alone, {amid:.3f} on glass", flush=True)


if __name__ == "__main__":
    main()
