"""Report pages. Another process makes them, since that takes as long as a refit."""

import asyncio
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor

from starlette.exceptions import HTTPException

from probbandit.bandit import bandit_of
from probbandit.experiment.clock import as_time
from probbandit.experiment.shelf import Shelf
from probbandit.experiment.table import Table
from probbandit.report import Results, page
from probbandit.report.wording import counted
from probbandit.server.catalog import Catalog, Source
from probbandit.server.processes import SPAWN, stand_aside

_MOST_CHARTED = 1_000_000
"""With more rewards than this, a page does not read the log."""
_MOST_KEPT = 32
_catalogs: list[Catalog[Shelf]] = []


class Pages:
    def __init__(self, source: Source) -> None:
        self._source = source
        self._pool: ProcessPoolExecutor | None = None
        self._kept: dict[tuple[object, ...], str] = {}
        self._turn = asyncio.Lock()

    async def get(self, name: str, version: int, control: str | None, check: bool) -> str:
        """Each is made once for a publication, however many ask."""
        async with self._turn:
            if (key := (name, version, control, check)) not in self._kept:
                self._pool = self._pool or ProcessPoolExecutor(1, SPAWN, stand_aside)
                try:
                    made = await asyncio.wrap_future(
                        self._pool.submit(_make, self._source, name, control, check)
                    )
                except BrokenExecutor:
                    self._pool = None
                    raise HTTPException(503, "The process that makes pages died. Try again.") from None
                self._kept = dict(list(self._kept.items())[-_MOST_KEPT:]) | {key: made}
            return self._kept[key]

    def close(self) -> None:
        if self._pool is not None:
            self._pool.kill_workers()
            self._pool = None


def _make(source: Source, name: str, control: str | None, check: bool) -> str:
    if not _catalogs:
        _catalogs.append(Catalog(source, lambda shelf: shelf))
    return page_of(_catalogs[0][name], control, check)


def page_of(shelf: Shelf, control: str | None, check: bool) -> str:
    records, (publication, state) = shelf.records, shelf.published()
    log, label = None, next((arm for arm in publication.arms if str(arm) == control), control)
    if 0 < state.n_rewards <= _MOST_CHARTED:
        log = Table.learnt_by(records, shelf.admission(publication), publication)
    results = Results.of(bandit_of(state), log, label, None, None, check)
    notes = [f"The estimates were last updated on {as_time(publication.published_at):%Y-%m-%d %H:%M} UTC."]
    if n_waiting := records.count_after(publication.learnt_batch):
        reason = "window to close" if records.clock.window else "reward"
        notes.append(f"Still waiting for the {reason}: {counted(n_waiting, 'decision')}.")
    return page(results, records.name, notes)
