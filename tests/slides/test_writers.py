import numpy as np
import pytest
import tifffile

from fewslide.slides.rasters import UNLABELLED, Mosaic
from fewslide.slides.slide import Slide, View
from fewslide.slides.writers import write_mask


@pytest.mark.parametrize("size", [(2601, 1027), (1, 1), (1100, 1)])
def test_each_level_of_a_mask_samples_near_its_pixels_centres(tmp_path, size):
    rows, columns = np.indices(size[::-1])
    values = np.where(columns < 2048, columns % 16 + rows % 8 * 16, UNLABELLED).astype(np.uint8)
    mosaic = Mosaic(size, 1.0)
    mosaic.put(0, 0, values)
    write_mask(tmp_path / "a.ome.tif", mosaic, View(Slide(None, size, 1.0, "0"), 0, 1, 1.0), workers=2)
    with tifffile.TiffFile(tmp_path / "a.ome.tif") as file:
        pages = [file.pages[0], *file.pages[0].pages]
        levels = [page.asarray().reshape(page.imagelength, -1) for page in pages]
    assert len(levels) > 1
    for level, (found, offset) in enumerate(zip(levels, (0, 1, 1, 5), strict=False)):
        top, left = (min(offset, side - 1) for side in values.shape)
        expected = values[top :: 2**level, left :: 2**level]
        assert np.array_equal(found, expected[: found.shape[0], : found.shape[1]])
