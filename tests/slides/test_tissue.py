import cv2
import numpy as np
import pytest
from helpers import noise, pyramid
from PIL import Image

from fewslide.slides.artefacts import grandqc_path, read_grandqc, screen_artefacts
from fewslide.slides.grid import Window
from fewslide.slides.slide import Slide
from fewslide.slides.tissue import find_sections, find_stained, find_tissue, stained_pixels, tissue_pixels
from fewslide.synthetic.canvas import scattered, smooth_noise
from fewslide.synthetic.flaws import LIGHTING, MARKS, PENS, marked

SIDE = 320
Y, X = np.mgrid[:SIDE, :SIDE]
RADIUS = np.hypot(X - SIDE / 2, Y - SIDE / 2)
PIECE = RADIUS < 90
STAINS = {
    "H&E": (0.3, 0.75, 0.35),
    "faded H&E": (0.05, 0.12, 0.06),
    "negative IHC": (0.16, 0.15, 0.06),
    "DAB": (0.4, 0.65, 1.0),
    "trichrome": (0.9, 0.5, 0.2),
}


def tissue_of(slide):
    return find_tissue(slide, True)


def share(area, x, y, width, height, scale=1):
    return (area.read(scale, Window(x, y, width, height)) == 0).mean()


def cells(stain="H&E"):
    """A field of grainy tissue, of the optical densities of a stain."""
    grain = 1 + 0.3 * smooth_noise(np.random.default_rng(0), (SIDE, SIDE), 1.5)
    return (243 * np.exp(-grain.clip(0.4)[..., None] * STAINS[stain])).astype(np.uint8)


def fat(cell_um):
    """A field of fat at 4 µm/px, with walls of 2 µm."""
    size = (4 * SIDE, 4 * SIDE)
    xs, ys = scattered(np.random.default_rng(0), size, cell_um, 0.2).astype(int).T
    seeds = np.ones(size, np.uint8)
    seeds[ys, xs] = 0
    owners = cv2.distanceTransformWithLabels(seeds, cv2.DIST_L2, 5)[1].astype(np.float32)
    walls = cv2.morphologyEx(owners, cv2.MORPH_GRADIENT, np.ones((3, 3), np.uint8)) > 0
    return shrink(laid(walls, (225, 170, 205)), 4)


def laid(where, top, ground=243):
    return np.where(where[..., None], top, ground).astype(np.uint8)


def shrink(picture, factor):
    return cv2.resize(picture, None, fx=1 / factor, fy=1 / factor, interpolation=cv2.INTER_AREA)


def error(found, truth):
    """The area that is wrong either way, as a share of the true area."""
    return (found != truth).sum() / truth.sum()


@pytest.mark.parametrize("flaw", LIGHTING | MARKS)
def test_lighting_and_marks_do_not_change_the_tissue(flaw):
    for stain, mpp in (("H&E", 4), ("faded H&E", 4), ("negative IHC", 20)):
        picture = (LIGHTING | MARKS)[flaw](laid(PIECE, cells(stain)))
        assert error(tissue_pixels(picture, mpp), PIECE) < 0.05, stain


@pytest.mark.parametrize("flaw", ["warm", "cool", "dim", "vignette", "noise", "white padding", "stripes"])
def test_blank_glass_has_no_tissue(flaw):
    assert not tissue_pixels(LIGHTING[flaw](laid(RADIUS < 0, cells())), 4).any()


@pytest.mark.parametrize("truth", [RADIUS < 18, X + Y > 45], ids=["1%", "99%"])
def test_tissue_may_be_little_or_most_of_the_picture(truth):
    found = tissue_pixels(LIGHTING["warm"](laid(truth, cells())), 4)
    assert error(found, truth) < 0.02
    assert not found[:15, :15].any()


@pytest.mark.parametrize("stain", STAINS)
def test_every_stain_is_tissue_as_a_thin_core_and_as_a_field_without_glass(stain):
    core = (abs(Y - 160) < 12) & (abs(X - 160) < 150)
    for mpp in (4, 20):
        assert error(stained_pixels(laid(core, cells(stain)), mpp), core) < 0.02
    for side in (3, 20, SIDE):
        assert stained_pixels(LIGHTING["dim"](cells(stain)[:side, :side]), 4).all()
        assert stained_pixels(cells(stain)[:side, :side], 4).all()


