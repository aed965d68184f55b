"""`fewslide predict`."""

import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from fewslide.errors import InputError, Problems, listed
from fewslide.files import OutputFolder
from fewslide.inference.domain import Domain
from fewslide.models.bundle import model_folder, model_name
from fewslide.outputs.prediction_folder import PredictionFolder
from fewslide.outputs.slide_writer import SlideWriter
from fewslide.progress import say, track
from fewslide.slides.damage import SalvagedSlide
from fewslide.slides.formats import SLIDE_SUFFIXES
from fewslide.stages.cluster import on_ray, spread
from fewslide.study.sorting import slides_and_masks
from fewslide.version import VERSION

SCRATCH = ".partial-results"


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
    """Predict on slides or folders of slides, and return their rows of `out`/summary.csv.

    `slide_mpp` is the resolution of slides that state none, and `force_mpp` overrides those that do.
    Slides much coarser than the model are refused without `allow_coarse`, and grey or dark ones of a kind
    that it never saw without `allow_any_colours`. `confidence` overrides a detector's threshold.
    `ray` is "local" or a cluster's address, on which the slides are predicted side by side.
    If some slides fail, in whole or in part, the rest are finished before an InputError lists the failures.
    """
    paths = _slide_files([slides] if isinstance(slides, str | Path) else slides)
    source, scratch = model_folder(Path(model)), Path(out) / SCRATCH
    domain = Domain.of(source, allow_coarse, allow_any_colours)
    writer = SlideWriter(source, device, confidence, scratch, domain)
    config = writer.predictor.config  # A damaged model is refused once, and not for each slide.
    threshold = writer.predictor.task.calibration.thresholds(config, confidence)
    maker = {"model": model_name(source), **threshold, "fewslide": VERSION}
    problems, opened = Problems(), dict[str, SalvagedSlide]()

    with OutputFolder(Path(out)) as folder, _scratch(scratch):
        results = PredictionFolder(folder, maker)
        for path in track(paths, "Opening slides", quiet=True):
            with problems.catching(path):
                try:
                    slide = SalvagedSlide.open(path, force_mpp, "with --slide-mpp", slide_mpp)
                    domain.check_resolution(slide)
                except InputError:
                    results.clear_if_replaced(path)
                    raise
                opened.setdefault(results.claim(slide), slide)
        try:
            due = {stem: opened[stem] for stem in results.clear_outdated(opened)}
        except InputError as error:  # A slide that failed to open may be why its results are left over.
            raise InputError(listed([str(error), *problems.found])) from error
        with on_ray(ray if due else None, folder.path, device):
            outcomes = spread(writer, list(due.items()))
            for (stem, slide), outcome in zip(track(list(due.items()), "Predicting"), outcomes, strict=True):
                with problems.catching(slide.path):
                    if isinstance(outcome, InputError):
                        raise outcome
                    if note := outcome[0]["note"]:
                        say(f"Note: {note}")
                    results.add(stem, scratch, outcome)
        results.write_summary()
    for stem, slide in opened.items():
        with problems.catching(slide.path):
            for row in results.rows(stem)[:1]:
                _report_unreadable(row)
    problems.raise_any()
    return [row for stem in opened for row in results.rows(stem)]


@contextmanager
def _scratch(path: Path) -> Iterator[None]:
    """Provide an empty folder for the block, deleting whatever a killed command left there."""
    shutil.rmtree(path, ignore_errors=True)
    path.mkdir()
    try:
        yield
    finally:
        shutil.rmtree(path, ignore_errors=True)


def _slide_files(given: Iterable[str | Path]) -> list[Path]:
    """Return the slides among and below the given paths, and name in notes the files passed over."""
    paths = []
    for path in map(Path, given):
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
