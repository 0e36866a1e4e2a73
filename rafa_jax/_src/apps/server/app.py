"""The routes."""

import functools
import html
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import TypeVar

import anyio
from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import HTMLResponse, Response
from fastapi.staticfiles import StaticFiles
from fastapi_offline import FastAPIOffline

from rafa_jax._src.apps.server.gathering import Gatherer, as_one_batch, make_one_batch
from rafa_jax._src.apps.server.messages import Batch, Description, Predictions, Standing, Turn
from rafa_jax._src.apps.server.middleware import Guard, KnownHosts, UnderRoot, collecting_notices, refused
from rafa_jax._src.apps.server.service import Refusal, Service
from rafa_jax._src.apps.server.warming import example_row
from rafa_jax._src.support import process

_FORM = Path(__file__).parent / "form"
_OWN_FILES_ONLY = "default-src 'self'; img-src data:; base-uri 'self'; form-action 'none'; frame-ancestors 'self'"
_MOST_PROBLEMS = 20
_MOST_GATHERED_TURNS = 16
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
        return await anyio.to_thread.run_sync(_with_notices, work, body, limiter=workers)

    async def advance_all(turns: Sequence[Turn]) -> list[Standing]:
        work = functools.partial(_with_notices, service.advance)
        return await anyio.to_thread.run_sync(lambda: list(map(work, turns)), limiter=workers)

    advance, predict = functools.partial(answer, service.advance), functools.partial(answer, service.predict)
    advance_gathered = Gatherer(advance, advance_all, lambda turns: len(turns) <= _MOST_GATHERED_TURNS)
    predict_gathered = Gatherer(predict, functools.partial(as_one_batch, predict), make_one_batch)

    @app.get("/", include_in_schema=False)
    async def form() -> Response:
        return HTMLResponse(page, headers={"Content-Security-Policy": _OWN_FILES_ONLY})

    @app.get("/model")
    async def describe_the_model() -> Description:
        return description

    @app.post("/case")
    async def advance_a_case(turn: Turn) -> Standing:
        return await (advance if turn.explain else advance_gathered)(turn)

    @app.post("/predict", openapi_extra={"requestBody": {"content": {"application/json": {"example": example}}}})
    async def predict_rows(batch: Batch) -> Predictions:
        return await (predict_gathered if service.may_share(batch) else predict)(batch)

    entries = {getattr(route, "path", "/").split("/")[1] for route in app.routes}
    app.add_middleware(UnderRoot, root=root_path, entries=entries)
    app.add_middleware(Guard, max_bytes=max_bytes)
    app.add_middleware(KnownHosts, allowed=allowed_hosts)
    return app


def _with_notices(work: Callable[[Body], Reply], body: Body) -> Reply:
    with collecting_notices() as notices:
        reply = work(body)
    reply.notices = list(dict.fromkeys(notices))
    return reply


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
