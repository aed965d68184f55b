"""Reading an annotation file, and sorting its shapes by what they mean to a study."""

import re
import unicodedata
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

import shapely

from fewslide.annotations.box_formats import parse_coco, read_voc, read_yolo
from fewslide.annotations.qupath import parse_geojson
from fewslide.annotations.shapes import Drawing
from fewslide.errors import InputError, did_you_mean
from fewslide.files import read_json
from fewslide.slides.rasters import UNLABELLED
from fewslide.slides.slide import Slide

MASK_SUFFIXES = (".png", ".tif", ".tiff", ".bmp", ".jpg", ".jpeg")
ANNOTATION_SUFFIXES = (".geojson", ".json", ".xml", ".annotations", ".ndpa", ".txt", *MASK_SUFFIXES)
REGION, IGNORE = "Region*", "Ignore*"
UNCORRECTED = (
    "it holds fewslide's own predictions, which are not labels. If someone has corrected them, "
    "add a column 'corrected' to the slide table and put 'yes' in this row."
)


def plain(name: str) -> str:
    """A class name without what people vary in typing it: case, spaces, hyphens and underscores."""
    name = unicodedata.normalize("NFKC", name).casefold()
    return re.sub(r"[\s_]|-(?=\w)", "", name)  # A closing minus, as in "CD8-", has a meaning.


@dataclass
class Annotation:
    shapes: list[tuple[shapely.Geometry, int]] = field(default_factory=list)
    """Each with the index of its class, or UNLABELLED where it marks an area to ignore."""
    regions: list[shapely.Geometry] = field(default_factory=list)
    complete: bool = False
    skipped: Counter[str] = field(default_factory=Counter)
    """How many shapes were not used, by the reason."""


def read_drawing(path: Path, slide: Slide, classes: list[str]) -> Drawing:
    suffix = path.suffix.lower()
    if suffix == ".txt":
        return read_yolo(path, slide, classes)
    if suffix == ".xml":
        return read_voc(path, slide)
    if suffix not in (".json", ".geojson"):
        raise InputError(
            f"annotations of type {suffix!r} are not read. Use QuPath GeoJSON, a PNG or TIFF mask, "
            "YOLO text, Pascal VOC or COCO."
        )
    document = read_json(path)
    is_coco = isinstance(document, dict) and "images" in document
    return parse_coco(document, slide) if is_coco else parse_geojson(document)


def sort_shapes(
    drawing: Drawing, slide: Slide, classes: list[str], aliases: Mapping[str, str], corrected: bool
) -> Annotation:
    meaning = {plain(IGNORE): UNLABELLED} | {plain(name): index for index, name in enumerate(classes)}
    renamed = {plain(alias): plain(name) for alias, name in aliases.items()}
    annotation = Annotation(complete=drawing.complete and slide.is_flat)
    unknown: Counter[str] = Counter()
    on_slide = shapely.intersects(
        shapely.box(0, 0, *slide.size), shapely.envelope([s.geometry for s in drawing.shapes])
    )
    for shape, inside in zip(drawing.shapes, on_slide, strict=True):
        if shape.predicted and not corrected:
            raise InputError(UNCORRECTED)
        name = plain(shape.name or "")
        name = renamed.get(name, name)
        if not shape.drawn and not corrected:
            annotation.skipped["are QuPath detections, not annotations"] += 1
        elif not name:
            annotation.skipped["have no class"] += 1
        elif not inside:
            annotation.skipped["lie outside the slide"] += 1
        elif name == plain(REGION):
            annotation.regions.append(shape.geometry)
        elif name in meaning:
            annotation.shapes.append((shape.geometry, meaning[name]))
        else:
            unknown[str(shape.name)] += 1
    if unknown:
        name = next(iter(unknown))
        listed = ", ".join(f"{name!r} ({count})" for name, count in unknown.items())
        raise InputError(
            f"it has shapes of classes that the study lacks: {listed}.{did_you_mean(name, classes)} "
            f'Add each to classes, or map it under [aliases] to a class or to "{IGNORE}".'
        )
    used = len(annotation.shapes) + len(annotation.regions)
    if annotation.skipped["lie outside the slide"] > used / 4:
        raise InputError(
            f"{annotation.skipped['lie outside the slide']} of its shapes lie outside {slide.path.name} "
            f"({slide.size[0]} x {slide.size[1]} px). Check that the files belong together."
        )
    if drawing.shapes and not used:
        reasons = "; ".join(f"{count} {reason}" for reason, count in annotation.skipped.items())
        raise InputError(
            f"none of its shapes is a classified annotation: {reasons}. Classify them in QuPath."
        )
    return annotation
