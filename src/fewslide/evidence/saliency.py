"""Grad-CAM (Selvaraju et al., ICCV 2017): the places whose features support a class."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from fewslide.models.bundle import Model
from fewslide.models.device import Device
from fewslide.tasks import TASKS

FAINTEST = 1e-5
"""The confidence down to which a missed object is looked for."""


def grad_cam(
    model: Model, picture: np.ndarray, class_index: int, box: Sequence[float], device: Device
) -> np.ndarray:
    """Return an (H, W) heat map from 0 to 1 for the class within `box`. H and W are multiples of 32."""
    network, seen = device.place(model.network).eval(), list[Tensor]()
    hook = network.backbone.register_forward_hook(
        lambda module, inputs, maps: seen.append(maps if isinstance(maps, Tensor) else maps[-1])
    )
    with torch.enable_grad(), hook:
        output = network.infer(device.images(picture[None]).requires_grad_(), FAINTEST)[0]
        score = TASKS[model.config.task].explanations.saliency_target(output, class_index, box)
        if score is None:
            return np.zeros(picture.shape[:2], np.float32)
        (gradients,) = torch.autograd.grad(score, seen[0])
    heat = (gradients.mean((2, 3), keepdim=True) * seen[0].detach()).sum(1, keepdim=True).relu()
    heat = functional.interpolate(heat, picture.shape[:2], mode="bilinear")[0, 0]
    return (heat / heat.max().clamp(min=1e-30)).cpu().numpy()
