"""The processes that work beside those that answer requests."""

import contextlib
import logging
import multiprocessing
import os
import signal
import threading
import time
import warnings
from collections.abc import Iterator

from tqdm import tqdm

from probbandit.experiment.publisher import Publisher
from probbandit.server.catalog import LOG, Catalog, Source

SPAWN = multiprocessing.get_context("spawn")  # JAX cannot run in a fork.
_NICENESS = 10
_REST = 3
"""An experiment waits at least so many times as long as its last refresh took."""


def join_server() -> None:
    """Log as the server does, and do not outlive it, even if it is killed."""
    if not LOG.handlers:
        LOG.addHandler(handler := logging.StreamHandler())
        handler.setFormatter(logging.Formatter("%(asctime)s probbandit: %(message)s"))
        LOG.setLevel(logging.INFO)
    tqdm.set_lock(threading.RLock())  # Its own lock is a semaphore, which a killed process would leak.
    if (parent := multiprocessing.parent_process()) is not None:

        def watch() -> None:
            parent.join()
            os._exit(1)

        threading.Thread(target=watch, daemon=True).start()


def stand_aside() -> None:
    """As `join_server`, for work that no request is waiting on."""
    join_server()
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    if hasattr(os, "nice"):
        os.nice(_NICENESS)


@contextlib.contextmanager
def refreshing(source: Source, interval: float) -> Iterator[None]:
    """Keep a process at it, and start another if it dies."""
    done = threading.Event()

    def supervise() -> None:
        while not done.is_set():
            (process := SPAWN.Process(target=_refresh_for_ever, args=(source, interval), daemon=True)).start()
            while process.is_alive() and not done.wait(0.2):
                pass
            process.kill()  # A refresh that is cut short loses nothing.
            process.join()
            done.wait(1)

    (supervisor := threading.Thread(target=supervise)).start()
    try:
        yield
    finally:
        done.set()
        supervisor.join()


def _refresh_for_ever(source: Source, interval: float) -> None:
    stand_aside()
    due: dict[str, float] = {}
    warned: set[tuple[str, type[Warning]]] = set()

    def refresh(name: str, publisher: Publisher) -> None:
        if (start := time.monotonic()) < due.get(name, 0):
            return
        with warnings.catch_warnings(record=True, action="always", category=UserWarning) as caught:
            try:
                publisher.refresh()
            finally:
                due[name] = (end := time.monotonic()) + _REST * (end - start)
        for each in caught:
            if (name, each.category) not in warned:
                warned.add((name, each.category))
                LOG.warning("%s: %s", name, each.message)

    try:
        catalog = Catalog(source, Publisher)
    except OSError as error:
        return LOG.error("%s", error)
    while True:
        catalog.visit(refresh)
        time.sleep(interval)
