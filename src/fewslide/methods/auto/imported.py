"""Loading other hospitals' swarm files, whose experts join the teacher."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from safetensors.torch import save_file

from fewslide.errors import InputError
from fewslide.inference.loading import blank_model
from fewslide.methods.auto.experts import EXPERTS_FILE, Experts
from fewslide.models.features import PatchFeatures
from fewslide.models.swarm_file import EXPERTS, GENERALIST, SwarmFile
from fewslide.runs.fitting import TrainedModel
from fewslide.runs.run import Run


@dataclass(frozen=True)
class ImportedExperts:
    generalist: TrainedModel
    experts: Experts
    mpp: float
    """That of the experts. The generalist's may be coarser."""


def load_imported(run: Run, features: Callable[[], PatchFeatures]) -> tuple[ImportedExperts, ...]:
    """Unpack each of the study's swarm files into a stage, the one with the most annotations first."""
    imported = []
    for swarm in sorted(run.swarms, key=lambda swarm: (-swarm.header.annotated_mm2, swarm.key)):
        swarm.require_fit(run.settings, run.frozen_encoder)
        stage = run.stages.run("imported", {"file": swarm.key}, partial(_unpack, swarm, features), version=2)
        experts = Experts(
            stage, swarm.header.encoder, features, run.settings.class_index(swarm.header.tumour_class)
        )
        imported.append(ImportedExperts(TrainedModel(stage), experts, swarm.header.mpp))
    return tuple(imported)


def _unpack(swarm: SwarmFile, features: Callable[[], PatchFeatures], folder: Path) -> None:
    config, experts, count = swarm.header.generalist, swarm.part(EXPERTS), swarm.header.experts
    width, classes = features().width, len(config.classes)
    shapes = {"mean": (width,), "spread": (width,), "signatures": (count, width)}
    shapes |= {"slopes": (count, width, classes), "offsets": (count, classes)}
    damaged = InputError(f"{swarm.path} is damaged: its weights do not fit its header. Ask for it again.")
    if {name: tuple(tensor.shape) for name, tensor in experts.items()} != shapes:
        raise damaged
    try:
        generalist = blank_model(config)
        generalist.network.load_state_dict(swarm.part(GENERALIST))
    except (RuntimeError, TypeError) as error:
        raise damaged from error
    generalist.save(folder)
    save_file({name: tensor.float() for name, tensor in experts.items()}, folder / EXPERTS_FILE)
