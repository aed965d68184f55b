"""What metrics.json records of a training, from which the methods paragraph is written."""

from typing import Any

from fewslide.methods import METHODS
from fewslide.methods.base import Outcome
from fewslide.methods.style.settings import StyleSettings
from fewslide.models.encoders import Encoder
from fewslide.runs.earlier import InheritedEncoder
from fewslide.runs.run import Run


def training_facts(run: Run, outcome: Outcome) -> dict[str, Any]:
    """Return what was really used, which may be less than the study offers."""
    name, config = outcome.findings["method"], outcome.model.config()
    annotated = {sample.row: sample for sample in run.annotated + run.validation}
    unannotated = outcome.taught_by - set(annotated)
    is_on_frozen = not outcome.encoder and config.architecture != run.settings.network.architecture
    uses_frozen = METHODS[name].needs_frozen_encoder and not is_on_frozen
    return {
        "annotated_slides": len(annotated),
        "slides_labelled_by_a_model": sum(sample.from_model for sample in annotated.values()),
        "unannotated_slides": len(unannotated),
        "unannotated_cases": len({row.case for row in unannotated}),
        "pseudo_labels": bool(outcome.pseudo_labels),
        "style_transfer": name.startswith("gan") or StyleSettings.of(run.settings).augment,
        "learnt_from_validation": METHODS[name].learns_from_validation,
        "encoder": _origin(run.frozen_encoder if is_on_frozen else outcome.encoder or run.encoder, run)
        if run.annotated
        else {},
        "frozen_encoder": _origin(run.frozen_encoder, run) if uses_frozen else None,
    }


def _origin(encoder: Encoder, run: Run) -> dict[str, Any]:
    if run.earlier and (encoder is run.encoder or isinstance(encoder, InheritedEncoder)):
        weights = f"from {run.earlier.name}"
    elif encoder.weights:
        weights = encoder.repository or "from a local folder"
    else:
        weights = "pretrained on COCO" if run.settings.network.pretrained else "not pretrained"
    return encoder.spec.model_dump(include={"architecture", "licence"}) | {"weights": weights}
