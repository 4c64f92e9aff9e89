"""A live bandit."""

import copy
import os
import threading
import warnings
import weakref
from collections.abc import Callable, Hashable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Any, NamedTuple, NoReturn, Self, cast

import cloudpickle
import numpy as np
from numpy.typing import NDArray
lazy import pandas as pd
lazy import xarray
lazy from matplotlib.axes import Axes

from probbandit import display, posterior
from probbandit.arrays import NumpyArray
from probbandit.bandit import contexts, growth, propensities, report, selection, storage
from probbandit.bandit.conflict import PriorConflictWarning
from probbandit.bandit.drift import DriftWarning
from probbandit.bandit.fingerprints import STRETCH, packed
from probbandit.bandit.state import Settings, State, Streams, agreed
from probbandit.checks import MAX_DRAWN_VALUES, ModelError, open_probability, positive_numbers, whole_number
from probbandit.engines import Posterior
from probbandit.logs import Arms, Features, Rows, as_log
from probbandit.logs.stretches import FEWEST_REWARDS
from probbandit.policies import Policy, Thompson
from probbandit.saving import KnownFiles, require_savable, write_whole
from probbandit.structure import Model, encoding_for
lazy from probbandit import plots
lazy from probbandit.bandit.export import export
lazy from probbandit.report import Results, page, recommend

MAX_DECIDED_VALUES = 10_000_000_000
_LIVING: weakref.WeakSet[Bandit] = weakref.WeakSet()


class Decision(NamedTuple):
    """An arm that `Bandit.decide` picked, with the probability of picking it.

    Parameters
    ----------
    arm
        The label of the arm to pull.
    propensity
        The probability with which the arm was picked. Log it with the reward, so that `evaluate` can later
        judge other bandits on this traffic.

    Examples
    --------
    >>> import probbandit as pb
    >>> arm, propensity = pb.Bandit(pb.models.beta_bernoulli(), ["red", "blue"]).decide()
    >>> round(propensity, 2)
    0.5
    """

    arm: Any
    propensity: float


