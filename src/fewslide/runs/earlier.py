"""The saved model from which `train --from` continues."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file
from torch import nn

from fewslide.annotations.conventions import normalise_name
from fewslide.cohort.leaks import Record
from fewslide.errors import InputError
from fewslide.inference.loading import load_model
from fewslide.models.bundle import WEIGHTS, ModelConfig, model_folder, model_name
from fewslide.models.encoder_spec import EncoderSpec
from fewslide.models.encoders import Encoder
from fewslide.study.config import flattened, merged, overridden
from fewslide.tasks import TASKS
from fewslide.tasks.base import ContinuingPart

MAX_MPP_FACTOR = 2.5


class InheritedEncoder(Encoder):
    """The frozen encoder within a saved model, whose file `weights` is."""

    def load_into(self, module: nn.Module) -> None:
        assert self.weights
        stored = load_file(self.weights)
        module.load_state_dict({name: stored[f"features.encoder.{name}"] for name in module.state_dict()})


@dataclass(frozen=True, eq=False)
class EarlierModel:
    folder: Path
    name: str
    """It follows from the model's files, so it serves as the input of a stage."""
    config: ModelConfig
    record: Record

    @classmethod
    def open(cls, path: Path) -> EarlierModel:
        folder = model_folder(path)
        return cls(folder.resolve(), model_name(folder), load_model(folder).config, Record.of(folder))

    @property
    def _part(self) -> ContinuingPart:
        return TASKS[self.config.task].continuing

    @property
    def frozen_encoder(self) -> Encoder | None:
        spec = self._part.encoders(self.config).get("encoder")
        return InheritedEncoder(spec, self.folder / WEIGHTS) if spec else None

    def settings_for(self, given: Mapping[str, Any], study_folder: Path) -> dict[str, Any]:
        """Return the settings that build this model's network. Refuse `given` ones that ask for another."""
        task = self.config.task
        if given.get("task", task) != task:
            raise InputError(
                f"its task is to {given['task']}, but that of {self.folder} is to {task}. "
                "Give another model, or train without --from."
            )
        required = self._part.required_settings(self.config)
        implied = TASKS[task].settings.implied_defaults(merged(overridden({}, required), given))
        asked = flattened(implied) | flattened(given)
        conflicts = [
            f"{key} is {asked[key]!r}, but the model needs {value!r}"
            for key, value in required.items()
            if asked.get(key, value) not in (value, "auto")
        ]
        conflicts += [
            f"{key} is {asked[key]!r}, but the model's is another ({spec.architecture}, {spec.licence})"
            for key, spec in self._part.encoders(self.config).items()
            if key in asked and not _is_same(Encoder.find(str(asked[key]), False, study_folder).spec, spec)
        ]
        if conflicts:
            raise InputError(
                f"it cannot continue from {self.folder}: {'; '.join(conflicts)}. Leave out what conflicts, "
                "and the model's own network is used. Or train without --from."
            )
        return required

    def require_near(self, mpp: float) -> None:
        """Refuse to train at a resolution at which the model's weights would be of little use."""
        if max(mpp / self.config.mpp, self.config.mpp / mpp) > MAX_MPP_FACTOR:
            raise InputError(
                f"{self.folder} works at {self.config.mpp:g} µm/px, and this study would train at {mpp:g}, "
                f"which differs by over {MAX_MPP_FACTOR:g} times. Set mpp nearer to the model's, or train "
                "without --from."
            )

    @torch.no_grad()
    def load_into(self, network: nn.Module, config: ModelConfig) -> None:
        """Give a new network, built for `config`, this model's weights. New outputs keep their own."""
        stored = self._part.trained_weights(self.config, load_file(self.folder / WEIGHTS))
        before, now = self._part.output_channels(self.config), self._part.output_channels(config)
        for name, own in network.state_dict().items():
            old, layer = stored[name], name.rpartition(".")[0]
            # YOLO's class branch grows wider with very many classes.
            shared = tuple(slice(min(sides)) for sides in zip(own.shape, old.shape, strict=True))
            if layer not in now:
                own[shared] = old[shared]
                continue
            for row, meaning in enumerate(now[layer]):
                if meaning in before[layer]:
                    own[row][shared[1:]] = old[before[layer].index(meaning)][shared[1:]]

    def notes(self, config: ModelConfig, is_validated: bool) -> list[str]:
        """Say what the new model, of `config`, took from this one."""
        before, now = ({normalise_name(name): name for name in own.classes} for own in (self.config, config))
        notes = [f"Training continued from {self.name}, with its network."]
        if added := [name for key, name in now.items() if key not in before]:
            notes.append(f"New classes, which {self.name} lacks: {', '.join(added)}.")
        if dropped := [name for key, name in before.items() if key not in now]:
            notes.append(f"Classes of {self.name} that the study lacks were dropped: {', '.join(dropped)}.")
        if self.config.second_opinion and not config.second_opinion:
            notes.append(f"Unlike {self.name}, this model has no object classifier.")
        if not is_validated and TASKS[config.task].calibration.thresholds(config, None):
            notes.append(
                f"No case was held out, so the threshold is that of {self.name}, and the counts may be off. "
                "To calibrate anew, annotate at least two cases that it has not seen."
            )
        return notes


def _is_same(first: EncoderSpec, second: EncoderSpec) -> bool:
    """The licence counts, since it is all that tells some encoders' specs apart."""
    specs = [(spec.architecture, spec.arguments, spec.licence.lower()) for spec in (first, second)]
    return specs[0] == specs[1]
