"""The frozen encoder in int8 against fp32, on a study's annotated training rows: time, cosine and score.

With --model the score is that model's. Otherwise the study is one of segmentation, and the score is the Dice
of a ridge on the features, cross-validated by case in four ways.
"""

import argparse
import os
import time
from pathlib import Path
from unittest.mock import patch

import numpy as np
import torch
from sklearn.linear_model import RidgeClassifier
from sklearn.metrics import f1_score
from sklearn.model_selection import GroupKFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from torch.nn import functional

from fewslide.cohort.cohort import Cohort
from fewslide.inference.loading import load_model
from fewslide.inference.predictor import Predictor
from fewslide.inference.scoring import main_scores, score_slides
from fewslide.loading.study import load_study
from fewslide.models.device import Device
from fewslide.models.encoders import Encoder
from fewslide.models.features import Frozen, PatchFeatures
from fewslide.models.int8 import int8_available
from fewslide.models.tile_encoder import TILE

PRECISIONS = {"int8": {"FEWSLIDE_FP32": "0"}, "fp32": {"FEWSLIDE_FP32": "1"}}
DEVICE = Device("cpu", bf16=False)


def compare_models(folder, samples):
    for name, environment in PRECISIONS.items():
        with patch.dict(os.environ, environment):
            predictor, start = Predictor(load_model(folder), DEVICE), time.process_time()
            scores = main_scores(score_slides(predictor, samples, name), predictor.task)
        print(f"{name}: {scores.round(4)}, mean {scores.mean():.4f}, in {time.process_time() - start:.1f} s")


@torch.no_grad()
def compare_features(encoder, samples, mpp):
    network = Frozen(PatchFeatures, Encoder.find(encoder), "cpu")()
    grids, seconds = ({name: [] for name in PRECISIONS} for _ in range(2))
    masks = []
    for sample in samples:
        view = sample.row.slide.at(mpp)
        window = view.whole._replace(width=TILE, height=TILE)
        image = DEVICE.images(view.read(window)[None])[0]
        for name, environment in PRECISIONS.items():
            with patch.dict(os.environ, environment):
                start = time.process_time()
                grids[name].append(network(image).flatten(1).T)
                seconds[name].append(time.process_time() - start)
        step = TILE // round(len(grids["fp32"][-1]) ** 0.5)
        masks.append(
            sample.labels.area.read(view.scale, window)[step // 2 :: step, step // 2 :: step].ravel()
        )
    vectors, truth = {name: torch.cat(own) for name, own in grids.items()}, np.concatenate(masks)
    cosines = functional.cosine_similarity(*vectors.values())
    print(
        f"Cosine of a patch's vectors: mean {cosines.mean():.4f}, 1st percentile {cosines.quantile(0.01):.4f}"
    )
    cases = np.repeat([sample.row.case for sample in samples], len(masks[0]))[truth != 255]
    for name, own in vectors.items():
        dice = [ridge_dice(own.numpy()[truth != 255], truth[truth != 255], cases, seed) for seed in range(4)]
        print(f"{name}: {np.median(seconds[name]):.3f} s a tile, and {seconds[name][0]:.3f} s for the first")
        print(f"{name}: Dice {np.mean(dice):.4f}, the mean of {np.round(dice, 4)}")


def ridge_dice(vectors, truth, cases, seed):
    predicted = np.empty_like(truth)
    for train, test in GroupKFold(3, shuffle=True, random_state=seed).split(vectors, groups=cases):
        ridge = make_pipeline(StandardScaler(), RidgeClassifier(alpha=0.1 * len(train)))
        predicted[test] = ridge.fit(vectors[train], truth[train]).predict(vectors[test])
    return f1_score(truth, predicted, average="macro")


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("study", type=Path)
parser.add_argument("--model", type=Path)
parser.add_argument("--encoder", default="dinov2-s")
parser.add_argument("--rows", type=int, default=60, help="They are spread evenly over the table.")
options = parser.parse_args()
if not int8_available():
    parser.error("int8 is off on this machine.")
study = load_study(options.study)
annotated = Cohort.read(study).annotated
chosen = annotated[:: max(len(annotated) // options.rows, 1)][: options.rows]
if options.model:
    compare_models(options.model, chosen)
else:
    compare_features(options.encoder, chosen, study.settings.mpp)
