import numpy as np
import pytest
import tifffile
from helpers import noise, read_one
from PIL import Image

from fewslide import InputError
from fewslide.slides.grid import Window

MASK = np.zeros((25, 50), np.uint8)
MASK[:, 10:], MASK[0] = 1, 255
CODES = np.select([MASK == 0, MASK == 1], [2, 1]).astype(np.uint8)
"""As most tools count: 0 is unlabelled."""
PALETTE = np.array([(0, 0, 0), (255, 255, 255), (255, 0, 0)], np.uint8)
COLOURS = '[aliases]\n"#FF0000" = "Tumor"\n"#ffffff" = "Stroma"\n"#000000" = "Ignore*"'
VALUES = '[aliases]\n0 = "Ignore*"\n1 = "Stroma"\n2 = "Tumor"'


def with_palette(values):
    image = Image.fromarray(values)
    image.putpalette(PALETTE.tobytes().ljust(768, b"\x80"))
    return image


def stretched(labels):
    """Whether the labels are MASK at four times its size, and nothing beyond it."""
    expected = np.pad(MASK.repeat(4, 0).repeat(4, 1), 8, constant_values=255)
    return np.array_equal(labels.area.read(1, Window(-8, -8, 216, 116)), expected)


@pytest.mark.parametrize(
    ("image", "aliases"),
    [
        (Image.fromarray(MASK), ""),
        (Image.fromarray(MASK), COLOURS),
        (Image.fromarray(MASK).convert("RGB"), ""),
        (Image.fromarray(MASK.astype(np.uint16)), ""),
        (with_palette(MASK), ""),
        (with_palette(CODES), COLOURS),
        (with_palette(CODES), VALUES),
        (Image.fromarray(CODES), VALUES),
        (Image.fromarray(PALETTE[CODES]), COLOURS),
        (Image.fromarray(np.dstack([PALETTE[CODES.clip(1)], (CODES > 0) * np.uint8(255)])), COLOURS),
    ],
)
def test_every_kind_of_smaller_mask_gives_the_same_labels(tmp_path, image, aliases):
    for name in ("m.png",) if image.mode == "I;16" else ("m.png", "m.tif"):
        image.save(tmp_path / name)
        assert stretched(read_one(tmp_path, name, extra=aliases)[0])


def test_a_tiled_colour_mask(tmp_path):
    tifffile.imwrite(tmp_path / "m.tif", PALETTE[CODES], tile=(16, 16))
    assert stretched(read_one(tmp_path, "m.tif", extra=COLOURS)[0])


@pytest.mark.parametrize("mode", ["1", "L"])
def test_black_and_white_can_be_classes(tmp_path, mode):
    Image.fromarray(MASK == 1).convert(mode).save(tmp_path / "m.png")
    labels, _ = read_one(tmp_path, "m.png", extra='[aliases]\n"#ffffff" = "Tumor"\n"#000000" = "Stroma"')
    assert labels.area.read(4, Window(9, 5, 2, 1)).tolist() == [[1, 0]]


@pytest.mark.parametrize(
    ("pixels", "aliases", "message"),
    [
        (MASK.T, "", "not the shape"),
        (MASK * 7, "", "the value 249"),
        (PALETTE[CODES], "", "3 colours without a class: #000000, #ff0000, #ffffff"),
        (PALETTE[CODES], '[aliases]\n"#ff0000" = "Tumor"', "2 colours without a class"),
        (CODES + 1, VALUES, "values without a class: 3"),
        (noise((200, 100)), COLOURS, "smoothed"),
    ],
)
def test_a_doubtful_mask_is_refused(tmp_path, pixels, aliases, message):
    Image.fromarray(pixels).save(tmp_path / "m.png")
    with pytest.raises(InputError, match=message):
        read_one(tmp_path, "m.png", extra=aliases)
