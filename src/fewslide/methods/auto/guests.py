"""Other hospitals' swarms, as voices in the teacher."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from safetensors.torch import save_file

from fewslide.errors import InputError
from fewslide.methods.auto.experts import SWARM, Experts
from fewslide.models.bundle import Model
from fewslide.models.features import PatchFeatures
from fewslide.runs.fitting import Fitted
from fewslide.runs.run import Run
from fewslide.runs.swarm_file import EXPERTS, GENERALIST, SwarmFile


@dataclass(frozen=True)
class Guest:
    generalist: Fitted
    experts: Experts


def invite(run: Run, features: Callable[[], PatchFeatures]) -> tuple[Guest, ...]:
    """Each swarm of the study, unpacked into a stage. The one with the most annotations comes first."""
    guests = []
    for swarm in sorted(run.swarms, key=lambda swarm: (-swarm.header.annotated_mm2, swarm.key)):
        swarm.require_fit(run.settings, run.frozen_encoder)
        stage = run.stages.run("guest", {"file": swarm.key}, partial(_unpack, swarm, features))
        experts = Experts(
            stage, swarm.header.encoder, features, run.settings.class_index(swarm.header.tumour_class)
        )
        guests.append(Guest(Fitted(stage), experts))
    return tuple(guests)


def _unpack(swarm: SwarmFile, features: Callable[[], PatchFeatures], folder: Path) -> None:
    card, experts, count = swarm.header.generalist, swarm.part(EXPERTS), swarm.header.experts
    width, classes = features().width, len(card.classes)
    shapes = {"mean": (width,), "spread": (width,), "signatures": (count, width)}
    shapes |= {"slopes": (count, width, classes), "offsets": (count, classes)}
    damaged = InputError(f"{swarm.path} is damaged: its weights do not fit its header. Ask for it again.")
    if {name: tuple(tensor.shape) for name, tensor in experts.items()} != shapes:
        raise damaged
    try:
        generalist = Model.blank(card)
        generalist.network.load_state_dict(swarm.part(GENERALIST))
    except (RuntimeError, TypeError) as error:
        raise damaged from error
    generalist.save(folder)
    save_file({name: tensor.float() for name, tensor in experts.items()}, folder / SWARM)
