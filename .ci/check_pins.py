"""Check that the pins, with every extra but czi, resolve to wheels on each supported Python and system."""

import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
VERSIONS = re.findall(
    r'"Programming Language :: Python :: (3\.\d+)"', (ROOT / "pyproject.toml").read_text("utf-8")
)
WINDOWS = "x86_64-pc-windows-msvc"
SYSTEMS = "x86_64-manylinux_2_28", "aarch64-manylinux_2_35", "aarch64-apple-darwin", WINDOWS
OLDEST_MACOS = {"MACOSX_DEPLOYMENT_TARGET": "15.0"}


def run(tool: str, *arguments: str | Path) -> None:
    command = [sys.executable, "-m", *tool.split(), "--only-binary=:all:", *map(str, arguments)]
    result = subprocess.run(command, cwd=ROOT, env=os.environ | OLDEST_MACOS, capture_output=True, text=True)
    if result.returncode:
        sys.exit(f"{' '.join(command)}\n{result.stderr}")


def check(version: str, work: Path) -> None:
    """Resolve with uv, which can do so for another system, and have pip confirm the result.

    uv ignores a package's upper limit on Python, which stops pip. Such a limit holds on all systems,
    so pip is asked about Windows alone, whose wheels are the least to download.
    """
    python = f"--python-version={version}"
    for system in SYSTEMS:
        project = "pyproject.toml", "--extra=dev", "--extra=yolo", "--constraints=constraints.txt"
        run("uv pip compile", python, f"--python-platform={system}", *project, "-o", work / f"{system}.txt")
    run(
        "pip download", python, "--platform=win_amd64", "--no-deps", "-d", work, "-r", work / f"{WINDOWS}.txt"
    )


assert VERSIONS, "pyproject.toml names no version of Python"
for version in VERSIONS:
    with tempfile.TemporaryDirectory() as name:
        check(version, Path(name))
    print(f"Python {version}: the pins resolve to wheels on Linux, macOS and Windows.")
