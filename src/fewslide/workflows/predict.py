"""`fewslide predict`."""

import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from fewslide.errors import InputError, Problems
from fewslide.files import OutputFolder, digest, file_digest, write_csv
from fewslide.models.bundle import CARD, WEIGHTS, model_folder
from fewslide.progress import say, track
from fewslide.runs.cluster import on_ray, spread
from fewslide.slides.damage import SalvagedSlide
from fewslide.slides.finding import SLIDE_SUFFIXES
from fewslide.study.sorting import GEOJSON, OUTPUTS, folded, slides_and_masks
from fewslide.workflows.slide_writer import SlideWriter

SUMMARY = "summary.csv"
SCRATCH = ".partial-results"


def predict(
    model: str | Path,
    slides: str | Path | Iterable[str | Path],
    out: str | Path,
    *,
    slide_mpp: float | None = None,
    confidence: float | None = None,
    device: str = "auto",
    ray: str | None = None,
) -> list[dict[str, Any]]:
    """Predict on slides or folders of slides, and return their rows of `out`/summary.csv.

    `slide_mpp` overrides the files' own resolution, and `confidence` a detector's threshold.
    `ray` is "local" or a cluster's address, on which the slides are predicted side by side.
    If some slides fail, in whole or in part, the rest are finished before an InputError lists the failures.
    """
    paths = _slide_files([slides] if isinstance(slides, str | Path) else slides)
    source, scratch = model_folder(Path(model)), Path(out) / SCRATCH
    writer = SlideWriter(source, device, confidence, scratch)
    card = writer.predictor.card  # A damaged model is refused once, and not for each slide.
    if confidence is not None and (card.task != "detect" or not 0 < confidence <= 1):
        raise InputError("The confidence applies to detectors only, and must be above 0 and at most 1.")
    recipe = [*(file_digest(source / name) for name in (CARD, WEIGHTS)), confidence, slide_mpp]
    problems, rows = Problems(), []
    with OutputFolder(Path(out)) as folder, _scratch(scratch):
        folder.require_free([SUMMARY])
        done = folder.memory.setdefault("slides", {})
        # What an interrupted command had finished, which the same command again need not redo.
        finished = folder.memory.setdefault("interrupted", {})
        named = _named(paths, slide_mpp, folder, problems)
        jobs = {stem: digest([recipe, slide.key, slide.path.stat().st_mtime_ns]) for stem, slide in named}
        due = {
            stem: slide
            for stem, slide in named
            if finished.get(stem) != jobs[stem] or not (folder.path / (stem + GEOJSON)).exists()
        }
        with on_ray(ray if due else None, folder.path, device):
            for stem, found in zip(
                track(list(due), "Predicting"), spread(writer, list(due.items())), strict=True
            ):
                slide = due[stem]
                finished.pop(stem, None)
                with problems.catching(slide.path):
                    if isinstance(found, InputError):
                        raise found
                    _publish(folder, stem, scratch)
                    start = {"slide": slide.path.name, "output": stem, "slide mpp": round(slide.mpp, 5)}
                    end = {"mpp from": "file" if slide_mpp is None else "option"}
                    done[stem] = {"key": slide.key, "path": str(slide.path.absolute())}
                    done[stem]["rows"], finished[stem] = [start | row | end for row in found], jobs[stem]
                    folder.save_ledger()
        for stem, slide in named:
            if finished.get(stem) == jobs[stem]:
                rows += done[stem]["rows"]
                with problems.catching(slide.path):
                    _report_unreadable(done[stem]["rows"][0])
        if done:
            with folder.writing(SUMMARY) as summary:
                write_csv(summary, [row for entry in done.values() for row in entry["rows"]])
        finished.clear()
        folder.save_ledger()
    problems.raise_any()
    return rows


@contextmanager
def _scratch(path: Path) -> Iterator[None]:
    """An empty folder, whatever a killed command left there."""
    shutil.rmtree(path, ignore_errors=True)
    path.mkdir()
    try:
        yield
    finally:
        shutil.rmtree(path, ignore_errors=True)


def _slide_files(given: Iterable[str | Path]) -> list[Path]:
    paths = []
    for path in map(Path, given):
        inside, masks = slides_and_masks(path, []) if path.is_dir() else ([path], [])
        if not inside:
            raise InputError(f"{path} holds no slides ({', '.join(SLIDE_SUFFIXES)}).")
        if masks:
            say(f"Note: {len(masks)} pictures, such as {masks[0]}, are masks and were passed over.")
        paths += inside
    return list(dict.fromkeys(paths))


def _named(
    paths: list[Path], mpp: float | None, folder: OutputFolder, problems: Problems
) -> list[tuple[str, SalvagedSlide]]:
    """Each slide under its file's stem, with a hash added if another slide's results have that name."""
    owners, named = {folded(stem): entry["key"] for stem, entry in folder.memory["slides"].items()}, []
    for path in track(paths, "Opening slides", quiet=True):
        with problems.catching(path):
            slide = SalvagedSlide.open(path, mpp, "with --slide-mpp")
            is_taken = owners.setdefault(folded(path.stem), slide.key) != slide.key
            stem = f"{path.stem}-{slide.key[:8]}" if is_taken else path.stem
            folder.require_free(stem + suffix for suffix in OUTPUTS)
            named.append((stem, slide))
    return named


def _publish(folder: OutputFolder, stem: str, written: Path) -> None:
    """The GeoJSON goes first and comes last, so that a slide that has one has all its results."""
    folder.remove([stem + suffix for suffix in OUTPUTS])
    for name in (stem + suffix for suffix in reversed(OUTPUTS)):
        if (written / name).exists():
            with folder.writing(name) as path:
                (written / name).replace(path)


def _report_unreadable(row: dict[str, Any]) -> None:
    if count := row["unreadable regions"]:
        raise InputError(
            f"it cannot be read in {count} region{'s' * (count > 1)}, of {row['unreadable mm2']:.3g} mm². "
            "The rest was predicted, and the results mark the gaps. Copy or scan the slide again."
        )
