"""`fewslide predict` on one small image: with an empty cache of graphs, and then with a warm one."""

import argparse
import os
import tempfile
from pathlib import Path

from measure import run_command

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("model", type=Path)
parser.add_argument("image", type=Path)
parser.add_argument("--slide-mpp", required=True)
options = parser.parse_args()
with tempfile.TemporaryDirectory() as folder:
    os.environ["FEWSLIDE_CACHE"] = folder
    for run, cache in enumerate(["cold", "warm", "warm", "warm"]):
        arguments = "--slide-mpp", options.slide_mpp, "--out", Path(folder, str(run))
        print(f"{cache}: {run_command('predict', options.model, options.image, *arguments)}", flush=True)
