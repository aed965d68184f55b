"""Training the generators that translate tiles between sites."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import torch
from safetensors.torch import load_file, save_file
from torch import Tensor, nn

from fewslide.errors import InputError
from fewslide.files import digest
from fewslide.methods.style.cycle_gan import CycleGan, translate
from fewslide.methods.style.networks import Generator, for_sites
from fewslide.methods.style.settings import StyleSettings
from fewslide.models.device import Device, on_cpu
from fewslide.runs.fitting import CHECKS, save_history
from fewslide.runs.run import Run
from fewslide.stages.cache import Stage, each
from fewslide.study.settings import Training
from fewslide.study.table import Row
from fewslide.tasks.samples import Sample
from fewslide.training.loop import Schedule, cosine, train
from fewslide.training.tiles import Sampler, TileSet

PATIENCE = 3
MAX_SLIDES = 40
"""The most slides of a site that train its style. More add time, not stains."""


@dataclass(frozen=True, eq=False)
class Translators:
    key: str
    generators: dict[tuple[str, str], tuple[nn.Module, Tensor]]
    """By source site and target site: the generator, and its numbers for the two."""
    device_name: str
    rows: Sequence[Row]

    @property
    def device(self) -> Device:
        """The device of the current process. On a cluster it differs from the driver's."""
        return Device.choose(self.device_name)

    def targets(self, site: str) -> list[str]:
        return [target for source, target in self.generators if source == site]

    def translate(self, images: Tensor, source: str, target: str) -> Tensor:
        (generator, direction), device = self.generators[source, target], self.device
        return translate(
            device.place(generator), images, direction.to(images.device).expand(len(images), 2), device
        )


def fit_translators(run: Run) -> Translators:
    """Train translators from each annotated site to each other: one CycleGAN for all, or one a pair."""
    rows, style = [sample.row for sample in run.annotated] + run.unannotated, StyleSettings.of(run.settings)
    sources = sorted({sample.row.site for sample in run.annotated})
    targets = sorted(
        {row.site for row in rows} if run.settings.adapt_sites is None else run.settings.adapt_sites
    )
    wanted = [(source, target) for source in sources for target in targets if source != target]
    if not wanted:
        raise InputError("Style transfer needs train rows from two sites or more. Fill in the site column.")

    def slides_of(site: str) -> list[Row]:
        return sorted((row for row in rows if row.site == site), key=lambda row: row.slide.key)[:MAX_SLIDES]

    def fit_together(together: list[tuple[str, str]]) -> tuple[list[str], Stage]:
        sites = sorted({site for pair in together for site in pair})
        numbered = [(sites.index(first), sites.index(second)) for first, second in together]
        inputs = run.settings.model_dump(include={"seed", "mpp"})
        inputs |= {"style": style.model_dump(exclude={"augment"}), "pairs": numbered}
        tissue = {site: list(map(run.tissue, slides_of(site))) for site in sites}
        inputs["slides"] = [[sample.key for sample in samples] for samples in tissue.values()]
        return sites, run.stages.run("style", inputs, partial(_fit, run, tissue, numbered), version=2)

    generators, keys = {}, []
    pairs = sorted({(min(pair), max(pair)) for pair in wanted})
    for sites, stage in each(
        fit_together, [pairs] if style.shared else [[pair] for pair in pairs], "Generators"
    ):
        generator = for_sites(Generator, style, len(sites)).eval()
        generator.load_state_dict(load_file(stage.folder / "generators.safetensors"))
        for source, target in wanted:
            if {source, target} <= set(sites):
                direction = torch.tensor([sites.index(source), sites.index(target)])
                generators[source, target] = generator, direction
                keys.append([source, target, stage.key])
    taught_by = [row for site in sorted({site for pair in pairs for site in pair}) for row in slides_of(site)]
    return Translators(digest(keys), generators, run.settings.device, taught_by)


def _fit(
    run: Run, tissue: Mapping[str, Sequence[Sample]], pairs: Sequence[tuple[int, int]], folder: Path
) -> None:
    style, seed = StyleSettings.of(run.settings), run.settings.seed
    tiling = Training(tile=style.tile, zoom_jitter=0.0)
    samplers = []
    for site, samples in tissue.items():
        tiles = TileSet.of(samples, run.task, run.settings.mpp, len(run.settings.classes), tiling)
        if not len(tiles):
            raise InputError(
                f"No tissue was found on the slides of {site}. Remove them, or set tissue = false."
            )
        samplers.append(Sampler(tiles, tiles.counts[:, -1] ** 2, tiling, seed))
    epoch = math.ceil(max(len(sampler.tiles) for sampler in samplers) / style.batch)
    steps = (style.steps or style.epochs * epoch) * min(len(pairs), style.max_lengths)
    rate: Callable[[int], float] = lambda _: style.learning_rate  # noqa: E731
    if style.schedule == "cosine":
        rate = cosine(style.learning_rate, steps)
    schedule = Schedule(steps, math.ceil(steps / CHECKS) if style.steps else epoch, rate, True, PATIENCE)

    torch.manual_seed(seed)
    step = CycleGan(samplers, pairs, style, run.device)
    name = " and ".join(tissue) if len(tissue) == 2 else f"{len(tissue)} sites"
    save_history(train(step, schedule, seed, folder, f"Styles of {name}"), folder)
    save_file(on_cpu(step.generator.state_dict()), folder / "generators.safetensors")
