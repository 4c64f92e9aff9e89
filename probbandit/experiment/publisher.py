"""Teaching the bandit what is new, and publishing it. No lock is held while it learns."""

import copy
import json
import threading
import warnings
from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np
import pandas as pd

from probbandit.bandit import Bandit, State, bandit_of, storage
from probbandit.bandit.propensities import with_floor
from probbandit.experiment import clock
from probbandit.experiment.admission import Admission, as_text
from probbandit.experiment.records import BATCH_SIZE, Publication, Records, Role
from probbandit.experiment.schema import UNSEALED
from probbandit.experiment.shelf import Shelf
from probbandit.experiment.table import Table, labels_of
from probbandit.logs.read import read_for

_BATCHES_AT_ONCE = 200_000 // BATCH_SIZE
_OPEN = "open decisions"


def first_publication(origin: State, floor: float) -> Publication:
    return _with_offer(
        Publication(1, 1, 1, 0, UNSEALED, 0, [], [], [], False), bandit_of(origin), floor, clock.now()
    )


def _with_offer(
    publication: Publication, bandit: Bandit, floor: float, now: int, batch_size: int = 1
) -> Publication:
    state = bandit._state
    if needs_context := state.settings.encoding.needs_context:
        weights = with_floor(~state.retired / (~state.retired).sum(), state.active, floor)
    else:
        weights = bandit.weights(floor=floor, batch_size=batch_size).to_numpy()
    return replace(
        publication,
        published_at=now,
        arms=bandit.arms,
        retired=np.flatnonzero(state.retired).tolist(),
        weights=weights.tolist(),
        needs_context=needs_context,
    )


class Publisher:
    """Any number may run at once. Each publishes only over the publication that it started from."""

    def __init__(self, shelf: Shelf) -> None:
        self._shelf, self._records, self._lock = shelf, shelf.records, threading.Lock()

    def refresh(self) -> bool:
        """Whether this call published. Either way, all that was final before it has been published."""
        now = clock.now()
        with self._lock:
            last_batch = self._records.seal(now)
            while True:
                last = self._records.publication()
                admission = self._shelf.with_new_examples(last)
                is_learnt = last.learnt_batch >= last_batch and last.n_examples >= admission.n_examples
                spreads = _spreads_batches(admission)
                may_change = spreads or self._may_have_open_rows(admission)
                if is_learnt and (last.published_at >= now or not may_change):
                    return False
                since, settled = self._shelf.load("settled")
                if since.version != last.version:
                    continue
                new, contents = self._caught_up(last, admission, settled, last_batch, now)
                if (
                    is_learnt
                    and not (spreads and new.weights != last.weights)
                    and contents.get("published", contents["settled"]) == self._records.bandit("published")[1]
                ):
                    return False
                if self._records.publish(last, new, contents):
                    return True

    def change(self, edit: Callable[[Bandit], None]) -> None:
        """Do the same to the bandit as it was before the rows, and as it is after them."""
        while True:
            last, settled = self._shelf.load("settled")
            since, origin = self._shelf.load("origin")
            if since.revision != last.revision:
                continue
            edit(before := bandit_of(origin))
            edit(after := bandit_of(settled))
            if self._revise(last, last, before._state, after._state):
                return

    def rebuild(self, other: State | None) -> None:
        while True:
            if other is None:
                last, origin = self._shelf.load("origin")
                new, examples = last, None
            else:
                last = self._records.publication()
                origin = _in_place_of(last, other)
                new, examples = replace(last, generation=last.generation + 1), self._examples_for(origin)
            if self._revise(last, replace(new, learnt_batch=UNSEALED), origin, origin, examples):
                return

    def _revise(
        self,
        last: Publication,
        new: Publication,
        origin: State,
        settled: State,
        examples: list[str] | None = None,
    ) -> bool:
        records = self._records
        last_batch, admission = records.seal(now := clock.now()), Admission.of(origin, records.clock)
        admission = admission.with_examples(records.examples() if examples is None else examples)
        new, contents = self._caught_up(
            replace(new, revision=last.revision + 1), admission, settled, last_batch, now
        )
        contents["origin"] = storage.encode(origin)
        if has_published := records.publish(last, new, contents, examples):
            self._shelf.use_code_of(origin)
        return has_published

    def _caught_up(
        self, last: Publication, admission: Admission, settled: State, last_batch: int, now: int
    ) -> tuple[Publication, dict[Role, bytes]]:
        bandit = bandit_of(admission.taught(settled.restarted(streams=copy.deepcopy(settled.streams))))
        last_batch = max(last_batch, last.learnt_batch)
        # With forgetting or random rounding, a rebuild must group the rewards just as the refreshes did.
        is_ordered = settled.settings.half_life or settled.settings.binarize
        for table in _sealed_tables(self._records, admission, last.learnt_batch, last_batch, now):
            for batch in np.unique(table.batch) if is_ordered else [None]:
                _learn(bandit, admission, table if batch is None else table.take(table.batch == batch))
        contents: dict[Role, bytes] = {"settled": storage.encode(bandit._state.restarted())}
        if self._may_have_open_rows(admission):
            table = Table.read(
                self._records, admission, last_batch, None, now, not self._records.clock.window
            )
            if table.is_known.any():
                _learn(bandit, admission, table.take(table.is_known), _OPEN)
                contents["published"] = storage.encode(bandit._state.restarted())
        new = replace(last, learnt_batch=last_batch, n_examples=admission.n_examples)
        # The decisions that the last weights had not learnt from tell how many these will have to serve.
        n_served = self._records.count_after(last.learnt_batch) if _spreads_batches(admission) else 0
        return _with_offer(new, bandit, self._records.floor, now, max(n_served, 1)), contents

    def _may_have_open_rows(self, admission: Admission) -> bool:
        records = self._records
        return admission.counts_open_rows and bool(records.clock.window or records.has_endless_decisions())

    def _examples_for(self, origin: State) -> list[str]:
        """Admit every stored row again, which refuses a bandit that could not learn from them."""
        admission, examples = Admission.of(origin, self._records.clock), []
        for stored, decided_at in self._records.contexts():
            given = admission.given_in(json.loads(stored or "{}"))
            try:
                context, is_new = admission.admitted(given, decided_at)
            except ValueError as error:
                raise ValueError(
                    f"The bandit cannot learn from the stored context {stored or '{}'}. {error}"
                ) from None
            if is_new:
                admission.require_room()
                examples.append(str(as_text(context)))
                admission = admission.with_examples(examples[-1:])
        rewarded = Table.read(self._records, admission, UNSEALED, None, clock.now(), only_rewarded=True)
        has_come = rewarded.rows[list(origin.settings.encoding.outcomes)].notna().any(axis=1).to_numpy()
        for _, reason in rewarded.take(has_come).refusals(admission):
            raise ValueError(f"The bandit cannot learn from {reason}")
        return examples


