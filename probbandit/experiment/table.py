"""Stored rows as a log, in which each decision has the reward that it counts as."""

import json
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from probbandit.arrays import NumpyArray
from probbandit.experiment.admission import FEATURES, Admission
from probbandit.experiment.clock import DAY
from probbandit.experiment.records import JOINED, Publication, Records
from probbandit.experiment.rewarding import parsed
from probbandit.experiment.schema import UNSEALED


@dataclass(frozen=True)
class Table:
    rows: pd.DataFrame
    """One for each decision, in the order in which they were made."""
    is_known: NumpyArray
    """Whether the model can learn from each yet."""
    batch: NumpyArray
    contexts: NumpyArray
    """As they are stored."""

    @classmethod
    def read(
        cls,
        records: Records,
        admission: Admission,
        after: int,
        through: int | None,
        now: int,
        only_rewarded: bool = False,
    ) -> Self:
        """As it stood at the time `now`, with the arms as their positions."""
        joined = pd.DataFrame(records.joined(after, through, only_rewarded), columns=JOINED)
        joined = joined.astype({"arm": int, "propensity": float, "decided_at": int, "batch": int})
        joined = joined.sort_values(["decided_at", "id"], ignore_index=True)
        is_first = (joined["id"] != joined["id"].shift()).to_numpy()
        decisions, position = joined[is_first].reset_index(drop=True), is_first.cumsum() - 1
        # Another machine's clock may be ahead, but what has been sealed has surely come.
        has_come = (joined["batch"] != UNSEALED) | (joined["received_at"].astype(float) <= now)
        events = joined[joined["value"].notna() & has_come]
        outcomes, converted_at = _totals(admission, events, position[events.index], len(decisions))

        decided_at, batch = decisions["decided_at"].to_numpy(), decisions["batch"].to_numpy()
        is_known, times, clock = outcomes.notna().any(axis=1).to_numpy(), {}, records.clock
        if clock.period:
            times["period"] = (decided_at - decided_at % clock.period).astype("M8[us]")
        if clock.window:
            age = np.where(batch == UNSEALED, now - decided_at, clock.window)
            elapsed = np.where(np.isnan(converted_at), age, converted_at - decided_at).clip(0, clock.window)
            times["elapsed"] = elapsed.astype(int).astype("m8[us]")
            is_rewarded, waits = is_known, admission.counts_open_rows
            # Were a young conversion to count before the young zeros beside it, every rate would be too high.
            is_known = (age >= clock.window) | (waits & (age >= 0))
            for name, zero in admission.no_reward.items():
                outcomes.loc[is_known & ~is_rewarded, name] = zero
            if waits and admission.origin.settings.encoding.window is None:
                times["elapsed"] = elapsed / DAY
        stored = decisions["context"].fillna("{}")
        facts = {
            "decision_id": decisions["id"],
            "key": decisions["key"],
            "decided_at": pd.to_datetime(decided_at, unit="us", utc=True),
            "arm": decisions["arm"],
            "propensity": decisions["propensity"],
        }
        contexts = {name: own for name, own in _contexts(stored).items() if name not in times}
        return cls(
            pd.concat([pd.DataFrame(facts), outcomes, pd.DataFrame({**times, **contexts})], axis=1),
            is_known,
            batch,
            stored.to_numpy(),
        )

    @classmethod
    def learnt_by(cls, records: Records, admission: Admission, publication: Publication) -> pd.DataFrame:
        """The log behind a publication."""
        through = None if admission.counts_open_rows else publication.learnt_batch
        table = cls.read(
            records, admission, UNSEALED, through, publication.published_at, not records.clock.window
        )
        return table.labelled(publication.arms)[table.is_known]

    def take(self, which: NumpyArray) -> Table:
        return Table(self.rows[which], self.is_known[which], self.batch[which], self.contexts[which])

    def refusals(self, admission: Admission) -> Iterator[tuple[int, str]]:
        """The places of the rows that it would not have admitted, and why. Each needs a reward."""
        names, reasons = list(admission.origin.settings.encoding.outcomes), dict[str, str]()
        cases = zip(self.rows["arm"], self.contexts, self.rows[names].to_numpy().tolist(), strict=True)
        for at, (arm, stored, values) in enumerate(cases):
            if (case := f"{arm} {stored} {values}") not in reasons:
                try:
                    context = admission.admitted(admission.given_in(json.loads(stored)), 0)[0]
                    total = dict(zip(names, values, strict=True))
                    admission.require_allowed([arm], [context], [total], lambda _: "of it")
                    reasons[case] = ""
                except ValueError as error:
                    reasons[case] = str(error)
            if reasons[case]:
                yield at, f"the decision {self.rows['decision_id'].iloc[at]}. {reasons[case]}"

    def labelled(self, arms: Sequence[Hashable]) -> pd.DataFrame:
        return self.rows.assign(arm=labels_of(arms, self.rows["arm"]))


def labels_of(arms: Sequence[Hashable], positions: pd.Series) -> pd.Series:
    labels = pd.Series(np.fromiter(arms, object, len(arms)))
    labels = labels.infer_objects() if len(set(map(type, arms))) == 1 else labels
    return labels.take(positions.to_numpy()).set_axis(positions.index)


def _totals(
    admission: Admission, events: pd.DataFrame, position: NumpyArray, n_decisions: int
) -> tuple[pd.DataFrame, NumpyArray]:
    """Each decision's outcomes, and when its reward first came if that is not 0. Both are NaN for none."""
    encoding = admission.origin.settings.encoding
    values = pd.DataFrame(
        [parsed(own, encoding.reward) for own in _loaded(events["value"])], position, dtype=float
    )
    values = values.reindex(columns=list(dict.fromkeys([*encoding.outcomes, *values])))
    totals = values.groupby(level=0).sum(min_count=1).reindex(range(n_decisions))
    times = pd.Series(events["received_at"].to_numpy(float), position)[
        values[encoding.reward].to_numpy() != 0
    ]
    first = times.groupby(level=0).min().reindex(range(n_decisions))
    return totals, first.where(totals[encoding.reward] != 0).to_numpy()


def _contexts(stored: pd.Series) -> dict[str, pd.Series]:
    """A column for each name. One that mixes kinds of value keeps each as it is."""
    codes, distinct = pd.factorize(stored)
    frame = pd.DataFrame(_loaded(distinct), dtype=object)
    columns = {}
    for name, cells in frame.items():
        kinds = set(map(type, cells.dropna()))
        is_plain = (
            kinds <= {str}
            or kinds == {float}
            or (kinds in ({int}, {bool}, {int, float}) and cells.notna().all())
        )
        own = cells.infer_objects() if is_plain else cells
        # A log's column of whole contexts has this name.
        columns["context" if name == FEATURES and list in kinds else str(name)] = own.take(codes).reset_index(
            drop=True
        )
    return columns


def _loaded(texts: Iterable[str]) -> list[object]:
    return json.loads(f"[{','.join(texts)}]")
