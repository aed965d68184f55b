"""A study with other rows."""

from fewslide.files import write_csv
from fewslide.loading.settings import load_settings


def write_study(original, rows, folder):
    folder.mkdir(parents=True, exist_ok=True)
    table = [
        {
            "slide": str(row.slide.path.resolve()),
            "annotations": row.annotations and str(row.annotations.resolve()),
        }
        | {"case": row.case, "site": row.site, "mpp": row.slide.mpp, "split": row.split}
        for row in rows
    ]
    write_csv(folder / load_settings(original).slides, table)
    (folder / "study.toml").write_text(original.read_text())
    return folder / "study.toml"
