"""Closing lines into outlines. People lift the pen, so one outline is often several strokes."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np
import shapely

from fewslide.annotations.conventions import normalise_name
from fewslide.annotations.copies import find_originals
from fewslide.annotations.limits import require_plausible
from fewslide.annotations.shapes import WIDTH, Shape, polygons_of

OWN_GAP = 0.15
"""The widest gap that is closed between the ends of one stroke, as a share of its length."""
GAP = 0.04
"""The same between two strokes, as a share of their lengths together."""
TAIL = 0.15
"""Gaps are measured between these shares of the strokes, so that an end may overshoot."""


def is_pen_stroke(xy: np.ndarray) -> bool:
    """Whether a line is open: the gap between its ends is far longer than any of its steps."""
    steps = np.linalg.norm(np.diff(xy, axis=0), axis=1)
    return len(xy) > 2 and bool(np.linalg.norm(xy[0] - xy[-1]) > 2.5 * steps.max())


def is_closed(xy: np.ndarray) -> bool:
    """Whether a line ends so near its start that no other stroke can belong to it."""
    length = np.linalg.norm(np.diff(xy, axis=0), axis=1).sum()
    return len(xy) > 2 and bool(np.linalg.norm(xy[0] - xy[-1]) <= 0.03 * length)


def join_strokes(shapes: Sequence[Shape]) -> list[Shape]:
    """Turn the lines of one class whose ends meet in a ring into an outline, in any order and direction.

    A ruler, or a line that states its width, is left as it is.
    """
    geometries = np.array([shape.geometry for shape in shapes], dtype=object)
    is_line = (shapely.get_dimensions(geometries) == 1) & ~shapely.is_empty(geometries)
    is_line &= np.array([WIDTH not in shape.marks and not shape.is_ruler for shape in shapes], bool)
    if not is_line.any():
        return list(shapes)
    require_plausible(geometries)
    results = [[] if line else [shape] for shape, line in zip(shapes, is_line, strict=True)]
    classes = defaultdict(list)
    for index in np.flatnonzero(is_line).tolist():
        classes[normalise_name(shapes[index].name or ""), shapes[index].drawn].append(index)
    for indices in classes.values():
        lines, owners = shapely.get_parts(geometries[indices], return_index=True)
        kept = np.flatnonzero((shapely.get_type_id(lines) == 1) & ~shapely.is_empty(lines))
        kept = kept[find_originals(lines[kept]) == np.arange(len(kept))]
        owners = np.array(indices)[owners[kept]]
        closes = [shapes[owner].closes_itself for owner in owners]
        for first, geometry, pieces in _joined(lines[kept], closes):
            results[owners[first]].append(shapes[owners[first]]._replace(geometry=geometry, pieces=pieces))
    return [shape for result in results for shape in result]


def _joined(
    lines: np.ndarray, closes: Sequence[bool]
) -> Iterator[tuple[int, shapely.Geometry, tuple[int, ...]]]:
    """Yield the index of a stroke in each outline or open line, its geometry, and its `Shape.pieces`."""
    vertices = [shapely.get_coordinates(line) for line in lines]
    partners = _pair_ends(vertices, shapely.length(lines))
    for ends, is_ring in _chains(partners, len(lines)):
        strokes = [vertices[end // 2][:: -1 if end % 2 else 1] for end in ends]
        if is_ring and _encloses_area(strokes):
            yield ends[0] // 2, shapely.polygons(np.concatenate(strokes)), ()
        elif is_ring or any(closes[end // 2] for end in ends):
            for index in (end // 2 for end in ends):
                yield index, shapely.polygons(vertices[index]) if closes[index] else lines[index], ()
        else:
            yield ends[0] // 2, shapely.linestrings(np.concatenate(strokes)), tuple(map(len, strokes))


def _pair_ends(vertices: Sequence[np.ndarray], lengths: np.ndarray) -> dict[int, int]:
    """Pair the strokes' ends, the nearest first. Stroke `i` has the ends `2 i` and `2 i + 1`."""
    tips = np.array([xy[end] for xy in vertices for end in (0, -1)]).reshape(-1, 2)
    tails = np.array([_tail(way) for xy in vertices for way in (xy, xy[::-1])], dtype=object)
    lengths = lengths.repeat(2)
    a, b = shapely.STRtree(tails).query(tails, "dwithin", OWN_GAP * lengths)
    own = a // 2 == b // 2
    meet = (a != b) & (own | (shapely.distance(tails[a], tails[b]) <= GAP * (lengths[a] + lengths[b])))
    gaps = np.linalg.norm(tips[a] - tips[b], axis=1)
    # A stroke's own other end comes first, so that outlines which touch do not merge.
    costs = np.where(own, (gaps - OWN_GAP / 2 * lengths[a]) / 2, gaps)
    partners: dict[int, int] = {}
    for first, second in np.column_stack([a, b])[meet][np.argsort(costs[meet], kind="stable")].tolist():
        if first not in partners and second not in partners:
            partners |= {first: second, second: first}
    return partners


def _tail(xy: np.ndarray) -> shapely.Geometry:
    along = np.append(0, np.linalg.norm(np.diff(xy, axis=0), axis=1).cumsum())
    last = [np.interp(TAIL * along[-1], along, axis) for axis in xy.T]
    return shapely.linestrings([*xy[along <= TAIL * along[-1]], last])


def _chains(partners: dict[int, int], count: int) -> Iterator[tuple[list[int], bool]]:
    """Yield each chain of strokes as the ends at which they are entered, and whether it is a ring."""
    done = set[int]()
    for start in sorted(range(2 * count), key=partners.__contains__):  # An open chain starts at a free end.
        ends, end = [], start
        while end >= 0 and end // 2 not in done:
            done.add(end // 2)
            ends.append(end)
            end = partners.get(end ^ 1, -1)
        if ends:
            yield ends, start in partners


def _solidity(ring: shapely.Geometry) -> float:
    """Return the share of its convex hull that an outline encloses."""
    return shapely.area(polygons_of(ring)).sum() / (ring.convex_hull.area or 1)


def _encloses_area(strokes: Sequence[np.ndarray]) -> bool:
    """Whether a ring of strokes has an inside, unlike a zigzag, a hairpin or two parallel lines."""
    xy = np.concatenate(strokes)
    if len(xy) < 4:
        return False
    ring = shapely.polygons(xy)
    require_plausible(np.array([ring]))
    width = 2 * shapely.area(polygons_of(ring)).sum() / (ring.length or 1)
    if len(strokes) == 1:
        gap = np.linalg.norm(xy[0] - xy[-1])
        is_zigzag = gap > 4 * width and not is_closed(xy) and _solidity(ring) < 0.6
        return bool(
            not is_zigzag and width > 0.002 * ring.length and gap < 0.6 * np.linalg.norm(np.ptp(xy, axis=0))
        )
    lines = [shapely.linestrings(stroke) for stroke in strokes]
    return bool(0.5 * width > shapely.distance(lines, [*lines[1:], lines[0]]).max())
