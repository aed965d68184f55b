"""Finding where a slide is fully annotated, so that what is unmarked there is background.

A region says so outright. Elsewhere the study's `complete` decides. If that is unset, a piece of tissue
counts as fully annotated when enough of it lies near a mark.
"""

from collections import defaultdict
from dataclasses import dataclass

import numpy as np
import scipy  # It loads each of its packages on first use.
import shapely

from fewslide.annotations.conventions import REGION
from fewslide.annotations.convert import Overlay, ShapeRaster
from fewslide.annotations.regions import FIELD_MM2, Regions
from fewslide.annotations.shapes import polygons_of
from fewslide.errors import InputError
from fewslide.slides.rasters import UNLABELLED, Area, Raster, Without
from fewslide.slides.slide import Slide
from fewslide.slides.tissue import find_sections, find_tissue

MANY = 10
"""Fewer marks than this may be examples, however close together they are."""
CORE_WIDTH_UM = 2000
CORE_STRETCH = 10
"""A needle core is searched from end to end, so its marks reach up to this many times as far."""
_SAMPLES = 10_000
_ASSUMED = (
    "Tissue with marks all over it was taken as fully annotated, so what is unmarked there is background. "
    "Set complete = true to confirm that, or complete = false if the marks are only examples."
)
_PARTIAL = (
    "its marks cover only part of the tissue, so the rest is neither taught nor scored as background. "
    "If everything is marked, set complete = true. If not, draw Region* boxes round the parts where it is."
)


@dataclass(frozen=True)
class _Spread:
    """The marks on one piece of tissue."""

    xyxy: np.ndarray

    @property
    def centres(self) -> np.ndarray:
        return (self.xyxy[:, :2] + self.xyxy[:, 2:]) / 2

    @property
    def size(self) -> float:
        return float(np.median((self.xyxy[:, 2:] - self.xyxy[:, :2]).max(axis=1)))

    @property
    def spacing(self) -> float:
        """The median distance to the fourth nearest mark. Objects that lie in pairs do not shorten it."""
        neighbours = scipy.spatial.KDTree(self.centres).query(self.centres, [min(5, len(self.xyxy))])[0]
        return float(np.median(neighbours))

    @property
    def widest_reach(self) -> float:
        """The limit of a mark's reach. It grows with their number: a few marks far apart are examples."""
        return len(self.xyxy) * self.size

    def share_reached(self, points: np.ndarray, stretch: float = 1) -> float:
        """The share of `points` within reach of a mark. `stretch` multiplies the widest reach."""
        spacing = min(self.spacing, stretch * self.widest_reach)
        reach = max(spacing, 10 * self.size / np.sqrt(len(self.xyxy)))
        return (
            float((scipy.spatial.KDTree(self.centres).query(points)[0] <= reach).mean())
            if len(points)
            else 1.0
        )

    def share_spanned(self, points: np.ndarray) -> float:
        """The share of `points` in the convex hull of the marks."""
        hull = shapely.convex_hull(shapely.multipoints(self.centres))
        return float(shapely.contains_xy(hull, points).mean()) if len(points) else 1.0

    def lies_to_one_side(self, points: np.ndarray) -> bool:
        """Whether many marks span under two thirds of what as many would span if scattered evenly."""
        count = len(self.xyxy)
        even_share = 1 - 8 / 3 * np.log(count) / count  # Rényi and Sulanke's mean for a rectangle.
        return bool(count >= 2 * MANY and self.share_spanned(points) < 2 / 3 * even_share)

    def covers(self, points: np.ndarray, stretch: float = 1) -> bool:
        """Whether enough of `points` are near a mark: a third, rising to two thirds with many marks."""
        needed = max(1 / 3, 2 / 3 * (1 - 1 / np.sqrt(len(self.xyxy))))
        return self.share_reached(points, stretch) >= needed

    def among(self) -> list[shapely.Geometry]:
        """Return the triangles between the marks, if they are many and close together."""
        if len(self.xyxy) < MANY or self.spacing > min(self.widest_reach, 10 * self.size):
            return []
        triangles = shapely.get_parts(shapely.delaunay_triangles(shapely.multipoints(self.centres)))
        return list(triangles[shapely.length(triangles) <= 5 * self.spacing])


