"""The paragraph that describes a model and its scoring for a paper. It says only what metrics.json holds."""

import platform
from collections.abc import Mapping
from importlib import import_module
from typing import Any

from fewslide.models.bundle import ModelConfig
from fewslide.report.html import counted, coverage
from fewslide.tasks import TASKS

REFERENCES = {
    "bland": "Bland JM, Altman DG. Statistical methods for assessing agreement between two methods of "
    "clinical measurement. Lancet 327, 307-310 (1986). doi:10.1016/S0140-6736(86)90837-8",
    "shrout": "Shrout PE, Fleiss JL. Intraclass correlations: uses in assessing rater reliability. "
    "Psychol Bull 86, 420-428 (1979). doi:10.1037/0033-2909.86.2.420",
    "weng": "Weng et al. Sci Rep 15, 45667 (2025). doi:10.1038/s41598-025-33281-3",
    "matsui": "Matsui et al. npj Digit Med 8, 778 (2025). doi:10.1038/s41746-025-02160-6",
    "dinov2": "Oquab M et al. DINOv2: learning robust visual features without supervision. "
    "arXiv:2304.07193 (2023)",
    "efficientnet": "Tan M, Le QV. EfficientNet: rethinking model scaling for convolutional neural networks. "
    "arXiv:1905.11946 (2019)",
    "resnet": "He K et al. Deep residual learning for image recognition. arXiv:1512.03385 (2015)",
    "unet++": "Zhou Z et al. UNet++: a nested U-Net architecture for medical image segmentation. "
    "arXiv:1807.10165 (2018)",
}
METHOD_SOURCES = {"swarm": "weng", "gan": "matsui", "gan-pseudo-label": "matsui"}
NETWORKS = {
    "light": "a feature pyramid",
    "compact": "a narrow feature pyramid",
    "voting": "a voting head",
    "unet++": "UNet++",
}


def software(config: ModelConfig) -> dict[str, str]:
    """Return the versions of the programs that run the model."""
    packages = ["torch", "ultralytics" if config.architecture.startswith("yolo") else "timm"]
    packages += ["segmentation_models_pytorch"] * (config.architecture == "unet++")
    versions = {name: str(import_module(name).__version__) for name in packages}
    return {"Python": platform.python_version(), **versions}


def methods_paragraph(metrics: Mapping[str, Any], config: ModelConfig) -> dict[str, Any]:
    """Return the `text`, and the `references` that it cites by number."""
    writer = _Writer(metrics, config)
    sentences = [*writer.model(), *writer.training(), *writer.scoring()]
    return {"text": " ".join(sentences), "references": [REFERENCES[key] for key in writer.cited]}


