"""Drawing tissue as amounts of two stains, and scanning it as a site would."""

from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
import tifffile

Amounts = tuple[float, float]
"""The amounts of the nuclear stain and of the counterstain."""


@dataclass(frozen=True)
class Look:
    """How a site stains and scans: the red, green and blue optical density of each stain."""

    nuclear: tuple[float, float, float]
    counter: tuple[float, float, float]
    glass: tuple[int, int, int]
    blur_px: float


def smooth_noise(
    rng: np.random.Generator, size: tuple[int, int], grain: float, stretch: float = 1
) -> np.ndarray:
    """Return (height, width) noise of about unit spread, with features `grain` pixels high."""
    coarse = rng.standard_normal((int(size[1] / grain) + 3, int(size[0] / grain / stretch) + 3), np.float32)
    return cv2.resize(coarse, size, interpolation=cv2.INTER_CUBIC)


def scattered(
    rng: np.random.Generator, size: tuple[int, int], spacing: float, jitter: float = 0.4
) -> np.ndarray:
    """Return (N, 2) points, about `spacing` apart."""
    xs, ys = np.meshgrid(*(np.arange(spacing / 2, extent, spacing) for extent in size))
    xs[::2] += spacing / 2
    points = np.column_stack([xs.ravel(), ys.ravel()]) + rng.uniform(-jitter, jitter, (xs.size, 2)) * spacing
    return points[((points >= 0) & (points < size)).all(axis=1)]


class Canvas:
    def __init__(self, size: tuple[int, int], rng: np.random.Generator, ground: Amounts = (0, 0)) -> None:
        self.size, self.rng = size, rng
        self.amounts = np.full((size[1], size[0], 2), ground, np.float32)

    def blob(
        self, centre: np.ndarray, radius: float, amounts: Amounts, length: float = 1, width: int = -1
    ) -> None:
        """Draw an ellipse at a random angle: filled, or a ring of the given `width`."""
        axes = round(16 * radius * length), round(16 * radius / length)
        xy = round(16 * centre[0]), round(16 * centre[1])
        cv2.ellipse(self.amounts, xy, axes, self.rng.uniform(0, 180), 0, 360, amounts, width, cv2.LINE_8, 4)

    def nuclei(self, points: np.ndarray, radius: float, density: float = 1, length: float = 1.15) -> None:
        for point, size, shade in zip(points, *self.rng.uniform(0.8, 1.2, (2, len(points))), strict=True):
            self.blob(point, radius * size, (density * shade, 0.25), length)

    def scan(self, look: Look, mpp: float, path: Path, upsample: int = 1) -> None:
        """Write a pyramidal TIFF whose level 0 has `mpp` and is `upsample` times the canvas's size."""
        uneven = (
            1 + 0.1 * smooth_noise(self.rng, self.size, 1.5) + 0.05 * smooth_noise(self.rng, self.size, 90)
        )
        stains = np.array([look.nuclear, look.counter], np.float32) * self.rng.uniform(0.92, 1.08, (2, 1))
        light = np.exp(-cv2.transform(self.amounts * uneven[..., None], stains.T))
        picture = cv2.GaussianBlur((light * look.glass).clip(0, 255).astype(np.uint8), (0, 0), look.blur_px)
        picture = cv2.resize(picture, None, fx=upsample, fy=upsample, interpolation=cv2.INTER_CUBIC)
        write_pyramid(path, picture, mpp)


def write_pyramid(
    path: Path, picture: np.ndarray, mpp: float, levels: int = 3, compression: str = "jpeg"
) -> None:
    with tifffile.TiffWriter(path) as writer:
        for level in range(levels):
            per_cm = 1e4 / (mpp * 2**level)
            writer.write(
                picture,
                photometric="rgb",
                tile=(256, 256),
                compression=compression,
                subfiletype=int(level > 0),
                resolution=(per_cm, per_cm),
                resolutionunit="CENTIMETER",
                metadata=None,
            )
            picture = cv2.resize(picture, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
