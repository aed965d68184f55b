import cv2
import numpy as np
import pytest
from helpers import noise, pyramid
from PIL import Image

from fewslide.slides.artefacts import grandqc_path, read_grandqc, screen_artefacts
from fewslide.slides.grid import Window
from fewslide.slides.slide import Slide
from fewslide.slides.tissue import find_sections, find_tissue


def tissue_of(slide):
    return find_tissue(slide, True)


def share(area, x, y, width, height, scale=1):
    return (area.read(scale, Window(x, y, width, height)) == 0).mean()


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
