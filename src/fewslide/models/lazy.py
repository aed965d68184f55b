"""Modules that are imported on first use, since PyTorch takes seconds to load."""

from importlib import import_module
from typing import Any


class LazyModule:
    """Stands for a module. Unlike importlib's LazyLoader, it is not set off by a walk through sys.modules."""

    def __init__(self, name: str) -> None:
        self.__name__ = name

    def __getattr__(self, attribute: str) -> Any:
        return getattr(import_module(self.__name__), attribute)
