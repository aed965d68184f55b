"""Building a model's network, and loading its weights."""

from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch.overrides import TorchFunctionMode

from fewslide.errors import InputError
from fewslide.models.bundle import WEIGHTS, Model, ModelConfig, model_folder, read_config
from fewslide.tasks import TASKS


class _WithoutRandomWeights(TorchFunctionMode):
    """Fills with zeros and not at random, on this thread, for a network whose weights will be loaded."""

    FILLS = frozenset({"uniform_", "normal_", "kaiming_uniform_", "trunc_normal_", "erfinv_"})

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if getattr(func, "__name__", None) in self.FILLS:
            # What the memory held before could keep a truncated normal redrawing for ever.
            return torch.nn.init.zeros_(args[0] if args else kwargs["tensor"])
        return func(*args, **(kwargs or {}))


def blank_model(config: ModelConfig) -> Model:
    """Return the model with random weights."""
    task = TASKS.get(config.task)
    if task is None or config.architecture not in task.settings.ARCHITECTURES:
        raise InputError("the model is of a kind that this release lacks. Upgrade fewslide to open it.")
    return Model(config, task.networks.build(config))


def load_model(folder: Path) -> Model:
    """Open a model's folder, or the run that holds it."""
    folder = model_folder(folder)
    with _WithoutRandomWeights():
        model = blank_model(read_config(folder))
    try:
        model.network.load_state_dict(load_file(folder / WEIGHTS))
    except (OSError, RuntimeError, SafetensorError) as error:
        raise InputError(
            f"{folder / WEIGHTS} is missing, damaged, or from another model. Copy the whole folder again."
        ) from error
    model.network.eval()
    return model
