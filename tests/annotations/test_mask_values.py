"""Masks whose values are not class numbers, and a mask for each class."""

import os

import cv2
import numpy as np
import pytest
import tifffile
from helpers import noise
from PIL import Image

from fewslide import InputError
from fewslide.annotations.class_masks import class_masks
from fewslide.annotations.conventions import Conventions
from fewslide.annotations.mask_values import inferred_aliases
from fewslide.annotations.masks import mask_values, read_mask
from fewslide.slides.grid import Window
from fewslide.slides.slide import Slide

TWO, THREE = ["Stroma", "Tumor"], ["Stroma", "Tumor", "Fat"]
BINARY = {"0": "Stroma", "255": "Tumor"}
DISC = cv2.circle(np.zeros((120, 200), np.uint8), (60, 60), 40, 1, -1)
DISCS = cv2.circle(DISC.copy(), (125, 60), 35, 2, -1)
SMOOTHINGS = {
    "bilinear": lambda a: Image.fromarray(a).resize((333, 200), Image.Resampling.BILINEAR),
    "lanczos": lambda a: Image.fromarray(a).resize((500, 300), Image.Resampling.LANCZOS),
    "halved": lambda a: Image.fromarray(a).resize((100, 60), Image.Resampling.BOX),
    "blurred": lambda a: Image.fromarray(cv2.GaussianBlur(a, (0, 0), 2)),
}


@pytest.fixture
def slide(tmp_path):
    Image.fromarray(noise((200, 120))).save(tmp_path / "slide.png")
    return Slide.open(tmp_path / "slide.png", 1)


def saved(path, image, **options):
    path.parent.mkdir(exist_ok=True)
    (Image.fromarray(image) if isinstance(image, np.ndarray) else image).save(path, **options)
    return path


def read(path, slide, classes=TWO, aliases=None, notes=None, **more):
    raster = read_mask(
        path, slide, Conventions(classes, aliases or {}), False, [] if notes is None else notes, **more
    )
    return raster.read(1, Window(0, 0, 200, 120))


@pytest.mark.parametrize("tile", [None, (32, 32)])
@pytest.mark.parametrize("dtype", ["?", "i1", "u2", ">u2", "i2", "i4", "u4", "i8", "u8", "f2", "f4", "f8"])
def test_masks_of_any_width(tmp_path, slide, dtype, tile):
    tifffile.imwrite(tmp_path / "m.tif", DISC.astype(dtype), tile=tile, photometric="minisblack")
    assert mask_values(tmp_path / "m.tif", slide) == {0, 1}
    assert np.array_equal(read(tmp_path / "m.tif", slide), DISC)


def test_wide_values_are_not_cut_to_a_byte(tmp_path, slide):
    tifffile.imwrite(tmp_path / "m.tif", np.array([256, 1000, -1], np.int32)[DISCS])
    found = read(tmp_path / "m.tif", slide, aliases={"256": "Stroma", "1000": "Tumor"})
    assert np.array_equal(found, np.array([0, 1, 255])[DISCS])
    tifffile.imwrite(tmp_path / "p.tif", DISC * np.float32(0.7))
    with pytest.raises(InputError, match=r"fractions, such as 0\.7"):
        read(tmp_path / "p.tif", slide)


@pytest.mark.parametrize("white", [np.uint8(1), np.uint8(255), np.uint16(65535)])
def test_aliases_of_black_and_white_fit_every_binary_mask(tmp_path, slide, white):
    assert np.array_equal(read(saved(tmp_path / "m.png", DISC * white), slide, aliases=BINARY), DISC)


@pytest.mark.parametrize("smoothing", SMOOTHINGS)
@pytest.mark.parametrize("levels", [(0, 255), (0, 127, 255), (0, 100, 200), (0, 1, 255)])
def test_smoothed_greys_are_undone(tmp_path, slide, smoothing, levels):
    truth = DISCS if len(levels) == 3 else DISC
    path = saved(tmp_path / "m.png", SMOOTHINGS[smoothing](np.array(levels, np.uint8)[truth]))
    assert mask_values(path, slide) == set(levels)
    found = read(path, slide, THREE, dict(zip(map(str, levels), THREE, strict=False)))
    assert (found != truth).mean() < 0.015
    assert not (found[:, 135:] == 1).any()


@pytest.mark.parametrize("smoothing", SMOOTHINGS)
def test_smoothed_colours_are_undone(tmp_path, slide, smoothing):
    colours = np.array([(255, 255, 255), (200, 0, 0), (0, 90, 255)], np.uint8)
    path = saved(tmp_path / "m.png", SMOOTHINGS[smoothing](colours[DISCS]))
    found = read(path, slide, THREE, dict(zip(["#ffffff", "#c80000", "#005aff"], THREE, strict=True)))
    assert (found != DISCS).mean() < 0.015
    with pytest.raises(InputError, match=r"colours \(#ffffff, #005aff, #c80000\)"):
        mask_values(path, slide)


def test_a_small_object_that_smoothing_dimmed(tmp_path, slide):
    dot = cv2.circle(np.zeros_like(DISC), (60, 60), 6, 255, -1)
    blurred = cv2.GaussianBlur(dot, (0, 0), 3)
    assert blurred.max() < 255
    assert np.array_equal(read(saved(tmp_path / "m.png", blurred), slide, aliases=BINARY), blurred >= 128)


def test_a_grey_picture_is_no_smoothed_mask(tmp_path, slide):
    picture = noise((200, 120))[..., 0].copy()
    picture[:, :120], picture[5, 150] = 255, 0
    with pytest.raises(InputError, match="It is a picture"):
        read(saved(tmp_path / "m.png", picture), slide, aliases=BINARY)


