"""A PAS-like cohort of kidney biopsies: four classes of glomeruli, two of them rare, and three scanners."""

from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

import cv2
import numpy as np
import shapely

from fewslide.files import OutputFolder
from fewslide.synthetic.canvas import Canvas, Look, scattered, smooth_noise
from fewslide.synthetic.cohort import Case, Shapes, write_study

MPP = 3.0
CLASSES = NORMAL, GLOBAL, SEGMENTAL, CRESCENT = (
    "Normal",
    "Global sclerosis",
    "Segmental sclerosis",
    "Crescent",
)
_DECK = [NORMAL] * 30 + [GLOBAL] * 8 + [SEGMENTAL, CRESCENT]
"""Classes are dealt from shuffled copies of this, so that each rare one is 2.5% of the objects."""
SITES = {
    "Central": ("Scanner A", Look((1.25, 1.15, 0.45), (0.22, 1.15, 0.3), (244, 243, 245), 0.5)),
    "East": ("Scanner A", Look((1.1, 1.1, 0.5), (0.2, 1.3, 0.36), (244, 243, 245), 0.5)),
    "Harbour": ("Scanner B", Look((1.4, 1.1, 0.35), (0.36, 1.0, 0.2), (235, 240, 247), 0.8)),
    "Valley": ("Scanner C", Look((1.0, 1.15, 0.6), (0.12, 1.05, 0.48), (248, 242, 234), 0.6)),
}
SETTINGS = f"""task = "detect"
mpp = {MPP}
classes = ["Normal", "Global sclerosis", "Segmental sclerosis", "Crescent"]

[training]
steps = 400
"""


def write_cohort(
    folder: OutputFolder,
    section: tuple[int, int] = (1500, 480),
    diameters: Sequence[float] = (56,),
    counts: tuple[int, int, int] = (10, 4, 4),
) -> None:
    """Write a study whose slides have two serial sections, of which the upper is annotated.

    `counts` are the annotated, unannotated and test cases. Sizes are in pixels at MPP.
    """
    sites, cases = list(SITES), list[Case]()
    for role, count in zip(("annotated", "unannotated", "test"), counts, strict=True):
        for number in range(count):
            site = sites[0 if role == "annotated" else number % len(sites)]
            scanner, look = SITES[site]
            draw = partial(_draw_slide, len(cases), look, section, diameters)
            cases.append(Case(f"{role}-{number + 1}", site, scanner, role, draw))
    write_study(folder, cases, SETTINGS)


def _draw_slide(
    seed: int, look: Look, section: tuple[int, int], diameters: Sequence[float], path: Path
) -> Shapes:
    rng = np.random.default_rng(seed)
    canvas = Canvas(section, rng, (0.08, 0.42))
    for centre in scattered(rng, section, 21, 0.2):  # Tubules.
        canvas.blob(centre, rng.uniform(8, 10), (0.14, 0.3), 1.15)
        canvas.blob(centre, rng.uniform(1.5, 4), (0, 0.03), 1.2)
    canvas.nuclei(scattered(rng, section, 14), 1.2)

    shapes = []
    for (centre, radius), name in zip(_places(rng, section, diameters), _dealt(rng), strict=False):
        _draw_glomerulus(canvas, centre, radius, name)
        shapes.append((shapely.Point(2 * centre).buffer(2 * radius, quad_segs=4), name))

    inside = np.zeros(section[::-1], np.float32)
    inside[35:-35, 35:-35] = 1
    edge = cv2.blur(inside, (41, 41)) + 0.12 * smooth_noise(rng, section, 50)
    canvas.amounts *= (edge > 0.5)[..., None]
    slide = Canvas((section[0], 2 * section[1] + 60), rng)
    slide.amounts[: section[1]] = slide.amounts[-section[1] :] = canvas.amounts
    slide.scan(look, MPP / 2, path, upsample=2)
    return shapes


def _dealt(rng: np.random.Generator) -> Iterator[str]:
    while True:
        yield from rng.permutation(_DECK).tolist()


def _places(
    rng: np.random.Generator, size: tuple[int, int], diameters: Sequence[float]
) -> list[tuple[np.ndarray, float]]:
    """Place up to 40 glomeruli that do not touch, shared evenly among the diameters as far as they fit."""
    placed: list[tuple[np.ndarray, float]] = []
    for diameter in sorted(diameters, reverse=True):
        limit = len(placed) + len(_DECK) // len(diameters)
        for _ in range(600):
            radius = diameter / 2 * rng.uniform(0.85, 1.15)
            centre = rng.uniform(radius + 50, np.array(size) - radius - 50)
            if len(placed) < limit and all(np.hypot(*(centre - c)) > radius + r + 8 for c, r in placed):
                placed.append((centre, radius))
    return placed


def _draw_glomerulus(canvas: Canvas, centre: np.ndarray, radius: float, name: str) -> None:
    rng = canvas.rng

    def within(middle: np.ndarray, reach: float, count: int) -> np.ndarray:
        angles, distances = rng.uniform(0, 2 * np.pi, count), reach * np.sqrt(rng.random(count))
        return middle + distances[:, None] * np.column_stack([np.cos(angles), np.sin(angles)])

    side = within(np.zeros(2), 1, 1)[0]
    side *= radius / np.hypot(*side)
    canvas.blob(centre, radius, (0.1, 0.95))
    if name == GLOBAL:
        canvas.nuclei(within(centre, 0.8 * radius, 6), radius / 24)
        return
    canvas.blob(centre, 0.93 * radius, (0.3, 0.25) if name == CRESCENT else (0, 0.03))
    tuft, reach = centre, 0.8 * radius
    if name == CRESCENT:
        canvas.nuclei(within(centre, 0.88 * radius, 190), radius / 20)
        tuft, reach = centre - 0.33 * side, 0.58 * radius
    canvas.blob(tuft, reach, (0.15, 0.7))
    for loop in within(tuft, 0.85 * reach, round(55 * (reach / radius) ** 2)):
        canvas.blob(loop, radius / 12, (0, 0.08), 1.2)
    canvas.nuclei(within(tuft, 0.9 * reach, round(60 * (reach / radius) ** 2)), radius / 22)
    if name == SEGMENTAL:
        canvas.blob(centre + 0.42 * side, 0.5 * radius, (0.1, 1.15), 1.1)
