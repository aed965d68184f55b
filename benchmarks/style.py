"""Translate one site's real patches to another's look, and measure FID and SSIM.

Inception v3 (timm/inception_v3.tv_in1k) sees 128 px crops enlarged to 299 px. With a few hundred crops
the FID is biased upwards, so the FID between two halves of the target site's cases is given for scale.
"""

import argparse
from pathlib import Path

import numpy as np
import torch
from PIL import Image

from fewslide.methods.style import fit_translators
from fewslide.metrics.fidelity import frechet_distance, mean_ssim
from fewslide.models.encoders import Encoder
from fewslide.models.networks import Embedder
from fewslide.runs.cohort import Cohort
from fewslide.runs.run import Run
from fewslide.runs.stages import Stages
from fewslide.slides.grid import Window
from fewslide.study.study import Study

SIDE, CROPS = 128, 240


def crops(rows, mpp):
    rng, views = np.random.default_rng(0), [row.slide.at(mpp) for row in rows]
    chosen = [views[index * len(views) // CROPS] for index in range(CROPS)]
    return np.stack(
        [view.read(Window(*rng.integers(np.array(view.size) - SIDE).tolist(), SIDE, SIDE)) for view in chosen]
    )


@torch.inference_mode()
def features(embedder, images, device):
    with device.autocast():
        batches = (torch.nn.functional.interpolate(batch, 299, mode="bilinear") for batch in images.split(16))
        return torch.cat([embedder(batch) for batch in batches]).cpu().numpy()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study", type=Path)
    parser.add_argument("source")
    parser.add_argument("target")
    parser.add_argument("--out", type=Path, required=True)
    options = parser.parse_args()
    study = Study.load(options.study, {"adapt_sites": [options.source, options.target]})
    run = Run(study, Cohort.read(study), Stages(options.out / "stages"))
    translators, device = fit_translators(run), run.device
    encoder = Encoder.find("inception_v3.tv_in1k")
    embedder = Embedder(encoder.spec)
    encoder.load_into(embedder.encoder)
    embedder = device.place(embedder).eval()

    unseen = sorted((row for row in study.rows if row.split == "test"), key=lambda row: row.case)
    source, target = (
        device.images(crops([row for row in unseen if row.site == site], study.settings.mpp))
        for site in (options.source, options.target)
    )
    translated = torch.cat(
        [translators.translate(batch, options.source, options.target) for batch in source.split(16)]
    )
    before, after, real = (features(embedder, images, device) for images in (source, translated, target))
    pictures = [images.permute(0, 2, 3, 1).cpu().numpy() for images in (source, translated, target)]
    print(f"Training: {max(run.stages.seconds.values()):.0f} s")
    print(f"FID: {frechet_distance(before, real):.1f} before, {frechet_distance(after, real):.1f} after")
    print(f"FID between halves of {options.target}: {frechet_distance(*np.split(real, 2)):.1f}")
    print(f"SSIM against the input: {mean_ssim(*pictures[:2]):.3f}")
    sheet = np.vstack([np.hstack(row[:: CROPS // 10]) for row in pictures])
    Image.fromarray((sheet * 255).round().astype(np.uint8)).save(options.out / "source-translated-target.png")


if __name__ == "__main__":
    main()
