"""Finding pen, blur and folds, which must stay out of pseudo-labels."""

from pathlib import Path

import cv2
import numpy as np

from fewslide.errors import InputError
from fewslide.slides.finding import GRANDQC_ENDING
from fewslide.slides.grid import Window, cover
from fewslide.slides.morphology import disc
from fewslide.slides.rasters import UNLABELLED, Area, MaskFile
from fewslide.slides.slide import Slide, View

GRANDQC_ARTEFACTS = (2, 3, 4, 5, 6)
"""Fold, dark location, pen, bubble or edge, out of focus."""
SCREEN_MPP = 2.0
CELL = 4
"""Pixels of the screened view that make one pixel of the result."""
MIN_WIDTH_UM = 64
"""The narrowest artefact. Anything narrower is taken for tissue, such as a nucleus or a vessel."""


def grandqc_path(slide: Slide, folder: Path | None) -> Path | None:
    """The slide's GrandQC mask, from `folder` or else from beside the slide."""
    path = (folder or slide.path.parent) / (slide.path.name + GRANDQC_ENDING)
    return path if path.is_file() else None


def read_grandqc(path: Path, slide: Slide) -> Area:
    mask = MaskFile.over(path, slide.reader.canvas)
    if max(mask.codes()) > 7:
        raise InputError(f"{path} holds values above 7, so it is not a GrandQC mask. Move or rename it.")
    view = slide.overview(mask.scale * slide.mpp, 8192)
    return Area(np.isin(mask.read(view.scale, view.whole), GRANDQC_ARTEFACTS), view.scale)


def screen_artefacts(slide: Slide, tissue: Area) -> Area:
    """Find pen, folds and blur in any stain, by comparing each place with the rest of the tissue."""
    view = slide.at(max(SCREEN_MPP, slide.mpp))
    cells = _measure(view, tissue)
    colour, fine, coarse = cells[..., :3], cells[..., 3], cells[..., 4]
    scale, mpp = view.scale * CELL, view.mpp * CELL
    inside = tissue.read(scale, Window(0, 0, *fine.shape[::-1])) != UNLABELLED
    density = -np.log(np.maximum(colour, 1) / 255)
    darkness = np.linalg.norm(density, axis=2)
    stained = inside & (darkness > 0.35)
    if not stained.any():
        return Area(stained, scale)

    direction = density / np.maximum(darkness, 1e-6)[..., None]
    usual = np.median(direction[stained], axis=0)
    off_colour = direction @ (usual / np.linalg.norm(usual)) < np.cos(np.radians(25))
    pen = (off_colour & (darkness > 0.9)) | (colour.max(axis=2) < 60)
    fold = darkness > max(2.2 * float(np.median(darkness[stained])), 2.0)
    reach = (round(MIN_WIDTH_UM / mpp) | 1,) * 2
    sharpness = cv2.blur(fine, reach) / (cv2.blur(coarse, reach) + 0.5)
    blur = stained & (sharpness < max(0.4 * float(np.median(sharpness[stained])), 0.15))

    found = (inside & (pen | fold | blur)).view(np.uint8)
    found = cv2.morphologyEx(found, cv2.MORPH_OPEN, disc(MIN_WIDTH_UM / mpp - 2))
    return Area(cv2.dilate(found, disc(MIN_WIDTH_UM / mpp / 2)).astype(bool), scale)


def _measure(view: View, tissue: Area) -> np.ndarray:
    """For each cell: mean red, green and blue, and the contrast of fine and of coarser detail."""
    width, height = (-(-extent // CELL) for extent in view.size)
    cells = np.zeros((height, width, 5), np.float32)
    cells[..., :3] = 255
    for window in cover(view.size, 1024):
        if tissue.touches(window.level0(view.scale)):
            pad = -window.height % CELL, -window.width % CELL
            picture = np.pad(view.read(window), ((0, pad[0]), (0, pad[1]), (0, 0)), mode="edge")
            grey = cv2.cvtColor(picture, cv2.COLOR_RGB2GRAY).astype(np.float32)
            soft, softer = (cv2.GaussianBlur(grey, (0, 0), sigma) for sigma in (1, 4))
            size = picture.shape[1] // CELL, picture.shape[0] // CELL
            parts = (picture, np.abs(grey - soft), np.abs(soft - softer))
            x, y = window.x // CELL, window.y // CELL
            cells[y : y + size[1], x : x + size[0]] = np.dstack(
                [cv2.resize(part, size, interpolation=cv2.INTER_AREA) for part in parts]
            )
    return cells
