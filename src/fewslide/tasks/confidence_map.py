"""The size of a slide's confidence map, whose values are in percent."""

from fewslide.slides.grid import Window
from fewslide.slides.slide import View

FINEST_STEP, LONGEST_SIDE = 4, 2048


def map_grid(view: View) -> tuple[int, Window]:
    """Return how many pixels of the view span one of the map, and the whole map."""
    step = max(FINEST_STEP, -(-max(view.size) // LONGEST_SIDE))
    return step, Window(0, 0, *(-(-side // step) for side in view.size))
