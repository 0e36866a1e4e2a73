"""The routes."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import anyio
from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import FileResponse, Response
from fastapi.staticfiles import StaticFiles
from fastapi_offline import FastAPIOffline

from rafa_jax._src.server.guards import Guard, collecting_notices, refused
from rafa_jax._src.server.messages import Batch, Description, Predictions, Standing, Turn
from rafa_jax._src.server.service import Refusal, Service
from rafa_jax._src.support import process

_FORM = Path(__file__).parent / "form"
_OWN_FILES_ONLY = "default-src 'self'; img-src data:; base-uri 'none'; form-action 'none'; frame-ancestors 'self'"
_MOST_PROBLEMS = 20
_NOT_JSON = "Send a JSON object in UTF-8, with the header Content-Type: application/json."
Reply = TypeVar("Reply", Standing, Predictions)


def make_app(service: Service, max_bytes: int, root_path: str = "") -> FastAPI:
    app = FastAPIOffline(
        title="rafa",
        description=f"Buys one measurement at a time. It stores no case. A body may have {max_bytes:,} bytes.",
        redoc_url=None,
        root_path=root_path,
        swagger_ui_parameters={"validatorUrl": None},
        exception_handlers={Refusal: _refusal, RequestValidationError: _invalid, 400: _unreadable},
    )
    app.add_middleware(Guard, max_bytes=max_bytes)
    app.mount("/form", StaticFiles(directory=_FORM))
    description = service.describe()
    # More threads than cores would only hold more memory. The one to spare lets a case pass a long batch.
    workers = anyio.CapacityLimiter(process.cores() + 1)

    async def answer(work: Callable[[Any], Reply], body: Any) -> Reply:
        with collecting_notices() as notices:
            reply = await anyio.to_thread.run_sync(work, body, limiter=workers)
        reply.notices = notices
        return reply

    @app.get("/", include_in_schema=False)
    async def form() -> Response:
        return FileResponse(_FORM / "index.html", headers={"Content-Security-Policy": _OWN_FILES_ONLY})

    @app.get("/model")
    async def describe_the_model() -> Description:
        return description

    @app.post("/case")
    async def advance_a_case(turn: Turn) -> Standing:
        return await answer(service.advance, turn)

    @app.post("/predict")
    async def predict_rows(batch: Batch) -> Predictions:
        return await answer(service.predict, batch)

    return app


async def _refusal(request: Request, error: Refusal) -> Response:
    return refused(422, [(["body", *error.field], str(error), "value_error")])


async def _invalid(request: Request, error: RequestValidationError) -> Response:
    """FastAPI's own handler echoes the input, and fails on one that JSON cannot hold."""
    problems = error.errors()[:_MOST_PROBLEMS]
    if problems[0]["type"] == "json_invalid" or len(problems[0]["loc"]) == 1:
        return await _unreadable(request, error)
    return refused(422, [(each["loc"], each["msg"], each["type"]) for each in problems])


async def _unreadable(request: Request, error: Exception) -> Response:
    return refused(422, [(["body"], _NOT_JSON, "json_invalid")])
