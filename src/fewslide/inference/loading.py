"""Building a model's network, and loading its weights."""

from pathlib import Path

from safetensors import SafetensorError
from safetensors.torch import load_file

from fewslide.errors import InputError
from fewslide.models.bundle import WEIGHTS, Model, ModelConfig, model_folder, read_config
from fewslide.tasks import TASKS


def blank_model(config: ModelConfig) -> Model:
    """Return the model with random weights."""
    task = TASKS.get(config.task)
    if task is None or config.architecture not in task.settings.ARCHITECTURES:
        raise InputError("the model is of a kind that this release lacks. Upgrade fewslide to open it.")
    return Model(config, task.networks.build(config))


def load_model(folder: Path) -> Model:
    """Open a model's folder, or the run that holds it."""
    folder = model_folder(folder)
    model = blank_model(read_config(folder))
    try:
        model.network.load_state_dict(load_file(folder / WEIGHTS))
    except (OSError, RuntimeError, SafetensorError) as error:
        raise InputError(
            f"{folder / WEIGHTS} is missing, damaged, or from another model. Copy the whole folder again."
        ) from error
    model.network.eval()
    return model
