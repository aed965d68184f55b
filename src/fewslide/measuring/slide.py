"""Measuring one slide."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from fewslide.measuring.hot_spots import MEASURED, Fields, HotSpot
from fewslide.measuring.layers import Gap, Layer, Objects, Source
from fewslide.measuring.names import Named
from fewslide.measuring.picture import draw_map
from fewslide.measuring.pyramid import survey_grid
from fewslide.measuring.sections import SectionChoice, Sections
from fewslide.measuring.zone import ClassZone, Within, holds
from fewslide.slides.grid import Window, cover
from fewslide.slides.rasters import UNLABELLED, Raster, value_counts
from fewslide.study.class_roles import tumour_and_stroma
from fewslide.study.table import Row

MAX_SAMPLES = 2.5e6
"""Areas are counted on the finest grid that has no more points than this on the tissue."""


@dataclass(frozen=True)
class Question:
    """What to measure on every slide."""

    sources: Sequence[Source]
    classes: list[list[Named]]
    within: Within | None
    sections: SectionChoice
    hot_spots: list[Named]
    field_mm2: float

    @property
    def has_objects(self) -> bool:
        return any(source.has_objects for source in self.sources)

    def surrounding(self, spot: Named) -> Named | None:
        """Return the tumour class if `spot` is its stroma, since a field of stroma alone says nothing."""
        assert spot.source is not None
        source = self.sources[spot.source]
        pair = None if source.has_objects else tumour_and_stroma(source.classes)
        return self.classes[spot.source][pair[0]] if pair and pair[1] == spot.value else None


@dataclass
class Measured:
    """A slide's results."""

    mpp: float
    tissue_mm2: float
    amounts: list[np.ndarray]
    """For each source, the count or the mm² of each class."""
    objects: dict[int, Objects]
    """By the position of their source."""
    section_of: dict[int, np.ndarray]
    sections: int
    left_out: int
    """How many pieces were counted, and how many were not."""
    hot_spots: dict[Named, HotSpot] = field(default_factory=dict)
    flags: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    pictures: list[tuple[str, Path]] = field(default_factory=list)
    map: bytes = b""


def measure_slide(row: Row, question: Question) -> Measured:
    slide, within = row.slide, question.within
    layers = [source.layer(row) for source in question.sources]
    zone = within.zone(row, layers) if within else None
    # Tissue is what a segmenter gave a class, so that a count is divided by the area that the table shows.
    main = zone.layer if isinstance(zone, ClassZone) else min(layers, key=lambda one: one.objects is not None)
    limits: list[Raster] = [layer.limit for layer in layers if layer.limit]
    bounds = [*limits, zone] if zone else limits

    pieces = next((layer for layer in layers if layer.objects is not None), main)
    survey = survey_grid(slide.size, main.scale)
    tissue = _inside([main.whole or main.tissue], *survey)
    measured = _inside([main.tissue, *bounds], *survey)
    drawn = [zone] if zone and not isinstance(zone, ClassZone) else []
    _require_cover(main, drawn, survey)
    sections = Sections(tissue if pieces is main else _inside([pieces.tissue], *survey), survey[0], slide.mpp)
    choice = "all" if question.sections == "auto" and not question.has_objects else question.sections
    kept, left_out = sections.choose(choice, measured)
    if left_out:
        bounds = [*bounds, sections.area(kept)]
        measured &= np.isin(sections.numbers, kept)

    objects = {}
    for position, layer in enumerate(layers):
        if (found := layer.objects) is not None:
            for area in bounds:
                found = found[holds(area, main.scale, found.centres)]
            objects[position] = found
    fields = Fields(slide.size, slide.mpp, question.field_mm2) if question.hot_spots else None
    if len(layers) - len(objects) == 1 and main.class_mm2 is not None and not (bounds or fields):
        tissue_mm2, areas = float(main.class_mm2.sum()), {layers.index(main): main.class_mm2}
    else:
        scale = main.scale / 4 if main.objects is not None and zone else main.scale
        to_read = tissue if isinstance(zone, ClassZone) else measured
        while to_read.sum() * (survey[0] / scale) ** 2 > MAX_SAMPLES:
            scale *= 2
        tissue_mm2, areas = _areas(row, question, layers, [main.tissue, *bounds], scale, fields)
    if not (tissue_mm2 or any(map(len, objects.values())) or (within and not drawn and tissue.any())):
        known = " that could be read or was fully annotated" * bool(limits)
        raise Gap(f"it has no tissue{known}" + f" within {within}" * bool(drawn) + ".")
    amounts = [
        np.bincount(objects[at].classes, minlength=len(classes)) if at in objects else areas[at]
        for at, classes in enumerate(question.classes)
    ]
    section_of = {position: sections.at(found.centres) for position, found in objects.items()}
    result = Measured(slide.mpp, tissue_mm2, amounts, objects, section_of, len(kept), len(left_out))
    for source, layer in zip(question.sources, layers, strict=True):
        result.flags += [flag for flag in layer.flags if flag not in result.flags]
        result.notes += [note for note in layer.notes if note not in result.notes]
        prefix = f"{source.name} " * (len(layers) > 1)
        result.pictures += [(prefix + name, path) for name, path in layer.pictures.items()]
    if not tissue_mm2:
        result.notes.append(f"It has no tissue within {within}." if within else "It has no tissue.")
    if fields:
        _find_hot_spots(question, fields, result)
    classes = None if main.objects is not None else (layers.index(main), main.tissue.read(*survey))
    spots = [spot.bounds for spot in result.hot_spots.values()]
    result.map = draw_map(question.classes, survey[0], tissue, measured, classes, objects, spots)
    return result


