"""All that differs between the tasks. Each is a folder, and `base` says what the folder provides."""

from fewslide.tasks.base import Task
from fewslide.tasks.detection import DETECTION
from fewslide.tasks.segmentation import SEGMENTATION

TASKS: dict[str, Task] = {task.name: task for task in (SEGMENTATION, DETECTION)}
