"""The methods that both papers compare with."""

from fewslide.runs.fitting import Fitted
from fewslide.runs.run import Run


def supervised(run: Run) -> Fitted:
    """Learn from the annotated slides alone."""
    return run.fit("Supervised model", run.annotated)


def pseudo_label(run: Run) -> Fitted:
    """The supervised model labels the unannotated slides."""
    return self_train(run, supervised(run))


def self_train(run: Run, teacher: Fitted) -> Fitted:
    """A student learns from the annotations and the teacher's labels, and teaches the next round."""
    for number in range(1, run.settings.pseudo.rounds + 1):
        labelled = run.label([(row, teacher) for row in run.unannotated])
        teacher = run.fit_student("Student" if number == 1 else f"Student, round {number}", labelled, teacher)
    return teacher


def mean_teacher(run: Run) -> Fitted:
    """The network learns to agree with a running average of itself on the unannotated slides."""
    unlabelled = [run.tissue(row) for row in run.unannotated]
    return run.fit("Mean teacher", run.annotated, unlabelled=unlabelled)
