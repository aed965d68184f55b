"""A step of the `paper` preset's UNet++, beside a plain fp32 PyTorch loop that is handed its batch."""

import argparse
import tempfile
import time
from pathlib import Path

import segmentation_models_pytorch as smp
import torch

from fewslide.cohort.cohort import Cohort
from fewslide.inference.loading import blank_model
from fewslide.loading.study import load_study
from fewslide.methods.applying import start_run
from fewslide.stages.cache import Stages
from fewslide.training.loop import Schedule, train
from fewslide.training.steps import Supervised, TrainingData
from fewslide.training.tiles import Sampler, TileSet

WARM_UP = 2


class Timed(Supervised):
    """The time between two updates is that spent waiting for data."""

    def update(self, batch, progress):
        start = time.perf_counter()
        loss = super().update(batch, progress).cpu()
        self.spans.append((start, time.perf_counter()))
        return loss


def own_step(run, steps, folder):
    training = run.plan.training
    tiles = TileSet.of(run.annotated, run.task, run.settings.mpp, len(run.config.classes), training)
    training_data = TrainingData(
        Sampler.weighted(tiles, run.task, training, 0, 0), tiles.split(0, 0)[0], training
    )
    step = Timed(blank_model(run.config), training_data, run.device)
    step.spans = []
    train(step, Schedule(WARM_UP + steps, 1000, lambda _: 1e-4), 0, folder, "")
    whole = step.spans[-1][1] - step.spans[WARM_UP - 1][1]
    return whole / steps, 1 - sum(end - start for start, end in step.spans[WARM_UP:]) / whole


def plain_step(run, steps):
    batch, side, classes = run.plan.training.batch, run.plan.training.tile, len(run.config.classes)
    network = smp.UnetPlusPlus("tu-efficientnet_b0", encoder_weights=None, classes=classes).to(
        run.device.name
    )
    optimizer = torch.optim.Adam(network.parameters())
    images, target = torch.rand(batch, 3, side, side), torch.randint(classes, (batch, side, side))
    times = []
    for _ in range(WARM_UP + steps):
        loss = torch.nn.functional.cross_entropy(
            network(images.to(run.device.name)), target.to(run.device.name)
        )
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        loss.item()
        times.append(time.perf_counter())
    return (times[-1] - times[WARM_UP - 1]) / steps


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study", type=Path)
    parser.add_argument("--steps", type=int, default=5)
    options = parser.parse_args()
    study = load_study(options.study, {"preset": "paper", "method": "supervised"})
    with tempfile.TemporaryDirectory() as name:
        run = start_run(study, Cohort.read(study), Stages(Path(name)))
        own, waiting = own_step(run, options.steps, Path(name))
    plain = plain_step(run, options.steps)
    print(f"{run.device}: {own:.2f} s, {waiting:.1%} waiting; plain {plain:.2f} s; {plain / own:.1f}x")
