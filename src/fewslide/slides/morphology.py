"""Morphology on boolean images. Sizes are in pixels, and the cost does not grow with them."""

import cv2
import numpy as np


def disc(diameter_px: float) -> np.ndarray:
    side = max(round(diameter_px / 2), 1) * 2 + 1
    return cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (side, side))


def distance_to(mask: np.ndarray) -> np.ndarray:
    return cv2.distanceTransform((~mask).view(np.uint8), cv2.DIST_L2, 5)


def dilated(mask: np.ndarray, radius: float) -> np.ndarray:
    if radius > 10:
        return distance_to(mask) <= radius
    kernel = disc(2 * radius) if radius >= 1.5 else np.ones((3, 3), np.uint8)
    return cv2.dilate(mask.view(np.uint8), kernel).view(bool)


def eroded(mask: np.ndarray, radius: float) -> np.ndarray:
    return ~dilated(~mask, radius)


def opened(mask: np.ndarray, width: float) -> np.ndarray:
    """The mask without its parts that are narrower than `width`."""
    return dilated(eroded(mask, width / 2), width / 2)


def closed(mask: np.ndarray, width: float) -> np.ndarray:
    """The mask with its gaps filled where they are narrower than `width`."""
    pad = int(width / 2) + 2  # Without it, the gap between the mask and the image's edge would be closed too.
    return ~opened(~np.pad(mask, pad, mode="edge"), width)[pad:-pad, pad:-pad]


def outline(mask: np.ndarray) -> np.ndarray:
    """The mask's boundary pixels. Their number is about its perimeter."""
    return mask & ~cv2.erode(mask.view(np.uint8), disc(2)).view(bool)


def shrunk(mask: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """Resize a mask to `size`, giving the fraction of each pixel that it covers."""
    return cv2.resize(mask.view(np.uint8) * np.uint8(255), size, interpolation=cv2.INTER_AREA) / 255


class Components:
    """The connected components of a mask. Each measure is an array with a value for each.

    Areas and lengths come from the runs along the rows, which are far fewer than the pixels.
    """

    def __init__(self, mask: np.ndarray) -> None:
        self.mask = mask
        self._count, self._labels = cv2.connectedComponents(mask.view(np.uint8))
        is_start = np.ones(mask.shape, bool)
        np.not_equal(mask[:, 1:], mask[:, :-1], out=is_start[:, 1:])
        self._starts = np.flatnonzero(is_start)
        self._lengths, self._of_run = np.diff(self._starts, append=mask.size), self._labels.take(self._starts)
        self.area = np.bincount(self._of_run, self._lengths, self._count).astype(np.int64)
        self.area[0] = 0  # The background is no piece.

    def count(self, marked: np.ndarray) -> np.ndarray:
        """The number of marked pixels in each piece."""
        return np.bincount(self._labels[marked & self.mask], minlength=self._count)

    def mean(self, image: np.ndarray, marked: np.ndarray | None = None) -> np.ndarray:
        """The mean of an image over each piece, or its marked pixels: (pieces,) or (channels, pieces)."""
        places = np.flatnonzero(self.mask if marked is None else marked & self.mask)
        labels = self._labels.take(places)
        values = image.reshape(self.mask.size, -1).take(places, axis=0)
        totals = np.array([np.bincount(labels, channel, self._count) for channel in values.T])
        means = totals / np.maximum(np.bincount(labels, minlength=self._count), 1)
        return means if image.ndim == 3 else means[0]

    def at_edge(self) -> np.ndarray:
        labels = self._labels
        edge = np.concatenate([labels[0], labels[-1], labels[:, 0], labels[:, -1]])
        return np.bincount(edge, minlength=self._count) > 0

    def length(self) -> np.ndarray:
        """The longer side of each piece's bounding box."""
        rows, columns = np.divmod(self._starts, self.mask.shape[1])
        first, after = np.full((2, self._count), self.mask.size), np.zeros((2, self._count), np.int64)
        for axis, (starts, extents) in enumerate(((rows, 1), (columns, self._lengths))):
            np.minimum.at(first[axis], self._of_run, starts)
            np.maximum.at(after[axis], self._of_run, starts + extents)
        return (after - first).max(axis=0)

    def where(self, chosen: np.ndarray) -> np.ndarray:
        """The mask of the chosen pieces."""
        return np.repeat(chosen[self._of_run] & (self._of_run > 0), self._lengths).reshape(self.mask.shape)


def without_small(mask: np.ndarray, min_pixels: float) -> np.ndarray:
    """Drop small pieces, but none at the edge: the image may be a field cut from something larger."""
    pieces = Components(mask)
    return pieces.where((pieces.area >= min_pixels) | pieces.at_edge())


def channel_extremes(picture: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each pixel's least and greatest of three channels. NumPy is many times slower along that axis."""
    red, green, blue = cv2.split(picture)
    return np.minimum(np.minimum(red, green), blue), np.maximum(np.maximum(red, green), blue)


def local_range(image: np.ndarray) -> np.ndarray:
    """The largest value minus the smallest, among the 5 x 5 pixels round each."""
    return cv2.morphologyEx(image, cv2.MORPH_GRADIENT, np.ones((5, 5), np.uint8))
