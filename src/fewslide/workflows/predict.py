"""`fewslide predict`."""

from collections.abc import Iterable
from itertools import chain
from pathlib import Path
from typing import Any

import torch

from fewslide.annotations.qupath import write_geojson
from fewslide.errors import InputError, Problems
from fewslide.files import OutputFolder, digest, file_digest, write_csv
from fewslide.inference.predictor import Predictor
from fewslide.inference.unreadable import Unreadable
from fewslide.models.bundle import CARD, WEIGHTS, Model, model_folder
from fewslide.models.device import Device
from fewslide.progress import say, track
from fewslide.report.pictures import OVERLAY_SIDE, gallery, overlay
from fewslide.slides.damage import SalvagedSlide
from fewslide.slides.finding import SLIDE_SUFFIXES
from fewslide.slides.slide import Slide
from fewslide.slides.tissue import find_tissue
from fewslide.slides.writers import write_mask
from fewslide.study.sorting import GALLERY, GEOJSON, MASK, OUTPUTS, OVERLAY, folded, slides_and_masks

SUMMARY = "summary.csv"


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
    If some slides fail, in whole or in part, the rest are finished before an InputError lists the failures.
    """
    paths = _slide_files([slides] if isinstance(slides, str | Path) else slides)
    source = model_folder(Path(model))
    predictor = Predictor(Model.load(source), Device.choose(device))
    if confidence is not None and (predictor.card.task != "detect" or not 0 < confidence <= 1):
        raise InputError("The confidence applies to detectors only, and must be above 0 and at most 1.")
    recipe = [*(file_digest(source / name) for name in (CARD, WEIGHTS)), confidence, slide_mpp]
    problems, rows = Problems(), []
    with OutputFolder(Path(out)) as folder:
        folder.require_free([SUMMARY])
        done = folder.memory.setdefault("slides", {})
        # What an interrupted command had finished, which the same command again need not redo.
        finished = folder.memory.setdefault("interrupted", {})
        for path in track(paths, "Predicting"):
            with problems.catching(path):
                slide = SalvagedSlide.open(path, slide_mpp, "with --slide-mpp")
                stem = _free_stem(slide, done)
                job = digest([recipe, slide.key, path.stat().st_mtime_ns])
                if finished.get(stem) != job or not (folder.path / (stem + GEOJSON)).exists():
                    finished.pop(stem, None)
                    start = {"slide": path.name, "output": stem, "slide mpp": round(slide.mpp, 5)}
                    end = {"mpp from": "file" if slide_mpp is None else "--slide-mpp"}
                    found = [
                        start | row | end
                        for row in _predict_slide(predictor, slide, confidence, folder, stem)
                    ]
                    done[stem] = {"key": slide.key, "path": str(path.absolute()), "rows": found}
                    finished[stem] = job
                    folder.save_ledger()
                rows += done[stem]["rows"]
                _report_unreadable(done[stem]["rows"][0])
        if done:
            with folder.writing(SUMMARY) as summary:
                write_csv(summary, [row for entry in done.values() for row in entry["rows"]])
        finished.clear()
        folder.save_ledger()
    problems.raise_any()
    return rows


def _slide_files(given: Iterable[str | Path]) -> list[Path]:
    paths = []
    for path in map(Path, given):
        inside, masks = slides_and_masks(path) if path.is_dir() else ([path], [])
        if not inside:
            raise InputError(f"{path} holds no slides ({', '.join(SLIDE_SUFFIXES)}).")
        if masks:
            say(f"Note: {len(masks)} pictures, such as {masks[0]}, are masks and were passed over.")
        paths += inside
    return list(dict.fromkeys(paths))


def _free_stem(slide: Slide, done: dict[str, Any]) -> str:
    """The file's stem, with a hash added if another slide's results already have that name."""
    stem = slide.path.stem
    taken = any(folded(name) == folded(stem) and entry["key"] != slide.key for name, entry in done.items())
    return f"{stem}-{slide.key[:8]}" if taken else stem


def _predict_slide(
    predictor: Predictor, slide: Slide, confidence: float | None, folder: OutputFolder, stem: str
) -> list[dict[str, Any]]:
    assert isinstance(slide, SalvagedSlide)
    card, task = predictor.card, predictor.task
    folder.require_free(stem + suffix for suffix in OUTPUTS)
    view, tissue = slide.at(card.mpp), find_tissue(slide, card.tissue)
    if not tissue.pixels.any():
        say(f"Note: no tissue was found on {slide.path.name}.")
    predicted = predictor.predict(slide, tissue, confidence)
    unreadable = Unreadable(slide.losses.parts)
    predicted = unreadable.taken_from(predicted)
    whole = overlay(slide, predicted, card)
    unreadable.black_out(whole, slide.overview(card.mpp, OVERLAY_SIDE).scale)
    pictures = {OVERLAY: whole, GALLERY: gallery(slide, predicted, card)}
    rows = task.summarise(predicted, view, card)

    # The GeoJSON goes first and comes last, so that a slide that has one has all its results.
    folder.remove([stem + suffix for suffix in OUTPUTS])
    if card.task == "segment":
        with folder.writing(stem + MASK) as path:
            write_mask(path, unreadable.marked_in(predicted.area), view, workers=torch.get_num_threads())
    for suffix, picture in pictures.items():
        if picture is not None:
            with folder.writing(stem + suffix) as path:
                picture.save(path, "JPEG", quality=90)
    with folder.writing(stem + GEOJSON) as path:
        write_geojson(path, chain(task.features(predicted, view, card), unreadable.features()))
    lost = {"unreadable regions": len(unreadable.regions), "unreadable mm2": unreadable.mm2(slide.mpp)}
    return [row | lost for row in rows]


def _report_unreadable(row: dict[str, Any]) -> None:
    if count := row["unreadable regions"]:
        raise InputError(
            f"it cannot be read in {count} region{'s' * (count > 1)}, of {row['unreadable mm2']:.3g} mm². "
            "The rest was predicted, and the results mark the gaps. Copy or scan the slide again."
        )
