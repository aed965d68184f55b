"""What all figures share. They are SVG whose text the browser sets."""

import io
import warnings
from collections.abc import Callable, Sequence
from functools import wraps
from typing import Any

import matplotlib
import numpy as np
from matplotlib.figure import Figure

from fewslide.models.colours import Colour, class_colours

BLUE, ORANGE, GREY = "#0072b2", "#d55e00", "#777777"
_STYLE: Any = {
    "text.parse_math": False,  # Users' names stay text.
    "svg.fonttype": "none",
    "svg.hashsalt": "fewslide",
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "figure.constrained_layout.use": True,
}


def as_svg[**P](draw: Callable[P, Figure]) -> Callable[P, bytes]:
    @wraps(draw)
    def render(*args: P.args, **kwargs: P.kwargs) -> bytes:
        buffer = io.BytesIO()
        with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph .* missing")
            draw(*args, **kwargs).savefig(buffer, format="svg", metadata={"Date": None}, bbox_inches="tight")
        return buffer.getvalue()

    return render


def short(name: str, most: int = 28) -> str:
    """Shorten a long name in the middle, since either end may be what tells it from the next."""
    return name if len(name) <= most else f"{name[: most // 2]}…{name[1 - most // 2 :]}"


def legend(
    figure: Any, handles: Sequence[Any], names: Sequence[str], place: str = "outside right upper"
) -> None:
    """Add a legend. A leading space keeps Matplotlib from dropping names that start with an underscore."""
    figure.legend(handles, [f" {short(name, 44)}" for name in names], frameon=False, loc=place)


def palette(names: Sequence[str], colours: Sequence[Colour] = ()) -> dict[str, Any]:
    return dict(zip(names, np.divide(colours or class_colours(len(names)), 255), strict=True))
