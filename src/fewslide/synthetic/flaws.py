"""Flaws of lighting and marks on the glass, to test tissue detection with.

Each changes an RGB picture. Marks and padding stay clear of its central 60%, where the tissue should lie.
"""

from collections.abc import Callable
from functools import partial

import cv2
import numpy as np

Flaw = Callable[[np.ndarray], np.ndarray]
Colour = tuple[float, float, float]


def _bytes(picture: np.ndarray) -> np.ndarray:
    return picture.round().clip(0, 255).astype(np.uint8)


def _lit(light: Callable[[np.ndarray, np.ndarray], np.ndarray | Colour], picture: np.ndarray) -> np.ndarray:
    """Multiply by `light(x, y)`, where both run from -1 to 1."""
    height, width = picture.shape[:2]
    x, y = np.linspace(-1, 1, width)[None, :, None], np.linspace(-1, 1, height)[:, None, None]
    return _bytes(picture * np.asarray(light(x, y), np.float32))


def _noisy(picture: np.ndarray) -> np.ndarray:
    return _bytes(picture + np.random.default_rng(0).normal(0, 4, picture.shape))


def _jpeg(picture: np.ndarray) -> np.ndarray:
    data = cv2.imencode(".jpg", picture[..., ::-1], [cv2.IMWRITE_JPEG_QUALITY, 70])[1]
    return np.asarray(cv2.imdecode(data, cv2.IMREAD_COLOR_RGB))


def _padded(value: int, picture: np.ndarray) -> np.ndarray:
    rows, columns = (round(0.13 * side) for side in picture.shape[:2])
    inner = picture[rows:-rows, columns:-columns]
    return np.pad(inner, ((rows, rows), (columns, columns), (0, 0)), constant_values=value)


def marked(picture: np.ndarray, where: np.ndarray, colour: Colour, opacity: float = 1) -> np.ndarray:
    """Lay a colour over the pixels at which `where` is 1, with a soft edge."""
    cover = opacity * cv2.GaussianBlur(where.astype(np.float32), (0, 0), 0.7)[..., None]
    return _bytes(picture * (1 - cover + cover * np.array(colour) / 245))


def _ring(colour: Colour, width_px: int, opacity: float, picture: np.ndarray) -> np.ndarray:
    where = np.zeros(picture.shape[:2], np.uint8)
    size = np.array(where.shape[::-1])
    cv2.ellipse(where, (size // 2).tolist(), (size * 0.45).astype(int).tolist(), 0, 0, 360, [1], width_px)
    return marked(picture, where, colour, opacity)


def _dots(colour: Colour, picture: np.ndarray) -> np.ndarray:
    where = np.zeros(picture.shape[:2], np.uint8)
    for centre in np.array([[0.1, 0.1], [0.9, 0.5]]) * where.shape[::-1]:
        cv2.circle(where, centre.astype(int).tolist(), min(where.shape) // 16, [1], -1)
    return marked(picture, where, colour)


def _coverslip(picture: np.ndarray) -> np.ndarray:
    edge, beyond = np.zeros((2, *picture.shape[:2]), np.uint8)
    x = picture.shape[1] // 12
    edge[:, x : x + 3] = edge[:, x + 9] = edge[x : x + 2, x:] = beyond[:, :x] = 1
    return marked(marked(picture, edge, (110, 110, 115)), beyond, (228, 228, 228))


def _scattered(radii: tuple[int, int], count: int, width_px: int, picture: np.ndarray) -> np.ndarray:
    """Draw grey circles along the top and the bottom, filled if `width_px` is -1."""
    height, width = picture.shape[:2]
    rng, where = np.random.default_rng(0), np.zeros((height, width), np.uint8)
    for index in range(count):
        x, y = rng.uniform(), index % 2 * 0.82 + rng.uniform(0.05, 0.13)
        centre = int(x * width), int(y * height)
        cv2.circle(where, centre, int(rng.integers(*radii)), [1], width_px)
    return marked(picture, where, (85, 82, 80))


LIGHTING: dict[str, Flaw] = {
    "warm": partial(_lit, lambda x, y: (0.99, 0.92, 0.8)),
    "cool": partial(_lit, lambda x, y: (0.84, 0.92, 1)),
    "green": partial(_lit, lambda x, y: (0.85, 0.92, 0.78)),
    "pink": partial(_lit, lambda x, y: (1, 0.945, 0.97)),
    "dim": partial(_lit, lambda x, y: (0.65, 0.65, 0.65)),
    "very dim": partial(_lit, lambda x, y: (0.48, 0.47, 0.45)),
    "vignette": partial(_lit, lambda x, y: 1 - 0.2 * (x**2 + y**2)),
    "gradient": partial(_lit, lambda x, y: 0.85 + x * [0.08, 0.1, 0.14]),
    "stripes": partial(_lit, lambda x, y: 1 - 0.07 * (x * 4 % 1)),
    "tiles": partial(_lit, lambda x, y: 1 - 0.16 * ((x * 3 % 1 - 0.5) ** 2 + (y * 3 % 1 - 0.5) ** 2)),
    "noise": _noisy,
    "JPEG": _jpeg,
    "white padding": lambda picture: _padded(255, LIGHTING["warm"](picture)),
    "black padding": partial(_padded, 0),
    "warm, vignette, noise": lambda picture: _noisy(LIGHTING["warm"](LIGHTING["vignette"](picture))),
}
PENS: dict[str, Colour] = {
    "red": (200, 40, 60),
    "green": (30, 130, 90),
    "blue": (40, 55, 170),
    "black": (25, 25, 30),
    "violet": (120, 50, 160),
    "orange": (240, 140, 40),
}
MARKS: dict[str, Flaw] = {
    **{f"broad {name} pen": partial(_ring, colour, 30, 1) for name, colour in PENS.items()},
    **{f"thin {name} pen": partial(_ring, colour, 5, 1) for name, colour in PENS.items()},
    **{f"translucent {name} pen": partial(_ring, colour, 20, 0.45) for name, colour in PENS.items()},
    **{f"{name} dots": partial(_dots, PENS[name]) for name in ("red", "green", "blue", "black")},
    "coverslip": _coverslip,
    "dust": partial(_scattered, (1, 6), 60, -1),
    "bubbles": partial(_scattered, (10, 40), 8, 2),
    "pen, dim, noise": lambda picture: _noisy(LIGHTING["dim"](MARKS["broad red pen"](picture))),
    "pen, JPEG": lambda picture: _jpeg(MARKS["translucent blue pen"](picture)),
}
