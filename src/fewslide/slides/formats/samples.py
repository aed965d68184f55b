"""Converting a file's stored samples to uint8 pixels."""

import numpy as np

from fewslide.errors import InputError

MAX_MASK_VALUE = (1 << 24) - 1


def packed(values: np.ndarray) -> np.ndarray:
    """Pack a mask's values as int32 into (H, W, 4) uint8. Negative values and NaN become -1."""
    if values.dtype.kind == "f":
        values = np.where(np.isnan(values), -1, values.astype(np.float64))
        if (fractions := values[np.abs(values - values.round()) > 1e-3]).size:
            raise InputError(
                f"it holds fractions, such as {fractions[0]:.3g}, so it is a map of probabilities or was "
                "smoothed. Save it with a whole number for each class."
            )
        values = values.round()
    if values.max().item() > MAX_MASK_VALUE:
        raise InputError(f"it holds the value {values.max()}. Save it with a small number for each class.")
    whole = np.where(values < 0, np.int32(-1), values).astype(np.int32)
    return np.ascontiguousarray(whole)[..., None].view(np.uint8)


def unpacked(pixels: np.ndarray) -> np.ndarray:
    """Return the (H, W) int32 values that `packed` was given."""
    return np.ascontiguousarray(pixels).view(np.int32)[..., 0]


def spare_bits(sample: np.ndarray) -> int:
    """Return how many low bits to drop from a 16-bit picture, of which a camera may fill 8, 10, 12 or 14."""
    if sample.dtype == np.uint8:
        return 0
    brightest = np.quantile(sample, 0.9999) if sample.size else 0  # A few hot pixels do not count.
    return next((bits - 8 for bits in (8, 10, 12, 14) if brightest < 1 << bits), 8)


def eight_bit(pixels: np.ndarray, spare: int) -> np.ndarray:
    """Return the pixels as uint8, without their `spare` low bits."""
    return pixels if pixels.dtype == np.uint8 else np.minimum(pixels >> spare, 255).astype(np.uint8)


def as_rgb(pixels: np.ndarray, spare: int = 0) -> np.ndarray:
    """Return (H, W, 3) uint8 from RGB or RGBA of 8 or 16 bits. Transparent pixels are white."""
    rgb = eight_bit(pixels[..., :3], spare)
    return np.where(pixels[..., 3:] == 0, np.uint8(255), rgb) if pixels.shape[2] == 4 else rgb


def looks_brightfield(rgb: np.ndarray) -> bool:
    """Return whether pixels look like brightfield: in fluorescence, most are dark in some channel.

    Densely stained tissue without glass is dark in green too, but its channels rise and fall together.
    """
    scanned = rgb[rgb.any(axis=-1)]
    if not scanned.size:
        return False
    darkest, brightest = np.median(scanned.min(axis=-1)), np.median(scanned.max(axis=-1))
    if darkest >= 64 or darkest < 16 or brightest < 64:
        return bool(darkest >= 64)
    with np.errstate(invalid="ignore"):  # A channel may be constant.
        return bool(np.corrcoef(scanned.T).min() > 0.4)


def subsampled(pixels: np.ndarray, side: int) -> np.ndarray:
    """Return evenly spaced pixels, about `side` in each direction at most."""
    return pixels[:: max(pixels.shape[0] // side, 1), :: max(pixels.shape[1] // side, 1)]


def require_no_zeroed_run(rows: np.ndarray) -> None:
    """Refuse uncompressed pixels in which a run of bytes was lost, since no decoder would notice.

    Such a run shows as black rows that start or end in the middle of a row. A black margin does not.
    """
    black = np.array([not row.any() for row in rows])
    for edge in np.flatnonzero(black[1:] != black[:-1]):
        beside, further = (edge, edge - 1) if black[edge + 1] else (edge + 1, edge + 2)
        if 0 <= further < len(rows):
            zeros, usual = (_zeros_at_the_ends(rows[index].ravel()) for index in (beside, further))
            if zeros > 8 * usual + 16:
                raise OSError("a run of its bytes is zeroed")


def _zeros_at_the_ends(row: np.ndarray) -> int:
    filled = np.flatnonzero(row)
    return int(filled[0] + len(row) - 1 - filled[-1]) if filled.size else len(row)