@dataclass(frozen=True)
class CompleteArea:
    polygons: np.ndarray
    pieces: Area | None = None
    """Whole pieces of tissue, beside the polygons."""
    is_partial: bool = False
    """True where the marks were found to cover only a part of their tissue."""
    is_assumed: bool = False
    """True where tissue was taken as complete, though neither the study nor the file says so."""

    def __bool__(self) -> bool:
        return bool(len(self.polygons) or self.pieces)

    def for_measuring(self, regions: Regions) -> CompleteArea:
        """Return the area without what was guessed from the marks' places, which would bias a density."""
        return CompleteArea(regions.complete, self.pieces) if self.is_partial else self

    def explain(self, name: str, notes: list[str]) -> None:
        """Add what was assumed about the slide `name` to `notes`."""
        if self.is_assumed and _ASSUMED not in notes:
            notes.append(_ASSUMED)
        if self.is_partial:
            notes.append(f"{name}: {_PARTIAL}")

    def beneath(self, polygons: np.ndarray, values: list[int], fill: int) -> Raster:
        """Paint the area with `fill`, and then the polygons with their values."""
        painted = ShapeRaster(np.concatenate([self.polygons, polygons]), [fill] * len(self.polygons) + values)
        if not self.pieces:
            return painted
        ignored = polygons[np.equal(values, UNLABELLED)]
        return Overlay(painted, Without(self.pieces, ShapeRaster(ignored, [0] * len(ignored))), fill)


def complete_for_objects(
    xyxy: np.ndarray, regions: Regions, slide: Slide, whole_image: bool, stated: bool | None
) -> CompleteArea:
    """Return the area in which every object has a box.

    `whole_image` says that the format promises every object. `stated` is the study's `complete`.
    """
    if stated is False:
        return CompleteArea(regions.complete)
    if len(regions.complete) or len(regions.boundaries):
        return _in_regions(xyxy, regions, stated)
    if whole_image and (stated or not len(xyxy) or _fills_image(_Spread(xyxy), slide)):
        return CompleteArea(polygons_of(shapely.box(0, 0, *slide.size)))
    if whole_image:
        return CompleteArea(np.array(_Spread(xyxy).among()), is_partial=True)
    return _in_pieces(xyxy, slide, stated)


def complete_for_outlines(
    xyxy: np.ndarray, regions: Regions, slide: Slide, whole_image: bool, stated: bool | None
) -> CompleteArea:
    """Return the area in which all that is not outlined is the fill class. Outlines alone give none."""
    if regions.for_classes:
        raise InputError(
            f"it has regions for some classes only, which are for detection. Name them {REGION}."
        )
    has_regions = len(regions.complete) or len(regions.boundaries)
    if stated is None and has_regions:
        return _in_regions(xyxy, regions, stated, between_marks=False)
    if whole_image and stated is None and not _outlines_fill_image(xyxy, slide):
        return CompleteArea(regions.complete, is_partial=True)
    if stated or whole_image:
        return complete_for_objects(xyxy, regions, slide, whole_image, stated is not False)
    return CompleteArea(regions.complete)


def _in_regions(
    xyxy: np.ndarray, regions: Regions, stated: bool | None, between_marks: bool = True
) -> CompleteArea:
    """The complete regions, and each boundary that holds none of them and is covered by its marks."""
    polygons, partial, assumed = list(regions.complete), False, False
    centres, inner = shapely.STRtree(shapely.points(_Spread(xyxy).centres)), shapely.STRtree(regions.complete)
    for boundary in regions.boundaries:
        spread = _Spread(xyxy[centres.query(boundary, "intersects")])
        if len(inner.query(boundary, "intersects")) or not (stated or len(spread.xyxy)):
            continue
        points = _grid(boundary.bounds)
        points = points[shapely.contains_xy(boundary, points)]
        if stated or (spread.covers(points) and not spread.lies_to_one_side(points)):
            polygons.append(boundary)
            assumed = not stated
        else:
            polygons += spread.among() if between_marks else []
            partial = True
    return CompleteArea(np.array(polygons), is_partial=partial, is_assumed=assumed)


