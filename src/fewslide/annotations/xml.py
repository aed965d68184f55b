"""Reading an XML annotation file within limits."""

from dataclasses import dataclass
from pathlib import Path
from xml.etree.ElementTree import Element

import numpy as np
from defusedxml import DefusedXmlException, ElementTree

from fewslide.annotations.limits import MAX_NESTING, TOO_DEEP, require_within_limits
from fewslide.errors import InputError

XML_SUFFIXES = (".xml", ".annotations", ".ndpa")
_VERTEX_LISTS = ("Coordinates", "Vertices", "pointlist")


@dataclass(frozen=True)
class XmlDocument:
    root: Element
    lists: dict[Element, np.ndarray]
    """The (N, 2) vertices of each list of them. Their own elements would take 20 times the memory."""

    def vertices(self, shape: Element) -> np.ndarray:
        return next((self.lists[child] for child in shape if child in self.lists), np.zeros((0, 2)))


def read_xml_document(path: Path) -> XmlDocument:
    require_within_limits(path, b"<", 1)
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
    return XmlDocument(element, lists)


def _vertex(element: Element) -> tuple[float, float]:
    x, y = element.get("X") or element.findtext("x"), element.get("Y") or element.findtext("y")
    return number(x), number(y)


def number(text: str | None) -> float:
    """Parse a coordinate. It may have a decimal comma, which some tools write in some languages."""
    try:
        return float((text or "").replace(",", "."))
    except ValueError as error:
        raise InputError(f"it has {text or ''!r} where a coordinate should be. Export it again.") from error
