"""Every statement that an experiment runs.

A decision is sealed into a numbered batch once its reward is final, and never changes again. Batches commit
in the order of their numbers, so one number says exactly which rows a bandit has learnt from. No time or
sequence could, since transactions commit out of their order.
"""

import json
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, Self
from uuid import UUID

from sqlalchemy import (
    ColumnElement,
    CompoundSelect,
    Connection,
    Row,
    Select,
    Text,
    bindparam,
    func,
    or_,
    select,
    union_all,
)

from probbandit.checks import suggestion
from probbandit.experiment.answers import Conflict, NotFound
from probbandit.experiment.clock import Clock
from probbandit.experiment.database import Database
from probbandit.experiment.schema import NEVER, UNSEALED, bandits, decisions, examples, experiments, rewards
from probbandit.saving import decode_label, encode_label

type Role = Literal["origin", "settled", "published"]
"""A bandit before any of the rows; with those that are sealed; and with any open ones that count."""

BATCH_SIZE = 500
"""On SQLite, decisions wait while a batch is sealed."""
JOINED = ["id", "key", "arm", "propensity", "context", "decided_at", "batch", "value", "received_at"]
_LISTS = "arms", "retired", "weights"


@dataclass(frozen=True)
class Publication:
    """What decisions come from, less the bandit itself."""

    version: int
    """It rises with each publication."""
    revision: int
    """It rises with each change that is more than new rewards."""
    generation: int
    """It rises when the bandit is replaced by another."""
    published_at: int
    learnt_batch: int
    n_examples: int
    """Of the contexts that first brought a level, those that the bandit knows."""
    arms: list[Hashable]
    retired: list[int]
    weights: list[float]
    """If it `needs_context`, an even split, which serves until the bandit can."""
    needs_context: bool

    @classmethod
    def of_row(cls, row: Mapping[Any, Any]) -> Self:
        lists = {name: json.loads(row[name]) for name in _LISTS}
        lists["arms"] = list(map(decode_label, lists["arms"]))
        return cls(**{name: row[name] for name in cls.__dataclass_fields__} | lists)

    def as_row(self) -> dict[str, object]:
        row = vars(self) | {"arms": list(map(encode_label, self.arms))}
        return row | {name: json.dumps(row[name]) for name in _LISTS}


class Assignment(NamedTuple):
    id: UUID
    key: str | None
    arm: int
    propensity: float
    context: str | None
    decided_at: int
    final_at: int | None
    """When its reward can no longer change, if that is known yet."""
    batch: int = UNSEALED


class Event(NamedTuple):
    decision: UUID
    event: str
    value: str
    received_at: int
    is_late: bool


_ASSIGNMENTS = select(*(decisions.c[name] for name in Assignment._fields))
_EVENTS = select(*(rewards.c[name] for name in Event._fields))


def names_in(database: Database) -> list[str]:
    query = select(experiments.c.name).order_by(experiments.c.name)
    return database.read(lambda connection: list(connection.scalars(query)))


