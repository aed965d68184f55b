"""Train the generator once for all sites, translate one site's test patches, and measure FID, SSIM and speed.

Inception v3 (timm/inception_v3.tv_in1k) sees 128 px crops enlarged to 299 px. Few crops inflate the FID, so
each figure is between two sets of equal size, and that between two halves of one site is taken off.
"""

import argparse
import timeit
from pathlib import Path

import numpy as np
import torch
from PIL import Image

from fewslide.cohort.cohort import Cohort
from fewslide.loading.settings import load_settings
from fewslide.loading.study import load_study
from fewslide.methods.applying import start_run
from fewslide.methods.style.cycle_gan import translate
from fewslide.methods.style.networks import Generator
from fewslide.methods.style.translators import fit_translators
from fewslide.metrics.fidelity import frechet_distance, mean_ssim
from fewslide.models.encoders import Encoder
from fewslide.models.features import Embedder, Frozen
from fewslide.slides.grid import Window
from fewslide.stages.cache import Stages
from fewslide.study.assignments import assignment

SIDE, CROPS, SPLITS = 128, 240, 50


def crops(rows, mpp):
    """The crops, and the case of each."""
    rng, chosen = np.random.default_rng(0), [rows[index * len(rows) // CROPS] for index in range(CROPS)]
    views = [row.slide.at(mpp) for row in chosen]
    windows = [Window(*rng.integers(np.array(view.size) - SIDE).tolist(), SIDE, SIDE) for view in views]
    pixels = np.stack([view.read(window) for view, window in zip(views, windows, strict=True)])
    return pixels, np.unique([row.case for row in chosen], return_inverse=True)[1]


@torch.inference_mode()
def features(embedder, images, device):
    with device.autocast():
        batches = (torch.nn.functional.interpolate(batch, 299, mode="bilinear") for batch in images.split(16))
        return torch.cat([embedder(batch) for batch in batches]).cpu().numpy()


def halves(vectors, groups, rng):
    """Two sets of equal size that share no group, but for the one in the middle."""
    return np.split(vectors[np.argsort(rng.permutation(groups.max() + 1)[groups], kind="stable")], 2)


def distances(before, after, real, source_groups, target_groups):
    """The mean FID before, after, and between halves of one site, over random splits."""
    found = []
    for seed in range(SPLITS):
        own, moved = (halves(v, source_groups, np.random.default_rng([seed, 0])) for v in (before, after))
        other = halves(real, target_groups, np.random.default_rng([seed, 1]))
        floor = (frechet_distance(*own) + frechet_distance(*other)) / 2
        found.append([frechet_distance(own[0], other[0]), frechet_distance(moved[0], other[0]), floor])
    return np.mean(found, axis=0)


def milliseconds(generator, way, device):
    tile = device.images(np.zeros((1, 640, 640, 3), np.uint8))
    return 1000 * min(
        timeit.repeat(lambda: translate(generator, tile, way[None], device), number=1, repeat=5)
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study", type=Path)
    parser.add_argument("source")
    parser.add_argument("target")
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    options = parser.parse_args()
    study = load_study(options.study, dict(map(assignment, options.set)))
    run = start_run(study, Cohort.read(study), Stages(options.out / "stages"))
    translators, device = fit_translators(run), run.device
    embedder = Frozen(Embedder, Encoder.find("inception_v3.tv_in1k"), device.name)()

    unseen = sorted((row for row in study.rows if row.split == "test"), key=lambda row: row.case)
    (source, source_cases), (target, target_cases) = (
        crops([row for row in unseen if row.site == site], study.settings.mpp)
        for site in (options.source, options.target)
    )
    source, target = device.images(source), device.images(target)
    translated = torch.cat(
        [translators.translate(b, options.source, options.target) for b in source.split(16)]
    )
    vectors = [features(embedder, images, device) for images in (source, translated, target)]
    pictures = [images.permute(0, 2, 3, 1).cpu().numpy() for images in (source, translated, target)]
    print(f"Training: {sum(run.stages.seconds.values()):.0f} s")
    for name, groups in {"case": (source_cases, target_cases), "crop": [np.arange(CROPS)] * 2}.items():
        before, after, floor = distances(*vectors, *groups)
        cut = (before - after) / (before - floor)
        print(f"Halves by {name}: FID {before:.1f} to {after:.1f}, {floor:.1f} within; cut by {cut:.0%}")
    print(f"SSIM against the input: {mean_ssim(*pictures[:2]):.3f}")
    generator, way = translators.generators[options.source, options.target]
    published = device.place(Generator(load_settings(options.study, {"preset": "paper"}).style)).eval()
    ours, theirs = (milliseconds(network, way, device) for network in (generator, published))
    print(f"A 640 px tile: {ours:.0f} ms, against {theirs:.0f} ms for the published generator")
    sheet = np.vstack([np.hstack(row[:: CROPS // 10]) for row in pictures])
    Image.fromarray((sheet * 255).round().astype(np.uint8)).save(options.out / "source-translated-target.png")


if __name__ == "__main__":
    main()
