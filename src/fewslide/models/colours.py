"""The colours of classes."""

Colour = tuple[int, int, int]
_PALETTE = "d55e00 009e73 0072b2 f0e442 cc79a7 56b4e9 e69f00 332288 882255 44aa99 999933 777777"
"""Okabe and Ito's colours, then some of Paul Tol's: both sets are made for colour-blind readers."""


def class_colours(count: int, first: int = 0) -> list[Colour]:
    """Return a colour for each class. The class `first`, such as the tumour, gets the warm one."""
    palette = [(rgb[0], rgb[1], rgb[2]) for rgb in map(bytes.fromhex, _PALETTE.split())]
    order = [first, *(index for index in range(count) if index != first)]
    colours = {}
    for rank, index in enumerate(order):
        red, green, blue = (
            round(value * 0.7 ** (rank // len(palette))) for value in palette[rank % len(palette)]
        )
        colours[index] = (red, green, blue)
    return [colours[index] for index in range(count)]
