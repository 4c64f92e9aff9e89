"""The public class."""

import itertools
import json
import re
from collections.abc import Hashable, Iterable, Mapping
from typing import Any, Self

import pandas as pd

from probbandit.bandit import Bandit, bandit_of, state_of
from probbandit.bandit.storage import encode
from probbandit.checks import as_float, require_extra
from probbandit.defaults import STORAGE
from probbandit.experiment import clock
from probbandit.experiment.admission import Admission
from probbandit.experiment.answers import ModelNeeded, StoredDecision
from probbandit.experiment.clock import Clock, Duration
from probbandit.policies import Policy
from probbandit.structure import Model
lazy from probbandit.experiment.database import Database
lazy from probbandit.experiment.decider import Decider
lazy from probbandit.experiment.publisher import Publisher, first_publication
lazy from probbandit.experiment.records import Event, Records
lazy from probbandit.experiment.rewarding import MAX_REWARDS, Claim, OutOfDate, Status, add_rewards, parsed
lazy from probbandit.experiment.schema import NO_EVENT, UNSEALED
lazy from probbandit.experiment.shelf import Shelf
lazy from probbandit.experiment.table import Table

NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,99}")


class Experiment:
    """A bandit whose decisions and rewards are kept in a database.

    Make one with `create`, or `open` one that exists. Threads, processes and machines may share it.
    """

    def __init__(self, shelf: Shelf) -> None:
        self._shelf, self._records = shelf, shelf.records
        self._publisher, self._decider = Publisher(shelf), Decider(shelf)
        self._decider.follow(wait=True)

    @classmethod
    def create(
        cls,
        name: str,
        bandit: Bandit,
        *,
        window: Duration | None,
        storage: str = STORAGE,
        period: Duration | None = "1D",
        floor: float = 0.01,
    ) -> Self:
        """Start an experiment from a copy of a bandit, with any rewards that it has.

        Args:
            name: Up to 100 letters, digits, dots, hyphens and underscores.
            window: How long after its decision a reward counts, such as "7D". A decision that has had none by
                then counts as 0. None says that every decision's reward will be sent, zeros too.
            storage: The URL of a SQLite file or of a PostgreSQL database.
            period: The length of the periods in which the baseline may move, or None for no periods.
            floor: The least share of the decisions that an arm in play gets.
        """
        if not isinstance(bandit, Bandit):
            raise TypeError(f"bandit must be a pb.Bandit(model, arms), not {bandit!r:.100}.")
        if not 0 <= as_float(floor) <= 1:
            raise ValueError(f"floor must be a share from 0 to 1, not {floor!r}.")
        require_extra("serve", "sqlalchemy")
        name, own, origin = _checked_name(name), Clock.of(window, period), state_of(bandit, None)
        Admission.of(origin, own)
        first = first_publication(origin, float(floor))
        database = Database(storage, may_create=True)
        shelf = Shelf(Records.create(database, name, own, float(floor), first, encode(origin)))
        shelf.use_code_of(origin)
        return cls(shelf)

    @classmethod
    def open(
        cls,
        name: str,
        storage: str = STORAGE,
        model: Model | None = None,
        *,
        policy: Policy | None = None,
        carry_over: bool = False,
    ) -> Self:
        """No code is run from the database.

        Args:
            model: The model, unless it is a ready-made one.
            policy: The policy, if it is a custom one.
            carry_over: If `model` is not the one that was stored, `rebuild` the experiment under it.
        """
        require_extra("serve", "sqlalchemy")
        database = Database(storage, may_create=False)
        shelf = Shelf(Records(database, _checked_name(name)), model, policy)
        try:
            return cls(shelf)
        except ModelNeeded:
            if not carry_over:
                raise
        Publisher(shelf).rebuild(shelf.load("origin", carry_over=True)[1])
        return cls(shelf)

    @property
    def name(self) -> str:
        return self._records.name

    @property
    def window(self) -> pd.Timedelta | None:
        return _as_timedelta(self._records.clock.window)

    @property
    def period(self) -> pd.Timedelta | None:
        return _as_timedelta(self._records.clock.period)

    @property
    def floor(self) -> float:
        return float(self._records.floor)

    @property
    def bandit(self) -> Bandit:
        """A copy of the published one. Changing it does not change the experiment."""
        return bandit_of(self._shelf.published()[1])

    # Serving

    def decide(self, key: str | int | None = None, context: Any = None) -> StoredDecision:
        """Pick an arm, and store the decision before returning it.

        Args:
            key: Whom it is for, such as a user's id. A key that has had a decision gets the same one again.
            context: A dict of the model's inputs and features. Any other names are stored for the log.
        """
        if isinstance(answer := self._decider.decide([(key, context)], None)[0], Exception):
            raise answer
        return answer

    def reward(
        self,
        decision_id: str | None = None,
        reward: Any = None,
        *,
        key: str | int | None = None,
        event_id: str | int | None = None,
    ) -> Status:
        """Store a reward for a decision, which is named by its id or by its key.

        The result is "counted"; or "repeated" if it was stored already; or "late" if the window has closed,
        in which case it is kept and does not count.

        Args:
            reward: A number, or a dict of the model's outcomes.
            event_id: Rewards with different ids add up, as purchases do. Without one, there is only one.
        """
        given = {"decision_id": decision_id, "key": key, "reward": reward, "event_id": event_id}
        return self.reward_many([given])[0]

    def reward_many(self, rewards: Iterable[Mapping[str, Any]]) -> list[Status]:
        """As `reward`, for up to 1,000 dicts of its arguments. It is all or nothing."""
        claims = list(map(Claim.of, itertools.islice(rewards, MAX_REWARDS + 1)))
        if len(claims) > MAX_REWARDS:
            raise ValueError(f"Send at most {MAX_REWARDS:,} rewards at once.")
        publication = self._decider.publication
        n_arms = 0
        while True:
            try:
                return add_rewards(
                    self._records, self._shelf.admission(publication, n_arms), publication.generation, claims
                )
            except OutOfDate:
                n_arms = len((publication := self._decider.follow()).arms)

    def refresh(self) -> bool:
        """Teach the bandit what is new, and publish it. It is False if there was nothing left to publish."""
        has_published = self._publisher.refresh()
        self._decider.follow(wait=True)
        return has_published

    # Changing it

    def add_arm(
        self,
        label: Hashable,
        *,
        arm_features: Any = None,
        model: Model | None = None,
        carry_over: bool = False,
    ) -> None:
        """As `Bandit.add_arm`. Every process offers the arm from its next decision on."""
        self._publisher.change(
            lambda bandit: bandit.add_arm(
                label, arm_features=arm_features, model=model, carry_over=carry_over
            )
        )
        self._decider.follow(wait=True)

    def retire_arm(self, label: Hashable) -> None:
        """Give the arm no more decisions. Keys that have it keep it, and its late rewards still count."""
        self._publisher.change(lambda bandit: bandit.retire_arm(label))
        self._decider.follow(wait=True)

    def rebuild(self, bandit: Bandit | None = None) -> None:
        """Learn from all the stored rows again, and publish the result.

        Args:
            bandit: One with the same arms to take the place of the first, as for another model or policy.
        """
        if not isinstance(bandit, Bandit | None):
            raise TypeError("To use another model, pass pb.Bandit(model, experiment.bandit.arms).")
        n_earlier = self._shelf.admission(self._records.publication()).origin.n_rewards
        if bandit is not None and bandit._state.n_rewards != n_earlier:
            raise ValueError(
                f"The bandit has {bandit._state.n_rewards:,} rewards, and the experiment started with "
                f"{n_earlier:,}. It will learn from every stored row, so it must have only those."
            )
        self._publisher.rebuild(None if bandit is None else state_of(bandit, None))
        self._decider.follow(wait=True)

    # Looking

    def log(self, *, pending: bool = False) -> pd.DataFrame:
        """A row for each decision that the model can learn from by now, in the order in which they were made.

        Args:
            pending: Add the other decisions too, with their rewards so far, which may be missing.
        """
        admission = self._shelf.admission(self._records.publication())
        table = Table.read(self._records, admission, UNSEALED, None, clock.now())
        rows = table.labelled(self._records.publication().arms)
        return rows if pending else rows[table.is_known].reset_index(drop=True)

    def rewards(self) -> pd.DataFrame:
        """A row for each reward as it was sent, with those that came too late to count."""
        stored = pd.DataFrame(self._records.events(), columns=[*Event._fields, "key"])
        outcomes = self._shelf.admission(self._records.publication()).origin.settings.encoding.outcomes
        values = pd.DataFrame([parsed(json.loads(own), outcomes[0]) for own in stored["value"]], dtype=float)
        facts = {
            "decision_id": [own.hex for own in stored["decision"]],
            "key": stored["key"],
            "event_id": stored["event"].where(stored["event"] != NO_EVENT),
            "received_at": pd.to_datetime(stored["received_at"], unit="us", utc=True),
            "late": stored["is_late"].astype(bool),
        }
        return pd.DataFrame(facts).join(values.reindex(columns=list(dict.fromkeys([*outcomes, *values]))))

    def close(self) -> None:
        """Give up its connections now, rather than when it is no longer used."""
        self._records.database.close()

    def __repr__(self) -> str:
        return f"<Experiment {self.name!r} in {self._records.database.name}>"


def _checked_name(name: str) -> str:
    if not (isinstance(name, str) and NAME.fullmatch(name)):
        raise ValueError(
            "An experiment's name must be 1 to 100 letters, digits, dots, hyphens and underscores, and start "
            "with a letter or a digit."
        )
    return name


def _as_timedelta(microseconds: int | None) -> pd.Timedelta | None:
    return None if microseconds is None else pd.Timedelta(microseconds=microseconds)
