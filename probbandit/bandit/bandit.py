"""A live bandit."""

import copy
import threading
from collections.abc import Callable, Hashable, Iterable
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from probbandit import posterior
from probbandit.arrays import Array
from probbandit.bandit.batches import read_batch
from probbandit.bandit.decisions import Decisions
from probbandit.bandit.describe import explain
from probbandit.bandit.snapshot import Snapshot
from probbandit.checks import MAX_DRAWN_VALUES, whole_number
from probbandit.engines import (
    ENGINES,
    ExactEngine,
    Lookahead,
    Posterior,
    SampledEngine,
    Selection,
    select_engine,
)
from probbandit.families import Ledger, Rewards, Statistics
from probbandit.fitting import Prior
from probbandit.logs import Arms, as_log
from probbandit.policies import Policy, Thompson
from probbandit.structure import Declaration, Model, declare

if TYPE_CHECKING:
    import pandas as pd


class Bandit:
    """Chooses arms and learns from their rewards.

    Args:
        model: A NumPyro function `model(n_arms, arm, reward=None)`, a fitted `Prior`, or None if the
            policy needs no posterior.
        arms: Labels, or a count K for the labels 0 to K - 1.
        policy: One of `probbandit.policies`; Thompson sampling by default.
        engine: "auto" takes the fastest that serves the model: "exact", "collapsed" or "mcmc".
        binarize: `(low, high)`, to clip each reward to that range and round it at random to 0 or 1.
        seed: Makes the decisions repeatable.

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
        policy: Policy | None = None,
        engine: str = "auto",
        binarize: tuple[float, float] | None = None,
        seed: int | None = None,
    ) -> None:
        self._arms = Arms(arms)
        self._policy = _checked_policy(policy, model, len(self._arms))
        self._model = model
        # Looking at draws has its own stream, so that it never changes a decision.
        self._generator, self._draw_generator, engine_generator = np.random.default_rng(seed).spawn(3)
        self._declaration, self._selection, self._rewards = _read_model(
            model, self._arms, engine, binarize, engine_generator
        )
        self._engine = self._selection.engine if self._selection else None
        self._sampled = self._engine if isinstance(self._engine, SampledEngine) else None
        self._recodes_rewards = binarize is not None or self._rewards.values is not None
        self._ledger = Ledger(Statistics.empty(len(self._arms), self._rewards.n_categories))
        self._decisions = Decisions(self._policy, self._engine, len(self._arms), self._generator)
        self._lock = threading.Lock()
        self._lookahead: Lookahead | None = None
        if isinstance(self._engine, ExactEngine) and type(self._policy) is Thompson:
            self._lookahead = Lookahead(self._engine, self._ledger, self._generator)

    @property
    def arms(self) -> list[Any]:
        return list(self._arms.labels)

    @property
    def model(self) -> Model | None:
        return self._model

    @property
    def policy(self) -> Policy:
        return self._policy

    @property
    def engine(self) -> str | None:
        """The name of the engine that holds the posterior, or None without a model."""
        return None if self._engine is None else self._engine.name

    def choose(self) -> Any:
        """The label of the arm to pull next."""
        self._lock.acquire()  # Here and in `update`, a with statement would add a twentieth to the cost.
        try:
            if self._lookahead is not None:
                return self._arms.labels[self._lookahead.best_arm()]
            return self._arms.labels[self._decisions.one(self._ledger.totals())]
        finally:
            self._lock.release()

    def choose_many(self, n: int) -> list[Any]:
        """The labels for `n` decisions, each with its own draw."""
        n = whole_number("n", n, least=0, most=MAX_DRAWN_VALUES)
        with self._lock:
            chosen = self._decisions.many(self._ledger.totals(), n)
        return self._arms.take(chosen)

    def update(self, arm: Hashable, reward: float) -> None:
        """Learn from one reward."""
        index = self._arms.index(arm)
        reward = self._rewards.number(reward, arm)
        self._lock.acquire()
        try:
            category = None
            if self._recodes_rewards:
                reward, category = self._rewards.encoded(reward, self._generator)
            if self._sampled is not None:
                self._pass_on(np.array([index]), np.array([reward]), lambda _: f"for arm {arm!r}")
            statistics = self._ledger.add(index, reward, category)
            if self._lookahead is not None:
                self._lookahead.arm_changed(index, statistics)
            else:
                self._decisions.answered(index)
        finally:
            self._lock.release()

    def update_many(self, log: Any) -> None:
        """Learn from a `Log`, or a source with the columns "arm" and "reward". It is all or nothing."""
        log = as_log(log)
        with self._lock:
            batch = read_batch(
                log, self._arms, self._rewards, self._declaration, self._sampled, self._generator
            )
            if self._sampled is not None:
                batch.pass_to(self._sampled)
            self._ledger.merge(batch.statistics)
            self._decisions.answered_many(batch.statistics.count)
            if self._lookahead is not None:
                self._lookahead.discard()

    def draws(self, n: int) -> NDArray[np.float64]:
        """Posterior draws of each arm's worth, as an array of `n` by arms."""
        n = whole_number("n", n, least=0, most=MAX_DRAWN_VALUES // len(self._arms))
        with self._lock:
            current, (generator,) = self._posterior("draws", n), self._draw_generator.spawn(1)
        return np.asarray(posterior.draws(current, len(self._arms), n, generator))

    def summary(self, *, interval: float = 0.9) -> "pd.DataFrame":
        """Each arm's rewards `n`; the posterior `mean`, `sd`, `lower` and `upper` bounds of its worth; its
        chance of being the best, `prob_best`; and the `expected_loss` a round from committing to it.
        """
        import pandas as pd

        if not 0 < interval < 1:
            raise ValueError(f"interval must be between 0 and 1, not {interval!r}.")
        with self._lock:
            current, count = self._posterior("summary"), self._ledger.totals().count.round().astype(int)
        columns = posterior.summarise(current, len(self._arms), interval)
        return pd.DataFrame({"n": count, **columns}, pd.Index(self.arms, name="arm", tupleize_cols=False))

    def explain(self) -> str:
        """The engine and the reason for it, the prior or the sampler's health, and the policy."""
        health = None
        if self._sampled is not None:
            with self._lock:
                self._posterior("explain")
                health = self._sampled.health
        no_model = "Without a model, the policy works from each arm's count, mean and variance."
        return explain(self.snapshot(), self._selection.reason if self._selection else no_model, health)

    def snapshot(self) -> Snapshot:
        """A copy of the present state, from which `simulate` starts each run."""
        with self._lock:
            engine = self._engine if self._sampled is None else self._sampled.copy()
            return Snapshot(self._policy, engine, copy.deepcopy(self._ledger.totals()), self._rewards)

    @property
    def has_labels(self) -> bool:
        """Whether the arms were given as labels rather than as a count."""
        return self._arms.named

    def __repr__(self) -> str:
        family = "no model" if self._selection is None else f"{self._selection.form}, {self.engine}"
        with self._lock:
            rewards = int(self._ledger.totals().count.sum())
        return f"<Bandit of {self._arms}: {family}; {self._policy}; {rewards:,} reward{'s' * (rewards != 1)}>"

    def _pass_on(self, arm: Array, reward: Array, where: Callable[[int], str]) -> None:
        """Give rewards to a sampled engine, whose likelihood may still refuse them."""
        if self._sampled is not None and len(arm):
            observed, allowed = self._sampled.target.observed(arm, self._rewards.for_model(reward))
            if not allowed.all():
                row = int(allowed.argmin())
                raise self._rewards.refusal(reward.item(row), where(row))
            self._sampled.add(arm, observed)

    def _posterior(self, method: str, n_draws: int = 0) -> Posterior:
        if self._engine is None:
            raise ValueError(f"{method}() needs a posterior, and this bandit was made without a model.")
        if isinstance(self._engine, SampledEngine):
            return self._engine.inspect(self._ledger.totals(), n_draws)
        return self._engine.posterior(self._ledger.totals())


def _read_model(
    model: Model | None, arms: Arms, engine: str, binarize: Any, generator: np.random.Generator
) -> tuple[Declaration | None, Selection | None, Rewards]:
    if engine not in ENGINES:
        raise ValueError(f"engine must be one of {', '.join(map(repr, ENGINES))}, not {engine!r}.")
    if model is None:
        if engine != "auto":
            raise ValueError(f"The {engine} engine needs a model.")
        return None, None, Rewards.checked(binarize=binarize)
    if isinstance(model, Prior) and model.arms not in (None, arms.labels):
        raise ValueError(f"The prior has values by arm, fitted for the arms {model.arms} in that order.")
    declaration = declare(model, len(arms))
    declaration.require_values()
    selection = select_engine(declaration, engine, generator)
    return declaration, selection, Rewards.checked(selection.support, declaration.values, binarize)


def _checked_policy(policy: Policy | None, model: Model | None, n_arms: int) -> Policy:
    policy = Thompson() if policy is None else policy
    if not isinstance(policy, Policy):
        raise TypeError(f"policy must be an instance such as pb.policies.Thompson(), not {policy!r}.")
    if model is None and policy.uses_posterior:
        raise ValueError(f"{policy} needs a posterior, so the bandit needs a model.")
    policy.check(n_arms)
    return policy
