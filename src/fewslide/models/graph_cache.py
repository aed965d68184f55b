"""The user's cache of OpenVINO graphs. It is only a cache, so no failure of the disk is an error."""

import io
import os
import zipfile
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from fewslide.files import atomic
from fewslide.models.openvino import import_openvino

CACHE_VARIABLE = "FEWSLIDE_CACHE"
MAX_GRAPHS = 16
"""The default segmenter's graph has 15 MB."""
_FILES = "graph.xml", "graph.bin"


def cached_graph(key: str) -> Any:
    """Return the graph, or None if it is missing or fails its archive's checksums."""
    try:
        graph = _unpacked(_path(key).read_bytes())
    except Exception:  # zipfile has a different error for each kind of damage.
        return None
    with suppress(OSError):
        os.utime(_path(key))
    return graph


def cache_graph(key: str, graph: Any) -> Any:
    """Keep the graph, and return it as `cached_graph` will. Saving changes its output's last digit."""
    with suppress(OSError, RuntimeError):  # OpenVINO raises the second, as does a lack of a home.
        archive = _packed(graph)
        graph = _unpacked(archive)
        _store(_path(key), archive)
    return graph


def _store(path: Path, archive: bytes) -> None:
    """Write the archive, and delete those that were used longest ago if there are too many."""
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)  # A graph holds a model's weights.
    with atomic(path) as temporary:
        temporary.write_bytes(archive)
    by_use = sorted(path.parent.glob("*.graph.zip"), key=lambda other: other.stat().st_mtime_ns)
    for old in by_use[:-MAX_GRAPHS]:
        old.unlink()


def _packed(graph: Any) -> bytes:
    packed = io.BytesIO()
    with TemporaryDirectory() as saved, zipfile.ZipFile(packed, "w") as archive:
        import_openvino().save_model(graph, Path(saved, _FILES[0]), compress_to_fp16=False)
        for name in _FILES:
            archive.write(Path(saved, name), name)
    return packed.getvalue()


def _unpacked(packed: bytes) -> Any:
    with zipfile.ZipFile(io.BytesIO(packed)) as archive:
        return import_openvino().Core().read_model(*map(archive.read, _FILES))


def _path(key: str) -> Path:
    own, shared = os.environ.get(CACHE_VARIABLE), os.environ.get("XDG_CACHE_HOME") or "~/.cache"
    return Path(own or Path(shared, "fewslide"), "graphs", f"{key}.graph.zip").expanduser()
