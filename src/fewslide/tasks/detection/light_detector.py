"""A detector of small objects: a fine-tuned encoder under a feature pyramid."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from fewslide.models.encoders import EncoderSpec
from fewslide.models.networks import Light

RUNNERS_UP_BELOW = 0.05
"""At this confidence or less, as for AP, an object gets a box for each likely class, not just the best."""
Objects = tuple[Tensor, Tensor, Tensor]
"""One image's (N, 4) boxes, their (N,) objectness, and their (N, C) class probabilities."""


class LightDetector(Light):
    """An anchor-free detector. Each cell of 4 px holds a centre logit, a box, and class logits."""

    STRIDE = 4

    def __init__(self, spec: EncoderSpec, classes: int, max_stride: int) -> None:
        super().__init__(spec, 5 + classes, self.STRIDE, max_stride)
        nn.init.normal_(self.head.out.weight, std=0.01)
        self.head.out.bias = nn.Parameter(torch.tensor([-3.0] + [0.0] * (4 + classes)))

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return centre logits (B, h, w), boxes in pixels (B, h, w, 4), and class logits (B, h, w, C)."""
        maps = self.maps(images).permute(0, 2, 3, 1)
        ys, xs = ((torch.arange(side, device=maps.device) + 0.5) * self.STRIDE for side in maps.shape[1:3])
        cells = torch.stack(torch.meshgrid(xs, ys, indexing="xy"), dim=-1)
        # Sizes are logarithms, and shifts are shares of the size, so that one head fits objects of any size.
        halves = 16 * maps[..., 3:5].clamp(-4, 5).exp()
        centres = cells + maps[..., 1:3] * halves
        return maps[..., 0], torch.cat([centres - halves, centres + halves], dim=-1), maps[..., 5:]

    def dense(self, images: Tensor) -> tuple[Tensor, ...]:
        centre, boxes, logits = self(images)
        peaks = centre == functional.max_pool2d(centre, 3, 1, 1)
        return boxes.flatten(1, 2), (centre.sigmoid() * peaks).flatten(1), logits.softmax(-1).flatten(1, 2)

    def objects(self, images: Tensor, confidence: float) -> list[Objects]:
        boxes, objectness, probabilities = self.dense(images)
        return [
            (boxes[n][kept], objectness[n][kept], probabilities[n][kept])
            for n, kept in enumerate(objectness >= confidence)
        ]

    def infer(self, images: Tensor, confidence: float) -> list[Tensor]:
        return [box_rows(*found, confidence) for found in self.objects(images, confidence)]


def box_rows(boxes: Tensor, objectness: Tensor, probabilities: Tensor, confidence: float) -> Tensor:
    """Convert objects to the (N, 6) rows that `Network.infer` returns."""
    scores = objectness[:, None] * probabilities
    wanted = scores >= confidence
    if confidence > RUNNERS_UP_BELOW:
        wanted &= functional.one_hot(probabilities.argmax(1), probabilities.shape[1]).bool()
    index, classes = wanted.nonzero().T
    return torch.column_stack([boxes[index], scores[index, classes], classes])
