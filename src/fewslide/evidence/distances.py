"""How far apart the sites are, before and after translation, by the features of their crops."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import combinations_with_replacement
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import torch
from sklearn.decomposition import PCA
from sklearn.manifold import TSNE

from fewslide.evidence.crops import Crop
from fewslide.files import digest
from fewslide.inference.scoring import rounded
from fewslide.methods.style.settings import StyleSettings
from fewslide.methods.style.translators import Translators
from fewslide.metrics.bootstrap import DRAWS, interval
from fewslide.metrics.fidelity import bootstrapped_fid
from fewslide.models.encoders import Encoder
from fewslide.models.features import Embedder, Frozen
from fewslide.progress import track
from fewslide.runs.run import Run

INCEPTION, RESNET = "inception_v3.tv_in1k", "resnet50.a1_in1k"
_SIDES = {INCEPTION: 299, RESNET: 128}
_BATCH = 16
ALL_DRAWS = 40 * DRAWS
"""Bootstrap draws for all pairs of sites together. Each pair gets from DRAWS / 10 to DRAWS."""
MAX_POINTS = 3000


@dataclass(frozen=True)
class SiteCrops:
    """A site's crops, or the source's crops translated to that site."""

    site: str
    crops: Sequence[Crop]
    translators: Translators | None = None

    def pixels(self, crop: Crop, tile: int) -> np.ndarray:
        return crop.translated(self.translators, self.site, tile) if self.translators else crop.pixels()


def vectors(run: Run, name: str, groups: Sequence[SiteCrops]) -> list[np.ndarray]:
    """Return each group's (N, D) features from the encoder `name`."""
    encoder, size = Encoder.find(name, run.settings.network.pretrained), (_SIDES[name],) * 2
    embedder = Frozen(Embedder, encoder, run.settings.device)

    def compute(group: SiteCrops, folder: Path) -> None:
        found, network = [], embedder()
        for start in range(0, len(group.crops), _BATCH):
            crops = group.crops[start : start + _BATCH]
            pictures = np.stack(
                [cv2.resize(group.pixels(crop, StyleSettings.of(run.settings).tile), size) for crop in crops]
            )
            with torch.inference_mode(), run.device.autocast():
                found.append(network(run.device.images(pictures)).cpu().numpy())
        np.save(folder / "vectors.npy", np.concatenate(found))

    def stored(group: SiteCrops) -> np.ndarray:
        inputs: dict[str, Any] = {
            "encoder": encoder.identity,
            "crops": digest([crop.key for crop in group.crops]),
        }
        inputs["style"] = group.translators and [group.translators.key, group.site]
        return np.load(
            run.stages.run("crops", inputs, partial(compute, group), version=2).folder / "vectors.npy"
        )

    return [stored(group) for group in track(groups, f"Features of {name}")]


def distance_rows(
    real: Mapping[str, np.ndarray], translated: Mapping[str, np.ndarray], source: str
) -> list[dict[str, Any]]:
    """Return the FID of each pair of sites, of each site's two halves, and of the translated source."""
    pairs = [
        (a, b, False, real[a], None if a == b else real[b]) for a, b in combinations_with_replacement(real, 2)
    ]
    pairs += [(source, site, True, copies, real[site]) for site, copies in translated.items()]
    draws = min(max(ALL_DRAWS // len(pairs), DRAWS // 10), DRAWS)
    rows = []
    for first, second, after, own, other in track(pairs, "Bootstrapping the FID"):
        drawn = bootstrapped_fid(own, other, draws)
        low, high = rounded(interval(drawn))
        rows.append(
            {"from": first, "to": second, "translated": after, "fid": rounded(drawn.mean())}
            | {"low": low, "high": high, "draws": draws}
        )
    return rows


def map_rows(run: Run, groups: Sequence[SiteCrops]) -> list[dict[str, Any]]:
    """Return one t-SNE of real and translated crops together, so that both share their axes."""
    groups = [
        SiteCrops(group.site, group.crops[: MAX_POINTS // len(groups)], group.translators) for group in groups
    ]
    features = np.concatenate(vectors(run, RESNET, groups))
    reduced = PCA(min(50, len(features)), random_state=0).fit_transform(features)
    places = iter(TSNE(perplexity=min(30, len(features) / 4), random_state=0).fit_transform(reduced).tolist())
    scanners = {group.site: group.crops[0].sample.row.scanner for group in groups if not group.translators}
    return [
        dict(zip("xy", rounded(next(places)), strict=True))
        | {
            "site": group.site,
            "scanner": scanners[group.site] if group.translators else crop.sample.row.scanner,
        }
        | {"class": run.settings.classes[crop.class_index], "translated": bool(group.translators)}
        | {"labelled_by": "model" if crop.sample.pseudo else "annotation", "slide": crop.sample.row.name}
        for group in groups
        for crop in group.crops
    ]
