"""The part of a log that is judged, and one model's predictions for it."""

from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np

from probbandit.arrays import Array
from probbandit.bandit.blueprint import Blueprint, Settings, Streams
from probbandit.bandit.history import History
from probbandit.bandit.reading import read_model
from probbandit.bandit.running import Running
from probbandit.checks import ModelError
from probbandit.engines.sampling import Health
from probbandit.fitting import Prior, fit_prior
from probbandit.fitting.sample import Sample
from probbandit.logs import Arms, Log, Rows
from probbandit.logs.part import part_of
from probbandit.policies import Thompson
from probbandit.posterior.joint import Joint
from probbandit.posterior.predictive import Predictive, as_observed
from probbandit.structure import Likelihood, Model, Run, declare, sketch

_MOST_ARMS = 500
_MOST_EXPERIMENTS = 40


class Judged:
    """All of a log's arms that have rewards, or a random choice of experiments and arms if there are many."""

    def __init__(self, log: Log, generator: np.random.Generator) -> None:
        if not len(log):
            raise ValueError("The log has no rewards.")
        seen = np.flatnonzero(log.statistics.count)
        experiments = generator.permutation(np.unique(log.experiment[seen]))[:_MOST_EXPERIMENTS]
        arms = generator.permutation(seen[np.isin(log.experiment[seen], experiments)])[:_MOST_ARMS]
        self.whole, self.arms = log, arms[np.lexsort((arms, log.experiment[arms]))]
        self.log = part_of(log, self.arms, [log.labels[arm] for arm in self.arms])

    def describe(self, arm: int) -> str:
        experiment = self.whole.experiments[self.whole.experiment[self.arms[arm]]]
        return f"arm {self.log.labels[arm]!r}" + f" of {experiment!r}" * (self.whole.n_experiments > 1)

    def __str__(self) -> str:
        whole = repr(self.whole)[1:-1].replace("Log", "a log")
        return (
            whole if len(self.log) == len(self.whole) else f"{len(self.arms):,} arms at random from {whole}"
        )


@dataclass(frozen=True)
class Prediction:
    """For the judged arms, under each of many draws."""

    rewards: Predictive
    mean: Array
    variance: Array
    health: list[Health]


class Trial:
    """A model set to work on the judged arms. Each experiment has its own posterior."""

    def __init__(
        self,
        model: Model,
        judged: Judged,
        arms: int | Iterable[Hashable] | None,
        generator: np.random.Generator,
    ) -> None:
        log, self._judged, self._generator = judged.whole, judged, generator
        sample = Sample(log, getattr(model, "arms", None) if arms is None else arms)
        first = sketch(model, sample.n_arms)
        self.was_fitted = any(param.missing for param in first.table.params.values())
        if self.was_fitted:
            model = fit_prior(model, log, arms=None if sample.arms is None else sample.arms.labels)
        # Arms that are alike and share nothing may as well be in one experiment.
        is_pooled = sample.arms is None and not first.shared_latents()
        experiment = log.experiment[judged.arms] * (not is_pooled)
        self._groups = np.split(np.arange(len(experiment)), np.flatnonzero(np.diff(experiment)) + 1)
        if sample.arms is None:
            self._place = np.concatenate([np.arange(len(group)) for group in self._groups])
            self._arms = Arms(max(self._place.max() + 1, 2))
        else:
            self._place, self._arms = sample.arms.positions(log)[judged.arms], Arms(len(sample.arms))
        self.model, self.declaration = model, declare(model, len(self._arms))
        self._reading = read_model(model, self._arms if sample.arms is None else sample.arms, "auto", 0)
        if sample.arms is None and self._reading.tells_arms_apart():
            raise ModelError(
                "The model has values that differ by arm, so pass the labels in its order as arms=."
            )
        if log.se is None:
            log.check(self._reading.rewards(None))
        likelihood = Likelihood.of(self.declaration)

        def describe(run: Run) -> Any:
            return likelihood.by_arm(run), run.moments(self.declaration.values)

        assert self._reading.source is not None
        self._joint = Joint(self.declaration, self._reading.source, describe)
        self.can_draw_prior = self._joint.can_draw_prior
        self.shares_latents = bool(self.declaration.shared_latents())

    def observed(self, rows: Rows) -> Array:
        return as_observed(self.declaration, self._place[rows.arm], rows.reward)

    def predict(self, known: Array, n_draws: int) -> Prediction:
        """Given the rewards of the judged arms in the mask `known`."""
        parts, health = [], []
        for group in self._groups:
            memory = self._learnt(group[known[group]]).memory
            fit = memory.full_fit()
            table = self._joint.posterior(memory.ledger.totals(), fit, n_draws, self._generator)
            place = self._place[group]
            parts.append(jax.tree.map(lambda leaf, place=place: leaf[..., place % leaf.shape[-2], :], table))
            health += [] if fit is None else fit.health
        leaves, (mean, variance) = jax.tree.map(lambda *own: np.concatenate(own, axis=-2), *parts)
        rewards, se = Predictive.of(self.declaration, leaves), self._judged.log.se
        if se is not None:
            rewards, variance = rewards.with_noise(se), se[:, None] ** 2 + 0 * variance
        return Prediction(rewards, mean, variance, health)

    def _learnt(self, arms: Array) -> Running:
        seed = int(self._generator.integers(2**63))
        settings = Settings(self.model, Thompson(), "auto", False, None, None, seed)
        running = Running(
            Blueprint(settings, self._arms, History.empty(len(self._arms)), Streams.seeded(seed)),
            self._reading,
        )
        if running.memory.sampled is not None:
            running.memory.sampled.warns = False
        if len(arms):
            running.learn(part_of(self._judged.log, arms, self._place[arms].tolist()))
        return running


def name_of(model: Model) -> str:
    return str(getattr(model.model if isinstance(model, Prior) else model, "__name__", "the model"))
