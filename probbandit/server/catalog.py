"""The experiments that one process serves, each of which is opened once."""

import logging
import threading
from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from probbandit.experiment.answers import NotFound
from probbandit.experiment.database import Database
from probbandit.experiment.experiment import NAME
from probbandit.experiment.records import Records, names_in
from probbandit.experiment.shelf import Shelf
from probbandit.policies import Policy
from probbandit.structure import Model

LOG = logging.getLogger("probbandit")


@dataclass(frozen=True)
class Source:
    """Where experiments come from. It is sent to each process, which makes any custom code for itself."""

    storage: str = field(repr=False)
    models: Mapping[str, Callable[[], Model]] = field(default_factory=dict)
    policies: Mapping[str, Callable[[], Policy]] = field(default_factory=dict)


class Catalog[Opened]:
    def __init__(self, source: Source, open: Callable[[Shelf], Opened]) -> None:
        self.database, self._open = Database(source.storage, may_create=True), open
        self._models = {name: make() for name, make in source.models.items()}
        self._policies = {name: make() for name, make in source.policies.items()}
        self._opened: dict[str, Opened] = {}
        self._locks: defaultdict[str, threading.Lock] = defaultdict(threading.Lock)
        self._said: dict[str | None, str] = {}

    def __getitem__(self, name: str) -> Opened:
        if name not in self._opened:
            if not (NAME.fullmatch(name) and name in names_in(self.database)):
                raise NotFound(f"There is no experiment {name!r:.110}.")
            with self._locks[name]:
                if name not in self._opened:
                    shelf = Shelf(
                        Records(self.database, name), self._models.get(name), self._policies.get(name)
                    )
                    self._opened[name] = self._open(shelf)
        return self._opened[name]

    def visit(self, work: Callable[[str, Opened], object], is_quiet: bool = False) -> None:
        """Each in turn. One that fails holds up no other, and a failure that lasts is logged once."""

        def attempt(name: str | None, step: Callable[[], object]) -> None:
            try:
                step()
            except Exception as error:  # A user's model may raise anything.
                if not is_quiet and self._said.get(name) != str(error):
                    LOG.error("%s%s", f"Cannot refresh {name!r}. " * bool(name), error)
                self._said[name] = str(error)
            else:
                self._said.pop(name, None)

        names: list[str] = []
        attempt(None, lambda: names.extend(names_in(self.database)))
        for name in names:
            attempt(name, lambda: work(name, self[name]))  # noqa: B023
