"""The methods. Each is one entry here, whose recipe trains teachers, labels slides and trains students."""

from fewslide.methods.auto.recipe import AUTO
from fewslide.methods.base import Method
from fewslide.methods.baselines import PSEUDO_LABEL, SUPERVISED
from fewslide.methods.mean_teacher import MEAN_TEACHER
from fewslide.methods.style.recipe import GAN, GAN_PSEUDO_LABEL
from fewslide.methods.swarm.recipe import SWARM

DEFAULT_METHOD = "auto"
METHODS: dict[str, Method] = {
    "auto": AUTO,
    "supervised": SUPERVISED,
    "pseudo-label": PSEUDO_LABEL,
    "mean-teacher": MEAN_TEACHER,
    "swarm": SWARM,
    "gan": GAN,
    "gan-pseudo-label": GAN_PSEUDO_LABEL,
}