class Records:
    """The rows of one experiment."""

    def __init__(self, database: Database, name: str) -> None:
        self.database, self.name = database, name
        if not (found := self._all(select(experiments).where(experiments.c.name == name))):
            advice = suggestion(name, known) if (known := names_in(database)) else "It has none."
            raise NotFound(f"There is no experiment {name!r} in {database.name}. {advice}")
        self.id, self.floor = found[0].id, found[0].floor
        self.clock = Clock(found[0].reward_window, found[0].period)
        self._itself, self._own = experiments.c.id == self.id, decisions.c.experiment == self.id
        # Building a statement takes longer than running it, so those of a request are kept.
        self._version = select(experiments.c.version).where(self._itself)
        self._add = database.insert(decisions).on_conflict_do_nothing().returning(decisions.c.id)
        self._by_keys = _ASSIGNMENTS.where(self._own, decisions.c.key.in_(bindparam("keys", expanding=True)))

    @classmethod
    def create(
        cls, database: Database, name: str, clock: Clock, floor: float, first: Publication, bandit: bytes
    ) -> Self:
        def create(connection: Connection) -> None:
            row = {"name": name, "reward_window": clock.window, "period": clock.period, "floor": floor}
            insert = database.insert(experiments).values(row | first.as_row()).on_conflict_do_nothing()
            if (own := connection.scalar(insert.returning(experiments.c.id))) is None:
                raise Conflict(
                    f"There is already an experiment {name!r} in {database.name}. Open it, or choose "
                    "another name."
                )
            roles = [{"role": role} for role in ("origin", "settled")]
            connection.execute(bandits.insert().values(experiment=own, content=bandit), roles)

        database.transaction(create)
        return cls(database, name)

    def _all(
        self, query: Select[*tuple[Any, ...]] | CompoundSelect[*tuple[Any, ...]], **values: object
    ) -> Sequence[Row[*tuple[Any, ...]]]:
        return self.database.read(lambda connection: connection.execute(query, values).all())

    def _row(self, query: Select[*tuple[Any, ...]]) -> Row[*tuple[Any, ...]]:
        if not (found := self._all(query.where(self._itself))):
            raise NotFound(f"The experiment {self.name!r} is no longer in {self.database.name}.")
        return found[0]

    # Publications

    def publication(self) -> Publication:
        return Publication.of_row(self._row(select(experiments))._mapping)

    def bandit(self, role: Role) -> tuple[Publication, bytes]:
        """Of one moment."""

        def content(role: Role) -> ColumnElement[bytes]:
            query = select(bandits.c.content).where(bandits.c.experiment == self.id, bandits.c.role == role)
            return query.scalar_subquery()

        row = self._row(
            select(experiments, func.coalesce(content(role), content("settled")).label("content"))
        )
        return Publication.of_row(row._mapping), row.content

    def publish(
        self,
        last: Publication,
        new: Publication,
        contents: Mapping[Role, bytes],
        new_examples: Sequence[str] | None = None,
    ) -> bool:
        """Unless `last` has been superseded. A new revision wins over mere refreshes, whose rows remain."""

        def publish(connection: Connection) -> bool:
            guard = "version" if new.revision == last.revision else "revision"
            update = experiments.update().where(self._itself, experiments.c[guard] == getattr(last, guard))
            if not connection.execute(
                update.values(new.as_row() | {"version": experiments.c.version + 1})
            ).rowcount:
                return False
            stale = bandits.c.role.in_(["published", *contents])
            connection.execute(bandits.delete().where(bandits.c.experiment == self.id, stale))
            rows = [{"role": role, "content": content} for role, content in contents.items()]
            connection.execute(bandits.insert().values(experiment=self.id), rows)
            if new_examples is not None:
                connection.execute(examples.delete().where(examples.c.experiment == self.id))
                self._add_examples(connection, 0, new_examples)
            return True

        return self.database.transaction(publish)

    # The contexts that first brought each level

    def examples(self, start: int = 0) -> list[str]:
        return [row.context for row in self._all(self._examples_from(start))]

    def add_example(self, generation: int, start: int, choose: Callable[[list[str]], str | None]) -> None:
        """Add what `choose` returns. It gets those from `start` on, and no other can come meanwhile."""

        def add(connection: Connection) -> None:
            if (
                connection.scalar(select(experiments.c.generation).where(self._itself).with_for_update())
                != generation
            ):
                return
            later = list(connection.scalars(self._examples_from(start)))
            if (example := choose(later)) is not None:
                self._add_examples(connection, start + len(later), [example])

        self.database.transaction(add)

    def _examples_from(self, start: int) -> Select[str]:
        own = examples.c.experiment == self.id, examples.c.number >= start
        return select(examples.c.context).where(*own).order_by(examples.c.number)

    def _add_examples(self, connection: Connection, start: int, contexts: Sequence[str]) -> None:
        if rows := [{"number": number, "context": own} for number, own in enumerate(contexts, start)]:
            connection.execute(examples.insert().values(experiment=self.id), rows)

    # Decisions and rewards

    def add_decisions(self, new: Sequence[Assignment], version: int) -> list[Assignment] | None:
        """Each, or the one that its key has already. None if their publication is out of date."""
        # Keys that are always taken in one order cannot deadlock.
        rows = [own._asdict() | {"experiment": self.id} for own in sorted(new, key=lambda own: own.key or "")]

        def add(connection: Connection) -> set[UUID] | None:
            if connection.scalar(self._version) != version:
                return None
            return set(connection.scalars(self._add, rows) if rows else ())

        if (added := self.database.write(add)) is None:
            return None
        known = self.of_keys([own.key for own in new if own.key is not None and own.id not in added])
        return [known.get(own.key, own) for own in new]

    def of_keys(self, keys: Sequence[str]) -> dict[str | None, Assignment]:
        return {
            row.key: Assignment._make(row) for row in (self._all(self._by_keys, keys=keys) if keys else ())
        }

    def add_events[Result](
        self,
        ids: Collection[UUID],
        keys: Collection[str],
        judge: Callable[[list[Assignment], list[Event], int], tuple[list[Event], dict[UUID, int], Result]],
    ) -> Result:
        """Hold these decisions still while `judge` sees them, their events and the experiment's generation.

        It gives the events to add, the times at which they make decisions final, and what to return.
        """

        def add(connection: Connection) -> Result:
            is_named = or_(decisions.c.id.in_(ids), self._own & decisions.c.key.in_(keys))
            generation = select(experiments.c.generation).where(self._itself).scalar_subquery()
            # Locks that are always taken in one order cannot deadlock.
            query = _ASSIGNMENTS.add_columns(decisions.c.experiment, generation).where(is_named)
            rows = connection.execute(query.order_by(decisions.c.id).with_for_update(of=decisions)).all()
            found = [Assignment._make(row[:-2]) for row in rows if row.experiment == self.id]
            past = connection.execute(_EVENTS.where(rewards.c.decision.in_([each.id for each in found])))
            new, final, result = judge(found, list(map(Event._make, past)), rows[0][-1] if rows else 0)
            if new:
                connection.execute(rewards.insert(), [event._asdict() for event in new])
            if final:
                update = decisions.update().where(decisions.c.id == bindparam("decision"))
                connection.execute(update, [{"decision": own, "final_at": at} for own, at in final.items()])
            return result

        return self.database.transaction(add)

    # Batches

    def seal(self, now: int) -> int:
        """Seal every decision that is final by now, and return the number of the last batch."""
        due = select(decisions.c.id).where(
            self._own, decisions.c.batch == UNSEALED, decisions.c.final_at <= now
        )
        due = due.order_by(decisions.c.final_at).limit(BATCH_SIZE)

        def seal_one(connection: Connection) -> tuple[int, int]:
            last = connection.scalars(
                select(experiments.c.last_batch).where(self._itself).with_for_update()
            ).one()
            # One that is getting a reward is left for the next time.
            free = due.with_for_update(skip_locked=True).cte().prefix_with("MATERIALIZED")
            update = decisions.update().where(decisions.c.id.in_(select(free.c.id))).values(batch=last + 1)
            if n_sealed := len(connection.execute(update.returning(decisions.c.batch)).all()):
                connection.execute(experiments.update().where(self._itself).values(last_batch=last + 1))
            return last + bool(n_sealed), n_sealed

        while True:
            last, n_sealed = self.database.transaction(seal_one)
            if n_sealed < BATCH_SIZE:
                return last

    def last_batch(self) -> int:
        return self._row(select(experiments.c.last_batch)).last_batch

    def count_after(self, batch: int) -> int:
        """The decisions in later batches, or in none."""
        return sum(self._all(select(func.count()).where(own))[0][0] for own in self._batches(batch, None))

    def has_endless_decisions(self) -> bool:
        endless = self._own, decisions.c.batch == UNSEALED, decisions.c.final_at == NEVER
        return bool(self._all(select(decisions.c.id).where(*endless).limit(1)))

    def joined(self, after: int, through: int | None, only_rewarded: bool) -> Sequence[Row[*tuple[Any, ...]]]:
        """The `JOINED` columns of decisions and their rewards. Without `through`, unsealed ones too."""
        counts = (rewards.c.decision == decisions.c.id) & ~rewards.c.is_late
        # Making a UUID of each id would take longer than all the rest.
        as_hex = func.replace(decisions.c.id.cast(Text), "-", "")
        columns = [decisions.c.get(name, rewards.c.get(name)) for name in JOINED[1:]]
        query = select(as_hex, *columns).select_from(
            decisions.join(rewards, counts, isouter=not only_rewarded)
        )
        return self._all(union_all(*map(query.where, self._batches(after, through, only_rewarded))))

    def contexts(self) -> Sequence[Row[str | None, int]]:
        """Each distinct one and when it first came, in that order."""
        first = func.min(decisions.c.decided_at)
        return self._all(
            select(decisions.c.context, first).where(self._own).group_by(decisions.c.context).order_by(first)
        )

    def events(self) -> Sequence[Row[*tuple[Any, ...]]]:
        query = _EVENTS.add_columns(decisions.c.key).join(decisions, rewards.c.decision == decisions.c.id)
        return self._all(query.where(self._own).order_by(rewards.c.received_at))

    def _batches(
        self, after: int, through: int | None, only_rewarded: bool = False
    ) -> list[ColumnElement[bool]]:
        """Conditions that do not overlap, each of which is one range of an index."""
        later, unsealed = self._own & (decisions.c.batch > after), self._own & (decisions.c.batch == UNSEALED)
        if through is not None:
            return [later & (decisions.c.batch <= through)]
        return [later, unsealed & (decisions.c.final_at > 0) if only_rewarded else unsealed]
