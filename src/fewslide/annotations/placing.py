"""Moving a file's shapes into the level-0 frame, which starts at the scanned bounds."""

import numpy as np
import shapely

from fewslide.annotations.conventions import Origin
from fewslide.annotations.shapes import Drawing
from fewslide.errors import InputError
from fewslide.slides.slide import Slide
from fewslide.slides.tissue import find_tissue

_SAMPLE = 1000


def place(drawing: Drawing, slide: Slide, origin: Origin) -> None:
    """Move the shapes by the study's `origin`, or else by that of the tool that drew them."""
    if drawing.complete or not drawing.shapes:
        return
    offset = np.array(slide.reader.canvas[:2])
    if slide.reader.scenes > 1 and origin == "auto":
        raise InputError(
            f"{slide.path.name} holds {slide.reader.scenes} scenes, and most tools count from the corner of "
            "each. Export the scene as OME-TIFF or, if it was drawn on all at once, set "
            'annotation_origin = "canvas".'
        )
    if offset.any():
        chosen = drawing.origin if origin == "auto" else origin
        if chosen is None:
            raise InputError(
                f"the scanned part of {slide.path.name} starts at ({-offset[0]}, {-offset[1]}), and this "
                'format does not say whether it counts from there. Set annotation_origin to "bounds" if it '
                'does, or else to "canvas", and look at the pictures of fewslide check.'
            )
        if chosen == "canvas":
            drawing.transform(lambda xy: xy + offset)
        other, shift = ("bounds", -offset) if chosen == "canvas" else ("canvas", offset)
        if origin == "auto" and _on_tissue(drawing, slide) < 0.5 <= _on_tissue(drawing, slide, shift):
            raise InputError(
                f"most of its shapes miss the tissue of {slide.path.name}, but meet it when counted from "
                f'the corner of the {other}. Set annotation_origin = "{other}", or "{chosen}" if they '
                "are right."
            )
    if (offset.any() or drawing.converted) and _on_tissue(drawing, slide) < 0.5:
        drawing.doubts.append("most of its shapes lie on no tissue. Look at the picture of fewslide check.")


def _on_tissue(drawing: Drawing, slide: Slide, shift: np.ndarray | int = 0) -> float:
    """The share of the shapes whose box meets tissue."""
    tissue = find_tissue(slide, True)
    sample = drawing.geometries[:: len(drawing.shapes) // _SAMPLE + 1]
    boxes = np.nan_to_num(shapely.bounds(sample), nan=-1).reshape(-1, 2, 2) + shift
    return float(np.mean([(box[1] > 0).all() and tissue.touches(tuple(box.ravel())) for box in boxes]))
