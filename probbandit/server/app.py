"""The endpoints."""

import contextlib
import threading
from collections import Counter
from collections.abc import AsyncIterator, Collection

from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.requests import ClientDisconnect, Request
from starlette.responses import HTMLResponse, JSONResponse, Response
from starlette.routing import Route

from probbandit.experiment import Experiment, StoredDecision, decider
from probbandit.experiment.answers import Conflict, ModelNeeded, NotFound, StorageError
from probbandit.experiment.records import names_in
from probbandit.server import openapi
from probbandit.server.batches import Batches
from probbandit.server.catalog import Catalog, Source
from probbandit.server.guard import Guard
from probbandit.server.pages import Pages
from probbandit.server.protocol import FLAGS, NotJSON, body_of, evaluation, evaluation_context, failure

_LOOK_EVERY = 2
"""Seconds. A decision finds a new publication for itself, but would have to wait to open a new experiment."""
_PAGE_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; style-src 'unsafe-inline'; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Cache-Control": "no-store",
}


def make_app(source: Source, token: str | None = None, keep: Collection[str] = ()) -> Starlette:
    """Of a context, it stores only what the model reads and the names to `keep`."""
    catalog, pages = Catalog(source, Experiment), Pages(source)

    def decide_together(name: str, requests: list[decider.Request]) -> list[StoredDecision | Exception]:
        return catalog[name]._decider.decide(requests, keep)

    batches = Batches(decide_together)

    async def decide(request: Request) -> Response:
        name, given = request.path_params["name"], evaluation_context(await body_of(request))
        return evaluation(name, await batches.ask(name, (given.pop("targetingKey", None), given)))

    async def decide_all(request: Request) -> Response:
        raise ValueError(
            "Ask for one experiment at a time, since each answer counts as having shown its arm."
        )

    async def reward(request: Request) -> Response:
        name, body = request.path_params["name"], await body_of(request)
        statuses = await run_in_threadpool(
            lambda: catalog[name].reward_many(body if isinstance(body, list) else [body])
        )
        return JSONResponse({"counted": 0, "repeated": 0, "late": 0} | Counter(statuses))

    async def report(request: Request) -> Response:
        name, options = request.path_params["name"], request.query_params
        if options.get("check", "false") not in ("true", "false"):
            raise ValueError("check must be true or false.")
        version = await run_in_threadpool(lambda: catalog[name]._decider.follow().version)
        page = await pages.get(name, version, options.get("control"), options.get("check") == "true")
        return HTMLResponse(page.encode(errors="replace"), headers=_PAGE_HEADERS)

    def health(request: Request) -> Response:
        names_in(catalog.database)
        return JSONResponse({"status": "ok"})

    def follow_all() -> None:
        catalog.visit(lambda _, experiment: experiment._decider.follow(), is_quiet=True)

    @contextlib.asynccontextmanager
    async def lifespan(app: Starlette) -> AsyncIterator[None]:
        def keep_following() -> None:
            while not done.wait(_LOOK_EVERY):
                follow_all()

        done = threading.Event()
        await run_in_threadpool(follow_all)
        threading.Thread(target=keep_following, daemon=True).start()
        try:
            yield
        finally:
            done.set()
            pages.close()

    routes = [
        Route(f"{FLAGS}/{{name}}", decide, methods=["POST"]),
        Route(FLAGS, decide_all, methods=["POST"]),
        Route("/experiments/{name}/rewards", reward, methods=["POST"]),
        Route("/experiments/{name}", report),
        Route("/health", health),
        Route("/openapi.json", lambda request: JSONResponse(openapi.description())),
    ]
    refusals = dict.fromkeys([HTTPException, ClientDisconnect, StorageError, TypeError, ValueError], _refuse)
    return Starlette(
        routes=routes, middleware=[Middleware(Guard, token)], exception_handlers=refusals, lifespan=lifespan
    )


async def _refuse(request: Request, error: Exception) -> Response:
    path = request.scope["path"]
    match error:
        case HTTPException():
            refusal = failure(path, error.status_code, error.detail)
            refusal.headers.update(error.headers or {})
            return refusal
        case StorageError():  # Where the database is, and why it failed, are for the server's log.
            return failure(path, 503, "The database cannot be used just now. Try again.")
        case ModelNeeded():
            return failure(path, 503, f"{error} Restart the server with --model NAME=file.py:function.")
        case NotJSON():
            return failure(path, 400, str(error), "PARSE_ERROR")
    return failure(
        path, 404 if isinstance(error, NotFound) else 409 if isinstance(error, Conflict) else 400, str(error)
    )
