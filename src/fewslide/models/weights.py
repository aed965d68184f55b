"""Finding, downloading and reading files of pretrained weights."""

import os
import pickle
import zipfile
from pathlib import Path

import huggingface_hub
import torch
from huggingface_hub.errors import GatedRepoError
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor

from fewslide.errors import InputError

WEIGHT_FILES = SAFETENSORS_FILE, PYTORCH_FILE = "model.safetensors", "pytorch_model.bin"
WEIGHTS_VARIABLE = "FEWSLIDE_WEIGHTS"
"""Names the folder that `fewslide download --out` wrote."""


def carried_file(name: str) -> Path | None:
    """Return the file `name` in the folder of weights that was carried to this machine, if it is there."""
    folder = os.environ.get(WEIGHTS_VARIABLE)
    path = Path(folder, name).expanduser().absolute() if folder else None
    return path if path and path.is_file() else None


def offline_advice() -> str:
    folder = os.environ.get(WEIGHTS_VARIABLE)
    return (
        "On a machine without internet, bring the folder that `fewslide download STUDY --out DIR` writes "
        f"elsewhere, and set {WEIGHTS_VARIABLE} to it."
    ) + (f" It is now {folder}, which lacks these weights." if folder else "")


def hub_weights(repository: str, file: str = SAFETENSORS_FILE, gated: bool = False) -> Path:
    """Return the weights of a repository on Hugging Face. Once they are local, no connection is opened."""
    names = sorted(WEIGHT_FILES, key=lambda name: name != file)
    for name in names:
        if carried := carried_file(f"{repository}/{name}"):
            return carried
    for name in names:
        if isinstance(cached := huggingface_hub.try_to_load_from_cache(repository, name), str):
            return Path(cached)
    try:
        return Path(huggingface_hub.hf_hub_download(repository, file))
    except Exception as error:  # The hub's client lets the errors of its HTTP library through.
        way_out = (
            f"It is gated: ask for access at https://huggingface.co/{repository}, then run `hf auth login`. "
            "Or use an open encoder, as with `--set encoder=dinov2-s`."
            if gated or isinstance(error, GatedRepoError)
            else "Check the connection and the free disk space."
        )
        raise InputError(
            f"{repository} could not be downloaded ({type(error).__name__}). {way_out} {offline_advice()}"
        ) from error


def read_weights(path: Path) -> dict[str, Tensor]:
    """Return the tensors of a file, memory-mapped where its format allows. No code in it is run."""
    advice = f"{path} is damaged, or holds more than a model's tensors. Delete it and download it again."
    try:
        if path.suffix == ".safetensors":
            return load_file(path)
        state = torch.load(path, map_location="cpu", weights_only=True, mmap=zipfile.is_zipfile(path))
    except (SafetensorError, pickle.UnpicklingError, RuntimeError, EOFError, LookupError, OSError) as error:
        raise InputError(advice) from error
    if not isinstance(state, dict):
        raise InputError(advice)
    return {name: value for name, value in state.items() if isinstance(value, Tensor)}
