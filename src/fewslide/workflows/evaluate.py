"""`fewslide evaluate`."""

from pathlib import Path

from fewslide.cohort.cohort import despite_damage
from fewslide.cohort.leaks import refuse_leaks
from fewslide.errors import InputError, listed
from fewslide.files import OutputFolder
from fewslide.flags.reasons import Flagger
from fewslide.inference.domain import Domain
from fewslide.inference.predictor import Predictor
from fewslide.loading.checks import checked
from fewslide.models.bundle import model_folder, model_name
from fewslide.models.provenance import Provenance
from fewslide.outputs.scores import METRICS, REPORT, Result, score_and_report
from fewslide.progress import say
from fewslide.study.classes import require_same_classes


def evaluate(
    model: str | Path,
    study: str | Path,
    out: str | Path,
    *,
    allow_coarse: bool = False,
    allow_any_colours: bool = False,
    device: str = "auto",
) -> Result:
    """Score a model on a study's test rows, and write metrics.json and report.html into `out`.

    It refuses the slides that `predict` refuses, and has the same options to allow them.
    If a few slides cannot be read, the others are scored before an InputError lists them.
    """
    source = model_folder(Path(model))
    loaded, cohort = checked(Path(study), to_train=False)
    predictor = Predictor.open(source, device)
    require_same_classes(predictor.config, loaded.settings, "The model", study)
    if not cohort.test:
        way_out = (
            listed(cohort.damaged + cohort.unscored) or "Put 'test' in the split column of those to score."
        )
        raise InputError(f"{study} has no annotated test slide that can be scored. {way_out}")
    rows, domain = [sample.row for sample in cohort.test], Domain.of(source, allow_coarse, allow_any_colours)
    notes = [*refuse_leaks(source, rows), *domain.check_rows(rows), *loaded.notes]
    for note in notes:
        say(f"Note: {note}")
    provenance = Provenance.read(source)
    facts = {"model": model_name(source), "trained_with": provenance and provenance.fewslide, "notes": notes}
    with OutputFolder(Path(out)) as folder:
        if "settings" in folder.memory:
            raise InputError(
                f"{out} holds a training run, whose report would be lost. Choose another folder."
            )
        folder.require_free([METRICS, REPORT])
        metrics, cohort = despite_damage(
            cohort, lambda left: score_and_report(folder, predictor, Flagger.of(source), left, (), facts, {})
        )
    result = Result(source, folder.path / REPORT, metrics)
    cohort.raise_damage(str(result))
    return result
