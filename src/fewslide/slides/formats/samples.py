"""Turning the samples that a file stores into the bytes that a reader gives."""

import numpy as np

from fewslide.errors import InputError

MAX_MASK_VALUE = (1 << 24) - 1


def packed(values: np.ndarray) -> np.ndarray:
    """Return (H, W, 4) uint8: the bytes of a mask's values as int32. Negative values and NaN become -1."""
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
