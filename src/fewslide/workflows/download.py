"""`fewslide download`."""

import filecmp
import shutil
from collections.abc import Mapping
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fewslide.errors import Problems, located
from fewslide.evidence.distances import INCEPTION, RESNET
from fewslide.files import OutputFolder
from fewslide.loading.settings import settings_from
from fewslide.methods import METHODS
from fewslide.models.encoders import Encoder
from fewslide.models.weights import WEIGHTS_VARIABLE
from fewslide.study.config import all_overrides, given_settings
from fewslide.study.settings import Settings
from fewslide.study.study import STUDY


@dataclass(frozen=True)
class Weights:
    name: str
    path: Path
    licence: str
    local: bool = False
    """Whether the study names a folder of its own, which is not copied."""

    def __str__(self) -> str:
        size = f"{self.path.stat().st_size / 1e6:,.0f} MB"
        advice = ". The study names this folder, so carry it with the study." if self.local else ""
        return f"{self.name} ({size}; licence: {self.licence}): {self.path}{advice}"


@dataclass(frozen=True)
class Downloads:
    weights: list[Weights]
    folder: Path | None

    def __str__(self) -> str:
        if not self.weights:
            return "The study needs no download, since network.pretrained is false."
        advice = (
            f"Copy {self.folder} to the other machine, and there set {WEIGHTS_VARIABLE} to its path."
            if self.folder
            else "This machine now trains the study without internet. For another machine, add --out DIR."
        )
        return "\n".join([*map(str, self.weights), advice])


def download(
    study: str | Path,
    out: str | Path | None = None,
    *,
    everything: bool = False,
    method: str | None = None,
    preset: str | None = None,
    settings: Mapping[str, Any] | None = None,
) -> Downloads:
    """Download the pretrained weights that training a study needs, and copy them to `out` if it is given.

    Only study.toml is read, so the slides may be elsewhere. `everything` adds the encoders of other commands.
    """
    path = Path(study) / STUDY if Path(study).is_dir() else Path(study)
    with located(path):
        chosen = settings_from(given_settings(path, all_overrides(settings, method=method, preset=preset)))
    if not chosen.network.pretrained:
        return Downloads([], None)
    found, problems = [], Problems()
    with OutputFolder(Path(out)) if out else nullcontext() as folder:
        for name in _encoder_names(chosen, everything):
            with problems.catching(name):
                found.append(_encoder_weights(name, path.parent, folder))
        if chosen.network.is_yolo:
            with problems.catching(chosen.network.architecture):
                found.append(_yolo_weights(chosen.network.architecture, folder))
    problems.raise_any()
    return Downloads(found, Path(out) if out else None)


def _encoder_names(settings: Settings, everything: bool) -> list[str]:
    names = [] if settings.network.is_yolo else [settings.network.encoder]
    names += METHODS[settings.method].further_encoders(settings)
    if everything or METHODS[settings.method].needs_frozen_encoder:
        names.append(settings.encoder)
    if everything:
        names += [INCEPTION, RESNET]
    return list(dict.fromkeys(names))


def _encoder_weights(name: str, study_folder: Path, out: OutputFolder | None) -> Weights:
    encoder = Encoder.find(name, folder=study_folder)
    path = encoder.weights
    assert path
    if out and encoder.repository:
        path = _copied(path, out, f"{encoder.repository}/{path.name}")
    return Weights(name, path, encoder.spec.licence, local=not encoder.repository)


def _yolo_weights(architecture: str, out: OutputFolder | None) -> Weights:
    from fewslide.tasks.detection.yolo import coco_file  # It needs an extra.

    path = coco_file(architecture)
    return Weights(architecture, _copied(path, out, path.name) if out else path, "AGPL-3.0")


def _copied(source: Path, out: OutputFolder, name: str) -> Path:
    """Make a plain copy, since the links in Hugging Face's cache do not survive every disk."""
    target = out.path / name
    if not (target.is_file() and filecmp.cmp(source, target, shallow=False)):
        with out.writing(name) as temporary:
            shutil.copyfile(source, temporary)
    return target
