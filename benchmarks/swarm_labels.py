"""Score the swarm's pseudo-labels with each choice of ours undone, to tell our version from the method.

The folder of a comparison with the same settings, as --out, saves training the swarm.
"""

import argparse
from collections import defaultdict
from itertools import product
from pathlib import Path

import numpy as np
import torch

from fewslide.cohort.cohort import Cohort, by_case
from fewslide.inference.predictor import padded
from fewslide.loading.study import load_study
from fewslide.methods.applying import apply_method, start_run
from fewslide.methods.baselines import fit_supervised
from fewslide.methods.swarm.fusion import fuse
from fewslide.methods.swarm.recipe import fit_experts
from fewslide.metrics.overlap import overlap_scores
from fewslide.slides.grid import Window
from fewslide.slides.rasters import UNLABELLED
from fewslide.stages.cache import Stages

LARGEST_SIDE = 1024
OURS, PAPERS = "ours", "the paper's"


def case_confusions(run, samples, generalist, experts, known):
    """Return a case's confusion matrix for the generalist, under None, and for each expert and fusion."""
    classes, expert_classes = len(run.settings.classes), run.settings.expert_indices
    confusions = defaultdict(lambda: np.zeros((classes, classes)))
    for sample in samples:
        view = sample.row.slide.at(run.settings.mpp)
        window = padded(Window(0, 0, *(min(side, LARGEST_SIDE) for side in view.size)))
        truth, images = (
            sample.labels.area.read(view.scale, window),
            run.device.images(view.read(window)[None]),
        )
        (general,) = generalist.infer(images, 0)
        labels = {None: general.argmax(0)}
        for (kind, case), expert in experts.items():
            (own,) = expert.infer(images, 0)
            labels[kind, case, OURS] = fuse(own, general, expert_classes, known[case])
            labels[kind, case, PAPERS] = fuse(own, general, expert_classes, range(classes))
        is_labelled = truth != UNLABELLED
        for key, found in labels.items():
            np.add.at(confusions[key], (truth[is_labelled], found.cpu().numpy()[is_labelled]), 1)
    return confusions


def described(confusions):
    total = np.pad(np.sum(confusions, axis=0), ((0, 0), (0, 1)))  # No pixel is left without a class.
    dice = overlap_scores(total)["dice"]
    return f"{dice.mean():.3f} {dice.round(3)}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study", type=Path)
    parser.add_argument("labels", type=Path, help="A study with the labels of the unannotated slides.")
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--expert-steps", type=int, default=100, help="For an expert from ImageNet.")
    parser.add_argument("--slides", type=int, default=2, help="How many of each case are scored.")
    options = parser.parse_args()
    study = load_study(options.study, {"method": "swarm"})
    run = start_run(study, Cohort.read(study), Stages(options.out / "stages"))
    matching, generalist = apply_method(run).findings["swarm"], fit_supervised(run)
    nearest = {entry["case"]: entry["expert"] for entry in matching["cases"]}
    refined, annotated = fit_experts(run, generalist), by_case(run.annotated + run.validation)
    trained = {(OURS, case): refined[case].expert for case in matching["experts"]} | {
        (PAPERS, case): run.fit(case, annotated[case], {"steps": options.expert_steps}, validation=())
        for case in matching["experts"]
    }
    print(f"{len(matching['experts'])} of {len(annotated)} annotated cases can be matched.")
    print(f"{sum(map(bool, nearest.values()))} of {len(nearest)} unannotated cases get an expert.")

    def network(model):
        return run.device.place(model.load().network).eval()

    general, experts = network(generalist), {key: network(model) for key, model in trained.items()}
    known = {case: fused.known for case, fused in refined.items()}
    held_back = by_case(Cohort.read(load_study(options.labels)).annotated)
    with torch.inference_mode():
        scored = {
            case: case_confusions(
                run, held_back[case][: options.slides], general, experts if own else {}, known
            )
            for case, own in nearest.items()
        }
    print(f"Dice of {study.settings.classes}")
    print(f"The generalist alone: {described([own[None] for own in scored.values()])}")
    for kind, fusion in product([OURS, PAPERS], repeat=2):
        chosen = defaultdict(list)
        for case, own in scored.items():
            by_expert = {name: own.get((kind, name, fusion), own[None]) for name in matching["experts"]}
            chosen["nearest"].append(by_expert.get(nearest[case], own[None]))
            chosen["random"].append(np.mean(list(by_expert.values()), axis=0))
            chosen["best"].append(max(by_expert.values(), key=np.trace))
        for choice, confusions in chosen.items():
            print(f"Experts {kind}, fusion {fusion}, the {choice} expert: {described(confusions)}")


if __name__ == "__main__":
    main()
