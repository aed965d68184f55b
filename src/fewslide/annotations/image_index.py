"""Looking up one image in a file that annotates many."""

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Iterable
from pathlib import PureWindowsPath
from typing import Any

from fewslide.annotations.shapes import Drawing
from fewslide.errors import InputError
from fewslide.slides.slide import Slide


class ImageIndex(ABC):
    """A parsed file with an entry for each image."""

    format: str

    def __init__(self, entries: Iterable[tuple[str, Any]]) -> None:
        self.images: list[str] = []
        self._entries = defaultdict[tuple[str, ...], list[Any]](list)
        for name, entry in entries:
            self.images.append(name)
            path = PureWindowsPath(name)  # It takes both kinds of slash.
            for key in (("name", path.name), ("stem", path.stem), ("path", *path.parts)):
                self._entries[key].append(entry)

    def entry_of(self, slide: Slide) -> Any:
        """The entry with the slide's file name or else its stem. Namesakes are told apart by folder."""
        path = slide.path
        found = self._entries.get(("name", path.name)) or self._entries.get(("stem", path.stem), [])
        if len(found) > 1:
            endings = (("path", *path.parts[start:]) for start in range(len(path.parts)))
            found = next((self._entries[key] for key in endings if key in self._entries), [])
        if len(found) != 1:
            raise InputError(f"the file must list exactly one image named {path.name}.")
        return found[0]

    @abstractmethod
    def drawing(self, slide: Slide, outlines: bool) -> Drawing:
        """The slide's shapes. With `outlines`, an outline is preferred to a box that disagrees with it."""
