"""What fewslide's own detectors share: objects with class probabilities, and a threshold for each class."""

from collections.abc import Sequence

from torch import Tensor

from fewslide.models.networks import Network
from fewslide.tasks.detection.objects import Objects, box_rows, least_objectness


class Detector(Network):
    class_shifts: Sequence[float] = ()
    """What is added to the logit of each class's confidence. See `ModelConfig.class_shifts`."""

    def objects(self, images: Tensor, least: float) -> list[Objects]:
        """Return each image's objects with an objectness of `least` or more."""
        raise NotImplementedError

    def infer(self, images: Tensor, confidence: float) -> list[Tensor]:
        found = self.objects(images, least_objectness(confidence, self.class_shifts))
        return [box_rows(objects, confidence, self.class_shifts) for objects in found]
