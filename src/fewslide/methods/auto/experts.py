"""One expert for each annotated case: a ridge regression on a frozen encoder's features."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors.torch import load_file, save_file
from torch import Tensor, nn
from torch.nn import functional

from fewslide.cohort.cohort import by_case
from fewslide.files import read_json, write_json
from fewslide.methods.auto.settings import AUTO_WINDOW
from fewslide.models.device import on_cpu
from fewslide.models.encoder_spec import EncoderSpec
from fewslide.models.features import Frozen, PatchFeatures
from fewslide.runs.run import Run
from fewslide.stages.cache import Stage, each
from fewslide.study.settings import Settings, Training
from fewslide.tasks.samples import Sample, Tile
from fewslide.training.steps import class_weights
from fewslide.training.tiles import TileSet, varied

EXPERTS_FILE = "swarm.safetensors"
WINDOWS = 160
"""How many windows are encoded, divided evenly between the annotated cases."""
EXAMPLES = 4096
"""The most feature vectors kept from one case."""
SHARPNESS = 5.0
"""Scales the cosines before the softmax that weights the experts. A mix beats the nearest expert alone."""
Examples = Callable[[Tile, PatchFeatures, Tensor, int], tuple[Tensor, Tensor]]
"""Turns a tile, the encoder, the tile's image and the number of classes into vectors and their targets."""


class RidgeExperts(nn.Module):
    """All the experts of one study. Each is fitted half to its own case, and half to all the cases."""

    mean: Tensor
    spread: Tensor
    slopes: Tensor
    offsets: Tensor
    signatures: Tensor

    def __init__(self, tensors: dict[str, Tensor]) -> None:
        super().__init__()
        for name, tensor in tensors.items():
            self.register_buffer(name, tensor)

    def mean_map(self) -> tuple[Tensor, Tensor]:
        """Return the (C, D) weight and (C,) bias of the experts' unweighted mean."""
        weight = self.slopes.mean(0).T / self.spread
        return weight, self.offsets.mean(0) - weight @ self.mean

    @property
    def known(self) -> Tensor:
        """A (C,) mask of the classes that occur in the experts' cases."""
        return self.offsets.any(0)

    def forward(self, vectors: Tensor, focus: int) -> Tensor:
        """Return (N, C) probabilities for one window's (N, D) vectors, weighting experts by similarity.

        They sum to 1, but may leave the range from 0 to 1.
        """
        vectors = (vectors - self.mean) / self.spread
        probabilities = vectors @ self.slopes + self.offsets[:, None]
        own = _signature(vectors, probabilities.mean(0).clamp(0, 1), focus)
        return torch.einsum("e,enc->nc", (SHARPNESS * self.signatures @ own).softmax(0), probabilities)


def predict_with_swarms(swarms: Sequence[RidgeExperts], vectors: Tensor, focuses: Sequence[int]) -> Tensor:
    """Average the swarms' predictions, weighted by size. Their cosines cannot be compared with each other."""
    with torch.autocast(vectors.device.type, enabled=False):
        probabilities = torch.stack(
            [swarm(vectors, focus) for swarm, focus in zip(swarms, focuses, strict=True)]
        )
        sizes = vectors.new_tensor([len(swarm.slopes) for swarm in swarms])
        return vote(probabilities, torch.stack([swarm.known for swarm in swarms]), sizes / sizes.sum())


def vote(probabilities: Tensor, known: Tensor, weights: Tensor) -> Tensor:
    """Average the (V, N, C) probabilities of V voters, each of which knows only its (V, C) `known` classes.

    For a class that it lacks, a voter takes the others' probability, and scales its own to the remainder.
    """
    if not (known == known[0]).all():
        votes = weights[:, None] * known
        by_others = torch.einsum("vc,vnc->nc", votes / votes.sum(0).clamp(min=1e-12), probabilities).clamp(
            0, 1
        )
        taken = by_others * ~known[:, None]
        probabilities = probabilities * known[:, None] * (1 - taken.sum(2, keepdim=True)).clamp(min=0) + taken
    return torch.einsum("v,vnc->nc", weights, probabilities)


def _signature(vectors: Tensor, probabilities: Tensor, focus: int) -> Tensor:
    """Return the unit mean vector of the class `focus`, such as the tumour."""
    return functional.normalize((probabilities[:, focus].square() + 1e-3) @ vectors, dim=0)


def solve(cases: Sequence[tuple[Tensor, Tensor]], focus: int, ridge: float) -> dict[str, Tensor]:
    """Fit the tensors of a RidgeExperts to each case's (N, D) vectors and (N, C) targets."""
    totals = torch.stack([probabilities.sum(0) for _, probabilities in cases]).sum(0)
    balance = torch.tensor(class_weights(totals.double().numpy(), 0.5), dtype=torch.float32)
    count = sum(len(vectors) for vectors, _ in cases)
    mean = torch.stack([vectors.float().sum(0) for vectors, _ in cases]).sum(0) / count
    squares = torch.stack([(vectors - mean).square().sum(0) for vectors, _ in cases])
    spread = (squares.sum(0) / count).sqrt() + 1e-3

    def moments(vectors: Tensor, probabilities: Tensor) -> Tensor:
        """Return the weighted sums of (vector, 1) times (vector, 1, targets): the normal equations."""
        inputs, targets = functional.pad((vectors - mean) / spread, (0, 1), value=1), probabilities * balance
        weighted = inputs * targets.sum(1, keepdim=True)
        return torch.cat([weighted.T @ inputs, inputs.T @ targets], 1)

    width = len(mean)
    pooled = torch.zeros(width + 1, width + 1 + len(totals))
    for case in cases:
        pooled += moments(*case)
    penalty = torch.diag(functional.pad(torch.full((width,), ridge), (0, 1)))
    solutions = []
    for case in cases:
        own = moments(*case)
        mixed = (own / own[width, width] + pooled / pooled[width, width]) / 2
        solutions.append(torch.linalg.solve(mixed[:, : width + 1] + penalty, mixed[:, width + 1 :]))
    stacked = torch.stack(solutions)
    signatures = torch.stack(
        [_signature((v - mean) / spread, probabilities, focus) for v, probabilities in cases]
    )
    found = {"slopes": stacked[:, :width], "offsets": stacked[:, width], "signatures": signatures}
    return {"mean": mean, "spread": spread} | found


