"""The HTTP server. It listens on loopback, and answers only the page that it served itself."""

import asyncio
import re
from collections.abc import Callable
from functools import partial
from importlib.resources import files as package_files
from string import Template
from typing import Any

from pydantic import ValidationError
from tornado.httpserver import HTTPServer
from tornado.netutil import bind_sockets
from tornado.web import Application, HTTPError, RequestHandler

from simgemm.cases.case import Layer, read_request
from simgemm.serve.answers import ANSWERS, Question, warm_up
from simgemm.serve.controls import first_problems
from simgemm.serve.lessons import lessons
from simgemm.serve.shelf import Shelf, as_texts, given_values
from simgemm.serve.workers import Workers
from simgemm.support.errors import SimgemmError, invalid
from simgemm.views import page
from simgemm.views.plots import VIEWS

MAX_RUN_SECONDS = 15
MAX_TUNE_SECONDS = 120
MAX_REQUEST_BYTES = 65_536

_LOOPBACK = "127.0.0.1"
# Any port, since a tunnel may give it another.
_OWN_HOST = re.compile(r"(127\.0\.0\.1|localhost)(:\d{1,5})?")
_SCRIPTS = ("controls.js", "panels.js", "lessons.js", "sharing.js", "live.js")
_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self' 'unsafe-inline'; "
    "connect-src 'self'; img-src data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-cache",
}


class _Handler(RequestHandler):
    def set_default_headers(self) -> None:
        for name, value in _HEADERS.items():
            self.set_header(name, value)

    def prepare(self) -> None:
        """Another site can point its own name at loopback, or have a browser send a request here."""
        host = self.request.headers.get("Host", "")
        origin = self.request.headers.get("Origin", f"http://{host}")
        if not _OWN_HOST.fullmatch(host) or origin != f"http://{host}":
            raise HTTPError(403)


class _Asset(_Handler):
    def initialize(self, content: str | dict[str, Any], kind: str) -> None:
        self._content, self._kind = content, kind

    def get(self) -> None:
        self.write(self._content)
        self.set_header("Content-Type", f"{self._kind}; charset=utf-8")


class _Ask(_Handler):
    def initialize(self, shelf: Shelf, workers: Workers) -> None:
        self._shelf, self._workers = shelf, workers
        self._answering: asyncio.Task[Any] | None = None

    async def post(self, name: str) -> None:
        # A form on another site cannot send this type, even from a browser that gives no Origin.
        if self.request.headers.get("Content-Type") != "application/json":
            raise HTTPError(415)
        try:
            job = partial(ANSWERS[name], self._shelf, Question.model_validate_json(self.request.body))
            most_seconds = MAX_RUN_SECONDS if name == "picture" else MAX_TUNE_SECONDS
            self._answering = asyncio.create_task(self._workers.run(job, most_seconds))
            self.write(answer := await self._answering)
            if isinstance(answer, bytes):
                self.set_header("Content-Type", "application/octet-stream")
        except ValidationError as error:
            self.set_status(400)
            self.write({"error": str(invalid(error, {}))})
        except SimgemmError as error:
            self.write({"error": str(error)})
        except asyncio.CancelledError:
            pass

    def on_connection_close(self) -> None:
        """The page hangs up on a request once a newer one has made it stale."""
        if self._answering:
            self._answering.cancel()


async def serve(layers: list[Layer], scenario: str | None, port: int, ready: Callable[[str], object]) -> None:
    """Serve until cancelled. The page opens on the layers' case; `ready` gets its address."""
    request = read_request(*layers).complete().request
    shelf = Shelf.of(request)
    workers = Workers(partial(warm_up, shelf))
    catalog = {
        "start": as_texts(given_values(layers, request)),
        "startScenario": scenario,
        "scenarios": shelf.names("scenario"),
        "archs": shelf.names("arch"),
        "lessons": lessons(),
        "firstProblems": first_problems(),
        "views": VIEWS,
    }
    routes: list[Any] = [
        *((path, _Asset, {"content": content, "kind": kind}) for path, content, kind in _assets()),
        ("/catalog", _Asset, {"content": catalog, "kind": "application/json"}),
        (f"/({'|'.join(ANSWERS)})", _Ask, {"shelf": shelf, "workers": workers}),
    ]
    try:
        sockets = bind_sockets(port, _LOOPBACK)
    except OSError as error:
        raise SimgemmError(
            f"Cannot listen on port {port}: {error.strerror}. Choose another with --port."
        ) from None
    server = HTTPServer(Application(routes, log_function=lambda _: None), max_body_size=MAX_REQUEST_BYTES)
    try:
        server.add_sockets(sockets)
        await workers.start()
        ready(f"http://{_LOOPBACK}:{sockets[0].getsockname()[1]}/")
        await asyncio.Event().wait()
    finally:
        server.stop()
        workers.stop()


def _assets() -> list[tuple[str, str, str]]:
    """Read once, so that no request leads to a file."""

    def own(name: str) -> str:
        return (package_files(__package__) / "page" / name).read_text(encoding="utf-8")

    scripts = [*map(page.asset, page.WORKBENCH_SCRIPTS), *map(own, _SCRIPTS)]
    return [
        ("/", Template(own("live.html")).substitute(workbench=page.asset("workbench.html")), "text/html"),
        (r"/live\.js", "\n".join(scripts), "text/javascript"),
        (r"/live\.css", page.asset("page.css") + own("live.css"), "text/css"),
    ]
