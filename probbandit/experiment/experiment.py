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

    Make one with `create`, or `open` one that exists. Threads, processes and machines may share it. It needs
    the extra `serve`.

    Examples
    --------
    >>> import probbandit as pb
    >>> from tempfile import mkdtemp
    >>> bandit = pb.Bandit(pb.models.beta_bernoulli(), ["red", "blue"])
    >>> storage = f"sqlite:///{mkdtemp()}/tests.db"
    >>> experiment = pb.Experiment.create("button", bandit, window=None, storage=storage)
    >>> decision = experiment.decide(key="user-1")
    >>> experiment.reward(decision.id, 1)
    'counted'
    >>> experiment.refresh()
    True
    >>> int(experiment.bandit.summary()["n"].sum())
    1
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

        Parameters
        ----------
        name
            Up to 100 letters, digits, dots, hyphens and underscores.
        bandit
            The bandit to copy, which gives the experiment its model, arms and policy.
        window
            How long after its decision a reward counts, such as "7D". A decision that has had none by then
            counts as 0. None says that every decision's reward will be sent, zeros too.
        storage
            The URL of a SQLite file or of a PostgreSQL database.
        period
            The length of the periods in which the baseline may move, or None for no periods.
        floor
            The least share of the decisions that an arm in play gets.

        Examples
        --------
        >>> import probbandit as pb
        >>> from tempfile import mkdtemp
        >>> bandit = pb.Bandit(pb.models.beta_bernoulli(), ["red", "blue"])
        >>> storage = f"sqlite:///{mkdtemp()}/tests.db"
        >>> pb.Experiment.create("button", bandit, window="7D", storage=storage).window.days
        7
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
        """Open an experiment that exists, from any process. No code is run from the database.

        Parameters
        ----------
        name
            The name with which it was created.
        storage
            The URL of its SQLite file or PostgreSQL database.
        model
            The model, unless it is a ready-made one.
        policy
            The policy, if it is a custom one.
        carry_over
            If `model` is not the one that was stored, `rebuild` the experiment under it.

        Examples
        --------
        >>> import probbandit as pb
        >>> from tempfile import mkdtemp
        >>> bandit = pb.Bandit(pb.models.beta_bernoulli(), ["red", "blue"])
        >>> storage = f"sqlite:///{mkdtemp()}/tests.db"
        >>> experiment = pb.Experiment.create("button", bandit, window=None, storage=storage)
        >>> pb.Experiment.open("button", storage).bandit.arms
        ['red', 'blue']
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
        """The name by which it is opened."""
        return self._records.name

    @property
    def window(self) -> pd.Timedelta | None:
        """How long after its decision a reward counts, or None if every reward is sent."""
        return _as_timedelta(self._records.clock.window)

    @property
    def period(self) -> pd.Timedelta | None:
        """The length of the periods in which the baseline may move, or None if there are none."""
        return _as_timedelta(self._records.clock.period)

    @property
    def floor(self) -> float:
        """The least share of the decisions that an arm in play gets."""
        return float(self._records.floor)

    @property
    def bandit(self) -> Bandit:
        """A copy of the published bandit. Changing it does not change the experiment."""
        return bandit_of(self._shelf.published()[1])

    # Serving

    def decide(self, key: str | int | None = None, context: Any = None) -> StoredDecision:
        """Pick an arm, and store the decision before returning it.

        Parameters
        ----------
        key
            Whom it is for, such as a user's id. A key that has had a decision gets the same one again.
        context
            A dict of the model's inputs and features. Any other names are stored for the log.

        Returns
        -------
        StoredDecision
            The decision's `id`, its `arm` and its `propensity`.

        Examples
        --------
        >>> import probbandit as pb
        >>> from tempfile import mkdtemp
        >>> bandit = pb.Bandit(pb.models.beta_bernoulli(), ["red", "blue"])
        >>> storage = f"sqlite:///{mkdtemp()}/tests.db"
        >>> experiment = pb.Experiment.create("button", bandit, window=None, storage=storage)
        >>> experiment.decide(key="user-1") == experiment.decide(key="user-1")
        True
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

        Parameters
        ----------
        decision_id
            The `id` of the decision.
        reward
            A number, or a dict of the model's outcomes.
        key
            The key for which the decision was made, in place of its id.
        event_id
            Rewards with different ids add up, as purchases do. Without one, a decision has only one reward.

        Returns
        -------
        str
            "counted"; or "repeated" if it was stored already; or "late" if the window has closed, in which
            case it is kept and does not count.

        Examples
        --------
        >>> import probbandit as pb
        >>> from tempfile import mkdtemp
        >>> bandit = pb.Bandit(pb.models.beta_bernoulli(), ["red", "blue"])
        >>> storage = f"sqlite:///{mkdtemp()}/tests.db"
        >>> experiment = pb.Experiment.create("button", bandit, window=None, storage=storage)
        >>> decision = experiment.decide(key="user-1")
        >>> experiment.reward(decision.id, 1)
        'counted'
        >>> experiment.reward(key="user-1", reward=1)
        'repeated'
        """
        given = {"decision_id": decision_id, "key": key, "reward": reward, "event_id": event_id}
        return self.reward_many([given])[0]

    def reward_many(self, rewards: Iterable[Mapping[str, Any]]) -> list[Status]:
        """Store many rewards at once. Either all of them are stored or none is.

        Parameters
        ----------
        rewards
            Up to 1,000 dicts, each with the arguments of `reward`.

        Returns
        -------
        list of str
            Whether each was "counted", "repeated" or "late".

        Examples
        --------
        >>> import probbandit as pb
        >>> from tempfile import mkdtemp
        >>> bandit = pb.Bandit(pb.models.beta_bernoulli(), ["red", "blue"])
        >>> storage = f"sqlite:///{mkdtemp()}/tests.db"
        >>> experiment = pb.Experiment.create("button", bandit, window=None, storage=storage)
        >>> decisions = [experiment.decide(), experiment.decide()]
        >>> experiment.reward_many([{"decision_id": each.id, "reward": 1} for each in decisions])
        ['counted', 'counted']
        """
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
        """Teach the bandit what is new, and publish it to every process.

        Returns
        -------
        bool
            False if there was nothing left to publish, and otherwise True.

        Examples
        --------
        >>> import probbandit as pb
        >>> from tempfile import mkdtemp
        >>> bandit = pb.Bandit(pb.models.beta_bernoulli(), ["red", "blue"])
        >>> storage = f"sqlite:///{mkdtemp()}/tests.db"
        >>> experiment = pb.Experiment.create("button", bandit, window=None, storage=storage)
        >>> _ = experiment.reward(experiment.decide().id, 1)
        >>> experiment.refresh(), experiment.refresh()
        (True, False)
        """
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
        """Add an arm, as `Bandit.add_arm` does. Every process offers it from its next decision on.

        Parameters
        ----------
        label
            The arm's label.
        arm_features
            The arm's row of features, unless the bandit has it already.
        model
            The model for all the arms, with the new one last, if it has its own values for each arm.
        carry_over
            Go ahead even though the other arms' priors would change.

        Examples
        --------
        >>> import probbandit as pb
        >>> from tempfile import mkdtemp
        >>> bandit = pb.Bandit(pb.models.beta_bernoulli(), ["red", "blue"])
        >>> storage = f"sqlite:///{mkdtemp()}/tests.db"
        >>> experiment = pb.Experiment.create("button", bandit, window=None, storage=storage)
        >>> experiment.add_arm("green")
        >>> experiment.bandit.arms
        ['red', 'blue', 'green']
        """
        self._publisher.change(
            lambda bandit: bandit.add_arm(
                label, arm_features=arm_features, model=model, carry_over=carry_over
            )
        )
        self._decider.follow(wait=True)

    def retire_arm(self, label: Hashable) -> None:
        """Give an arm no more decisions. Keys that have it keep it, and its late rewards still count.

        Parameters
        ----------
        label
            The arm's label.

        Examples
        --------
        >>> import probbandit as pb
        >>> from tempfile import mkdtemp
        >>> bandit = pb.Bandit(pb.models.beta_bernoulli(), ["red", "blue"])
        >>> storage = f"sqlite:///{mkdtemp()}/tests.db"
        >>> experiment = pb.Experiment.create("button", bandit, window=None, storage=storage)
        >>> experiment.retire_arm("red")
        >>> experiment.decide().arm
        'blue'
        """
        self._publisher.change(lambda bandit: bandit.retire_arm(label))
        self._decider.follow(wait=True)

    def rebuild(self, bandit: Bandit | None = None) -> None:
        """Learn from all the stored rows again, and publish the result.

        Parameters
        ----------
        bandit
            A bandit to take the place of the first, which is how to change the model or the policy. It must
            have the same arms, and no rewards but any that the experiment started with.

        Examples
        --------
        >>> import probbandit as pb
        >>> from tempfile import mkdtemp
        >>> bandit = pb.Bandit(pb.models.beta_bernoulli(), ["red", "blue"])
        >>> storage = f"sqlite:///{mkdtemp()}/tests.db"
        >>> experiment = pb.Experiment.create("button", bandit, window=None, storage=storage)
        >>> experiment.rebuild(pb.Bandit(pb.models.beta_bernoulli(1, 9), ["red", "blue"]))
        >>> experiment.bandit.summary()["mean"].round(2).to_dict()
        {'red': 0.1, 'blue': 0.1}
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
        """Return the decisions that the model can learn from by now, in the order in which they were made.

        Parameters
        ----------
        pending
            Add the other decisions too, with their rewards so far, which may be missing.

        Returns
        -------
        pandas.DataFrame
            A row for each decision, with its `decision_id`, `key`, `decided_at`, `arm`, `propensity` and
            `reward`, any `period` and `elapsed`, and its context.

        Examples
        --------
        >>> import probbandit as pb
        >>> from tempfile import mkdtemp
        >>> bandit = pb.Bandit(pb.models.beta_bernoulli(), ["red", "blue"])
        >>> storage = f"sqlite:///{mkdtemp()}/tests.db"
        >>> experiment = pb.Experiment.create("button", bandit, window=None, storage=storage)
        >>> decision = experiment.decide()
        >>> len(experiment.log()), len(experiment.log(pending=True))
        (0, 1)
        """
        admission = self._shelf.admission(self._records.publication())
        table = Table.read(self._records, admission, UNSEALED, None, clock.now())
        rows = table.labelled(self._records.publication().arms)
        return rows if pending else rows[table.is_known].reset_index(drop=True)

    def rewards(self) -> pd.DataFrame:
        """Return each reward as it was sent, including those that came too late to count.

        Returns
        -------
        pandas.DataFrame
            A row for each reward, with its `decision_id`, `key`, `event_id` and `received_at`, whether it was
            `late`, and a column for each outcome.

        Examples
        --------
        >>> import probbandit as pb
        >>> from tempfile import mkdtemp
        >>> bandit = pb.Bandit(pb.models.beta_bernoulli(), ["red", "blue"])
        >>> storage = f"sqlite:///{mkdtemp()}/tests.db"
        >>> experiment = pb.Experiment.create("button", bandit, window=None, storage=storage)
        >>> _ = experiment.reward(experiment.decide().id, 1)
        >>> experiment.rewards()[["reward", "late"]]
           reward   late
        0     1.0  False
        """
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
        """Give up its connections now, rather than when it is no longer used.

        Examples
        --------
        >>> import probbandit as pb
        >>> from tempfile import mkdtemp
        >>> bandit = pb.Bandit(pb.models.beta_bernoulli(), ["red", "blue"])
        >>> storage = f"sqlite:///{mkdtemp()}/tests.db"
        >>> experiment = pb.Experiment.create("button", bandit, window=None, storage=storage)
        >>> experiment.close()
        """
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
