"""A detector whose objects are classified a second time, by a linear probe on a frozen encoder."""

import torch
from torch import Tensor, nn

from fewslide.models.bundle import OpinionSpec
from fewslide.models.features import PatchFeatures
from fewslide.tasks.detection.detector import Detector
from fewslide.tasks.detection.light_detector import LightDetector
from fewslide.tasks.detection.objects import RUNNERS_UP_BELOW, Objects

SIZE_PRIOR = 200
"""A class with this many annotated objects gets half of the correction to its size."""
MAX_SPREAD = 0.5
"""A class whose log sizes vary more than this has no size to move towards."""


class WithSecondOpinion(Detector):
    """Mixes a detector's class probabilities with a linear probe's, and corrects its box sizes."""

    def __init__(self, detector: LightDetector, features: PatchFeatures, spec: OpinionSpec) -> None:
        super().__init__()
        self.detector, self.features, self._spec = detector, features, spec
        self.probe = nn.Linear(features.width, len(spec.counts))

    @property
    def backbone(self) -> nn.Module:
        return self.detector.backbone

    def objects(self, images: Tensor, least: float) -> list[Objects]:
        found = zip(images, self.detector.objects(images, least), strict=True)
        return [self._reclassified(image, objects) for image, objects in found]

    def dense(self, images: Tensor) -> tuple[Tensor, ...]:
        boxes, objectness, probabilities = self.detector.dense(images)
        probabilities = torch.stack(  # An exported graph is in fp32.
            [self._mixed(images[n], boxes[n], probabilities[n], exact=True) for n in range(len(images))]
        )
        return (
            self._resized(boxes.flatten(0, 1), probabilities.argmax(2).flatten()).view(boxes.shape),
            objectness,
            probabilities,
        )

    def _reclassified(self, image: Tensor, objects: Objects) -> Objects:
        boxes, objectness, probabilities, radii = objects
        likely = objectness > RUNNERS_UP_BELOW  # The encoder is slow, so it sees only these objects' tiles.
        if likely.any():
            mixed = self._mixed(image, boxes[likely], probabilities[likely])
            probabilities = probabilities.index_put((likely,), mixed)
        return Objects(self._resized(boxes, probabilities.argmax(1)), objectness, probabilities, radii)

    def _mixed(self, image: Tensor, boxes: Tensor, probabilities: Tensor, *, exact: bool = False) -> Tensor:
        opinion = self.features.at(image.detach(), boxes.detach(), self.probe, exact=exact)
        return probabilities.clamp(min=1e-20).log().lerp(opinion, self._spec.share).softmax(1)

    def _resized(self, boxes: Tensor, classes: Tensor) -> Tensor:
        """Move each box's size towards that of its class.

        A detector draws a rare class at the size of the common ones, such as a large cell's nucleus. A box
        moves only away from the common size, and by no more than the two sizes differ.
        """
        counts, typical = boxes.new_tensor(self._spec.counts), boxes.new_tensor(self._spec.log_sizes)
        uniform = (counts > 0) & (boxes.new_tensor(self._spec.log_spreads) <= MAX_SPREAD)
        apart = ((typical - typical @ counts / counts.sum()) * uniform)[classes]
        centres, halves = (boxes[:, :2] + boxes[:, 2:]) / 2, (boxes[:, 2:] - boxes[:, :2]) / 2
        short = (typical[classes] - (2 * halves).log().mean(1)).clamp(apart.clamp(max=0), apart.clamp(min=0))
        halves = halves * (short * SIZE_PRIOR / (SIZE_PRIOR + counts[classes])).exp()[:, None]
        return torch.cat([centres - halves, centres + halves], 1)
