"""`fewslide view`."""

from collections.abc import Iterable
from pathlib import Path

from fewslide.errors import InputError
from fewslide.files import atomic, recall
from fewslide.viewer.server import ViewerServer, usual_port
from fewslide.viewer.viewer import Viewer

_Folders = str | Path | Iterable[str | Path] | None
_MOST_COMPARED = 2


def view(
    study: str | Path,
    *,
    model: _Folders = None,
    predictions: _Folders = None,
    port: int | None = None,
    browser: bool = True,
) -> ViewerServer:
    """Start the viewer on a study or a folder of slides, and return at once.

    The result has the page's `address`, and `stop()` ends it, as does leaving a `with` block.
    `model` and `predictions` each take one folder or two. A `port` of 0 takes a free one.
    """
    models = _listed(model, "--model")
    for folder in models:
        _require_model(folder)
    folders = _listed(predictions, "--predictions")
    for folder in folders:
        if not recall(folder).keys() & {"slides", "failures"}:
            raise InputError(
                f"{folder} holds no results of `fewslide predict`. Give the folder that it wrote."
            )
    viewer = Viewer(Path(study), models, folders, _create_study)
    server = ViewerServer(viewer, usual_port(viewer.catalogue.study) if port is None else port)
    if browser:
        server.open_browser()
    return server


def _listed(given: _Folders, option: str) -> list[Path]:
    folders = list(map(Path, [given] if isinstance(given, str | Path) else given or []))
    if len(folders) > _MOST_COMPARED:
        raise InputError(f"{option} is given {len(folders)} times. Give it once, or twice to compare.")
    return folders


def _require_model(folder: Path) -> None:
    """Refuse a folder without a model. Only then is PyTorch loaded, which would delay the first picture."""
    if not any(folder.rglob("model.json")):
        from fewslide.models.bundle import model_folder

        model_folder(folder)


def _create_study(folder: Path, task: str, mpp: float, slide_mpp: float | None) -> None:
    """Write a study as `init` does, and put the user's choices in place of its guesses."""
    import tomlkit

    from fewslide.workflows.init import init

    draft = init(folder, slide_mpp=slide_mpp)
    document = tomlkit.parse(draft.study.read_text("utf-8"))
    if not draft.annotated:  # Its classes are only an example.
        table, document = document["slides"], tomlkit.document()
        document.add(tomlkit.comment("Written by `fewslide view`. Its classes are kept with its marks."))
        document.add(tomlkit.comment("If slides share a patient, fill in the case column of the table."))
        document["slides"] = str(table)
    elif document["task"] != task:
        document.pop("fill_class", None)
    document.update({"task": task, "mpp": mpp})
    with atomic(draft.study) as temporary:
        temporary.write_text(document.as_string(), "utf-8")
