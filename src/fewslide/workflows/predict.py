"""`fewslide predict`."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

from fewslide.annotations.qupath import write_geojson
from fewslide.errors import InputError, Problems
from fewslide.files import OutputFolder, write_csv
from fewslide.inference.predictor import Predictor
from fewslide.models.bundle import Model
from fewslide.models.device import Device
from fewslide.progress import say, track
from fewslide.report.pictures import gallery, overlay
from fewslide.slides.readers import SLIDE_SUFFIXES
from fewslide.slides.slide import Slide
from fewslide.slides.tissue import find_tissue
from fewslide.slides.writers import write_mask

SUMMARY = "summary.csv"
GEOJSON, MASK, OVERLAY, GALLERY = _OUTPUTS = ".geojson", ".mask.ome.tif", ".overlay.jpg", ".rare.jpg"


def predict(
    model: str | Path,
    slides: str | Path | Iterable[str | Path],
    out: str | Path,
    *,
    slide_mpp: float | None = None,
    confidence: float | None = None,
    device: str = "auto",
) -> list[dict[str, Any]]:
    """Predict on slides or folders of slides, and return their rows of `out`/summary.csv.

    `slide_mpp` overrides the files' own resolution, and `confidence` a detector's threshold.
    If some slides fail, the rest are finished before an InputError lists the failures.
    """
    paths = _slide_files([slides] if isinstance(slides, str | Path) else slides)
    predictor = Predictor(Model.load(Path(model)), Device.choose(device))
    if confidence is not None and (predictor.card.task != "detect" or not 0 < confidence <= 1):
        raise InputError("The confidence applies to detectors only, and must be above 0 and at most 1.")
    problems, rows = Problems(), []
    with OutputFolder(Path(out)) as folder:
        folder.require_free([SUMMARY])
        done = folder.memory.setdefault("slides", {})
        for path in track(paths, "Predicting"):
            with problems.catching(path):
                slide = Slide.open(path, slide_mpp, "with --slide-mpp")
                stem = _free_stem(slide, done)
                found = _predict_slide(predictor, slide, confidence, folder, stem)
                found = [
                    {"slide": path.name, "output": stem, "slide mpp": round(slide.mpp, 5)} | row
                    for row in found
                ]
                done[stem] = {"key": slide.key, "rows": found}
                folder.save_ledger()
                rows += found
        if done:
            with folder.writing(SUMMARY) as summary:
                write_csv(summary, [row for entry in done.values() for row in entry["rows"]])
    problems.raise_any()
    return rows


def _slide_files(given: Iterable[str | Path]) -> list[Path]:
    paths = []
    for path in map(Path, given):
        if not path.is_dir():
            paths.append(path)
            continue
        visible = (
            file
            for file in path.rglob("*")
            if not any(p.startswith(".") for p in file.relative_to(path).parts)
        )
        inside = [file for file in visible if file.is_file() and file.suffix.lower() in SLIDE_SUFFIXES]
        inside = [file for file in inside if not file.name.endswith((*_OUTPUTS, "_mask.png"))]
        if not inside:
            raise InputError(f"{path} holds no slides ({', '.join(SLIDE_SUFFIXES)}).")
        paths += sorted(inside)
    return list(dict.fromkeys(paths))


def _free_stem(slide: Slide, done: dict[str, Any]) -> str:
    """The file's stem, with a hash added if another slide's results already have that name."""
    stem = slide.path.stem
    taken = any(
        name.casefold() == stem.casefold() and entry["key"] != slide.key for name, entry in done.items()
    )
    return f"{stem}-{slide.key[:8]}" if taken else stem


def _predict_slide(
    predictor: Predictor, slide: Slide, confidence: float | None, folder: OutputFolder, stem: str
) -> list[dict[str, Any]]:
    card, task = predictor.card, predictor.task
    folder.require_free(stem + suffix for suffix in _OUTPUTS)
    view, tissue = slide.at(card.mpp), find_tissue(slide, card.tissue)
    if not tissue.pixels.any():
        say(f"Note: no tissue was found on {slide.path.name}.")
    predicted = predictor.predict(slide, tissue, confidence)
    pictures = {OVERLAY: overlay(slide, predicted, card), GALLERY: gallery(slide, predicted, card)}
    with folder.writing(stem + GEOJSON) as path:
        write_geojson(path, task.features(predicted, view, card))
    if card.task == "segment":
        with folder.writing(stem + MASK) as path:
            write_mask(path, predicted.area, view)
    for suffix, picture in pictures.items():
        if picture is None:
            (folder.path / (stem + suffix)).unlink(missing_ok=True)  # An earlier prediction's, and ours.
            continue
        with folder.writing(stem + suffix) as path:
            picture.save(path, "JPEG", quality=90)
    return task.summarise(predicted, view, card)
