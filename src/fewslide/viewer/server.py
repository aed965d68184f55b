"""Serving the viewer on the loopback address, from a thread."""

import os
import secrets
import socket
import tempfile
import threading
import webbrowser
from pathlib import Path
from typing import Self

import uvicorn

from fewslide.errors import InputError
from fewslide.files import absolute, digest
from fewslide.viewer.routes import application
from fewslide.viewer.viewer import Viewer

HOST = "127.0.0.1"
_PORTS = range(20_000, 30_000)


def usual_port(study: Path) -> int:
    """Return a port that stays the same for a study, since a browser keeps unsaved marks by port."""
    return _PORTS[int(digest(absolute(study)), 16) % len(_PORTS)]


class ViewerServer:
    """A running viewer. `address` opens its page, and `viewer` does all that the page does."""

    def __init__(self, viewer: Viewer, port: int) -> None:
        self.viewer, token = viewer, secrets.token_urlsafe(24)
        try:
            listener = socket.create_server((HOST, port))
        except (OSError, OverflowError) as error:
            cause = os.strerror(error.errno) if isinstance(error, OSError) and error.errno else error
            raise InputError(
                f"port {port} cannot be used ({cause}). If this study's viewer is running already, use that "
                "one. If not, give another port with --port."
            ) from error
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
        self.address = f"http://{HOST}:{listener.getsockname()[1]}/?token={token}"
        config = uvicorn.Config(
            application(viewer, token),
            log_config=None,
            access_log=False,
            lifespan="off",
            ws="none",
            proxy_headers=False,
            server_header=False,
            timeout_keep_alive=60,
            timeout_graceful_shutdown=3,
        )
        self._server = uvicorn.Server(config)
        self._redirect: tempfile.TemporaryDirectory[str] | None = None
        self._thread = threading.Thread(target=self._server.run, args=[[listener]], daemon=True)
        self._thread.start()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def __str__(self) -> str:
        return self.address

    def open_browser(self) -> None:
        """Open the page through a private file, so that the token is in no process's arguments."""
        self._redirect = self._redirect or tempfile.TemporaryDirectory(prefix="fewslide-view-")
        path = Path(self._redirect.name) / "fewslide.html"
        path.write_text(f'<!doctype html><meta http-equiv="refresh" content="0;url={self.address}">')
        threading.Thread(target=webbrowser.open, args=[path.as_uri()], daemon=True).start()

    def wait(self) -> None:
        """Block until the viewer is stopped."""
        while self._thread.is_alive():
            self._thread.join(0.5)  # On Windows, Ctrl-C does not break an endless wait.

    def stop(self) -> None:
        """Stop serving, and end the live model and any training."""
        self._server.should_exit = True
        try:
            self._thread.join()
        finally:
            self.viewer.close()
            if self._redirect:
                self._redirect.cleanup()