def _inside(areas: Sequence[Raster], scale: float, window: Window) -> np.ndarray:
    inside = areas[0].read(scale, window) != UNLABELLED
    for area in areas[1:]:
        inside &= area.read(scale, window) != UNLABELLED
    return inside


def _require_cover(layer: Layer, drawn: Sequence[Raster], survey: tuple[float, Window]) -> None:
    """Refuse labels that may be examples, and so say nothing of how much there is of each class."""
    if layer.least_cover and layer.whole:
        tissue = _inside([layer.whole, *drawn], *survey)
        if tissue.any() and (share := _inside([layer.tissue], *survey)[tissue].mean()) < layer.least_cover:
            raise Gap(
                f"its annotations cover only {share:.0%} of the tissue, so they may be examples. Draw "
                "Region* boxes round the fully annotated parts, or put yes under complete in its row."
            )


def _areas(
    row: Row,
    question: Question,
    layers: Sequence[Layer],
    bounds: Sequence[Raster],
    scale: float,
    fields: Fields | None,
) -> tuple[float, dict[int, np.ndarray]]:
    """Return the mm² that lies in all `bounds`, and that of each class there, and add both to `fields`."""
    pixel_mm2, total = (scale * row.slide.mpp / 1000) ** 2, 0
    counts = {at: np.zeros(256, int) for at, layer in enumerate(layers) if layer.objects is None}
    wanted = {*question.hot_spots, *filter(None, map(question.surrounding, question.hot_spots))}
    width, height = (max(round(side / scale), 1) for side in row.slide.size)
    for window in cover((width, height), 512):
        if not all(area.touches(window.level0(scale)) for area in bounds):
            continue
        first = bounds[0].read(scale, window)
        inside = first != UNLABELLED
        if len(bounds) > 1:
            inside &= _inside(bounds[1:], scale, window)
        total += int(np.count_nonzero(inside))
        if fields:
            fields.add_pixels(MEASURED, inside, scale, window, pixel_mm2)
        for at in counts:
            values = first if layers[at].tissue is bounds[0] else layers[at].tissue.read(scale, window)
            values = values | (inside.view(np.uint8) - np.uint8(1))  # UNLABELLED has all bits set.
            counts[at] += value_counts(values)
            for spot in wanted:
                if fields and spot.source == at:
                    fields.add_pixels(spot, values == spot.value, scale, window, pixel_mm2)
    return total * pixel_mm2, {at: counts[at][: len(question.classes[at])] * pixel_mm2 for at in counts}


def _find_hot_spots(question: Question, fields: Fields, result: Measured) -> None:
    for spot in question.hot_spots:
        if spot.source in result.objects:
            found = result.objects[spot.source]
            fields.add_points(spot, found.centres[found.classes == spot.value])
        around = question.surrounding(spot)
        if best := fields.richest(spot, around):
            result.hot_spots[spot] = best
        else:
            also = f" and {around.name} in each quarter" if around else ""
            result.notes.append(
                f"{spot.name} has no hot spot: no field of {question.field_mm2:g} mm² has enough measured "
                f"tissue{also}."
            )
