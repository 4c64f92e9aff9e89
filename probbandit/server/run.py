"""Starting the server."""

import functools
import signal
import socket
import sys
from collections.abc import Callable, Collection

import uvicorn
from starlette.types import ASGIApp
from uvicorn.supervisors import Multiprocess

from probbandit.checks import whole_number
from probbandit.experiment.admission import RESERVED
from probbandit.server.app import make_app
from probbandit.server.catalog import LOG, Catalog, Source
from probbandit.server.guard import is_loopback
from probbandit.server.processes import join_server, refreshing

MAX_WORKERS = 256
_SHORTEST_TOKEN = 16
_SWITCH_INTERVAL = 0.0002
"""Seconds. At Python's default, a thread that fits a bandit would hold a request up for 5 ms at each turn."""


def serve(
    source: Source,
    host: str,
    port: int,
    workers: int,
    interval: float,
    token: str | None,
    keep: Collection[str],
) -> None:
    if token is None and not is_loopback(host):
        raise ValueError(f"Other machines could reach {host!r}, so it needs a token. Set PROBBANDIT_TOKEN.")
    if token is not None and not (
        len(token) >= _SHORTEST_TOKEN and token.isascii() and token.isprintable() and " " not in token
    ):
        raise ValueError(f"The token must be at least {_SHORTEST_TOKEN} ASCII characters, with no spaces.")
    if not 0 < interval <= 86_400:
        raise ValueError(
            f"--refresh must be a number of seconds above 0 and at most a day, not {interval:g}."
        )
    for name in RESERVED.intersection(keep):
        raise ValueError(f"{name!r} means something else in a log, so --keep cannot store it.")
    whole_number("--port", port, least=0, most=65_535)
    whole_number("--workers", workers, most=MAX_WORKERS)
    join_server()
    _exit_on_sigterm()
    catalog = Catalog(source, lambda shelf: shelf.load("origin"))
    for name in {
        *source.models,
        *source.policies,
    }:  # A mistake in these is better found now than by a request.
        catalog[name]
    catalog.database.close()
    with listening(host, port) as listener, refreshing(source, interval):
        address = f"[{host}]" if ":" in host else host
        LOG.info("Serving %s at http://%s:%d", catalog.database.name, address, listener.getsockname()[1])
        run_workers(functools.partial(_worker_app, source, token, keep), listener, workers)


def listening(host: str, port: int) -> socket.socket:
    listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def run_workers(make: Callable[[], ASGIApp], listener: socket.socket, workers: int) -> None:
    config = uvicorn.Config(
        make,
        factory=True,
        workers=workers,
        log_level="warning",
        access_log=False,
        proxy_headers=False,
        ws="none",
        timeout_worker_healthcheck=60,  # A worker may be compiling a model.
        timeout_graceful_shutdown=10,
    )
    if workers > 1:
        Multiprocess(config, [listener]).run()
    else:
        uvicorn.Server(config).run([listener])


def _worker_app(source: Source, token: str | None, keep: Collection[str]) -> ASGIApp:
    join_server()
    sys.setswitchinterval(_SWITCH_INTERVAL)
    return make_app(source, token, keep)


def _exit_on_sigterm() -> None:
    """Uvicorn raises the signal again once it has stopped, which would leave no chance to tidy up."""
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
