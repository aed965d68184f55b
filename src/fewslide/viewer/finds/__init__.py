"""Confirm: a detector's finds, for the user to answer."""

from fewslide.viewer.finds.search import Finds

__all__ = ["Finds"]
