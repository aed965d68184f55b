"""Estimating the colour and shading of bare glass, and dividing them out of a picture."""

from dataclasses import dataclass

import cv2
import numpy as np

from fewslide.slides.morphology import (
    Components,
    channel_extremes,
    dilated,
    local_range,
    opened,
    outline,
    shrunk,
)

GLASS = 240
"""The value of bare glass in each channel of a balanced picture."""
GRID_SIDE = 384
"""The glass is estimated on a copy of the picture that is no larger than this."""
FIT_POINTS = 2000
BLACK, DARKEST, DIM, WHITE = 12, 70, 135, 250
MAX_SATURATION = 0.36
PINK, TOO_PINK = 0.025, 0.06
"""How far green lies below red and blue. Stains absorb green most, and lamps seldom lack it."""


@dataclass(frozen=True)
class Balanced:
    """A picture as it would look under even, neutral light."""

    picture: np.ndarray
    noise: float
    """The standard deviation of a channel on bare glass."""


def balance(picture: np.ndarray) -> Balanced:
    """Divide the glass out of an RGB picture. Where no glass is in view, it is taken to be white."""
    height, width = picture.shape[:2]
    step = -(-max(height, width) // GRID_SIDE)
    size = max(width // step, 1), max(height // step, 1)
    soft = cv2.blur(picture, (3, 3))
    colours = cv2.resize(soft, size, interpolation=cv2.INTER_NEAREST_EXACT).astype(np.float32)
    glass, bare = _find_glass(colours, shrunk(_flat(soft), size) > 0.9)
    light = cv2.resize(glass.round().astype(np.uint8), (width, height), interpolation=cv2.INTER_LINEAR)
    balanced = cv2.divide(picture, light, scale=GLASS)
    noise = 0.0
    if bare.any():
        samples = cv2.resize(picture, size, interpolation=cv2.INTER_NEAREST_EXACT)[bare]
        noise = float(np.sqrt(np.mean(((samples - colours[bare]) * GLASS / glass[bare]) ** 2)))
    if (padding := _black_padding(picture)).any():
        balanced[padding] = GLASS
    return Balanced(balanced, noise)


def _flat(soft: np.ndarray) -> np.ndarray:
    """Return the pixels whose neighbourhood varies no more than noise does."""
    green = cv2.extractChannel(soft, 1)
    contrast = local_range(green)
    sample = green[::4, ::4]
    lit = contrast[::4, ::4][(sample > DARKEST) & (sample < WHITE)]
    return contrast <= (int(np.clip(3 * np.percentile(lit, 2), 5, 12)) if lit.size else 5)


def _black_padding(picture: np.ndarray) -> np.ndarray:
    """Unscanned areas, which some converters leave black."""
    black = opened(cv2.inRange(picture, np.zeros(3), np.full(3, float(BLACK))) > 0, 4)
    if not black.any():
        return black
    pieces = Components(black)
    return dilated(pieces.where(pieces.at_edge()), 3)


def _find_glass(colours: np.ndarray, flat: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The colour that glass has or would have at each pixel, and the pixels where it is bare."""
    red, green, blue = colours.transpose(2, 0, 1)
    least, most = channel_extremes(colours)
    pink = cv2.medianBlur(1 - 2 * green / (red + blue + 1e-6), 5)
    possible = flat & (most > DARKEST) & (least > (1 - MAX_SATURATION) * most) & (pink < TOO_PINK)
    white = least >= WHITE
    likely = possible & (pink < PINK) & (most > DIM)

    # White may be the glass or unscanned padding. The glass is what the tissue lies on.
    glass_green = np.median(green[possible & ~white]) if (possible & ~white).any() else 0
    shore = dilated(opened(~possible & (green < 0.93 * glass_green) & (most > BLACK), 8), 4)
    on_white = (shore & white & flat).sum()
    if white.mean() > 0.02 and not _has_straight_edges(white):
        choices = [likely]
    elif (possible & ~white).mean() > 0.1 and (shore & possible & ~white).sum() > on_white:
        choices = [possible & (pink < PINK) & ~white, possible & ~white, likely]
    else:
        choices = [likely] if on_white > (shore & likely & ~white).sum() else [likely & ~white, likely]
    for candidates in choices:
        if candidates.mean() > 0.001 and opened(candidates, 6).any():
            glass, bare = _fit_shading(colours, _without_pale_tissue(colours, candidates))
            brighter = (green > 1.06 * glass[..., 1]) & ~white
            if brighter.sum() < min(bare.sum(), 0.1 * bare.size):
                return glass, bare
    return np.full_like(colours, 255), np.zeros_like(flat)


def _has_straight_edges(mask: np.ndarray) -> bool:
    """Whether much of a mask's outline runs along rows and columns, as that of unscanned tiles does."""
    solid = opened(mask, 3)
    edges = [np.diff(side, axis=0).view(np.uint8) for side in (solid, solid.T)]
    straight = sum(cv2.erode(edge, np.ones((1, 5), np.uint8)).sum() for edge in edges if edge.size)
    return straight > 0.5 * sum(edge.sum() for edge in edges)


def _without_pale_tissue(colours: np.ndarray, candidates: np.ndarray) -> np.ndarray:
    """Drop patches that look stained beside their neighbours, and those far smaller than the largest."""
    patches = Components(candidates)
    brightest_near = cv2.dilate(colours * candidates[..., None], np.ones((19, 19), np.uint8))
    _, green, blue = (brightest_near / np.maximum(colours, 1)).transpose(2, 0, 1)
    edge = outline(candidates)
    is_stained = patches.count(edge & (green > blue + 0.02)) > 0.4 * patches.count(edge)
    area = np.where(is_stained, 0, patches.area)
    return patches.where(area >= 0.05 * area.max())


def _fit_shading(colours: np.ndarray, candidates: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Fit a smooth surface to the brightest candidates. Returns it, and the candidates that lie on it.

    The polynomial's degree rises as darker candidates are dropped, so that it does not bend to pale tissue.
    """
    height, width = candidates.shape
    down, across = (
        np.polynomial.legendre.legvander(np.linspace(-1, 1, side), 6).astype(np.float32)
        for side in (height, width)
    )
    rows, columns = np.nonzero(candidates)
    chosen = np.random.default_rng(0).integers(len(rows), size=min(FIT_POINTS, len(rows)))
    rows, columns = rows[chosen], columns[chosen]
    values = np.log(colours[rows, columns])
    kept = np.ones(len(values), bool)
    for degree in (1, 1, 2, 2, 2, 2, 2, 4, 4, 4, 6, 6):
        in_y, in_x = np.nonzero(np.add.outer(range(7), range(7)) <= degree)
        terms = (down[rows][:, in_y] * across[columns][:, in_x]).astype(float)
        stiffness = np.diag(1e-5 * kept.sum() * (in_y + in_x) ** 2.0)
        weights = np.linalg.solve(terms[kept].T @ terms[kept] + stiffness, terms[kept].T @ values[kept])
        missing = terms @ weights - values
        shortfall = np.maximum(missing.max(axis=1), 3 * (missing[:, 1] - missing[:, 0]))  # Eosin's hue.
        kept = shortfall <= max(0.015, np.percentile(shortfall, 5))
    table = np.zeros((3, 7, 7), np.float32)
    table[:, in_y, in_x] = weights.T
    surface = (down @ table @ across.T).transpose(1, 2, 0)
    glass = np.exp(surface.clip(values[kept].min(axis=0), values[kept].max(axis=0) + 0.25))
    bare = candidates & (colours > 0.985 * glass).all(axis=2)
    return (glass * _stripes(colours / glass, candidates)).clip(1, 255), bare


def _stripes(ratio: np.ndarray, candidates: np.ndarray) -> np.ndarray:
    """Estimate the shading of whole rows and columns, which a scanner's lanes and tiles cause."""
    shade, (least, most) = ratio.mean(axis=2), channel_extremes(ratio)
    grey = candidates & (most - least < 0.03) & (shade > 0.85)
    stripes = np.ones_like(shade)
    for axis in (0, 1):
        count = grey.sum(axis, keepdims=True)
        mean = (shade / stripes * grey).sum(axis, keepdims=True) / np.maximum(count, 1)
        stripes *= np.where(count > 0.1 * grey.shape[axis], mean, 1)
    return stripes[..., None]