class _Writer:
    def __init__(self, metrics: Mapping[str, Any], config: ModelConfig) -> None:
        self._metrics, self._config, self._words = metrics, config, TASKS[config.task].words
        self._training: Mapping[str, Any] = metrics.get("training", {})
        self.cited: list[str] = []

    def model(self) -> list[str]:
        metrics, config = self._metrics, self._config
        versions = ", ".join(f"{name} {number}" for name, number in metrics["software"].items())
        sentences = [
            f"We used fewslide {metrics['fewslide']} (Apache-2.0; {versions}) to {config.task} "
            f"{_joined(config.classes)} at {config.mpp:g} µm per pixel."
        ]
        if head := NETWORKS.get(config.architecture):
            network = f"{head}{self._cite(config.architecture)} on the encoder"
        else:
            network = "Ultralytics' network"
        own = self._encoder(config.encoder.model_dump() | self._training.get("encoder", {}))
        sentences.append(f"The model, {metrics['model']}, is {network} {own}.")
        if teacher := metrics.get("auto", {}).get("teacher"):
            sentences.append(f"It was distilled from a detector on the encoder {teacher}.")
        frozen = self._training.get("frozen_encoder")
        if opinion := config.second_opinion:
            encoder = self._encoder(frozen or opinion.encoder.model_dump())
            sentences.append(f"Its objects are also classified on features of the frozen encoder {encoder}.")
        elif frozen:
            sentences.append(f"Training also used the frozen encoder {self._encoder(frozen)}.")
        return sentences

    def training(self) -> list[str]:
        metrics, facts = self._metrics, self._training
        if not facts:
            known = metrics.get("trained_with")
            return [f"It had been trained with fewslide {known}."] if known else []
        method, cohort = metrics["method"], metrics["cohort"]
        cases = cohort["annotated_cases"] + cohort["validation_cases"]
        sentences = [
            f'It was trained by the method "{method}"{self._cite(METHOD_SOURCES.get(method))} '
            f'(preset "{metrics["preset"]}", seed {metrics["seed"]}), with '
            f"{counted(facts['annotated_slides'], 'annotated slide')} of {counted(cases, 'case')}."
        ]
        if start := metrics.get("continued_from"):
            sentences.append(f"Training continued from the model {start}, whose data are not counted here.")
        if held_out := cohort["validation_cases"]:
            later = " at first, and used for training afterwards" * facts["learnt_from_validation"]
            sentences.append(f"Of those cases, {held_out} {_were(held_out)} held out for validation{later}.")
        if corrected := facts["slides_labelled_by_a_model"]:
            sentences.append(f"The annotations of {counted(corrected, 'slide')} began as predictions.")
        if slides := facts["unannotated_slides"]:
            used = f"{counted(slides, 'unannotated slide')} of {counted(facts['unannotated_cases'], 'case')}"
            if facts["pseudo_labels"]:
                sentences.append(f"It also learnt from {used}, through pseudo-labels.")
            elif metrics.get("auto", {}).get("student") is not None:
                sentences.append(f"Pseudo-labels on {used} lowered the validation score, and were dropped.")
            else:
                sentences.append(f"Training also used {used}.")
        if facts["style_transfer"]:
            sentences.append("A CycleGAN translated training tiles into the styles of other sites.")
        if experts := metrics.get("auto", {}).get("shared_experts"):
            sentences.append(f"The teacher included {counted(experts, 'expert model')} from other hospitals.")
        return sentences

    def scoring(self) -> list[str]:
        split = "test" if self._metrics["test"] else "validation"
        scores = self._metrics[split]
        if not scores or scores["mean"] is None:
            return ["The model was not scored on held-out cases."]
        scored = f"{counted(scores['slides'], 'slide')} of {counted(scores['cases'], f'{split} case')}"
        result = f"{self._words.mean_name} was {scores['mean']:.3f}"
        if scores["interval"]:
            result += " (95% interval {:.3f} to {:.3f}, by resampling cases)".format(*scores["interval"])
        sentences = [f"On {scored}, {result}.{coverage(scores['labelled_share'])}"]
        if split == "validation":
            earlier = " That score is of the last model that had not learnt from them."
            sentences.append(f"There was no independent test set.{earlier * ('auto' in self._metrics)}")
        if "confidence" in scores:
            sentences.append(f"Objects were counted from a confidence of {scores['confidence']:g}.")
        if any(values["limits"] for values in scores["agreement"].values()):
            sentences.append(
                f"Within the annotated areas, each case's predicted and annotated {self._words.amounts} were "
                f"compared by Bland-Altman limits of agreement{self._cite('bland')} and by the intraclass "
                f"correlation for absolute agreement, ICC(2,1){self._cite('shrout')}."
            )
        return sentences

    def _encoder(self, facts: Mapping[str, Any]) -> str:
        """Name an encoder. Where its weights came from is known only to the run that trained the model."""
        name, weights = facts["architecture"], facts.get("weights")
        # Several pathology encoders have the architecture of DINOv2, but not its weights.
        source = (
            "dinov2" if str(weights).endswith("dinov2.lvd142m") else name.split("_")[0].rstrip("0123456789")
        )
        details = [f"weights: {weights}"] * bool(weights) + [f"licence: {facts['licence']}"]
        return f"{name}{self._cite(source)} ({'; '.join(details)})"

    def _cite(self, key: str | None) -> str:
        if key is None or key not in REFERENCES:
            return ""
        if key not in self.cited:
            self.cited.append(key)
        return f" [{self.cited.index(key) + 1}]"


def _joined(names: list[str]) -> str:
    return " and ".join(filter(None, [", ".join(names[:-1]), names[-1]]))


def _were(count: int) -> str:
    return "was" if count == 1 else "were"
