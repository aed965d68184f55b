"""Tissue segmenters and lesion detectors from about ten annotated whole-slide images."""

import os
from typing import TYPE_CHECKING, Any

from fewslide.errors import InputError

if TYPE_CHECKING:
    from fewslide.workflows.check import check
    from fewslide.workflows.compare import compare
    from fewslide.workflows.demo import demo
    from fewslide.workflows.download import download
    from fewslide.workflows.evaluate import evaluate
    from fewslide.workflows.explain import explain
    from fewslide.workflows.export import export
    from fewslide.workflows.init import init
    from fewslide.workflows.load import load
    from fewslide.workflows.measure import measure
    from fewslide.workflows.merge_reviews import merge_reviews
    from fewslide.workflows.predict import predict
    from fewslide.workflows.review import review
    from fewslide.workflows.scripts import scripts
    from fewslide.workflows.shift import shift
    from fewslide.workflows.suggest import suggest
    from fewslide.workflows.swarm_export import swarm_export
    from fewslide.workflows.swarm_show import swarm_show
    from fewslide.workflows.train import train
    from fewslide.workflows.view import view

__all__ = [
    "InputError",
    "check",
    "compare",
    "demo",
    "download",
    "evaluate",
    "explain",
    "export",
    "init",
    "load",
    "measure",
    "merge_reviews",
    "predict",
    "review",
    "scripts",
    "shift",
    "suggest",
    "swarm_export",
    "swarm_show",
    "train",
    "view",
]
"""Each function comes from the module of the same name in `workflows`."""

os.environ.update(HF_HUB_DISABLE_TELEMETRY="1", ORT_DISABLE_TELEMETRY="1")
if "OMP_WAIT_POLICY" not in os.environ:
    # PyTorch's idle threads otherwise spin for milliseconds, on a core that the awaited thread may need.
    os.environ.setdefault("GOMP_SPINCOUNT", "1000")


def __getattr__(name: str) -> Any:
    """Import a workflow on first use, since PyTorch takes seconds to load."""
    if name not in __all__:
        raise AttributeError(f"module 'fewslide' has no attribute {name!r}")
    from importlib import import_module

    return getattr(import_module(f"fewslide.workflows.{name}"), name)
