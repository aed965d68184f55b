"""The interface of an annotation format, and the index of a file that annotates many images."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path, PureWindowsPath
from typing import Any

from fewslide.annotations.conventions import Conventions
from fewslide.annotations.shapes import Drawing
from fewslide.errors import InputError
from fewslide.slides.slide import Slide


class ImageIndex:
    """A parsed file with an entry for each image."""

    def __init__(self, entries: Iterable[tuple[str, Any]]) -> None:
        self.images: list[str] = []
        self._entries = defaultdict[tuple[str, ...], list[Any]](list)
        for name, entry in entries:
            self.images.append(name)
            path = PureWindowsPath(name)  # It takes both kinds of slash.
            for key in (("name", path.name), ("stem", path.stem), ("path", *path.parts)):
                self._entries[key].append(entry)

    def entry_of(self, slide: Slide) -> Any:
        """Return the entry with the slide's file name, or else its stem. Folders decide between several."""
        path = slide.path
        found = self._entries.get(("name", path.name)) or self._entries.get(("stem", path.stem), [])
        if len(found) > 1:
            endings = (("path", *path.parts[start:]) for start in range(len(path.parts)))
            found = next((self._entries[key] for key in endings if key in self._entries), [])
        if len(found) != 1:
            raise InputError(f"the file must list exactly one image named {path.name}.")
        return found[0]


@dataclass(frozen=True)
class AnnotationFormat:
    """How to recognise and read one kind of annotation file."""

    name: str
    """As messages give it."""
    suffixes: tuple[str, ...]
    """In lower case. Folders are searched for these."""
    load: Callable[[Path], Any]
    """Reads a file into a document, as `read_json_document` and `read_xml_document` do."""
    recognises: Callable[[Any], bool]
    """Tells whether a document is in this format."""
    parse: Callable[[Any, Slide, Conventions, bool], Drawing]
    """Takes a slide's shapes from a document. The flag says that outlines are wanted rather than boxes.

    It may raise any of `MALFORMED`, which the caller turns into a message.
    """
    index: Callable[[Any], ImageIndex] | None = None
    """For a file that annotates many images: makes the index that `parse` gets in place of the document."""
    class_list: Callable[[Path], Path | None] | None = None
    """For a file that numbers its classes: finds the file that names them."""
    tools: tuple[str, ...] = ()
    """The programs that write it, if a list of formats should give those and not `name`."""
