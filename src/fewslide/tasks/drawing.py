"""What the tasks' pictures share."""

from functools import cache
from pathlib import Path

import cv2
import numpy as np
from PIL import ImageFont

from fewslide.models.colours import Colour

LINE_HEIGHT = 22


@cache
def font() -> ImageFont.FreeTypeFont:
    import matplotlib  # It is slow to import, and most commands write no caption.

    return ImageFont.truetype(Path(matplotlib.get_data_path()) / "fonts/ttf/DejaVuSans.ttf", 13)


def draw_outline(picture: np.ndarray, inside: np.ndarray, colour: Colour, width_px: int = 1) -> None:
    contours, _ = cv2.findContours(inside.view(np.uint8), cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)
    cv2.drawContours(picture, contours, -1, colour, width_px)
