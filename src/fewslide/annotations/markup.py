"""Reading XML within limits, and what its formats share."""

from dataclasses import dataclass
from pathlib import Path
from xml.etree.ElementTree import Element

import numpy as np
import shapely
from defusedxml import DefusedXmlException, ElementTree

from fewslide.annotations.limits import MAX_NESTING, TOO_DEEP, require_modest
from fewslide.errors import InputError

_VERTEX_LISTS = ("Coordinates", "Vertices", "pointlist")
_ELLIPSE_SIDES = 96


@dataclass(frozen=True)
class Markup:
    root: Element
    lists: dict[Element, np.ndarray]
    """The (N, 2) vertices of each list of them. Their own elements would take 20 times the memory."""

    def vertices(self, shape: Element) -> np.ndarray:
        return next((self.lists[child] for child in shape if child in self.lists), np.zeros((0, 2)))


def read_markup(path: Path) -> Markup:
    require_modest(path, b"<", 1)
    lists, depth = {}, 0
    try:
        with path.open("rb") as file:
            for event, element in ElementTree.iterparse(file, ("start", "end")):
                depth += 1 if event == "start" else -1
                if depth > MAX_NESTING:
                    raise InputError(TOO_DEEP)
                if event == "end":
                    element.tag = element.tag.rpartition("}")[2]  # A namespace changes no meaning here.
                    if element.tag in _VERTEX_LISTS:
                        lists[element] = np.reshape([_vertex(child) for child in element], (-1, 2))
                        element.clear()
    except DefusedXmlException as error:
        raise InputError("it declares XML entities, which are not expanded. Export it again.") from error
    except (ElementTree.ParseError, LookupError, ValueError) as error:  # The last two: its encoding.
        raise InputError(f"the file is not valid XML ({error}). Export it again, as UTF-8.") from error
    return Markup(element, lists)


def _vertex(element: Element) -> tuple[float, float]:
    x, y = element.get("X") or element.findtext("x"), element.get("Y") or element.findtext("y")
    return number(x), number(y)


def number(text: str | None) -> float:
    """Some tools write a decimal comma where the computer's language has one."""
    try:
        return float((text or "").replace(",", "."))
    except ValueError as error:
        raise InputError(f"it has {text or ''!r} where a coordinate should be. Export it again.") from error


def outline(xy: np.ndarray) -> shapely.Geometry:
    return shapely.polygons(xy) if len(xy) > 2 else stroke(xy)


def stroke(xy: np.ndarray) -> shapely.Geometry:
    return shapely.linestrings(xy) if len(xy) > 1 else shapely.multipoints(xy)


def ellipse(centre: np.ndarray, half_axes: np.ndarray) -> shapely.Geometry:
    """`half_axes` holds two vectors, from the centre to the outline."""
    angles = np.linspace(0, 2 * np.pi, _ELLIPSE_SIDES, endpoint=False)
    return shapely.polygons(centre + np.column_stack([np.cos(angles), np.sin(angles)]) @ half_axes)
