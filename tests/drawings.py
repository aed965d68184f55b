"""Annotation files as each tool writes them."""

import json

import numpy as np
import shapely
from helpers import feature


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


def arcs(count, beyond=0.0, steps=30, centre=(50, 50), radius=40):
    """A circle in `count` strokes, each of which runs `beyond` radians past its end, or stops short."""
    starts = np.arange(count) * 2 * np.pi / count
    angles = np.linspace(starts, starts + 2 * np.pi / count + beyond, steps, axis=1)
    return list(np.stack([np.cos(angles), np.sin(angles)], axis=2) * radius + centre)


def labelme(*shapes, **fields):
    """Each shape is a label, a type, points and perhaps a group. `fields` are added to every shape."""
    items = [
        {"label": label, "shape_type": kind, "points": np.array(xy).tolist(), "flags": {}}
        | {"group_id": group[0] if group else None}
        | fields
        for label, kind, xy, *group in shapes
    ]
    return json.dumps({"shapes": items, "imagePath": "a.png", "imageWidth": 200, "imageHeight": 100})


def cvat(*shapes):
    return (
        '<annotations><version>1.1</version><image name="b.png" width="9" height="9"/>'
        f'<image name="x/a.png" width="200" height="100">{"".join(shapes)}</image></annotations>'
    )


VOC = """<annotation><size><width>{}</width><height>50</height></size><object><name>Stroma</name>
<bndbox><xmin>10</xmin><ymin>5</ymin><xmax>30</xmax><ymax>25</ymax></bndbox></object></annotation>"""


def coco(boxes):
    return json.dumps(
        {
            "images": [
                {"id": 1, "file_name": "other.png"},
                {"id": 7, "file_name": "x\\a.png", "width": 100, "height": 50},
            ],
            "categories": [{"id": 3, "name": "Stroma"}],
            "annotations": [{"image_id": image, "category_id": 3, "bbox": bbox} for image, bbox in boxes],
        }
    )


CENTRED = {"x": 40, "y": 30, "width": 40, "height": 40}


BOX_FILES = {
    "a.txt": "1 0.2 0.3 0.2 0.4\n\n",
    "a.xml": VOC.format(100),
    "a.json": coco([(7, [10, 5, 20, 20]), (1, [0, 0, 5, 5])]),
    "createml.json": json.dumps(
        [{"image": "a.png", "annotations": [{"label": "Stroma", "coordinates": CENTRED}]}]
    ),
    "text-ids.json": coco([("7", [10, 5, 20, 20])]),
    "a.geojson": json.dumps([feature(shapely.Point(40, 30).buffer(20), "Stroma")]),
    "point.geojson": json.dumps([feature(shapely.MultiPoint([(40, 30)]), "Stroma")]),
}
