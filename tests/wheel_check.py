"""Install a wheel outside the checkout, and train and predict from it as if no extra were there."""

import subprocess
import sys
import tempfile
from pathlib import Path
from urllib.request import urlopen

ROOT = Path(__file__).resolve().parents[1]
EXTRAS = "onnx", "onnxruntime", "onnxscript", "pylibCZIrw", "ray", "ultralytics"

with tempfile.TemporaryDirectory() as name:
    site, work = Path(name) / "site", Path(name)
    subprocess.run(
        [sys.executable, "-m", "pip", "install", "-q", "--no-deps", "-t", site, sys.argv[1]], check=True
    )
    sources = [path.relative_to(ROOT / "src") for path in (ROOT / "src/fewslide").rglob("*.*")]
    missing = [path for path in sources if path.suffix != ".pyc" and not (site / path).exists()]
    assert not missing and (site / "bin/fewslide").exists(), missing
    sys.path.insert(0, str(site))
    sys.modules.update(dict.fromkeys(EXTRAS))

    from helpers import BRIEF

    import fewslide
    from fewslide.files import OutputFolder
    from fewslide.synthetic import tumour

    assert Path(fewslide.__file__).is_relative_to(site)
    for function in set(fewslide.__all__) - {"export"}:
        getattr(fewslide, function)
    with OutputFolder(work / "cohort") as folder:
        tumour.write_cohort(folder, size=(704, 576), rounds=1)
    result = fewslide.train(work / "cohort", work / "run", settings=BRIEF)
    assert fewslide.predict(result.model, work / "cohort/slides", work / "predictions")
    with fewslide.view(work / "cohort", port=0, browser=False) as server:
        for name in ("main.js", "leaflet.js"):
            assert urlopen(f"{server.address.replace('?token=', '')}/{name}").read()
    try:
        fewslide.export(result.model, work / "onnx")
    except fewslide.InputError as error:
        assert "-m pip install 'onnx>=" in str(error), error
    else:
        sys.exit("export ran without its extra")
print("The wheel works.")
