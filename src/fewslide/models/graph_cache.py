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
MAX_MODELS = 16
"""The graphs of a default model have up to 25 MB."""
_NAMES, _SUFFIXES = "names.txt", (".xml", ".bin")

type Graphs = dict[str, Any]
"""The OpenVINO graphs of one model, by name."""


def cached_graphs(key: str) -> Graphs | None:
    """Return the graphs, or None if they are missing or fail their archive's checksums."""
    try:
        graphs = _unpacked(_path(key).read_bytes())
    except Exception:  # zipfile has a different error for each kind of damage.
        return None
    with suppress(OSError):
        os.utime(_path(key))
    return graphs


def cache_graphs(key: str, graphs: Graphs) -> Graphs:
    """Keep the graphs, and return them as `cached_graphs` will. Saving changes an output's last digit."""
    with suppress(OSError, RuntimeError):  # OpenVINO raises the second, as does a lack of a home.
        archive = _packed(graphs)
        graphs = _unpacked(archive)
        _store(_path(key), archive)
    return graphs


def _store(path: Path, archive: bytes) -> None:
    """Write the archive, and delete those that were used longest ago if there are too many."""
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)  # A graph holds a model's weights.
    with atomic(path) as temporary:
        temporary.write_bytes(archive)
    by_use = sorted(path.parent.glob("*.graph.zip"), key=lambda other: other.stat().st_mtime_ns)
    for old in by_use[:-MAX_MODELS]:
        old.unlink()


def _packed(graphs: Graphs) -> bytes:
    packed = io.BytesIO()
    with TemporaryDirectory() as saved, zipfile.ZipFile(packed, "w") as archive:
        archive.writestr(_NAMES, " ".join(graphs))
        for name, graph in graphs.items():
            import_openvino().save_model(graph, Path(saved, f"{name}.xml"), compress_to_fp16=False)
            for suffix in _SUFFIXES:
                archive.write(Path(saved, name + suffix), name + suffix)
    return packed.getvalue()


def _unpacked(packed: bytes) -> Graphs:
    core = import_openvino().Core()
    with zipfile.ZipFile(io.BytesIO(packed)) as archive:
        return {
            name: core.read_model(*(archive.read(name + suffix) for suffix in _SUFFIXES))
            for name in archive.read(_NAMES).decode().split()
        }


def _path(key: str) -> Path:
    own, shared = os.environ.get(CACHE_VARIABLE), os.environ.get("XDG_CACHE_HOME") or "~/.cache"
    return Path(own or Path(shared, "fewslide"), "graphs", f"{key}.graph.zip").expanduser()
