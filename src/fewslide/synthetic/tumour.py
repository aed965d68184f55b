"""An H&E-like cohort: four tissue classes, three tumour morphologies, three sites."""

from functools import partial
from pathlib import Path

import numpy as np
import shapely

from fewslide.annotations.tracing import trace
from fewslide.files import OutputFolder
from fewslide.slides.rasters import UNLABELLED, Mosaic
from fewslide.slides.slide import Slide, View
from fewslide.synthetic.canvas import Canvas, Look, scattered, smooth_noise
from fewslide.synthetic.cohort import Case, Shapes, write_study

CLASSES = TUMOUR, STROMA, NECROSIS, FAT = ("Tumor", "Stroma", "Necrosis", "Fat")
MORPHOLOGIES = ("glandular", "solid", "clear")
SITES = {
    "North": Look((1.15, 1.3, 0.55), (0.15, 1.0, 0.4), (244, 243, 245), 0.5),
    "South": Look((1.35, 1.3, 0.45), (0.25, 0.85, 0.28), (237, 240, 246), 0.7),
    "West": Look((0.9, 1.25, 0.62), (0.1, 1.15, 0.62), (247, 243, 238), 0.6),
}
SETTINGS = """task = "segment"
mpp = 1.0
classes = ["Tumor", "Stroma", "Necrosis", "Fat"]
expert_classes = ["Tumor", "Stroma"]
fill_class = "Stroma"

[training]
steps = 80
"""


def write_cohort(folder: OutputFolder, size: tuple[int, int] = (1408, 1152), rounds: int = 2) -> None:
    """Write a study: 6 annotated cases of one site, 3 * `rounds` unannotated ones, and 3 test cases.

    `size` is in pixels at 1 µm/px. The slides' level 0 has twice that resolution.
    """
    sites, cases = list(SITES), list[Case]()
    for role, count in (("annotated", 6), ("unannotated", 3 * rounds), ("test", 3)):
        for number in range(count):
            morphology = MORPHOLOGIES[number % 3]
            site = sites[0 if role == "annotated" else (number + number // 3 + 1) % 3]
            draw = partial(_draw_slide, len(cases), morphology, SITES[site], size)
            cases.append(Case(f"{role}-{morphology}-{number + 1}", site, "", role, draw))
    write_study(folder, cases, SETTINGS)


def _draw_slide(seed: int, morphology: str, look: Look, size: tuple[int, int], path: Path) -> Shapes:
    rng = np.random.default_rng(seed)
    classes, canvas = _layout(rng, size), Canvas(size, rng)
    for index, name in enumerate(CLASSES):
        inside = classes == index
        texture = _texture(morphology if name == TUMOUR else name, rng, inside)
        np.copyto(canvas.amounts, texture.amounts, where=inside[..., None])
    canvas.scan(look, 0.5, path, upsample=2)

    # As a pathologist would: a region box, in which stroma is left to the fill class and glass is ignored.
    # The file is not opened, because it is about to be renamed, which Windows refuses for an open file.
    view = View(Slide(path, (2 * size[0], 2 * size[1]), 0.5, key=""), level=1, step=1, scale=2.0)
    marked = Mosaic(size, view.scale)
    marked.put(0, 0, np.where(classes == UNLABELLED, np.uint8(len(CLASSES)), classes))
    region = shapely.box(*np.outer([0.1, 0.9], view.slide.size).round().ravel())
    names = [*CLASSES, "Ignore*"]
    outlines = [
        (polygon & region, names[index]) for index, found in trace(marked, view).items() for polygon in found
    ]
    return [
        (region, "Region*"),
        *((shape, name) for shape, name in outlines if name != STROMA and shape.area),
    ]


def _layout(rng: np.random.Generator, size: tuple[int, int]) -> np.ndarray:
    ys, xs = np.meshgrid(
        *(np.linspace(-1, 1, extent, dtype=np.float32) for extent in size[::-1]), indexing="ij"
    )
    on_glass = (xs**4 + ys**4) ** 0.25 + 0.025 * smooth_noise(rng, size, 120) > 0.9
    growth = (
        rng.choice([-1, 1]) * 1.3 * xs
        + 0.6 * smooth_noise(rng, size, 300)
        + 0.12 * smooth_noise(rng, size, 60)
    )
    fat, tumour, necrosis = np.quantile(growth[::8, ::8][~on_glass[::8, ::8]], [0.14, 0.42, 0.92])
    rules = [on_glass, growth < fat, growth < tumour, growth < necrosis]
    values = [UNLABELLED, *map(CLASSES.index, (FAT, STROMA, TUMOUR))]
    return np.select(rules, values, CLASSES.index(NECROSIS)).astype(np.uint8)


def _texture(kind: str, rng: np.random.Generator, inside: np.ndarray) -> Canvas:
    size = inside.shape[1], inside.shape[0]

    def points(spacing: float, jitter: float = 0.4) -> np.ndarray:
        found = scattered(rng, size, spacing, jitter)
        return found[inside[found[:, 1].astype(int), found[:, 0].astype(int)]]

    canvas = Canvas(size, rng, (0.06, 0.5))
    if kind == "glandular":
        for centre in points(62, 0.15):
            radius = rng.uniform(21, 27)
            canvas.blob(centre, radius + 6, (0.22, 0.55))
            canvas.blob(centre, radius - 10, (0, 0.03), 1.15)
            angles = np.arange(0, 6.2, 8 / radius)
            canvas.nuclei(centre + radius * np.column_stack([np.cos(angles), np.sin(angles)]), 3.4)
    elif kind == "solid":
        canvas.amounts[..., 0] = 0.25
        canvas.nuclei(points(12), 4.2)
    elif kind in ("clear", FAT):
        spacing = 21 if kind == "clear" else 52
        cells = points(spacing, 0.12)
        for centre in cells:
            canvas.blob(centre, spacing * 0.47, (0.02, 0.1) if kind == "clear" else (0, 0.01), 1.05)
        canvas.nuclei(cells if kind == "clear" else cells[::4] + spacing / 2, 3.2)
    elif kind == STROMA:
        canvas.amounts[..., 1] += 0.16 * smooth_noise(rng, size, 4, stretch=9)
        canvas.nuclei(points(34), 2.8, length=1.9)
    else:
        canvas.amounts[..., 1] = 0.75 + 0.16 * smooth_noise(rng, size, 5)
        canvas.nuclei(points(17), 1.3)
    return canvas