def _fills_image(spread: _Spread, slide: Slide) -> bool:
    """Whether the marks spread over a flat image enough to believe that every object is marked.

    A field of view may hold few objects, or hold them on one side, so only a crowded corner is doubted.
    """
    is_field = _is_field(slide)

    def fills(points: np.ndarray) -> bool:
        if not is_field:
            return spread.covers(points)
        return spread.share_reached(points, np.inf) >= 0.5 or spread.share_spanned(points) >= 0.5

    if (is_field and len(spread.xyxy) < MANY) or fills(_grid((0, 0, *slide.size))):
        return True
    tissue = find_tissue(slide, True)
    return fills(_sample(tissue.pixels) * tissue.scale)


def _outlines_fill_image(xyxy: np.ndarray, slide: Slide) -> bool:
    """Whether to believe a format that promises every outline of a flat image.

    A tumour may lie to one side of a field of view, so only a larger picture is doubted.
    """
    if not len(xyxy) or _is_field(slide) or _fills_image(_Spread(xyxy), slide):
        return True
    tissue = find_tissue(slide, True)  # The spread takes no account of a few large outlines among small ones.
    points = shapely.points(_sample(tissue.pixels) * tissue.scale)
    inside = np.unique(shapely.STRtree(points).query(shapely.box(*xyxy.T))[1])
    return len(inside) >= len(points) / 3


def _is_field(slide: Slide) -> bool:
    return slide.size[0] * slide.size[1] * (slide.mpp / 1000) ** 2 <= FIELD_MM2


def _in_pieces(xyxy: np.ndarray, slide: Slide, stated: bool | None) -> CompleteArea:
    """The pieces of tissue that their marks cover. Of several serial sections, often one is annotated."""
    if not len(xyxy):
        return CompleteArea(np.array([]))
    tissue = find_tissue(slide, True)
    sections = find_sections(tissue)
    columns, rows = (
        (_Spread(xyxy).centres / tissue.scale).astype(int).clip(0, np.array(sections.shape[::-1]) - 1).T
    )
    held = defaultdict(list)
    for index, section in enumerate(sections[rows, columns].tolist()):
        held[section].append(index)
    pieces = sections * tissue.pixels
    places = scipy.ndimage.find_objects(pieces, int(sections.max()))
    whole, polygons = [], []
    for section, indices in held.items():
        spread, place = _Spread(xyxy[indices]), places[section - 1]
        if stated or place is None:
            whole.append(section)
            continue
        piece = pieces[place] == section
        points = (_sample(piece) + np.array([place[1].start, place[0].start])) * tissue.scale
        stretch = _stretch(piece, tissue.scale * slide.mpp)
        is_core = stretch > 1  # Its marks may lie in a row, which spans nothing.
        if spread.covers(points, stretch) and (is_core or not spread.lies_to_one_side(points)):
            whole.append(section)
        else:
            polygons += spread.among()
    area = Area(np.isin(pieces, whole), tissue.scale) if whole else None
    return CompleteArea(np.array(polygons), area, len(whole) < len(held), bool(whole) and not stated)


def _stretch(piece: np.ndarray, mpp: float) -> float:
    """Return a needle core's length over its width, up to CORE_STRETCH, and 1 for any other piece."""
    solid = scipy.ndimage.binary_fill_holes(np.pad(piece, 1))  # Lumens do not make a wide piece narrow.
    width = 2 * scipy.ndimage.distance_transform_edt(solid).max()
    elongation = solid.sum() / width**2
    return float(min(elongation, CORE_STRETCH)) if width * mpp <= CORE_WIDTH_UM and elongation >= 2.5 else 1


def _sample(pixels: np.ndarray) -> np.ndarray:
    """(N, 2): the x and y of evenly spread true pixels."""
    step = int(np.sqrt(pixels.sum() / _SAMPLES)) + 1
    return np.argwhere(pixels[::step, ::step])[:, ::-1] * step + 0.5


def _grid(bounds: tuple[float, ...]) -> np.ndarray:
    """(N, 2): points spread evenly over a rectangle."""
    shares = np.mgrid[0.5:40, 0.5:40].reshape(2, -1).T / 40
    return bounds[:2] + shares * np.subtract(bounds[2:], bounds[:2])