@dataclass(frozen=True, eq=False)
class Experts:
    stage: Stage
    encoder: EncoderSpec
    features: Callable[[], PatchFeatures]
    focus: int

    @property
    def key(self) -> str:
        return self.stage.key

    def sizes(self) -> dict[str, Any]:
        return read_json(self.stage.folder / "sizes.json")

    def load(self) -> RidgeExperts:
        # A copy, since Windows cannot delete a file that is still mapped.
        return RidgeExperts(on_cpu(load_file(self.stage.folder / EXPERTS_FILE)))


def fit_experts(
    run: Run, features: Frozen[PatchFeatures], samples: Sequence[Sample], examples_of: Examples, ridge: float
) -> Experts | None:
    if not samples:
        return None
    settings, encoder = run.settings, features.encoder
    focus = settings.expert_indices[0]
    windows = max(WINDOWS // len(by_case(run.annotated + run.validation)), 2)
    shared = {"encoder": encoder.identity, "mpp": settings.mpp, "windows": windows, "side": _window(run)}

    def encoded(own: list[Sample]) -> Stage:
        inputs = shared | {"samples": [sample.key for sample in own]}
        return run.stages.run(
            "examples", inputs, partial(_encode_case, run, features, examples_of, own, windows), version=2
        )

    cases = each(encoded, list(by_case(samples).values()), "Encoding annotated cases")

    def compute(folder: Path) -> None:
        loaded = [load_file(case.folder / "examples.safetensors") for case in cases]
        examples = [(case["vectors"], case["shares"]) for case in loaded if len(case["shares"])]
        save_file(on_cpu(solve(examples, focus, ridge)), folder / EXPERTS_FILE)
        write_json(folder / "sizes.json", _sizes(samples, settings))

    stage = run.stages.run(
        "experts", {"cases": [case.key for case in cases], "focus": focus, "ridge": ridge}, compute, version=2
    )
    return Experts(stage, encoder.spec, features, focus)


def _window(run: Run) -> int:
    """Return the side of the encoded windows: at least a training tile, which holds any object whole."""
    return max(AUTO_WINDOW, run.plan.training.tile or 0)


def _sizes(samples: Sequence[Sample], settings: Settings) -> dict[str, Any]:
    sizes = np.concatenate([s.labels.boxes.sizes * s.row.slide.mpp / settings.mpp for s in samples])
    classes = np.concatenate([sample.labels.boxes.classes for sample in samples])
    logs = [np.log(sizes[classes == index]).mean(axis=1) for index in range(len(settings.classes))]
    return {
        "counts": list(map(len, logs)),
        "log_sizes": [float(own.mean()) if len(own) else 0 for own in logs],
        "log_spreads": [float(own.std()) if len(own) else 0 for own in logs],
    }


@torch.inference_mode()
def _encode_case(
    run: Run,
    features: Callable[[], PatchFeatures],
    examples_of: Examples,
    samples: Sequence[Sample],
    windows: int,
    folder: Path,
) -> None:
    classes = len(run.settings.classes)
    tiles = TileSet.of(samples, run.task, run.settings.mpp, classes, Training(tile=_window(run)))
    vectors, probabilities = [], [torch.zeros(0, classes)]
    for index in varied(tiles.counts[:, :-1], windows):
        tile, network = cropped_to_slide(tiles, index), features()
        with run.device.autocast():
            found = examples_of(tile, network, run.device.images(tile.image[None])[0], classes)
        vectors.append(found[0].half().cpu())
        probabilities.append(found[1])
    joined = torch.cat(probabilities)
    kept = varied(joined.numpy(), EXAMPLES)
    examples = {"vectors": torch.cat(vectors or [torch.zeros(0, 0)])[kept], "shares": joined[kept]}
    save_file(on_cpu(examples), folder / "examples.safetensors")


def cropped_to_slide(tiles: TileSet, index: int) -> Tile:
    """Return a tile without most of the padding that it has on a smaller slide."""
    tile = tiles.tile(index)
    width, height = (-(-min(side, tiles.side) // 32) * 32 for side in tiles.locations[index].view.size)
    return replace(tile, image=tile.image[:height, :width], area=tile.area[:height, :width])


def class_shares(tile: Tile, grid: Tensor, classes: int) -> Tensor:
    """Return (h * w, C) class fractions for a tile's (D, h, w) grid. They sum to the labelled share."""
    present = (torch.from_numpy(tile.area) == torch.arange(classes)[:, None, None]).float()
    return functional.adaptive_avg_pool2d(present, (grid.shape[1], grid.shape[2])).flatten(1).T
