"""The viewer's addresses. Each checks its input, and makes one call of the `Viewer`. None takes a path."""

from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, FiniteFloat, ValidationError
from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import FileResponse, HTMLResponse, JSONResponse, Response
from starlette.routing import Mount, Route
from starlette.types import ASGIApp
from xstatic.pkg import leaflet

from fewslide.errors import InputError, explaining_lack_of_memory
from fewslide.study.fields import Mpp
from fewslide.viewer.background import explained
from fewslide.viewer.guard import Guard
from fewslide.viewer.marking import PageMark
from fewslide.viewer.tiles import FINEST_LEVEL, Tile
from fewslide.viewer.viewer import Viewer

PAGE = Path(__file__).parent / "page"
MAX_BODY_BYTES = 4_000_000
_TYPES = {".js": "text/javascript", ".css": "text/css"}
"""Windows' registry may say otherwise, and a browser refuses a module of the wrong type."""
_REPORT_POLICY = (
    "sandbox allow-scripts allow-downloads; default-src 'none'; img-src data:; style-src 'unsafe-inline'; "
    "script-src 'unsafe-inline'; frame-ancestors 'none'"
)
_TILE = "{zoom:int}/{column:int}/{row:int}"


class _Asked(BaseModel):
    """What a request's path and query may hold."""

    slide: str = ""
    layer: str = ""
    name: str = ""
    order: str = "likeliest"
    zoom: int = 0
    """The level, counted from the finest, so that it is never negative."""
    column: int = 0
    row: int = 0
    confidence: bool = False
    hidden: str = ""

    @property
    def tile(self) -> Tile:
        return Tile(self.zoom + FINEST_LEVEL, self.column, self.row)

    @property
    def hidden_numbers(self) -> set[int]:
        return {int(word) for word in self.hidden.split(",") if word.isdecimal() and len(word) < 4}


class _Looking(BaseModel):
    slide: str | None = None
    view: tuple[FiniteFloat, FiniteFloat, FiniteFloat, FiniteFloat] | None = None
    layers: list[str] = []


class _Change(BaseModel):
    key: str
    add: list[PageMark] = []
    remove: list[str] = []


class _Setup(BaseModel):
    task: Literal["segment", "detect"]
    mpp: Mpp
    slide_mpp: FiniteFloat | None = None


def application(viewer: Viewer, token: str) -> ASGIApp:
    files = {path.name: path for path in PAGE.iterdir() if path.suffix in _TYPES}
    files |= {name: Path(leaflet.BASE_DIR) / name for name in ("leaflet.js", "leaflet.css")}
    page = (PAGE / "index.html").read_text("utf-8").replace("TOKEN", token)

    def static(asked: _Asked) -> Response:
        path = files.get(asked.name)
        return FileResponse(path, media_type=_TYPES[path.suffix]) if path else Response(status_code=404)

    def layer_tile(asked: _Asked) -> Response:
        png = viewer.layer_tile(asked.layer, asked.slide, asked.tile, asked.confidence, asked.hidden_numbers)
        return _picture(png, "png")

    def change_marks(change: _Change) -> tuple[str, str]:
        return viewer.marking.change(change.key, [mark.to_mark() for mark in change.add], change.remove)

    def trained_file(asked: _Asked) -> Response:
        path = viewer.trained_file(asked.name)
        if path.suffix == ".html":
            return FileResponse(path, headers={"Content-Security-Policy": _REPORT_POLICY})
        return FileResponse(path, filename=path.name if path.suffix in (".csv", ".xlsx") else None)

    routes = [
        _get("/overview", lambda _: viewer.overview()),
        _get("/slides/{slide}", lambda asked: viewer.slide(asked.slide)),
        _get("/slides/{slide}/marks", lambda asked: viewer.marks(asked.slide)),
        _get(
            "/slides/{slide}/tiles/" + _TILE,
            lambda asked: _picture(viewer.tile(asked.slide, asked.tile), "jpeg"),
        ),
        _get("/slides/{slide}/layers/{layer}/" + _TILE, layer_tile),
        _post(
            "/status", _Looking, lambda looking: viewer.status(looking.slide, looking.view, looking.layers)
        ),
        _post("/marks", _Change, change_marks),
        _post("/classes", _Asked, lambda asked: viewer.add_class(asked.name)),
        _post("/set-up", _Setup, lambda setup: viewer.set_up(setup.task, setup.mpp, setup.slide_mpp)),
        _post("/next", _Asked, lambda _: viewer.next_place()),
        _get("/tables", lambda _: viewer.tables()),
        _get("/finds", lambda asked: viewer.gallery(asked.name, asked.order)),
        _get("/finds/{name}", lambda asked: _picture(viewer.crop(asked.name), "jpeg")),
        _get("/training", lambda _: viewer.training_state()),
        _post("/training/start", _Asked, lambda _: viewer.train()),
        _post("/training/cancel", _Asked, lambda _: viewer.training.cancel()),
        _get("/training/{name}", trained_file),
        _get("/predictions/{name}", trained_file),  # Where the page of measurements looks for pictures.
        _get("/{name}", static),
    ]
    everything = [_get("/", lambda _: HTMLResponse(page)), Mount(f"/{token}", routes=routes)]
    return Guard(Starlette(routes=everything, max_body_size=MAX_BODY_BYTES), token)


def _picture(data: bytes | None, format: str) -> Response:
    return Response(data, media_type=f"image/{format}") if data else Response(status_code=204)


def _get(path: str, call: Callable[[_Asked], Any]) -> Route:
    async def endpoint(request: Request) -> Response:
        return await _answer(
            lambda: call(_Asked.model_validate({**request.query_params, **request.path_params}))
        )

    return Route(path, endpoint)


def _post[T: BaseModel](path: str, model: type[T], call: Callable[[T], Any]) -> Route:
    async def endpoint(request: Request) -> Response:
        body = await request.body()
        return await _answer(lambda: call(model.model_validate_json(body)))

    return Route(path, endpoint, methods=["POST"])


def _answer(call: Callable[[], Any]) -> Awaitable[Response]:
    """Make the call on a thread. Bad input gets status 400, and a disk's refusal 507."""

    def respond() -> Response:
        try:
            with explaining_lack_of_memory():
                value = call()
            return value if isinstance(value, Response) else JSONResponse(value)
        except ValidationError as error:
            first = error.errors()[0]
            return JSONResponse({"error": f"{'.'.join(map(str, first['loc']))}: {first['msg']}."}, 400)
        except Exception as error:
            status = 400 if isinstance(error, InputError) else 507 if isinstance(error, OSError) else 500
            return JSONResponse({"error": explained(error)}, status)

    return run_in_threadpool(respond)
