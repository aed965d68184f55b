"""`fewslide evaluate`."""

from pathlib import Path

from fewslide.annotations.reading import plain
from fewslide.errors import InputError
from fewslide.files import OutputFolder, recall
from fewslide.inference.predictor import Predictor
from fewslide.models.bundle import Model, model_folder
from fewslide.models.device import Device
from fewslide.runs.cohort import Cohort
from fewslide.study.study import Study
from fewslide.workflows.results import METRICS, REPORT, Result, score_and_report


def evaluate(model: str | Path, study: str | Path, out: str | Path, *, device: str = "auto") -> Result:
    """Score a model on a study's test rows, and write metrics.json and report.html into `out`."""
    source, loaded = model_folder(Path(model)), Study.load(Path(study))
    predictor = Predictor(Model.load(source), Device.choose(device))
    card, settings = predictor.card, loaded.settings
    if card.task != settings.task or list(map(plain, card.classes)) != list(map(plain, settings.classes)):
        raise InputError(
            f"The model was trained to {card.task} {card.classes}, but {study} is to {settings.task} "
            f"{settings.classes}. The task and the classes must agree, in the same order."
        )
    cohort = Cohort.read(loaded)
    if not cohort.test:
        raise InputError(
            f"{study} has no annotated test slide. Put 'test' in the split column of those to score."
        )
    # A model holds nothing about its slides, but the run round it may.
    trained_on = recall(source.resolve().parent).get("trained_on", [])
    for row in (sample.row for sample in cohort.test if sample.row.slide.key in trained_on):
        raise InputError(
            f"{row.place}: the model was trained or validated on {row.name}. Take it out of the test."
        )
    with OutputFolder(Path(out)) as folder:
        if "settings" in folder.memory:
            raise InputError(
                f"{out} holds a training run, whose report would be lost. Choose another folder."
            )
        folder.require_free([METRICS, REPORT])
        metrics = score_and_report(folder, predictor, cohort, (), {"notes": loaded.notes}, {})
    return Result(source, folder.path / REPORT, metrics)
