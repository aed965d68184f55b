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
    """The connected components of a mask. Each measure is an array with a value for each."""

    def __init__(self, mask: np.ndarray) -> None:
        self.mask = mask
        count, labels = cv2.connectedComponents(mask.view(np.uint8))
        self._count, self._labels, self._of_pixel = count, labels, labels[mask]
        self.area = np.bincount(self._of_pixel, minlength=count)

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
        stats = cv2.connectedComponentsWithStats(self.mask.view(np.uint8))[2]
        return np.maximum(stats[:, cv2.CC_STAT_WIDTH], stats[:, cv2.CC_STAT_HEIGHT])

    def where(self, chosen: np.ndarray) -> np.ndarray:
        """The mask of the chosen pieces."""
        found = np.zeros_like(self.mask)
        found[self.mask] = chosen[self._of_pixel]
        return found


def without_small(mask: np.ndarray, min_pixels: float) -> np.ndarray:
    """Drop small pieces, but none at the edge: the image may be a field cut from something larger."""
    pieces = Components(mask)
    return pieces.where((pieces.area >= min_pixels) | pieces.at_edge())


def local_range(image: np.ndarray) -> np.ndarray:
    """The largest value minus the smallest, among the 5 x 5 pixels round each."""
    return cv2.morphologyEx(image, cv2.MORPH_GRADIENT, np.ones((5, 5), np.uint8))
