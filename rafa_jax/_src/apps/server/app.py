"""The routes."""

import html
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TypeVar

import anyio
from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import HTMLResponse, Response
from fastapi.staticfiles import StaticFiles
from fastapi_offline import FastAPIOffline

from rafa_jax._src.apps.server.messages import Batch, Description, Predictions, Standing, Turn
from rafa_jax._src.apps.server.middleware import Guard, KnownHosts, UnderRoot, collecting_notices, refused
from rafa_jax._src.apps.server.service import Refusal, Service
from rafa_jax._src.apps.server.warming import example_row
from rafa_jax._src.support import process

_FORM = Path(__file__).parent / "form"
_OWN_FILES_ONLY = "default-src 'self'; img-src data:; base-uri 'self'; form-action 'none'; frame-ancestors 'self'"
_MOST_PROBLEMS = 20
_NOT_JSON = "Send a JSON object in UTF-8, with the header Content-Type: application/json."
Body = TypeVar("Body", Turn, Batch)
Reply = TypeVar("Reply", Standing, Predictions)


def make_app(service: Service, max_bytes: int, root_path: str = "", allowed_hosts: Iterable[str] = ()) -> FastAPI:
    app = FastAPIOffline(
        title="rafa",
        description=f"Buys one measurement at a time. It stores no case. A body may have {max_bytes:,} bytes.",
        redoc_url=None,
        swagger_ui_parameters={"validatorUrl": None},
        exception_handlers={Refusal: _refusal, RequestValidationError: _invalid, 400: _unreadable},
    )
    app.mount("/form", StaticFiles(directory=_FORM))
    description = service.describe()
    page = (_FORM / "index.html").read_text(encoding="utf-8")
    if root_path:  # The page may be reached without its final slash.
        page = page.replace("<head>", f'<head>\n<base href="{html.escape(root_path)}/">')
    example = {"rows": [example_row(service.model)]}
    # More threads than cores would only hold more memory. The one to spare lets a case pass a long batch.
    workers = anyio.CapacityLimiter(process.cores() + 1)

    async def answer(work: Callable[[Body], Reply], body: Body) -> Reply:
        with collecting_notices() as notices:
            reply = await anyio.to_thread.run_sync(work, body, limiter=workers)
        reply.notices = list(dict.fromkeys(notices))
        return reply

    @app.get("/", include_in_schema=False)
    async def form() -> Response:
        return HTMLResponse(page, headers={"Content-Security-Policy": _OWN_FILES_ONLY})

    @app.get("/model")
    async def describe_the_model() -> Description:
        return description

    @app.post("/case")
    async def advance_a_case(turn: Turn) -> Standing:
        return await answer(service.advance, turn)

    @app.post("/predict", openapi_extra={"requestBody": {"content": {"application/json": {"example": example}}}})
    async def predict_rows(batch: Batch) -> Predictions:
        return await answer(service.predict, batch)

    entries = {getattr(route, "path", "/").split("/")[1] for route in app.routes}
    app.add_middleware(UnderRoot, root=root_path, entries=entries)
    app.add_middleware(Guard, max_bytes=max_bytes)
    app.add_middleware(KnownHosts, allowed=allowed_hosts)
    return app


async def _refusal(request: Request, error: Refusal) -> Response:
    return refused(422, [(["body", *error.field], str(error), "value_error")])


async def _invalid(request: Request, error: RequestValidationError) -> Response:
    """FastAPI's own handler echoes the input, and fails on one that JSON cannot hold."""
    problems = error.errors()[:_MOST_PROBLEMS]
    if problems[0]["type"] == "json_invalid" or len(problems[0]["loc"]) == 1:
        return await _unreadable(request, error)
    return refused(422, [(each["loc"], each["msg"].removeprefix("Value error, "), each["type"]) for each in problems])


async def _unreadable(request: Request, error: Exception) -> Response:
    return refused(422, [(["body"], _NOT_JSON, "json_invalid")])
