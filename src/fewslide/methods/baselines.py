"""Supervised training and plain self-training, with which both papers compare."""

from fewslide.cohort.cohort import Cohort
from fewslide.methods.base import Method, Outcome
from fewslide.planning.estimate import Work
from fewslide.planning.plan import Plan
from fewslide.runs.fitting import TrainedModel
from fewslide.runs.run import Run
from fewslide.study.settings import Settings
from fewslide.tasks import TASKS


def fit_supervised(run: Run, step_share: float = 1) -> TrainedModel:
    return run.fit("Supervised model", run.annotated, run.steps(step_share))


def supervised(run: Run) -> Outcome:
    """Learn from the annotated slides alone."""
    model = fit_supervised(run)
    return Outcome(model, [model])


def pseudo_label(run: Run) -> Outcome:
    """Have the supervised model label the unannotated slides."""
    return self_train(run, fit_supervised(run))


def self_train(run: Run, teacher: TrainedModel) -> Outcome:
    """Train a student on the annotations and the teacher's labels. Each student teaches the next round."""
    models = [teacher]
    for number in range(1, run.settings.pseudo.rounds + 1):
        labelled = run.label([(row, models[-1]) for row in run.unannotated])
        name = "Student" if number == 1 else f"Student, round {number}"
        models.append(run.fit_student(name, labelled, models[-1]))
    return Outcome(models[-1], models, labelled)


def self_training_work(settings: Settings, cohort: Cohort, plan: Plan) -> Work:
    rounds = settings.pseudo.rounds
    return Work(trainings=1 + rounds * settings.pseudo.step_share, models=1 + rounds, labellings=rounds)


SUPERVISED = Method(supervised, list(TASKS))
PSEUDO_LABEL = Method(
    pseudo_label, list(TASKS), self_training_work, without_unannotated="supervised", makes_pseudo_labels=True
)
