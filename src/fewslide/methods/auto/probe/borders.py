"""Sharpening the probe's coarse borders by the colours of the image itself.

A patch's features are mixed with its neighbours', and strokes lie away from borders. So the probe misses
thin strands. Within one window, colour and fine texture tell them well, whatever the stain.
"""

import torch
from torch import Tensor
from torch.nn import functional

from fewslide.models.networks import resized

STRIDE = 4
PENALTY = 0.3
COARSE_WEIGHT, FINE_WEIGHT = 0.65, 1.1


def with_fine_borders(scores: Tensor, image: Tensor) -> Tensor:
    """Return scores for every 4 px of a (3, H, W) image, from its coarse (C, h, w) ones.

    They are mixed with their own ridge regression on the image's local colours.
    """
    colour = functional.avg_pool2d(image, STRIDE)
    texture = (functional.avg_pool2d(image.square(), STRIDE) - colour.square()).clamp(min=0).sqrt()
    local = torch.cat([colour, colour.square(), texture])
    local = torch.cat([local, functional.avg_pool2d(local, 3, 1, 1, count_include_pad=False)]).flatten(1)
    local = (local - local.mean(1, keepdim=True)) / (local.std(1, keepdim=True) + 1e-3)
    coarse = resized(scores[None], colour.shape[1:])[0].flatten(1)
    mean, count = coarse.mean(1, keepdim=True), coarse.shape[1]
    system = local @ local.T / count + PENALTY * torch.eye(len(local), device=local.device)
    fine = torch.linalg.solve(system, local @ coarse.T / count).T @ local
    return (mean + COARSE_WEIGHT * (coarse - mean) + FINE_WEIGHT * fine).unflatten(1, colour.shape[1:])
