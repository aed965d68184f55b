"""Ways to spoil an RGB picture. The flags' limits were chosen with TUNING, and never with HELD_OUT."""

from functools import partial

import cv2
import numpy as np
from skimage.morphology import disk

HAEMATOXYLIN, EOSIN = np.array([0.65, 0.70, 0.29]), np.array([0.07, 0.99, 0.11])
"""Optical densities in red, green and blue."""


def as_bytes(picture):
    return picture.round().clip(0, 255).astype(np.uint8)


def filtered(kernel, picture):
    return cv2.filter2D(picture, -1, kernel / kernel.sum())


def gaussian(sigma, picture):
    return cv2.GaussianBlur(picture, (0, 0), sigma)


def half_defocused(picture):
    half = picture.shape[1] // 2
    return np.hstack([filtered(disk(5), picture)[:, :half], picture[:, half:]])


def density(picture):
    return -np.log((picture + np.float32(1)) / 256)


def scaled_density(factor, picture):
    return as_bytes(256 * np.exp(-factor * density(picture)) - 1)


def restained(nuclei, rest, picture):
    """Give the picture's haematoxylin and eosin other optical densities."""
    amounts = (density(picture) @ np.linalg.pinv([HAEMATOXYLIN, EOSIN]).astype(np.float32)).clip(0)
    return as_bytes(256 * np.exp(-amounts @ np.float32([nuclei, rest])) - 1)


def turned_hue(degrees, picture):
    hsv = cv2.cvtColor(picture, cv2.COLOR_RGB2HSV_FULL)
    hsv[..., 0] += np.uint8(degrees * 256 / 360)
    return cv2.cvtColor(hsv, cv2.COLOR_HSV2RGB_FULL)


def noisy(sigma, picture):
    return as_bytes(picture + sigma * np.random.default_rng(0).standard_normal(picture.shape, np.float32))


def compressed(quality, picture):
    data = cv2.imencode(".jpg", picture[..., ::-1], [cv2.IMWRITE_JPEG_QUALITY, quality])[1]
    return cv2.imdecode(data, cv2.IMREAD_COLOR_RGB)


def enlarged(factor, picture):
    height, width = picture.shape[:2]
    part = picture[: round(height / factor), : round(width / factor)]
    return cv2.resize(part, (width, height), interpolation=cv2.INTER_CUBIC)


def striped(picture):
    return as_bytes(picture * np.where(np.arange(len(picture)) % 16 < 3, 0.4, 1)[:, None, None])


def scrap(picture):
    height, width = picture.shape[:2]
    glass = np.full_like(picture, 243)
    glass[: height // 5, : width // 5] = picture[: height // 5, : width // 5]
    return glass


def moved(length, degrees, picture):
    line = np.zeros((length + 2, length + 2), np.float32)
    middle = length // 2 + 1
    line[middle, 1:-1] = 1
    turn = cv2.getRotationMatrix2D((middle, middle), degrees, 1)
    return filtered(cv2.warpAffine(line, turn, line.shape), picture)


def tilted(picture):
    """Defocus the picture more and more from top to bottom, up to a radius of 5 px."""
    bands = np.array_split(np.arange(len(picture)), 6)
    return np.vstack([filtered(disk(radius), picture)[rows] for radius, rows in enumerate(bands)])


def smeared(picture):
    return as_bytes(0.15 * picture + 0.85 * gaussian(4, picture))


def bleached(picture):
    """Take a third of a pale stain, and more of a dark one."""
    return as_bytes(256 * np.exp(-0.65 * np.tanh(density(picture))) - 1)


def aged(picture):
    return as_bytes(restained(0.45 * HAEMATOXYLIN, 0.35 * EOSIN, picture) * np.float32([1, 0.98, 0.92]))


def banded(picture):
    """Let the light fall by 30% across each strip of 100 px."""
    return as_bytes(picture * (1 - 0.003 * (np.arange(picture.shape[1], dtype=np.float32) % 100))[:, None])


def fringed(picture):
    return np.dstack([np.roll(picture[..., channel], 3 * (channel - 1), axis=0) for channel in range(3)])


def with_lost_blocks(picture):
    rows, columns = (np.arange(extent) // 32 for extent in picture.shape[:2])
    is_lost = np.random.default_rng(0).random((rows[-1] + 1, columns[-1] + 1)) < 0.15
    return np.where(is_lost[rows][:, columns, None], np.uint8(128), picture)


TUNING = {
    "Gaussian blur, 1.5 px": partial(gaussian, 1.5),
    "Gaussian blur, 2.5 px": partial(gaussian, 2.5),
    "density times 0.3": partial(scaled_density, 0.3),
    "density times 0.5": partial(scaled_density, 0.5),
    "density times 2.5": partial(scaled_density, 2.5),
    "haematoxylin and DAB": partial(restained, HAEMATOXYLIN, (0.27, 0.57, 0.78)),
    "hue turned by 90°": partial(turned_hue, 90),
    "hue turned by 270°": partial(turned_hue, 270),
    "noise of 25 levels": partial(noisy, 25),
    "JPEG quality 5": partial(compressed, 5),
    "defocus, radius 3 px": partial(filtered, disk(3)),
    "defocus, radius 6 px": partial(filtered, disk(6)),
    "half defocused, radius 5 px": half_defocused,
    "motion, 7 px diagonally": partial(filtered, np.eye(7)),
    "60% towards white": lambda picture: as_bytes(0.4 * picture + 0.6 * 250),
    "haematoxylin 25%, eosin 60%": partial(restained, 0.25 * HAEMATOXYLIN, 0.6 * EOSIN),
    "like trichrome": partial(restained, (0.35, 0.85, 0.6), (0.8, 0.45, 0.15)),
    "like Sirius red": partial(restained, (0.15, 0.85, 0.65), (0.03, 0.15, 0.8)),
    "like methyl green": partial(restained, (0.85, 0.3, 0.45), (0.2, 0.08, 0.12)),
    "red and blue swapped": lambda picture: picture[..., ::-1],
    "exposure 40%": lambda picture: as_bytes(0.4 * picture),
    "magnified 3 times": partial(enlarged, 3),
    "dark scan lines": striped,
    "4% of the picture left": scrap,
}
HELD_OUT = {
    "motion, 9 px at 20°": partial(moved, 9, 20),
    "astigmatism, 3 by 1 px": lambda picture: cv2.GaussianBlur(picture, (0, 0), sigmaX=1, sigmaY=3),
    "tilted, radius 0 to 5 px": tilted,
    "smeared lens": smeared,
    "bleached": bleached,
    "aged and yellowed": aged,
    "like toluidine blue": partial(restained, (0.85, 0.7, 0.15), (0.55, 0.3, 0.08)),
    "like Alcian blue and fast red": partial(restained, (0.2, 0.8, 0.45), (0.7, 0.2, 0.08)),
    "like van Gieson": partial(restained, (0.55, 0.62, 0.62), (0.08, 0.45, 0.75)),
    "like Jones silver": partial(restained, (0.8, 0.85, 0.9), (0.08, 0.55, 0.25)),
    "exposure 150%": lambda picture: as_bytes(1.5 * picture),
    "unevenly lit strips": banded,
    "colours 3 px apart": fringed,
    "15% of the blocks lost": with_lost_blocks,
}
