"""`fewslide export`."""

from pathlib import Path

from fewslide.errors import InputError
from fewslide.files import OutputFolder
from fewslide.inference.loading import load_model
from fewslide.inference.onnx import write_onnx
from fewslide.models.bundle import SIDE_MULTIPLE, WEIGHTS, model_folder
from fewslide.progress import say

GRAPH = "model.onnx"
MAX_SIDE = 4096
MAX_BYTES = 2_000_000_000
"""The most that one ONNX file can hold."""


def export(model: str | Path, out: str | Path, *, side: int | None = None) -> Path:
    """Write `out`/model.onnx, once ONNX Runtime has given the same results as PyTorch, and return its path.

    The graph takes one square image of `side` pixels: by default the model's window.
    """
    source = model_folder(Path(model))
    if side is not None and (side % SIDE_MULTIPLE or not 0 < side <= MAX_SIDE):
        raise InputError(f"The side must be a multiple of {SIDE_MULTIPLE}, up to {MAX_SIDE}.")
    loaded = load_model(source)
    if (source / WEIGHTS).stat().st_size > MAX_BYTES:
        raise InputError(f"{source / WEIGHTS} is over 2 GB, which is more than an ONNX file holds.")
    with OutputFolder(Path(out)) as folder, folder.writing(GRAPH) as path:
        agreement = write_onnx(loaded, side or loaded.config.window, path)
    say(f"ONNX Runtime agrees with PyTorch on {agreement:.2%} of the values.")
    return folder.path / GRAPH
