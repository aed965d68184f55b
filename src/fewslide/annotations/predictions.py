"""Which of fewslide's own predictions in an annotation file count as labels."""

from fewslide.annotations.conventions import Conventions
from fewslide.annotations.shapes import Drawing
from fewslide.errors import InputError

UNCORRECTED = (
    "it holds fewslide's own predictions, which are not labels. If someone has corrected them, "
    "add a column 'corrected' to the slide table and put 'yes' in this row."
)


class OwnPredictionError(InputError):
    """A file that is given as an annotation holds fewslide's output."""


def drop_unreviewed(drawing: Drawing, conventions: Conventions, corrected: bool) -> None:
    """Leave in `drawing` only the predictions that a person has reviewed, or refuse the file."""
    if not corrected and any(shape.predicted for shape in drawing.shapes):
        raise OwnPredictionError(UNCORRECTED)
