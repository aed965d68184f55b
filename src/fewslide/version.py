"""The version of fewslide, which every result names."""

from importlib.metadata import version

VERSION = version("fewslide")