def test_a_rim_of_the_class_in_between_is_undone_unless_it_has_an_alias(tmp_path, slide):
    path, notes = saved(tmp_path / "m.png", cv2.blur(DISC * 2, (3, 3))), []
    assert set(np.unique(read(path, slide, THREE, notes=notes))) == {0, 2} == mask_values(path, slide)
    assert "taken for smoothing" in notes[0]
    assert 1 in read(path, slide, THREE, dict(zip("012", THREE, strict=True)))


def test_small_and_thin_classes_are_not_taken_for_smoothing(tmp_path, slide):
    speck = DISC * 255
    speck[58:61, 101] = 1
    outlined = cv2.circle(DISC.copy(), (60, 60), 40, 2, 1)
    for number, mask in enumerate((speck, outlined)):
        assert np.array_equal(read(saved(tmp_path / f"{number}.png", mask), slide, THREE), mask)


@pytest.mark.parametrize("quality", [50, 95])
@pytest.mark.parametrize("mode", ["L", "RGB"])
def test_a_black_and_white_jpeg(tmp_path, slide, mode, quality):
    faintly_blue = np.array([(0, 0, 9), (255, 255, 255)], np.uint8)[DISC]
    path = saved(tmp_path / "m.jpg", Image.fromarray(faintly_blue).convert(mode), quality=quality)
    assert (read(path, slide, aliases=BINARY) != DISC).sum() < 5


@pytest.mark.parametrize(
    "levels", [(0, 1, 2), (0, 1, 255), (0, 128, 255), [(0, 0, 0), (255, 0, 0), (0, 0, 0)]]
)
def test_other_jpeg_masks_are_refused(tmp_path, slide, levels):
    tifffile.imwrite(tmp_path / "m.tif", np.array(levels, np.uint8)[DISCS], compression="jpeg")
    with pytest.raises(InputError, match="JPEG compression"):
        read(tmp_path / "m.tif", slide, THREE)


def test_numbered_objects(tmp_path, slide):
    cells = np.arange(1, 241, dtype=np.uint16).reshape(12, 20) * 3
    objects = np.kron(cells, np.pad(np.ones((8, 8), np.uint16), 1))
    path = saved(tmp_path / "m_Tumor.png", objects)
    assert mask_values(path, slide) == {0, 255}
    assert np.array_equal(read(path, slide, aliases=BINARY), objects > 0)
    assert np.array_equal(read(tmp_path / "m_{class}.png", slide, fill_class="Stroma"), objects > 0)
    with pytest.raises(InputError, match="gives each object a number"):
        read(path, slide, THREE)


@pytest.mark.parametrize(
    ("cohort", "classes", "expected"),
    [
        ([(0, 255, 0), (0, 0, 0)], TWO, BINARY),
        ([(0, 255, 0), (0, 1, 255)], TWO, {}),
        ([(0, 255, 0), (255, 1, 1), (0, 1, 1)], TWO, {}),
        ([(0, 255, 0), (0, 1, 2)], THREE, {}),
        ([(0, 1, 0), (255, 255, 255)], TWO, {}),
        (
            [(0, 255, 0), (0, 127, 0), (128, 0, 0)],
            THREE,
            {"0": "Stroma", "127": "Tumor", "128": "Tumor", "255": "Fat"},
        ),
        ([(0, 255, 0), (0, 1, 0)], TWO, None),
        ([(0, 255, 0)], THREE, None),
    ],
)
def test_a_study_decides_what_255_means(tmp_path, cohort, classes, expected):
    paths = [saved(tmp_path / f"{n}.png", np.array(each, np.uint8)[DISCS]) for n, each in enumerate(cohort)]
    if expected is None:
        with pytest.raises(InputError, match=r"0\.png holds only 0 and 255"):
            inferred_aliases(paths, Conventions(classes))
    else:
        assert inferred_aliases(paths, Conventions(classes)) == expected
    assert inferred_aliases(paths, Conventions(classes, {"255": "Ignore*"})) == {}


@pytest.mark.parametrize(
    "pattern", ["{class}/a.png", "m/a_{class}.png", "m/{class}-a.png", "{class}/a_{class}.png"]
)
def test_a_mask_for_each_class(tmp_path, slide, pattern):
    fold = np.zeros_like(DISC)
    fold[:50] = 255
    small = cv2.circle(np.zeros_like(DISC), (60, 60), 20, 1, -1)
    areas = {"Fold": fold, "stroma": small, "tumour": DISC * 255}
    files = {name: saved(tmp_path / pattern.replace("{class}", name), area) for name, area in areas.items()}
    saved(tmp_path / pattern.replace("{class}", "Fox").replace("a", "b"), fold)
    assert class_masks(tmp_path / pattern) == files
    os.utime(files["Fold"].parent, (0, 0))
    aliases = {"tumour": "Tumor", "Fold": "Ignore*"}
    for fill, rest in ((None, 255), ("Fat", 2)):
        expected = np.select([fold > 0, small > 0, DISC > 0], [255, 0, 1], rest)
        assert np.array_equal(read(tmp_path / pattern, slide, THREE, aliases, fill_class=fill), expected)
    with pytest.raises(InputError, match="'Fold' is not a class"):
        read(tmp_path / pattern, slide, THREE)


def test_the_fill_class_stays_inside_a_mask_of_regions(tmp_path, slide):
    for name, area in (("a_Tumor", DISCS == 1), ("a_ROI", DISCS > 0), ("a_2_Tumor", DISCS == 0)):
        saved(tmp_path / f"{name}.png", area)
    found = read(tmp_path / "a_{class}.png", slide, aliases={"ROI": "Region*"}, fill_class="Stroma")
    assert np.array_equal(found, np.array([255, 1, 0])[DISCS])
