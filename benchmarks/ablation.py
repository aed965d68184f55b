"""Score the models that `auto` makes on its way, to show what each part adds.

Studies and seeds go in turn, as in `fewslide compare`, whose folder as --out saves all the training.
"""

import argparse
from pathlib import Path

import numpy as np

from fewslide.inference.predictor import Predictor
from fewslide.inference.scoring import judge, main_scores
from fewslide.methods import apply_method
from fewslide.models.bundle import Model
from fewslide.runs.cohort import Cohort
from fewslide.runs.run import Run
from fewslide.runs.stages import Stages
from fewslide.study.study import Study


def models(run):
    delivered = apply_method(run)
    yield from ((name, fitted.load()) for name, fitted in run.fitted.items())
    if spec := delivered.card().second_opinion:
        model = delivered.load()
        sized_alike = spec.model_copy(update={"log_sizes": [0.0] * len(spec.counts)})
        blank = Model.blank(model.card.model_copy(update={"second_opinion": sized_alike}))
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
        study = Study.load(options.studies[repeat % len(options.studies)], {"method": "auto", "seed": repeat})
        cohort = Cohort.read(study)
        run = Run(study, cohort, Stages(options.out / "stages"))
        for name, model in models(run):
            judged = judge(Predictor(model, run.device), cohort.test, name)
            scores.setdefault(name, []).append(main_scores(judged, run.task))
    print(study.settings.classes)
    for name, values in scores.items():
        print(f"{name}: {np.mean(values, axis=0).round(4)}, mean {np.mean(values):.4f}")


if __name__ == "__main__":
    main()
