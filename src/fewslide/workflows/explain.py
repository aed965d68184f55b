"""`fewslide explain`."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from fewslide.annotations.labels import Labels
from fewslide.cohort.leaks import refuse_leaks
from fewslide.errors import InputError
from fewslide.evidence.mistakes import places_to_explain
from fewslide.files import OutputFolder
from fewslide.inference.domain import Domain
from fewslide.inference.loading import load_model
from fewslide.inference.predictor import SCORING_CONFIDENCE, Predictor
from fewslide.inference.scoring import ScoredSlide, labelled_share, main_scores, score_slides
from fewslide.loading.checks import checked
from fewslide.metrics.bootstrap import mean_of_defined
from fewslide.models.bundle import ModelConfig, model_folder, model_name, read_config
from fewslide.models.device import Device
from fewslide.outputs.findings import Findings, publish, reserve
from fewslide.report.explain import ShownModel, described, explanation_page
from fewslide.report.html import counted, coverage
from fewslide.slides.damage import SalvagedSlide
from fewslide.slides.rasters import Area
from fewslide.slides.slide import Slide
from fewslide.study.classes import class_index, require_same_classes
from fewslide.study.table import UNKNOWN, Row
from fewslide.tasks import TASKS
from fewslide.tasks.base import Place

SURROUNDINGS_PX = 384
"""How far round a given place the slide is predicted."""
MAX_ERRORS = 48
"""The most errors shown. With two models, this keeps the page under 20 MB."""


def explain(
    model: str | Path,
    source: str | Path,
    out: str | Path,
    *,
    against: str | Path | None = None,
    at: tuple[float, float] | None = None,
    class_name: str | None = None,
    errors: int = 12,
    slide_mpp: float | None = None,
    force_mpp: float | None = None,
    device: str = "auto",
) -> Findings:
    """Show with Grad-CAM where a model looked, and write explain.html and explain.json.

    `source` is a study, for a success of each class and the worst `errors` on its test rows. Or it is a
    slide, with `at` in the pixels that QuPath shows. `against` is a second model, shown beside the first.
    """
    if not 0 <= errors <= MAX_ERRORS:
        raise InputError(f"The number of errors to show must be from 0 to {MAX_ERRORS}.")
    folders = [model_folder(Path(path)) for path in (model, against) if path]
    config, source, chosen = read_config(folders[0]), Path(source), Device.choose(device)
    require_same_classes(read_config(folders[-1]), config, folders[-1], folders[0])
    only = None if class_name is None else class_index(class_name, config.classes)
    if (source.is_dir() or source.suffix.lower() == ".toml") == (at is not None):
        raise InputError("Give a study, or else a slide with the place to explain, as in --at 12000,8400.")
    with OutputFolder(Path(out)) as folder:
        reserve(folder, "explain")
        predictors = [Predictor(load_model(path), chosen) for path in folders]
        notes: list[str] = []
        truth: dict[Row, Labels] = {}
        if at is None:
            scored_slides = _on_study(folders, predictors, source, notes)
            places, headline = (
                places_to_explain(scored_slides[0], config, errors, only),
                _headline(scored_slides, config),
            )
            truth = {item.sample.row: item.sample.labels for item in scored_slides[0]}
            predicted = [{item.sample.row: item.predicted for item in own} for own in scored_slides]
        else:
            slide = SalvagedSlide.open(source, force_mpp, "with --slide-mpp", slide_mpp)
            for path in folders:
                notes += Domain.of(path, allow_coarse=True, allow_any_colours=True).check(slide)
            place, predicted = _on_slide(predictors, slide, at, only)
            places, headline = [place], f"Where the model looked for {config.classes[place.explained]}."
        # Loaded afresh, since a network that has predicted may hold tensors that allow no gradients.
        models = [
            ShownModel(f"{path} ({model_name(path)})", load_model(path), own)
            for path, own in zip(folders, predicted, strict=True)
        ]
        results = {"format": 1, "places": [described(place, config) for place in places], "notes": notes}
        results["models"] = list(map(model_name, folders))
        return publish(
            folder, "explain", results, explanation_page(headline, places, truth, models, chosen, notes)
        )


def _on_study(
    models: Sequence[Path], predictors: Sequence[Predictor], path: Path, notes: list[str]
) -> list[list[ScoredSlide]]:
    study, cohort = checked(path, to_train=False)
    require_same_classes(study.settings, predictors[0].config, path, "the model")
    notes += [*cohort.left_out, *study.notes]
    rows = [sample.row for sample in cohort.test]
    for model in models:
        notes += refuse_leaks(model, rows) + Domain.of(model).check_rows(rows)
    if not cohort.test:
        notes.append(
            "There is no annotated test slide. These are train rows, which the model may have learnt."
        )
    if not cohort.test and not cohort.annotated:
        raise InputError(f"{path} has no annotated slide. Give a slide and --at instead.")
    return [
        score_slides(predictor, cohort.test or cohort.annotated, "Looking for errors")
        for predictor in predictors
    ]


def _headline(scored_slides: Sequence[Sequence[ScoredSlide]], config: ModelConfig) -> str:
    task = TASKS[config.task]
    first, *second = (f"{mean_of_defined(main_scores(own, task)):.3f}" for own in scored_slides)
    cases = counted(len({item.sample.row.case for item in scored_slides[0]}), "case")
    text = (
        f"On {cases}, {task.words.mean_name} is {first}{f' for A and {second[0]} for B' if second else ''}."
    ) + coverage(labelled_share(scored_slides[0]))
    matrix = np.array(
        task.scores.details(task.scores.pool([item.state for item in scored_slides[0]]), config)["confusion"]
    )
    np.fill_diagonal(matrix, 0)
    if not matrix.any():
        return text
    true, found = (
        [*config.classes, "no object"][index] for index in np.unravel_index(matrix.argmax(), matrix.shape)
    )
    return f"{text} {'A' if second else 'The model'}'s commonest error is to take {true} for {found}."


def _on_slide(
    predictors: Sequence[Predictor], slide: Slide, at: tuple[float, float], only: int | None
) -> tuple[Place, list[dict[Row, Labels]]]:
    x, y = at
    if not (0 <= x < slide.size[0] and 0 <= y < slide.size[1]):
        raise InputError(f"{at[0]:g}, {at[1]:g} is not on {slide.path.name}.")
    config = predictors[0].config
    step = max(SURROUNDINGS_PX, config.overlap) * config.mpp / slide.mpp
    near = np.zeros([int(extent / step) + 1 for extent in reversed(slide.size)], bool)
    near[max(int(y / step) - 1, 0) : int(y / step) + 2, max(int(x / step) - 1, 0) : int(x / step) + 2] = True
    row = Row(slide.path.name, slide.path.name, slide, None, UNKNOWN, UNKNOWN, UNKNOWN, "test", False)
    predicted = [
        {row: predictor.predict(slide, Area(near, step), SCORING_CONFIDENCE)} for predictor in predictors
    ]
    return TASKS[config.task].explanations.place_at(row, (x, y), predicted[0][row], config, only), predicted
