"""Annotation files in each tool's XML."""

import numpy as np


def square(left, top, side):
    return np.array([(0, 0), (1, 0), (1, 1), (0, 1), (0, 0)]) * side + (left, top)


def _vertices(tag, xy):
    return "".join(f'<{tag} X="{x}" Y="{y}"/>' for x, y in xy)


def asap(*shapes):
    """Each shape is a group, vertices and, unless it is a polygon, a type."""
    items = "".join(
        f'<Annotation Type="{kind[0] if kind else "Polygon"}" PartOfGroup="{group}">'
        f"<Coordinates>{_vertices('Coordinate', xy)}</Coordinates></Annotation>"
        for group, xy, *kind in shapes
    )
    return f"<ASAP_Annotations><Annotations>{items}</Annotations></ASAP_Annotations>"


def region(xy, kind=0, negative=0, text="", tag="Vertex"):
    return (
        f'<Region Type="{kind}" NegativeROA="{negative}" Text="{text}">'
        f"<Vertices>{_vertices(tag, xy)}</Vertices></Region>"
    )


def layer(name, *regions, attribute="Description", value=""):
    return (
        f'<Annotation Name="{name}" LineColor="255"><Attributes><Attribute Name="{attribute}" '
        f'Value="{value}"/></Attributes><Regions>{"".join(regions)}</Regions></Annotation>'
    )


def imagescope(*layers, mpp=""):
    return f'<Annotations MicronsPerPixel="{mpp}">{"".join(layers)}</Annotations>'


def ndpa(title, xy):
    points = "".join(f"<point><x>{x}</x><y>{y}</y></point>" for x, y in xy)
    return (
        f"<annotations><ndpviewstate><title>{title}</title><x>5</x><y>5</y><annotation type='freehand'>"
        f"<closed>1</closed><pointlist>{points}</pointlist></annotation></ndpviewstate></annotations>"
    )