def _spreads_batches(admission: Admission) -> bool:
    """Whether the published weights depend on how many decisions they are for."""
    settings = admission.origin.settings
    return settings.policy.uses_pending and not settings.encoding.needs_context


def _sealed_tables(
    records: Records, admission: Admission, after: int, through: int, now: int
) -> Iterator[Table]:
    """In pieces of bounded size."""
    for start in range(after, through, _BATCHES_AT_ONCE):
        yield Table.read(records, admission, start, min(start + _BATCHES_AT_ONCE, through), now)


def _in_place_of(last: Publication, other: State) -> State:
    if other.arms.labels != last.arms:
        raise ValueError(
            f"The bandit must have the experiment's arms in their order, which is {last.arms!r:.200}."
        )
    return other.restarted(retired=np.isin(range(len(last.arms)), last.retired))


def _learn(bandit: Bandit, admission: Admission, table: Table, batch_id: str | None = None) -> None:
    """A row may have been admitted under the model before, and one such row must not stop all learning."""
    try:
        _update(bandit, admission, table.rows, batch_id)
    except ValueError:
        if not (refused := dict(table.refusals(admission))):
            raise
        _update(bandit, admission, table.rows.drop(table.rows.index[list(refused)]), batch_id)
        warnings.warn(
            f"The model does not allow {len(refused):,} of the stored rows, so the bandit has left them out. "
            f"The first is {next(iter(refused.values()))}",
            stacklevel=2,
        )


def _update(bandit: Bandit, admission: Admission, rows: pd.DataFrame, batch_id: str | None) -> None:
    if rows.empty:
        return
    encoding = bandit._state.settings.encoding
    features = () if encoding.features is None else encoding.features.names or ["context"]
    names = [*encoding.outcomes, *admission.clock.inputs_of(admission.origin), *features]
    frame = rows.reindex(columns=names).assign(arm=labels_of(bandit.arms, rows["arm"]))
    log = read_for(encoding.wanted(are_features_settled=True), frame, totals="keep")
    bandit.update_many(log, batch_id=batch_id, replace=batch_id is not None)
    bandit._state = admission.taught(bandit._state)  # The first rewards may have brought an optional input.
