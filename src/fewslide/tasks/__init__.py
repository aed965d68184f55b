"""All that differs between segmentation and detection: labels, loss, stitching, scores and output."""

from fewslide.tasks.base import Task
from fewslide.tasks.detect import Detect
from fewslide.tasks.segment import Segment

TASKS: dict[str, Task] = {"segment": Segment(), "detect": Detect()}
