"""`fewslide swarm show`."""

import json
import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fewslide.models.swarm_file import PARTS, SwarmFile
from fewslide.study.config import flattened


@dataclass(frozen=True)
class Contents:
    header: dict[str, Any]
    tensors: dict[str, tuple[str, list[int]]]
    """The type and shape of each tensor."""

    def __str__(self) -> str:
        """List the contents, quoted as JSON so that a stranger's file cannot steer the terminal."""
        lines = ["Header"] + [
            f"  {json.dumps(k)[1:-1]}: {json.dumps(v)}" for k, v in flattened(self.header).items()
        ]
        for part in reversed(PARTS):
            own = {name: kind for name, kind in self.tensors.items() if name.startswith(part)}
            count = sum(math.prod(shape) for _, shape in own.values())
            lines.append(f"{part[:-1].capitalize()}: {len(own)} tensors, {count:,} numbers")
            lines += [f"  {json.dumps(name)[1:-1]}: {kind} {shape}" for name, (kind, shape) in own.items()]
        return "\n".join([*lines, "The file holds nothing else. Weights are no formal guarantee of privacy."])


def swarm_show(swarm: str | Path) -> Contents:
    """Return all that a swarm file holds."""
    opened = SwarmFile.open(Path(swarm))
    return Contents(opened.header.model_dump(mode="json"), opened.tensors)
