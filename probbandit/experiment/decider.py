"""Making and storing decisions, none of which waits for a fit.

Without a context, they come from the published weights. With one, they come from the last bandit that this
process has made ready, and from an even split wherever that bandit would first have to be fitted again.
"""

import bisect
import itertools
import json
import logging
import random
import threading
import uuid
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from probbandit.bandit import Bandit, bandit_of
from probbandit.experiment import clock
from probbandit.experiment.admission import Admission, Context, as_text, identifier
from probbandit.experiment.answers import StoredDecision
from probbandit.experiment.records import Assignment, Publication
from probbandit.experiment.shelf import Shelf

type Request = tuple[object, Any]
"""A key and a context."""

_LOG = logging.getLogger("probbandit")
_RANDOM = random.SystemRandom()  # No seed and no fork can make two workers repeat each other.


@dataclass(frozen=True)
class _Ready:
    publication: Publication
    bandit: Bandit
    admission: Admission
    """With just the levels that the bandit has."""


@dataclass(frozen=True)
class _Offer:
    publication: Publication

    @cached_property
    def _passed(self) -> list[float]:
        return list(itertools.accumulate(self.publication.weights))

    def by_weights(self) -> tuple[int, float]:
        arm = bisect.bisect_right(self._passed, _RANDOM.random() * self._passed[-1])
        return arm, self.publication.weights[arm]


class Decider:
    def __init__(self, shelf: Shelf) -> None:
        self._shelf, self._records = shelf, shelf.records
        self._offer = _Offer(shelf.records.publication())
        self._ready: _Ready | None = None
        self._loader: threading.Thread | None = None
        self._lock = threading.Lock()

    @property
    def publication(self) -> Publication:
        """The last that it has seen."""
        return self._offer.publication

    def follow(self, wait: bool = False) -> Publication:
        """Take up the latest publication. Any fit is left to a thread, unless this is to `wait`."""
        self._offer = _Offer(publication := self._records.publication())
        self._shelf.admission(publication)
        if publication.needs_context and not (
            self._ready and self._ready.publication.version >= publication.version
        ):
            if wait:
                self._make_ready()
            else:
                with self._lock:
                    if not (self._loader and self._loader.is_alive()):
                        self._loader = threading.Thread(target=self._catch_up, name="probbandit fit")
                        self._loader.start()
        return publication

    def _catch_up(self) -> None:
        try:
            while self._make_ready() < self.publication.version and threading.main_thread().is_alive():
                pass
        except (OSError, ValueError) as error:
            _LOG.warning("Decisions for %r go on from an earlier bandit. %s", self._records.name, error)

    def _make_ready(self) -> int:
        publication, state = self._shelf.published()
        bandit, examples = bandit_of(state), self._records.examples()[: publication.n_examples]
        admission, last = (
            Admission.of(self._shelf.admission(publication).origin, self._records.clock),
            self._ready,
        )
        if (
            last
            and last.publication.generation == publication.generation
            and last.admission.n_examples <= len(examples)
        ):
            admission = last.admission
        ready = _Ready(publication, bandit, admission.with_examples(examples[admission.n_examples :]))
        bandit.refresh()
        for example in examples[:1]:  # Whatever a first decision compiles is compiled here.
            bandit.weights(context=ready.admission.for_deciding(json.loads(example)))
        with self._lock:
            if self._ready is None or self._ready.publication.version < publication.version:
                self._ready = ready
        return publication.version

    def decide(
        self, requests: Sequence[Request], keep: Collection[str] | None
    ) -> list[StoredDecision | Exception]:
        """Decisions that have been stored, all in one statement; or for each that was refused, the reason.

        Args:
            keep: The names to store beside those that the model reads, or None for all.
        """
        while (answers := self._try(self._offer, requests, keep)) is None:
            self.follow()
        arms = self.publication.arms
        if any(isinstance(own, Assignment) and own.arm >= len(arms) for own in answers):
            arms = self.follow().arms
        return [
            own if isinstance(own, Exception) else StoredDecision(own.id.hex, arms[own.arm], own.propensity)
            for own in answers
        ]

    def _try(
        self, offer: _Offer, requests: Sequence[Request], keep: Collection[str] | None
    ) -> list[Assignment | Exception] | None:
        """None if the offer is out of date."""
        answers: list[Assignment | Exception] = []
        for key, given in requests:
            name = None
            try:
                name = None if key is None else identifier("key", key)
                answers.append(self._proposal(offer, name, given, keep))
            except Exception as error:  # It must not fail the others.
                # A key's arm no longer depends on its context.
                answers.append(self._records.of_keys([name] if name else []).get(name, error))
        proposed = [own for own in answers if isinstance(own, Assignment)]
        if (stored := self._records.add_decisions(proposed, offer.publication.version)) is None:
            return None
        in_turn = iter(stored)
        return [next(in_turn) if isinstance(own, Assignment) else own for own in answers]

    def _proposal(
        self, offer: _Offer, key: str | None, given: Any, keep: Collection[str] | None
    ) -> Assignment:
        records, publication, now = self._records, offer.publication, clock.now()
        admission = self._shelf.admission(publication)
        context, is_new = admission.admitted(given if keep is None else admission.kept(given, keep), now)
        text = as_text(context)
        if is_new:
            if key is not None and (known := records.of_keys([key])):
                return known[key]
            self._shelf.add_levels(publication, context, now)
        picked = self._by_bandit(publication, admission, context, is_new, now) or offer.by_weights()
        return Assignment(
            uuid.uuid7(), key, *picked, text, now, records.clock.window and now + records.clock.window
        )

    def _by_bandit(
        self, publication: Publication, admission: Admission, context: Context, is_new: bool, now: int
    ) -> tuple[int, float] | None:
        ready = self._ready
        if (
            not publication.needs_context
            or ready is None
            or ready.publication.generation != publication.generation
        ):
            return None
        is_behind = is_new or ready.admission.n_examples < admission.n_examples
        if is_behind and not ready.admission.knows(context, now):
            return None
        arms, exclude = ready.bandit._state.arms, None
        if ready.publication.revision != publication.revision:
            retired = {*publication.retired, *ready.publication.retired}.intersection(range(len(arms)))
            if len(retired) == len(arms):
                return None
            exclude = [arms.labels[arm] for arm in retired]
        own = ready.admission.for_deciding(context)
        label, propensity = ready.bandit.decide(floor=self._records.floor, context=own, exclude=exclude)
        return arms.index(label), propensity
