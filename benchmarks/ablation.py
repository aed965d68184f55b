"""Score the models that `auto` makes on its way, to show what each part adds.

Studies and seeds go in turn, as in `fewslide compare`, whose folder as --out saves all the training.
"""

import argparse
from pathlib import Path

import numpy as np

from fewslide.cohort.cohort import Cohort
from fewslide.inference.loading import blank_model
from fewslide.inference.predictor import Predictor
from fewslide.inference.scoring import main_scores, score_slides
from fewslide.loading.study import load_study
from fewslide.methods.applying import apply_method, start_run
from fewslide.stages.cache import Stages


def models(run):
    outcome = apply_method(run)
    final_model = outcome.model
    yield from ((trained.name, trained.load()) for trained in outcome.trainings)
    if spec := final_model.config().second_opinion:
        model = final_model.load()
        sized_alike = spec.model_copy(update={"log_sizes": [0.0] * len(spec.counts)})
        blank = blank_model(model.config.model_copy(update={"second_opinion": sized_alike}))
        blank.network.load_state_dict(model.network.state_dict())
        yield "Second opinion on classes", blank
        yield "Second opinion on classes and sizes", model


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("studies", type=Path, nargs="+")
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--repeats", type=int, default=3)
    options, scores = parser.parse_args(), {}
    for repeat in range(options.repeats):
        study = load_study(options.studies[repeat % len(options.studies)], {"method": "auto", "seed": repeat})
        cohort = Cohort.read(study)
        run = start_run(study, cohort, Stages(options.out / "stages"))
        for name, model in models(run):
            scored_slides = score_slides(Predictor(model, run.device), cohort.test, name)
            scores.setdefault(name, []).append(main_scores(scored_slides, run.task))
    print(study.settings.classes)
    for name, values in scores.items():
        print(f"{name}: {np.mean(values, axis=0).round(4)}, mean {np.mean(values):.4f}")


if __name__ == "__main__":
    main()