@pytest.mark.parametrize("colour", [(232, 222, 230), (220, 222, 236), (235, 150, 190)])
def test_evenly_coloured_tissue_is_neither_glass_nor_pen(colour):
    assert stained_pixels(laid(RADIUS >= 0, colour), 4).all()
    for picture in (
        LIGHTING["vignette"](laid(PIECE, colour)),
        laid(RADIUS < 30, cells(), laid(PIECE, colour, 255)),
    ):
        assert error(stained_pixels(picture, 4), PIECE) < 0.02


@pytest.mark.parametrize("colour", [(235, 150, 190), (190, 40, 60)], ids=["colloid", "blood"])
def test_a_smooth_pool_in_or_beside_tissue_stays(colour):
    for pool in (RADIUS < 50, PIECE & (X > 160)):
        assert error(stained_pixels(laid(pool, colour, laid(PIECE, cells())), 4), PIECE) < 0.02


@pytest.mark.parametrize("opacity", [0.5, 1])
@pytest.mark.parametrize("pen", ["red", "green", "blue", "black"])
def test_pen_across_tissue_is_kept_only_where_tissue_lies_under_it(pen, opacity):
    picture = marked(laid(PIECE, cells()), abs(X - Y) < 20, PENS[pen], opacity)
    assert error(stained_pixels(picture, 4), PIECE) < 0.03


@pytest.mark.parametrize("pen", ["red", "green", "blue", "black"])
def test_streaky_pen_is_no_tissue(pen):
    streaks = (0.75 + 0.12 * smooth_noise(np.random.default_rng(0), (SIDE, SIDE), 6, 5)).clip(0, 1)
    picture = marked(laid(PIECE, cells()), (abs(RADIUS - 130) < 16) * streaks, PENS[pen])
    assert error(tissue_pixels(picture, 4), PIECE) < 0.02


@pytest.mark.parametrize(("cell_um", "factor"), [(50, 1), (80, 1), (115, 1), (60, 2), (60, 4)])
def test_fat_may_have_a_class(cell_um, factor):
    picture = shrink(LIGHTING["warm"](laid(RADIUS < 140, fat(cell_um))), factor)
    found, radius = stained_pixels(picture, 4 * factor), RADIUS[::factor, ::factor]
    assert found[radius < 115].mean() > 0.99
    assert not found[radius > 150].any()


@pytest.mark.parametrize("lumen_colour", [(243, 243, 243), (240, 232, 238)], ids=["clear", "flare"])
def test_glass_inside_tissue_is_part_of_the_piece_but_has_no_class(tmp_path, lumen_colour):
    piece, tear = RADIUS < 140, abs(X - 100 - Y / 8) < 6
    lumen, small_lumen = np.hypot(X - 210, Y - 120) < 30, np.hypot(X - 200, Y - 220) < 10
    picture = laid(lumen | small_lumen, lumen_colour, laid(piece & ~tear, cells()))
    slide = pyramid(tmp_path / "a.tif", picture, mpp=4)
    assert error(find_tissue(slide, True).pixels, piece) < 0.01
    assert error(find_stained(slide, True).pixels, piece & ~tear & ~lumen) < 0.005
    assert find_stained(slide, False).pixels.all()


def test_single_cells_in_a_close_up_are_kept():
    cell = np.hypot(X - 20, Y - 20)[:40, :40] < 2
    assert tissue_pixels(laid(cell, (130, 90, 150), 190), 4)[20, 20]


def test_pale_tissue_and_fat_are_kept_and_glass_and_ink_are_not(tmp_path):
    picture = np.full((1000, 2400, 3), 240, np.uint8)
    picture[200:800, 100:600] = (232, 222, 230)
    picture[200:800, 900:1500] = (215, 140, 190)
    for x in range(950, 1500, 100):
        for y in range(250, 800, 100):
            cv2.rectangle(picture, (x - 48, y - 48), (x + 47, y + 47), (240, 240, 240), -1)
    picture[:, 2100:] = 0
    picture[100:900, 1700:1950] = (30, 130, 90)
    tissue = tissue_of(pyramid(tmp_path / "a.tif", picture))
    assert share(tissue, 120, 220, 460, 560) == 1
    assert share(tissue, 960, 260, 480, 480) == 1
    assert share(tissue, 1600, 0, 400, 1000) == share(tissue, 2150, 0, 250, 1000) == 0
    assert set(find_sections(tissue)[125, [80, 300]]) == {1, 2}


