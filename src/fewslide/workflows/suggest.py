"""`fewslide suggest`."""

from collections import Counter
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

import shapely
from PIL import Image

from fewslide.annotations.conventions import REGION
from fewslide.annotations.convert import ShapeRaster
from fewslide.annotations.geojson_writer import feature, write_geojson
from fewslide.annotations.labels import Labels
from fewslide.annotations.regions import SUGGESTION_MARK
from fewslide.cohort.cohort import Cohort, despite_damage
from fewslide.errors import InputError
from fewslide.evidence.coverage import Choice, choose
from fewslide.evidence.survey import candidate_rows, survey
from fewslide.files import OutputFolder
from fewslide.inference.predictor import Predictor
from fewslide.loading.checks import checked
from fewslide.outputs.findings import Findings, publish, reserve
from fewslide.progress import track
from fewslide.report.suggest import contact_sheet, reason, suggestion_page
from fewslide.slides.grid import Bounds
from fewslide.slides.rasters import Area, Without
from fewslide.slides.tissue import find_tissue
from fewslide.study.classes import require_same_classes
from fewslide.study.naming import folded
from fewslide.study.sorting import REGIONS, SHEET
from fewslide.study.study import Study
from fewslide.study.table import Row

MAX_CASES, MAX_REGIONS = 100, 20


def suggest(
    study: str | Path,
    n: int = 10,
    out: str | Path = "fewslide-suggest",
    *,
    model: str | Path | None = None,
    regions: int = 3,
    settings: Mapping[str, Any] | None = None,
) -> Findings:
    """Choose `n` cases to annotate, with up to `regions` regions each, and write `out`/suggest.html.

    Each slide gets a GeoJSON of its regions, which `model` fills with outlines to correct.
    """
    if not (0 < n <= MAX_CASES and 0 < regions <= MAX_REGIONS):
        raise InputError(f"Ask for 1 to {MAX_CASES} cases, with 1 to {MAX_REGIONS} regions each.")
    loaded, cohort = checked(Path(study), settings, to_train=False)
    predictor = None
    if model:
        predictor = Predictor.open(Path(model), loaded.settings.device)
        require_same_classes(predictor.config, loaded.settings, model, study)
    with OutputFolder(Path(out)) as folder:
        reserve(folder, "suggest")
        findings, cohort = despite_damage(cohort, partial(_suggest, folder, loaded, predictor, n, regions))
    cohort.raise_damage(str(findings))
    return findings


def _suggest(
    folder: OutputFolder, study: Study, predictor: Predictor | None, n: int, each: int, cohort: Cohort
) -> Findings:
    surveyed = survey(study, cohort, n, each, folder.path / "stages" / "features")
    if not surveyed:
        raise InputError("There is no case to suggest: each train case is annotated, or shows no tissue.")
    seen = {tile.row.case for tile, _ in surveyed.sample.tiles}
    unseen = {row.case for row in candidate_rows(cohort)} - seen
    notes = [*cohort.left_out, *study.notes]
    if unseen:
        notes.append(f"{len(unseen)} cases show no tissue, or were beyond the {len(seen)} that were sampled.")
    if len(seen) < n:
        notes.append(f"Only {len(seen)} cases could be suggested.")
    namesakes = Counter(folded(row.slide.path.stem) for row in study.rows)
    stems = {
        row: row.slide.path.stem + f"-{row.slide.key[:8]}" * (namesakes[folded(row.slide.path.stem)] > 1)
        for row in study.rows
    }
    choices = choose(surveyed, n, each)
    folder.require_free(stems[region.row] + REGIONS for choice in choices for region in choice.regions)
    written = [_write_case(folder, study, predictor, c, stems) for c in track(choices, "Drawing regions")]
    results = {"format": 1, "cases": [case for case, _ in written], "notes": notes}
    page = suggestion_page(results, [sheet for _, sheet in written], predictor.config if predictor else None)
    return publish(folder, "suggest", results, page)


def _write_case(
    folder: OutputFolder, study: Study, predictor: Predictor | None, choice: Choice, stems: Mapping[Row, str]
) -> tuple[dict[str, Any], Image.Image]:
    places: dict[Row, list[Bounds]] = {}
    for region in choice.regions:
        slide = region.row.slide
        left, top, right, bottom = map(round, region.window.level0(slide.at(study.settings.mpp).scale))
        places.setdefault(region.row, []).append(
            (left, top, min(right, slide.size[0]), min(bottom, slide.size[1]))
        )
    predicted: dict[Row, Labels] = {}
    listed, mm2 = [], 0.0
    for row, own in places.items():
        boxes = [shapely.box(*bounds) for bounds in own]
        features = [feature(box, REGION, (0, 0, 180), "annotation", {SUGGESTION_MARK: 1}) for box in boxes]
        if predictor:
            tissue, config = find_tissue(row.slide, predictor.config.tissue), predictor.config
            wanted = Without(ShapeRaster(boxes, [0] * len(boxes)), Area(~tissue.pixels, tissue.scale))
            predicted[row] = predictor.predict(row.slide, wanted)
            features += predictor.task.outputs.features(
                predicted[row], row.slide.at(config.mpp), config, editable=True
            )
        with folder.writing(stems[row] + REGIONS) as path:
            write_geojson(path, features)
        mm2 += sum(box.area for box in boxes) * (row.slide.mpp / 1000) ** 2
        named = {"slide": row.name, "file": stems[row] + REGIONS}
        listed += [named | dict(zip(("left", "top", "right", "bottom"), b, strict=True)) for b in own]
    first = choice.regions[0].row
    sheet = contact_sheet(choice, study.settings.mpp, predicted, predictor.config if predictor else None)
    with folder.writing(stems[first] + SHEET) as path:
        sheet.save(path, "JPEG", quality=90)
    case = {
        "case": choice.case,
        "site": first.site,
        "reason": reason(choice),
        "stands_for": choice.stands_for,
    }
    return case | {"mm2": round(mm2, 3), "sheet": stems[first] + SHEET, "regions": listed}, sheet
