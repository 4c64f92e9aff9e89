"""A live bandit."""

import copy
import threading
from collections.abc import Hashable, Iterable
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from probbandit import posterior
from probbandit.bandit.decisions import Decisions
from probbandit.bandit.describe import explain
from probbandit.bandit.snapshot import Snapshot
from probbandit.checks import MAX_DRAWN_VALUES, whole_number
from probbandit.engines import ExactEngine, Lookahead, Posterior
from probbandit.families import Ledger, Rewards, Statistics
from probbandit.fitting import Prior
from probbandit.logs import Arms, as_log
from probbandit.policies import Policy, Thompson
from probbandit.structure import Model, declare, recognise
from probbandit.variates import NumpyVariates

if TYPE_CHECKING:
    import pandas as pd


class Bandit:
    """Chooses arms and learns from their rewards.

    Args:
        model: A NumPyro function `model(n_arms, arm, reward=None)`, a fitted `Prior`, or None if the
            policy needs no posterior.
        arms: Labels, or a count K for the labels 0 to K - 1.
        policy: One of `probbandit.policies`; Thompson sampling by default.
        engine: "auto" or "exact".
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
        if engine not in ("auto", "exact"):
            raise ValueError(f'engine must be "auto" or "exact", not {engine!r}.')
        self._model = model
        self._engine: ExactEngine | None = None
        self._sites = ""
        self._rewards = Rewards.checked(binarize=binarize)
        if isinstance(model, Prior) and model.arms not in (None, self._arms.labels):
            raise ValueError(f"The prior has values by arm, fitted for the arms {model.arms} in that order.")
        if model is not None:
            declaration = declare(model, len(self._arms))
            declaration.require_values()
            conjugate = recognise(declaration)
            self._engine = ExactEngine(conjugate.prior, conjugate.worth)
            self._sites = conjugate.describe_sites()
            self._rewards = Rewards.checked(conjugate.prior.support, declaration.values, binarize)
        self._recodes_rewards = binarize is not None or self._rewards.values is not None
        self._ledger = Ledger(Statistics.empty(len(self._arms), self._rewards.n_categories))
        # Looking at draws has its own stream, so that it never changes a decision.
        self._generator, self._draw_generator = np.random.default_rng(seed).spawn(2)
        self._decisions = Decisions(self._policy, self._engine, len(self._arms), self._generator)
        self._lock = threading.Lock()
        self._lookahead: Lookahead | None = None
        if self._engine is not None and type(self._policy) is Thompson:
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
        return None if self._engine is None else "exact"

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
        if log.n_experiments > 1:
            raise ValueError(
                f"The log holds {log.n_experiments} experiments, and a bandit is one. Pass that one's rows, "
                "or learn a prior from them all with pb.fit_prior."
            )
        arm = self._arms.indices(log)
        self._rewards.check_rows(log.reward, log.describe_row)
        with self._lock:
            reward = self._rewards.rounded(log.reward, NumpyVariates(self._generator, log.reward.shape))
            batch = Statistics.of_rows(len(self._arms), arm, reward, self._rewards.values)
            self._ledger.merge(batch)
            self._decisions.answered_many(batch.count)
            if self._lookahead is not None:
                self._lookahead.discard()

    def draws(self, n: int) -> NDArray[np.float64]:
        """Posterior draws of each arm's worth, as an array of `n` by arms."""
        n = whole_number("n", n, least=0, most=MAX_DRAWN_VALUES // len(self._arms))
        with self._lock:
            current, (generator,) = self._posterior("draws"), self._draw_generator.spawn(1)
        return np.asarray(posterior.draws(current, len(self._arms), n, generator))

    def summary(self, *, interval: float = 0.9) -> "pd.DataFrame":
        """Each arm's rewards `n`; the posterior `mean`, `sd`, `lower` and `upper` bounds of its worth; its
        chance of being the best, `prob_best`; and the `expected_loss` a round from committing to it.
        """
        import pandas as pd

        if not 0 < interval < 1:
            raise ValueError(f"interval must be between 0 and 1, not {interval!r}.")
        with self._lock:
            current, count = self._posterior("summary"), self._ledger.totals().count.astype(int)
        columns = posterior.summarise(current, len(self._arms), interval)
        return pd.DataFrame({"n": count, **columns}, pd.Index(self.arms, name="arm", tupleize_cols=False))

    def explain(self) -> str:
        """The family that was recognised, its prior, and how arms are valued and chosen."""
        return explain(self.snapshot(), self._sites)

    def snapshot(self) -> Snapshot:
        """A copy of the present state, from which `simulate` starts each run."""
        with self._lock:
            return Snapshot(self._policy, self._engine, copy.deepcopy(self._ledger.totals()), self._rewards)

    @property
    def has_labels(self) -> bool:
        """Whether the arms were given as labels rather than as a count."""
        return self._arms.named

    def __repr__(self) -> str:
        family = "no model" if self._engine is None else f"{self._engine.prior.name}, exact"
        rewards = int(self.snapshot().statistics.count.sum())
        return f"<Bandit of {self._arms}: {family}; {self._policy}; {rewards:,} reward{'s' * (rewards != 1)}>"

    def _posterior(self, method: str) -> Posterior:
        if self._engine is None:
            raise ValueError(f"{method}() needs a posterior, and this bandit was made without a model.")
        return self._engine.posterior(self._ledger.totals())


def _checked_policy(policy: Policy | None, model: Model | None, n_arms: int) -> Policy:
    policy = Thompson() if policy is None else policy
    if not isinstance(policy, Policy):
        raise TypeError(f"policy must be an instance such as pb.policies.Thompson(), not {policy!r}.")
    if model is None and policy.uses_posterior:
        raise ValueError(f"{policy} needs a posterior, so the bandit needs a model.")
    policy.check(n_arms)
    return policy