class Bandit:
    """Chooses arms and learns from their rewards.

    A bandit holds a posterior of each arm's worth, which is its expected reward unless the model says
    otherwise. It is safe to share between threads. Bad input raises an error and changes nothing.

    Parameters
    ----------
    model
        One of `probbandit.models`, a NumPyro function `model(n_arms, arm, ..., reward=None)`, or a fitted
        `Prior`. It may be None if the policy needs no posterior.
    arms
        The arms' labels, or a count K for the labels 0 to K - 1.
    arm_features
        A frame, indexed by label, with a column for each input that has a value for each arm.
    features
        For a model that takes a context, the features' names in order, or their number. By default they are
        a fitted prior's, or else those of the first context.
    policy
        One of `probbandit.policies`, or your own. The default is Thompson sampling.
    engine
        How the posterior is found: "exact", "collapsed", "gaussian" or "mcmc". "auto" takes the fastest
        that serves the model.
    minimize
        Treat rewards as costs, so that the best arm is the one of least worth.
    half_life
        Forget old rewards: a reward counts half as much once this many more have come, to any arms.
    binarize
        A range `(low, high)`. Each reward is clipped to it and rounded at random to 0 or 1, so that a model
        of binary rewards can take any bounded reward.
    seed
        Makes the decisions repeatable.

    Examples
    --------
    >>> import probbandit as pb
    >>> bandit = pb.Bandit(pb.models.beta_bernoulli(), ["red", "blue"], seed=0)
    >>> bandit.update("red", 1)
    >>> bandit.summary()["mean"].round(2).to_dict()
    {'red': 0.67, 'blue': 0.5}
    """

    def __init__(
        self,
        model: Model | None,
        arms: int | Iterable[Hashable],
        *,
        arm_features: Any = None,
        features: int | Iterable[str] | None = None,
        policy: Policy | None = None,
        engine: str = "auto",
        minimize: bool = False,
        half_life: float | None = None,
        binarize: tuple[float, float] | None = None,
        seed: int | None = None,
    ) -> None:
        labels = Arms(arms)
        streams = Streams.seeded(seed)
        given = None if features is None else Features.of(features)
        require_savable(labels.labels)
        policy, model_seed = Thompson() if policy is None else policy, int(streams.sampler.integers(2**63))
        encoding = encoding_for(model, len(labels), agreed(given, model), arm_features)
        settings = Settings(model, policy, model_seed, engine, minimize, half_life, binarize, encoding)
        self._start(State.create(settings, labels, streams), KnownFiles())
        if given is not None and self.features is None:
            raise ValueError("features were given, but the bandit has no model that takes a context.")

    def _start(self, state: State, files: KnownFiles) -> Self:
        self._state, self._files, self._lock = state, files, threading.RLock()
        self._warned, self._next_look = set[type[Warning]](), 0
        _LIVING.add(self)
        return self

    @property
    def arms(self) -> list[Any]:
        """The labels of all the arms in order, including those that are retired."""
        return list(self._state.arms.labels)

    @property
    def retired(self) -> list[Any]:
        """The labels of the arms that `retire_arm` has taken out of play."""
        state = self._state
        return state.arms.take(state.retired)

    @property
    def features(self) -> list[str] | int | None:
        """The names of the context's features in order, or their number; None if the model takes none."""
        features = self._state.settings.encoding.features
        return None if features is None else features.public

    @property
    def model(self) -> Model | None:
        """The model or fitted prior, or None if the bandit was made without one."""
        return self._state.settings.model

    @property
    def policy(self) -> Policy:
        """The policy that chooses the arms."""
        return self._state.settings.policy

    @property
    def engine(self) -> str | None:
        """The name of the engine that holds the posterior, or None without a model."""
        return self._state.engine.name

    @property
    def minimize(self) -> bool:
        """Whether rewards are costs, so that the best arm is the one of least worth."""
        return self._state.settings.minimize

    @property
    def half_life(self) -> float | None:
        """The number of later rewards that halves a reward's weight, or None if nothing is forgotten."""
        return self._state.settings.half_life

    # Deciding

    def choose(self, *, context: Any = None, exclude: Iterable[Hashable] | None = None) -> Any:
        """Return the label of the arm to pull next.

        Parameters
        ----------
        context
            The request's features or inputs, as a dict or one row, for a model that takes any.
        exclude
            The labels of arms to leave out of this request.

        Examples
        --------
        >>> import probbandit as pb
        >>> bandit = pb.Bandit(pb.models.beta_bernoulli(), ["red", "blue"], seed=0)
        >>> _ = bandit.update_many({"arm": ["red", "blue"], "trials": [100, 100], "successes": [10, 40]})
        >>> bandit.choose()
        'blue'
        >>> bandit.choose(exclude=["blue"])
        'red'
        """
        with self._lock:
            state = self._state
            shortcut = state.shortcut
            if shortcut and exclude is None and context is None and (arm := shortcut(state)) is not None:
                return state.arms.labels[arm]
            state, row = contexts.for_decision(state, context, False)
            available = state.active if exclude is None else state.available(exclude)
            arm = selection.choose_one(state, available, row)
            self._state = state
            return state.arms.labels[arm]

    def choose_many(
        self, n: int | None = None, *, context: Any = None, exclude: Iterable[Hashable] | None = None
    ) -> list[Any]:
        """Return the labels for many decisions, each of which has its own draw.

        Parameters
        ----------
        n
            The number of decisions. With a batch of contexts it may be left out.
        context
            For a model that takes features or inputs, one context for all `n` decisions, or a batch of them
            with a row for each decision.
        exclude
            The labels of arms to leave out of this request.

        Examples
        --------
        >>> import probbandit as pb
        >>> bandit = pb.Bandit(pb.models.beta_bernoulli(), ["red", "blue"], seed=0)
        >>> _ = bandit.update_many({"arm": ["red", "blue"], "trials": [100, 100], "successes": [10, 40]})
        >>> bandit.choose_many(3)
        ['blue', 'blue', 'blue']
        """
        with self._deciding(context, is_batch=True) as (state, rows):
            n = _n_decisions(n, rows, len(state.arms))
            return state.arms.take(selection.choose_many(state, state.available(exclude), rows, n))

    def rank(self, k: int, *, context: Any = None, exclude: Iterable[Hashable] | None = None) -> list[Any]:
        """Return a slate of distinct labels, best first by the scores of one decision.

        Parameters
        ----------
        k
            The length of the slate, which is at most the number of arms on offer.
        context
            The request's features or inputs, as a dict or one row, for a model that takes any.
        exclude
            The labels of arms to leave out of this request.

        Examples
        --------
        >>> import probbandit as pb
        >>> bandit = pb.Bandit(pb.models.beta_bernoulli(), ["red", "blue"], seed=0)
        >>> _ = bandit.update_many({"arm": ["red", "blue"], "trials": [100, 100], "successes": [10, 40]})
        >>> bandit.rank(2)
        ['blue', 'red']
        """
        with self._deciding(context) as (state, row):
            available = state.available(exclude)
            n_arms = len(state.arms) if available is None else int(available.sum())
            if (k := whole_number("k", k, least=0)) > n_arms:
                raise ValueError(f"k is {k:,}, but there are only {n_arms:,} arms to rank.")
            return state.arms.take(selection.rank(state, available, row, k))

    def weights(
        self,
        *,
        floor: float = 0.0,
        context: Any = None,
        exclude: Iterable[Hashable] | None = None,
        batch_size: int = 1,
    ) -> pd.Series:
        """Return traffic shares: each arm's chance of being chosen next.

        Parameters
        ----------
        floor
            The least share of traffic for each arm on offer. Smaller weights are lifted to it, and the
            others are scaled down in proportion.
        context
            The request's features or inputs, as a dict or one row, for a model that takes any.
        exclude
            The labels of arms to leave out of this request.
        batch_size
            About how many decisions will be made by these shares before the next update.
            With `RandomizedIndex` and `Horizon`, each decision affects the next, so the shares of a batch
            differ from those of one decision. It makes no difference to Thompson sampling.

        Returns
        -------
        pandas.Series
            The shares, which add up to 1, indexed by label.

        Examples
        --------
        >>> import probbandit as pb
        >>> bandit = pb.Bandit(pb.models.beta_bernoulli(), ["red", "blue"], seed=0)
        >>> _ = bandit.update_many({"arm": ["red", "blue"], "trials": [100, 100], "successes": [10, 40]})
        >>> bandit.weights(floor=0.05).round(2).to_dict()
        {'red': 0.05, 'blue': 0.95}
        """
        batch_size = whole_number("batch_size", batch_size)
        with self._deciding(context) as (state, row):
            shares = propensities.weights_of_batch(state, state.available(exclude), row, floor, batch_size)
        return pd.Series(np.array(shares, float), state.arms.as_index(), name="weight")

    def decide(
        self, *, floor: float = 0.0, context: Any = None, exclude: Iterable[Hashable] | None = None
    ) -> Decision:
        """Pick an arm at random by its `weights`, and return it with that weight, to be logged.

        Parameters
        ----------
        floor
            The least share of traffic for each arm on offer. Smaller weights are lifted to it, and the
            others are scaled down in proportion.
        context
            The request's features or inputs, as a dict or one row, for a model that takes any.
        exclude
            The labels of arms to leave out of this request.

        Returns
        -------
        Decision
            The `arm`, and the `propensity`, which is exactly the chance with which it was picked.

        Examples
        --------
        >>> import probbandit as pb
        >>> bandit = pb.Bandit(pb.models.beta_bernoulli(), ["red", "blue"], seed=0)
        >>> _ = bandit.update_many({"arm": ["red", "blue"], "trials": [100, 100], "successes": [10, 40]})
        >>> decision = bandit.decide(floor=0.01)
        >>> decision.arm, round(decision.propensity, 2)
        ('blue', 0.99)
        """
        with self._lock:  # As `_deciding`, which would double the cost of a decision whose weights are known.
            state, row = contexts.for_decision(self._state, context, False)
            arm, propensity = propensities.decide(state, state.available(exclude), row, floor)
            self._state = state
        return Decision(state.arms.labels[arm], propensity)

    def decide_many(
        self,
        n: int | None = None,
        *,
        context: Any = None,
        floor: float = 0.0,
        exclude: Iterable[Hashable] | None = None,
    ) -> pd.DataFrame:
        """Make many decisions, as that many calls of `decide` would.

        Parameters
        ----------
        n
            The number of decisions. With a batch of contexts it may be left out.
        context
            For a model that takes features or inputs, one context for all `n` decisions, or a batch of them
            with a row for each decision.
        floor
            The least share of traffic for each arm on offer. Smaller weights are lifted to it, and the
            others are scaled down in proportion.
        exclude
            The labels of arms to leave out of this request.

        Returns
        -------
        pandas.DataFrame
            The `arm` and `propensity` of each decision. A pandas frame of contexts lends it its index.

        Examples
        --------
        >>> import probbandit as pb
        >>> bandit = pb.Bandit(pb.models.beta_bernoulli(), ["red", "blue"], seed=0)
        >>> _ = bandit.update_many({"arm": ["red", "blue"], "trials": [100, 100], "successes": [10, 40]})
        >>> bandit.decide_many(2, floor=0.01).round(2)
            arm  propensity
        0  blue        0.99
        1  blue        0.99
        """
        with self._deciding(context, is_batch=True) as (state, rows):
            n = _n_decisions(n, rows, len(state.arms))
            arms, chances = propensities.decide_many(state, state.available(exclude), rows, floor, n)
        index = context.index if isinstance(context, pd.DataFrame) and len(context) == n else None
        return pd.DataFrame({"arm": state.arms.as_index().array.take(arms), "propensity": chances}, index)

    @contextmanager
    def _deciding(self, context: Any, is_batch: bool = False) -> Iterator[tuple[State, NumpyArray | None]]:
        """A state with any new levels, which is kept unless the decision fails; and the context's rows."""
        with self._lock:
            state, rows = contexts.for_decision(self._state, context, is_batch)
            yield state, rows
            self._state = state

    # Learning

    def update(self, arm: Hashable, reward: Any, *, context: Any = None) -> None:
        """Learn from one reward, which may come long after its decision.

        Parameters
        ----------
        arm
            The label of the arm that was pulled.
        reward
            What came of it: a number, or a dict of the decision's outcomes if the model has several.
        context
            The features or inputs with which the decision was made, for a model that takes any.

        Examples
        --------
        >>> import probbandit as pb
        >>> bandit = pb.Bandit(pb.models.beta_bernoulli(), ["red", "blue"], seed=0)
        >>> bandit.update("red", 1)
        >>> bandit.summary()["n"].to_dict()
        {'red': 1, 'blue': 0}
        """
        with self._lock:
            state, row = self._state, None
            if context is not None or not state.is_plain:
                state, row, reward = contexts.for_reward(state, context, reward)
            index = state.arms.index(arm)
            given = reward = state.rewards.number(reward, arm)
            if not state.is_plain:
                reward = state.rounded(reward)
                if state.settings.encoding.window:
                    one = Rows(np.array([index]), np.array([reward]), None, row)
                    state.require_closed(one, lambda _: f"this decision of arm {arm!r}")
                if state.restatable:
                    self._state = state.with_reward(
                        Rows(np.array([index]), np.array([reward]), None, row), given
                    )
                    return self._watch_rewards()
            engine, recent = state.engine, state.fingerprints.recent
            prepared = engine.prepare_one(index, reward, row, arm)
            self._state = state
            n_rewards, n_pending, n_recent = state.n_rewards + 1, state.n_pending, len(recent)
            waiting, interrupt = n_pending and state.pending_cells[index], None
            # Doing this twice is the same as doing it once, so an interrupt waits until it is done.
            while True:
                try:
                    engine.commit(prepared)
                    state.n_rewards = n_rewards
                    if len(recent) == n_recent:
                        recent += packed(index, given)
                    if waiting:
                        state.pending_cells[index] = left = waiting - 1.0 if waiting > 1.0 else 0.0
                        state.n_pending = n_pending + left - waiting
                    break
                except BaseException as error:
                    if interrupt is not None:
                        raise
                    interrupt = error
            if interrupt is not None:
                raise interrupt
            if not state.usual_low <= given <= state.usual_high:
                low, high = min(state.usual_low, given), max(state.usual_high, given)
                state.usual_low, state.usual_high = low - (high - low) / 2, high + (high - low) / 2
            elif n_rewards < state.next_check:
                return None
            return self._watch_rewards()

    def update_many(
        self, log: Any, *, context: Any = None, batch_id: Hashable | None = None, replace: bool = False
    ) -> bool:
        """Learn from a batch of rewards. Either all of them are counted or none is.

        Parameters
        ----------
        log
            A `Log` of one experiment, or anything that `read_log` reads with its default column names.
        context
            As for `read_log`. By default it is the columns that are named as the bandit's features. Inputs
            and outcomes are the columns of their names.
        batch_id
            A name for the batch, which makes the call safe to repeat. If the same rows come again under it,
            in any order, they are not counted. Other rows under it are an error.
        replace
            Let this batch supersede the last one of its id, which must have been sent in the same way. It
            may itself be superseded.

        Returns
        -------
        bool
            False if this batch had been counted already, and otherwise True.

        Examples
        --------
        >>> import probbandit as pb
        >>> bandit = pb.Bandit(pb.models.beta_bernoulli(), ["red", "blue"], seed=0)
        >>> monday = {"arm": ["red", "blue"], "trials": [100, 100], "successes": [10, 40]}
        >>> bandit.update_many(monday, batch_id="monday")
        True
        >>> bandit.update_many(monday, batch_id="monday")
        False
        """
        batch_id = batch_id.item() if isinstance(batch_id, np.number | np.str_) else batch_id
        require_savable([batch_id])
        if replace and batch_id is None:
            raise ValueError("replace=True restates the batch of some id, so it needs a batch_id.")
        if self._state.batches.get(batch_id, True) is None and not replace:
            return False  # The id is from a file that kept no digests.
        if context is not None:
            contexts.require_context(self._state)
        log = as_log(log, context, self._state.wanted())
        with self._lock:
            if (state := self._state.with_log(log, batch_id, replace)) is not None:
                self._state, self._next_look = state, 0
                self._watch_rewards()
        return state is not None

    def refresh(self) -> None:
        """Do now any refit that is due, so that the next decision need not wait for it.

        The exact engine is always up to date, so there it has nothing to do.

        Examples
        --------
        >>> import probbandit as pb
        >>> bandit = pb.Bandit(pb.models.beta_bernoulli(), ["red", "blue"], seed=0)
        >>> bandit.update("red", 1)
        >>> bandit.refresh()
        """
        with self._lock:
            if self._state.needs_posterior:
                self._state.engine.refresh()
                self._state.splits.clear()

    @contextmanager
    def _staying_ready(self) -> Iterator[None]:
        """For a change that drops the engine's fit, so that no decision has to make it again."""
        with self._lock:
            had_fit = self._state.engine.has_fit
            yield
            if had_fit:
                with suppress(ModelError):  # The change is made, and the next decision will say what failed.
                    self.refresh()

    def _watch_rewards(self) -> None:
        state = self._state
        state.next_check = state.n_rewards + min(state.n_rewards, max(STRETCH, len(state.arms)))
        if state.n_rewards >= FEWEST_REWARDS:  # Fewer would not fill one stretch of time.
            state.fingerprints, state.timeline = state.gathered()
        # In a large regression the comparison takes milliseconds, so it waits for some rewards.
        is_worth_it = 200 * state.n_rewards >= len(state.arms) * (state.analysis.n_features or 0) ** 2
        checks: list[tuple[type[Warning], Callable[[State], str | None]]]
        checks = [(PriorConflictWarning, report.prior_conflict)] * is_worth_it
        if state.n_rewards >= self._next_look:  # Single rewards change little until they are many.
            self._next_look = state.n_rewards + state.n_rewards // 16
            checks.append((DriftWarning, report.drift))
        for category, find in checks:
            if category not in self._warned and (finding := find(state)):
                self._warned.add(category)
                warnings.warn(finding, category, stacklevel=3)

    # Changing the arms

    def add_arm(
        self,
        label: Hashable,
        *,
        arm_features: Any = None,
        model: Model | None = None,
        carry_over: bool = False,
    ) -> None:
        """Add one arm, or bring back a retired one with its rewards.

        A new arm starts from the prior, or from what its hierarchy has learnt.

        Parameters
        ----------
        label
            The arm's label.
        arm_features
            The new arms' rows of features, unless the bandit has them already.
        model
            The model for all the arms, with the new ones last. It is needed if the model has its own values
            for each arm. It gets any values that were fitted to the present one.
        carry_over
            Go ahead even though the other arms' priors would change, which is otherwise an error.

        Examples
        --------
        >>> import probbandit as pb
        >>> bandit = pb.Bandit(pb.models.beta_bernoulli(), ["red", "blue"], seed=0)
        >>> bandit.add_arm("green")
        >>> bandit.arms
        ['red', 'blue', 'green']
        """
        self.add_arms([label], arm_features=arm_features, model=model, carry_over=carry_over)

    def add_arms(
        self,
        labels: Iterable[Hashable],
        *,
        arm_features: Any = None,
        model: Model | None = None,
        carry_over: bool = False,
    ) -> None:
        """Add several arms at once, or bring back retired ones, as `add_arm` does for one.

        Parameters
        ----------
        labels
            The arms' labels, in order.
        arm_features
            The new arms' rows of features, unless the bandit has them already.
        model
            The model for all the arms, with the new ones last. It is needed if the model has its own values
            for each arm. It gets any values that were fitted to the present one.
        carry_over
            Go ahead even though the other arms' priors would change, which is otherwise an error.

        Examples
        --------
        >>> import probbandit as pb
        >>> bandit = pb.Bandit(pb.models.beta_bernoulli(), ["red", "blue"], seed=0)
        >>> bandit.add_arms(["green", "gold"])
        >>> bandit.arms
        ['red', 'blue', 'green', 'gold']
        """
        if isinstance(labels, str | bytes | set | frozenset) or not isinstance(labels, Iterable):
            raise TypeError(f"labels must be an ordered list, not {labels!r}. For one arm, use add_arm.")
        require_savable(labels := list(labels))
        with self._staying_ready():
            self._state = growth.with_arms(self._state, labels, arm_features, model, carry_over)

    def retire_arm(self, label: Hashable) -> None:
        """Stop choosing an arm. It stays in the summary, and its late rewards still count.

        Parameters
        ----------
        label
            The arm's label. At least one other arm must stay in play.

        Examples
        --------
        >>> import probbandit as pb
        >>> bandit = pb.Bandit(pb.models.beta_bernoulli(), ["red", "blue"], seed=0)
        >>> bandit.retire_arm("red")
        >>> bandit.retired, bandit.choose()
        (['red'], 'blue')
        """
        with self._lock:
            state = self._state
            retired = state.retired | (np.arange(len(state.arms)) == state.arms.index(label))
            if retired.all():
                raise ValueError(f"{label!r} is the last arm in play. Add another before you retire it.")
            self._state = replace(state, retired=retired)

    # Looking, which never changes a decision

    def draws(self, n: int, *, context: Any = None) -> NDArray[np.float64]:
        """Draw each arm's worth from the posterior.

        Parameters
        ----------
        n
            The number of draws.
        context
            The features or inputs at which to judge the arms, for a model that takes any.

        Returns
        -------
        numpy.ndarray
            An array with a row for each draw and a column for each arm, in the order of `arms`.

        Examples
        --------
        >>> import probbandit as pb
        >>> bandit = pb.Bandit(pb.models.beta_bernoulli(), ["red", "blue"], seed=0)
        >>> _ = bandit.update_many({"arm": ["red", "blue"], "trials": [100, 100], "successes": [10, 40]})
        >>> bandit.draws(1000).mean(axis=0).round(1)
        array([0.1, 0.4])
        """
        with self._lock:
            n = whole_number("n", n, least=0, most=MAX_DRAWN_VALUES // len(self._state.arms))
            state, current = self._inspect("draws", context, n)
            generator = np.random.default_rng(state.streams.draws.integers(2**63))
        return np.asarray(posterior.draws(current, len(state.arms), n, generator))

    def summary(
        self,
        *,
        context: Any = None,
        control: Hashable | None = None,
        interval: float = 0.9,
        exclude: Iterable[Hashable] | None = None,
    ) -> pd.DataFrame:
        """Tabulate what the bandit believes about each arm.

        Parameters
        ----------
        context
            The features or inputs at which to judge the arms, for a model that takes any.
        control
            The label of an arm with which to compare the others.
        interval
            The posterior probability between each lower and upper bound.
        exclude
            The labels of arms that are not to compete for being the best.

        Returns
        -------
        pandas.DataFrame
            A row for each arm. It has the number of rewards, `n`; the posterior `mean`, `sd`, `lower` and
            `upper` bounds of the arm's worth; its chance of being the best, `prob_best`; and the
            `expected_loss` a round from committing to it.

            With a `control`, it also has the `lift` in worth over that arm, that lift as a share of the
            control's mean (`relative_lift`), the bounds of each, such as `lift_lower`, and
            `prob_beats_control`. Under forgetting it has the weight of the rewards that remain,
            `effective_n`, and if any arm is retired it has `retired`.

        Examples
        --------
        >>> import probbandit as pb
        >>> bandit = pb.Bandit(pb.models.beta_bernoulli(), ["red", "blue"], seed=0)
        >>> _ = bandit.update_many({"arm": ["red", "blue"], "trials": [100, 100], "successes": [10, 40]})
        >>> bandit.summary(control="red").loc["blue", ["mean", "prob_best", "lift"]].round(2).to_dict()
        {'mean': 0.4, 'prob_best': 1.0, 'lift': 0.29}
        """
        open_probability("interval", interval)
        with self._lock:
            index = None if control is None else self._state.arms.index(control)
            available = self._state.in_play(exclude)
            state, current = self._inspect("summary", context)
            held = state.engine.observations
        counts = {"n": held.seen.astype(int)} | (
            {"effective_n": held.statistics.count} if self.half_life else {}
        )
        columns = posterior.Summary(current, available, self.minimize).columns(interval, index)
        retired = {"retired": state.retired} if state.retired.any() else {}
        return pd.DataFrame({**counts, **columns, **retired}, state.arms.as_index())

    def should_stop(
        self, max_loss: float, *, context: Any = None, exclude: Iterable[Hashable] | None = None
    ) -> bool:
        """Say whether so little is at stake that you can commit to the best arm now.

        The rule bounds the average loss under the prior, however often you look. It does not bound the chance
        of picking the wrong arm. The answer is False while the posterior cannot be trusted, as when the
        rewards contradict the prior.

        Parameters
        ----------
        max_loss
            The most `expected_loss` that you accept, in reward a round.
        context
            The features or inputs at which to judge the arms, for a model that takes any.
        exclude
            The labels of arms that are not to compete for being the best.

        Examples
        --------
        >>> import probbandit as pb
        >>> bandit = pb.Bandit(pb.models.beta_bernoulli(), ["red", "blue"], seed=0)
        >>> bandit.should_stop(max_loss=0.001)
        False
        >>> _ = bandit.update_many({"arm": ["red", "blue"], "trials": [100, 100], "successes": [10, 40]})
        >>> bandit.should_stop(max_loss=0.001)
        True
        """
        most = positive_numbers("max_loss", max_loss, ndim=0, or_zero=True)
        with self._lock:
            active = self._state.in_play(exclude)
            state, current = self._inspect("should_stop", context)
            if not report.can_be_trusted(state, active):
                return False
        summary = posterior.Summary(current, active, self.minimize)
        return bool(np.isfinite(summary.sd[active]).all() and summary.best_arm.loss[active].min() <= most)

    def explain(self) -> str:
        """Describe in words how the bandit works.

        Returns
        -------
        str
            The engine and the reason for it, the prior or the sampler's health, the policy, and any drift.

        Examples
        --------
        >>> import probbandit as pb
        >>> bandit = pb.Bandit(pb.models.beta_bernoulli(), ["red", "blue"], seed=0)
        >>> "Thompson" in bandit.explain()
        True
        """
        with self._lock:
            return report.explain(self._state)

    def plot(self, ax: Axes | None = None, *, context: Any = None) -> Axes:
        """Plot each arm's posterior mean and 90% interval.

        Parameters
        ----------
        ax
            The Matplotlib axes to draw on. By default a new figure is made.
        context
            The features or inputs at which to judge the arms, for a model that takes any.

        Examples
        --------
        >>> import probbandit as pb
        >>> bandit = pb.Bandit(pb.models.beta_bernoulli(), ["red", "blue"], seed=0)
        >>> _ = bandit.update_many({"arm": ["red", "blue"], "trials": [100, 100], "successes": [10, 40]})
        >>> ax = bandit.plot()
        """
        return plots.posteriors(self.summary(context=context), ax=ax)

    def report(
        self,
        path: str | os.PathLike[str],
        *,
        log: Any = None,
        control: Hashable | None = None,
        context: Any = None,
        max_loss: float | None = None,
        check: bool = True,
    ) -> str:
        """Write one HTML page for a reader who is not a statistician.

        Parameters
        ----------
        path
            The file to write.
        log
            The rewards that the bandit has learnt from, to be charted and checked.
        control
            The arm against which to measure lift. By default it is any that is labelled "control".
        context
            The context to report on, if the best arm depends on it. By default the page has averages.
        max_loss
            The largest loss of expected reward, for each decision, that does not matter to you.
        check
            Whether to run `probbandit.check` on the log, which takes some seconds.

        Returns
        -------
        str
            The page's recommendation.

        Examples
        --------
        >>> import probbandit as pb
        >>> import tempfile
        >>> bandit = pb.Bandit(pb.models.beta_bernoulli(), ["red", "blue"], seed=0)
        >>> _ = bandit.update_many({"arm": ["red", "blue"], "trials": [100, 100], "successes": [10, 40]})
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     recommendation = bandit.report(f"{folder}/report.html", control="red", max_loss=0.001)
        >>> "blue" in recommendation
        True
        """
        results = Results.of(self, log, control, context, max_loss, check)
        write_whole(path, page(results).encode(errors="replace"))
        return recommend(results).sentence

    def to_arviz(self, log: Any = None, *, context: Any = None) -> xarray.DataTree:
        """Export posterior and prior draws of the model's sites and of each arm's `worth`, for ArviZ.

        Parameters
        ----------
        log
            The rewards that the bandit has learnt from. It adds the observed data, their pointwise log
            likelihood and the posterior predictive.
        context
            As for `read_log`.

        Examples
        --------
        >>> import probbandit as pb
        >>> bandit = pb.Bandit(pb.models.beta_bernoulli(), ["red", "blue"], seed=0)
        >>> bandit.to_arviz()["posterior"]["worth"].dims
        ('chain', 'draw', 'arm')
        """
        log = None if log is None else as_log(log, context, self._state.wanted())
        with self._lock:
            self._require_model("to_arviz")
            return export(self._state, log)

    def _inspect(self, method: str, context: Any, n_draws: int = 0) -> tuple[State, Posterior]:
        state, row = contexts.for_decision(self._state, context, is_batch=False)
        self._require_model(method)
        if state.settings.encoding.levels == self._state.settings.encoding.levels:
            self._state = state  # A level that is only looked at is not kept.
        return state, state.engine.inspect(row, n_draws)

    def _require_model(self, method: str) -> None:
        if self.model is None:
            raise ValueError(f"{method}() needs a posterior, and this bandit was made without a model.")

    def __repr__(self) -> str:
        state = self._state
        kind, n_rewards = ", ".join(filter(None, [state.engine.form, state.engine.name])), state.n_rewards
        return (
            f"<Bandit of {state.arms}: {kind}; {self.policy}; {n_rewards:,} reward{'s' * (n_rewards != 1)}>"
        )

    def _repr_html_(self) -> str:
        return display.as_html(
            repr(self)[1:-1],
            None if self.model is None or self._state.settings.encoding.needs_context else self.summary(),
        )

    # Saving and copying

    def save(self, path: str | os.PathLike[str], *, overwrite: bool = False) -> None:
        """Write the bandit to one JSON file, which is replaced whole or not at all.

        Parameters
        ----------
        path
            The file to write.
        overwrite
            Replace the file even if another writer has changed it since this bandit read or wrote it. That
            is otherwise an error, as the other writer's rewards would be lost.

        Examples
        --------
        >>> import probbandit as pb
        >>> import tempfile
        >>> bandit = pb.Bandit(pb.models.beta_bernoulli(), ["red", "blue"], seed=0)
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     bandit.save(f"{folder}/bandit.json")
        """
        with self._staying_ready():
            self._state = self._state.restarted()
            self._files.write(path, storage.encode(self._state), overwrite)

    @classmethod
    def load(
        cls,
        path: str | os.PathLike[str],
        model: Model | None = None,
        *,
        resume: bool = False,
        seed: int | None = None,
        carry_over: bool = False,
        policy: Policy | None = None,
    ) -> Self:
        """Read a bandit that `save` wrote. No code is run from the file.

        Parameters
        ----------
        path
            The file to read.
        model
            The model, unless it is a ready-made one. A prior's fitted values are in the file.
        resume
            Go on with the saved random stream, just as the original does. By default the stream is a fresh
            one, so that workers do not repeat each other.
        seed
            Makes a fresh stream repeatable.
        carry_over
            Give the saved rewards to `model` even though it is not the one that was saved.
        policy
            A policy to use instead of the saved one. It is needed if that was a custom policy.

        Examples
        --------
        >>> import probbandit as pb
        >>> import tempfile
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     pb.Bandit(pb.models.beta_bernoulli(), ["red", "blue"]).save(f"{folder}/bandit.json")
        ...     bandit = pb.Bandit.load(f"{folder}/bandit.json")
        >>> bandit.arms
        ['red', 'blue']
        """
        if resume and seed is not None:
            raise ValueError("resume=True goes on with the saved random stream, so it takes no seed.")
        files = KnownFiles()
        state = storage.decode(path, files.read(path), model, policy, carry_over)
        if not resume:
            # With a seed, the streams also depend on how far the saved ones had come.
            position = state.streams.decisions.bit_generator.state["state"]["state"]
            state = state.restarted(streams=Streams.seeded(None if seed is None else [seed, position]))
        return cls.__new__(cls)._start(state, files)

    def __deepcopy__(self, memo: object = None) -> Self:
        with self._staying_ready():
            self._state = state = self._state.restarted()
            twin = state.restarted(streams=copy.deepcopy(state.streams))
            return type(self).__new__(type(self))._start(twin, copy.deepcopy(self._files))

    __copy__ = __deepcopy__

    def __getstate__(self) -> bytes:
        """Models are often closures or a notebook's functions, which only cloudpickle can send."""
        with self._lock:
            state = self._state
            # With its analysis, a bandit needs nothing of JAX, which hangs in a forked process.
            analysis = state.analysis if state.engine.can_be_pickled else None
            if analysis is None:
                state.analysis.require_unchanged()
            names = "pending", "retired", "batches", "fingerprints", "timeline"
            facts = {name: getattr(state, name) for name in names}
            return bytes(
                cloudpickle.dumps((state.settings, state.arms, analysis, state.segments, facts, self._files))
            )

    def __setstate__(self, sent: bytes) -> None:
        settings, arms, analysis, segments, facts, files = cloudpickle.loads(sent)
        try:
            self._start(
                State.create(settings, arms, Streams.seeded(None), analysis).holding(segments, **facts), files
            )
        except (ModelError, RuntimeError) as error:
            self._state, self._lock = cast(State, _Unusable(error)), threading.RLock()


def _n_decisions(n: int | None, rows: NumpyArray | None, n_arms: int) -> int:
    if rows is not None and (n is None or len(rows) != 1):
        if n not in (None, len(rows)):
            raise ValueError(f"n is {n!r}, but there are {len(rows):,} contexts.")
        n = len(rows)
    return whole_number("n", n, least=0, most=min(MAX_DRAWN_VALUES, MAX_DECIDED_VALUES // n_arms))


class _Unusable:
    """Puts an error off until first use, since a process pool hangs if a worker cannot unpickle its task."""

    def __init__(self, error: Exception) -> None:
        self._error = error

    def __getattr__(self, name: str) -> NoReturn:
        raise self._error


def state_of(bandit: Bandit, seed: int | None = 0) -> State:
    """A copy with streams of its own, for `simulate` and `evaluate`."""
    with bandit._lock:
        return bandit._state.restarted(streams=Streams.seeded(seed))


def bandit_of(state: State) -> Bandit:
    """For an experiment, which keeps its states elsewhere than in files."""
    return Bandit.__new__(Bandit)._start(state, KnownFiles())


def _after_fork() -> None:
    """A forked worker gets its own random streams, and locks that no thread of the parent holds."""
    for bandit in list(_LIVING):
        for generator in bandit._state.streams:
            generator.bit_generator.state = np.random.PCG64().state
        bandit._lock, bandit._state = threading.RLock(), replace(bandit._state)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
