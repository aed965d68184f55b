"""The folder that `train` fills. A finished model in it is never lost."""

import shutil
from collections.abc import Sequence
from pathlib import Path

from fewslide.cohort.leaks import Record, training_record
from fewslide.errors import InputError
from fewslide.files import OutputFolder, recall
from fewslide.models.bundle import CONFIG, WEIGHTS, model_name
from fewslide.outputs.scores import METRICS, REPORT
from fewslide.progress import say
from fewslide.study.config import flattened
from fewslide.study.settings import PLACES
from fewslide.study.study import Study
from fewslide.study.table import Row

PLAN = "plan.json"
EARLIER = "earlier-models"
MODEL_FILES = f"model/{WEIGHTS}", f"model/{CONFIG}"


def keeps_light_network(out: Path) -> bool:
    """Return whether the run holds a finished light network, which was once the default of `auto` too."""
    settings = recall(out).get("settings", {}) if (out / "model" / CONFIG).exists() else {}
    return settings.get("network.architecture") == "light"


def refuse_other_settings(folder: OutputFolder, study: Study) -> None:
    """Refuse to replace a finished model with one of other settings. The labels may have changed."""
    now = flattened(study.settings.model_dump(mode="json", exclude=PLACES))
    before = folder.memory.get("settings", {})
    changed = [
        f"{key} was {before[key]!r} and is now {now[key]!r}"
        for key in now
        if before.get(key, now[key]) != now[key]
    ]
    if changed and (folder.path / "model" / CONFIG).exists():
        raise InputError(
            f"{folder.path} holds a model trained with other settings: {'; '.join(changed)}. "
            "Choose another output folder."
        )
    folder.remember("settings", value=now)


def keep_earlier_model(folder: OutputFolder, new_name: str) -> list[str]:
    """Move the run's model and its report aside if another is to replace them. Return a note that says so."""
    current = folder.path / "model"
    if not (current / CONFIG).exists() or (name := model_name(current)) == new_name:
        return []
    if "trained_on" in folder.memory:  # A run of 0.2.0 kept the record of its one model here.
        record = {key: folder.memory[key] for key in ("trained_on", "trained_cases") if key in folder.memory}
        folder.remember("models", name, value=record)
        folder.remember("trained_on", value=None)
    for file in (*MODEL_FILES, METRICS, REPORT):
        if (folder.path / file).exists():
            with folder.writing(f"{EARLIER}/{name}/{file}") as path:
                shutil.copyfile(folder.path / file, path)
    # The config goes first, and comes last, so that no kill leaves a mix of two models.
    folder.remove([*reversed(MODEL_FILES), REPORT, METRICS])
    note = f"This model replaces {name}, which is kept with its report in {EARLIER}/{name}."
    say(f"Note: {note}")
    return [note]


def publish_model(
    folder: OutputFolder, stage: Path, name: str, taught_by: Sequence[Row], earlier: Record | None
) -> None:
    if not (folder.path / "model" / CONFIG).exists():
        folder.remove([REPORT, METRICS])
    folder.remember("models", name, value=training_record(taught_by, earlier))
    for file in MODEL_FILES:
        with folder.writing(file) as path:
            shutil.copyfile(stage / Path(file).name, path)