def test_glass_between_tissue_and_the_edge_stays_glass(tmp_path):
    picture = np.full((600, 600, 3), 240, np.uint8)
    picture[40:560, 40:560] = noise((520, 520))
    assert share(tissue_of(pyramid(tmp_path / "a.tif", picture)), 0, 0, 600, 600) == pytest.approx(
        (520 / 600) ** 2, abs=0.005
    )


def test_a_field_without_glass_is_all_tissue(tmp_path):
    assert tissue_of(pyramid(tmp_path / "a.tif", noise((60, 40)), levels=1)).pixels.all()


def spoil(picture):
    picture[100:300, 100:300] = cv2.GaussianBlur(picture, (0, 0), 6)[100:300, 100:300]
    picture[100:220, 450:700] = picture[100:220, 450:700] * [0.15, 0.75, 0.45]
    picture[500:620, 100:600] = 255 * (picture[500:620, 100:600] / 255) ** 3
    return picture


def check_screen(slide):
    found = screen_artefacts(slide, tissue_of(slide))
    assert share(found, 140, 140, 120, 120) > 0.9, "blur"
    assert share(found, 470, 120, 210, 80) > 0.9, "pen"
    assert share(found, 120, 520, 460, 80) > 0.7, "fold"
    assert share(found, 0, 350, 800, 100) < 0.05, "clean tissue"


def test_the_screen_finds_blur_pen_and_folds(tmp_path):
    grain = cv2.resize(np.random.default_rng(0).uniform(0.4, 1.6, (200, 200)), (800, 800))
    picture = (255 * np.exp(-grain[..., None] * [0.35, 0.8, 0.4])).astype(np.uint8)
    check_screen(pyramid(tmp_path / "a.tif", spoil(picture)))


def test_the_screen_leaves_clean_real_tissue(real_data):
    slides = [Slide.open(path, 1.0) for path in sorted((real_data / "tumour/images").iterdir())[::8]]
    assert np.mean([screen_artefacts(slide, tissue_of(slide)).pixels.mean() for slide in slides]) < 0.03


@pytest.mark.parametrize(
    ("value", "removed"), [(0, 0), (1, 0), (2, 1), (3, 1), (4, 1), (5, 1), (6, 1), (7, 0)]
)
def test_grandqc_values(tmp_path, value, removed):
    slide = pyramid(tmp_path / "a.tif", noise((600, 300)), mpp=0.5)
    assert grandqc_path(slide, None) is None
    mask = np.ones((100, 200), np.uint8)
    mask[:, 100:] = value
    Image.fromarray(mask).save(tmp_path / "a.tif_mask.png")
    found = read_grandqc(grandqc_path(slide, None), slide)
    assert (share(found, 0, 0, 295, 300), share(found, 305, 0, 295, 300)) == (0, removed)


@pytest.mark.parametrize("count", [10, 30, 100])
@pytest.mark.parametrize("colour", [(220, 150, 195), (175, 125, 190), (150, 105, 65)])
def test_smooth_tissue_with_few_nuclei_is_not_pen(colour, count):
    picture = laid(PIECE, colour)
    ys, xs = np.random.default_rng(0).permutation(np.argwhere(RADIUS < 80))[:count].T
    for x, y in zip(xs, ys, strict=True):
        picture[y : y + 2, x : x + 2] = (80, 40, 130)
    assert error(tissue_pixels(picture, 4), PIECE) < 0.02


def test_a_smooth_pink_capsule_is_not_pen():
    picture = laid(RADIUS < 70, cells(), laid(PIECE, (225, 150, 195)))
    assert error(tissue_pixels(picture, 4), PIECE) < 0.02
