"""`fewslide predict`."""

import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from fewslide.errors import InputError, Problems, listed
from fewslide.files import OutputFolder
from fewslide.inference.domain import Domain
from fewslide.loading.slide_list import load_slide_list
from fewslide.models.bundle import model_folder, model_name
from fewslide.outputs.prediction_folder import PredictionFolder
from fewslide.outputs.slide_writer import SlideWriter
from fewslide.progress import say, track
from fewslide.slides.damage import SalvagedSlide
from fewslide.slides.formats import SLIDE_SUFFIXES
from fewslide.stages.cluster import on_ray, spread
from fewslide.study.sorting import slides_and_masks
from fewslide.study.table import FaultyRow, Row
from fewslide.version import VERSION

SCRATCH = ".partial-results"
STUDY_COLUMNS = ("slide", "case", "site", "mpp")


def predict(
    model: str | Path,
    slides: str | Path | Iterable[str | Path],
    out: str | Path,
    *,
    slide_mpp: float | None = None,
    force_mpp: float | None = None,
    allow_coarse: bool = False,
    allow_any_colours: bool = False,
    confidence: float | None = None,
    device: str = "auto",
    ray: str | None = None,
) -> list[dict[str, Any]]:
    """Predict on a study file, or on slides or folders of slides, and return their rows of `out`/summary.csv.

    `slide_mpp` is the resolution of slides that state none, and `force_mpp` overrides those that do.
    Slides much coarser than the model are refused without `allow_coarse`, and grey or dark ones of a kind
    that it never saw without `allow_any_colours`. `confidence` overrides a detector's threshold.
    `ray` is "local" or a cluster's address, on which the slides are predicted side by side.
    If some slides fail, in whole or in part, the rest are finished before an InputError lists the failures.
    """
    given = list(map(Path, [slides] if isinstance(slides, str | Path) else slides))
    table = _study_rows(given, has_mpp_option=slide_mpp is not None or force_mpp is not None)
    wanted: list[tuple[Path, Row | None]] = [(row.slide.path, row) for row in table if isinstance(row, Row)]
    wanted += [(path, None) for path in ([] if table else _slide_files(given))]
    source, scratch = model_folder(Path(model)), Path(out) / SCRATCH
    domain = Domain.of(source, allow_coarse, allow_any_colours)
    writer = SlideWriter(source, device, confidence, scratch, domain)
    config = writer.predictor.config  # A damaged model is refused once, and not for each slide.
    threshold = writer.predictor.task.calibration.thresholds(config, confidence)
    maker = {"model": model_name(source), **threshold, "fewslide": VERSION}
    failures = _Failures(table)
    problems, opened = failures.problems, dict[str, SalvagedSlide]()

    with OutputFolder(Path(out)) as folder, _scratch(scratch):
        results = PredictionFolder(folder, maker)
        for path, row in track(wanted, "Opening slides", quiet=True):
            with failures.catching(path):
                try:
                    slide = (
                        SalvagedSlide(**vars(row.slide))
                        if row
                        else SalvagedSlide.open(path, force_mpp, "with --slide-mpp", slide_mpp)
                    )
                    domain.check_resolution(slide)
                except InputError:
                    results.clear_if_replaced(path)
                    raise
                opened.setdefault(results.claim(slide, row), slide)
        try:
            due = {stem: opened[stem] for stem in results.clear_outdated(opened)}
        except InputError as error:  # A slide that failed to open may be why its results are left over.
            raise InputError(listed([str(error), *problems.found])) from error
        with on_ray(ray if due else None, folder.path, device):
            outcomes = spread(writer, list(due.items()))
            for (stem, slide), outcome in zip(track(list(due.items()), "Predicting"), outcomes, strict=True):
                with failures.catching(slide.path):
                    if isinstance(outcome, InputError):
                        raise outcome
                    if note := outcome[0]["note"]:
                        say(f"Note: {note}")
                    if table and outcome[0]["mpp from"] == "option":
                        outcome = [each | {"mpp from": "table"} for each in outcome]
                    results.add(stem, scratch, outcome)
        if table:
            results.record_failures(failures.rows)
        else:
            results.forget_mended_failures()
        results.write_summary()
    for stem, slide in opened.items():
        with problems.catching(slide.path):
            for first in results.rows(stem)[:1]:
                _report_unreadable(first)
    problems.raise_any()
    return [row for stem in opened for row in results.rows(stem)]


class _Failures:
    """Collects each slide's error for the closing message and, if it is a study's row, for the summary."""

    def __init__(self, table: list[Row | FaultyRow]) -> None:
        self.problems = Problems()
        self.rows = [row for row in table if isinstance(row, FaultyRow)]
        self._row_of = {row.slide.path: row for row in table if isinstance(row, Row)}
        for row in self.rows:
            self.problems.add(row.place, row.reason)

    @contextmanager
    def catching(self, path: Path) -> Iterator[None]:
        try:
            yield
        except InputError as error:
            if row := self._row_of.get(path):
                self.rows.append(row.failed(str(error)))
            self.problems.add(f"{row.place}: {row.name}" if row else path, error)


def _study_rows(given: list[Path], has_mpp_option: bool) -> list[Row | FaultyRow]:
    """Return the rows of the study that was given, or none if slides were."""
    study = next((path for path in given if path.suffix.lower() == ".toml"), None)
    if study is None:
        return []
    if len(given) > 1:
        raise InputError(f"{study} is a study. Give it alone, or give only slides.")
    if has_mpp_option:
        raise InputError(
            f"--slide-mpp and --force-mpp do not apply to a study. Fill in the mpp column of {study}'s table."
        )
    slides = load_slide_list(study, STUDY_COLUMNS)
    for note in slides.notes:
        say(f"Note: {note}")
    return slides.rows


@contextmanager
def _scratch(path: Path) -> Iterator[None]:
    """Provide an empty folder for the block, deleting whatever a killed command left there."""
    shutil.rmtree(path, ignore_errors=True)
    path.mkdir()
    try:
        yield
    finally:
        shutil.rmtree(path, ignore_errors=True)


def _slide_files(given: list[Path]) -> list[Path]:
    """Return the slides among and below the given paths, and name in notes the files passed over."""
    paths = []
    for path in given:
        notes: list[str] = []
        inside, masks = slides_and_masks(path, notes) if path.is_dir() else ([path], [])
        if masks:
            names = ", ".join(mask.relative_to(path).as_posix() for mask in masks)
            notes.append(f"{len(masks)} pictures are masks, and were passed over: {names}")
        if not inside:
            raise InputError("\n".join([f"{path} holds no slides ({', '.join(SLIDE_SUFFIXES)}).", *notes]))
        for note in notes:
            say(f"Note: {note}")
        paths += inside
    return list(dict.fromkeys(paths))


def _report_unreadable(row: dict[str, Any]) -> None:
    if count := row["unreadable regions"]:
        raise InputError(
            f"it cannot be read in {count} region{'s' * (count > 1)}, of {row['unreadable mm2']:.3g} mm². "
            "The rest was predicted, and the results mark the gaps. Copy or scan the slide again."
        )
