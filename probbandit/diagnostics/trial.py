"""The part of a log that is judged, and one model's predictions for it."""

import copy
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import jax
import numpy as np

from probbandit.arrays import Array, NumpyArray, as_columns, one_hot
from probbandit.bandit import Settings, State, Streams, model_tells_arms_apart
from probbandit.checks import ModelError
from probbandit.engines.mcmc import SamplerDiagnostics
from probbandit.engines.mcmc.target import at_cells
from probbandit.engines.observations import equal_rows
from probbandit.fitting import Prior, fit_prior
from probbandit.fitting.adapting import applied, for_arms, name_of
from probbandit.fitting.reading import sample_for
from probbandit.logs import Arms, Encoding, Log, Rows, Window
from probbandit.logs.closed import closed_periods
from probbandit.logs.features import size_of
from probbandit.logs.log import part_of
from probbandit.policies import Thompson
from probbandit.posterior.predictive import Predictive, as_observed, site_sampler
from probbandit.structure import (
    BoundModel,
    Likelihood,
    Model,
    RowModel,
    Trace,
    bind,
    describe_rows,
    for_outcome,
    latent_values,
    sketch,
)

_MOST_ARMS = 500
_MOST_EXPERIMENTS = 40


class Judged:
    """All of a log's arms that have rewards, or a random choice of experiments and arms if there are many."""

    def __init__(self, log: Log, window: Window | None, generator: np.random.Generator) -> None:
        log, self.left_out = closed_periods(log, window)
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
        whole = repr(self.whole)[1:-1].replace("Log", "a log") + (
            self.left_out and f", without {self.left_out}"
        )
        return (
            whole if len(self.log) == len(self.whole) else f"{len(self.arms):,} arms at random from {whole}"
        )


@dataclass(frozen=True)
class Prediction:
    """For the judged arms under each of many draws; or, with a contextual model, for each distinct row."""

    rewards: Predictive
    mean: NumpyArray
    variance: NumpyArray
    health: list[SamplerDiagnostics]
    index: NumpyArray
    """Of each row among those."""
    others: NumpyArray | None
    """The log likelihood of each row's other outcomes."""

    def for_groups(self, means: Rows, n_arms: int) -> Self:
        """With the moments of each arm, where it was made for these groups of rewards and no single ones."""
        share = np.multiply(one_hot(means.arm, n_arms), np.asarray(means.count))
        share /= share.sum(axis=1, keepdims=True)
        mean, variance = share @ self.mean[self.index], share @ self.variance[self.index]
        return replace(self, mean=mean, variance=variance, index=self.index[:0])


class Trial:
    """A model set to work on the judged arms. Each experiment has its own posterior."""

    def __init__(
        self,
        model: Model,
        encoding: Encoding,
        judged: Judged,
        arms: int | Iterable[Hashable] | None,
        generator: np.random.Generator,
    ) -> None:
        log, self._judged, self._generator = judged.whole, judged, generator
        self.name, sample = name_of(model), sample_for(model, encoding, log, arms)
        model = model if sample.arms is None else for_arms(model, sample.labels)
        encoding = encoding.with_arm_levels(sample.labels)
        first = sketch(applied(model, encoding, sample.labels), sample.n_arms, size_of(encoding.features))
        if first.is_contextual and encoding.width is None:
            log.contexts.require_features()
        self.was_fitted = any(param.missing for param in first.reference.params.values())
        if self.was_fitted:
            model = fit_prior(model, log, arms=sample.order)
        # Arms that are alike and share nothing may as well be in one experiment.
        is_pooled = sample.arms is None and not _shares_latents(first)
        experiment = log.experiment[judged.arms] * (not is_pooled)
        self._groups = np.split(np.arange(len(experiment)), np.flatnonzero(np.diff(experiment)) + 1)
        if sample.arms is None:
            self._place = np.concatenate([np.arange(len(group)) for group in self._groups])
            self._arms = Arms(max(int(self._place.max()) + 1, 2))
        else:
            self._place, self._arms = sample.arms.positions(log)[judged.arms], Arms(len(sample.arms))
        seed = int(generator.integers(2**63))
        settings = Settings(model, Thompson(), seed, encoding=encoding)
        self._fresh = State.create(settings, sample.arms or self._arms, Streams.seeded(seed))
        self.encoding, self._states = self._fresh.settings.encoding, dict[bytes, State]()
        self.bound = bind(self._fresh.analysis.model or model, len(self._arms), first.n_features)
        engine = self._fresh.engine
        engine.is_quiet = True  # Its diagnostics are reported with the result.
        if sample.arms is None and model_tells_arms_apart(self._fresh):
            raise ModelError(
                "The model has values that differ by arm, so pass the labels in its order as arms=."
            )
        if log.se is None:
            log.check(engine.rewards)
        self.is_fitted = isinstance(model, Prior) and model.method != "given"
        likelihood = Likelihood.of(self.bound)

        def describe(trace: Trace) -> Any:
            if self.bound.is_contextual:
                return as_columns(latent_values(trace))
            return describe_rows(trace, likelihood, self.bound.values)

        self.form, self.can_draw_prior, self.rewards = engine.form, engine.can_draw_prior, engine.rewards
        self._sample = site_sampler(engine.tracer(self.bound), describe)
        self.shares_latents = _shares_latents(self.bound)
        self._row_model = RowModel.of(self.bound) if first.is_contextual else None

    def for_outcome(self, name: str) -> Self:
        """With the same fits."""
        other = copy.copy(self)
        if (bound := for_outcome(self.bound, name)) is not self.bound:
            other.bound, other._row_model = bound, RowModel.of(bound)
        return other

    def encoded(self, rows: Rows) -> Rows:
        """Some of the judged rows, with their contexts as the model takes them."""
        is_contextual = self._row_model is not None
        return replace(
            rows,
            context=self.encoding.rows(self._judged.log.contexts_of(rows), is_learning=True)
            if is_contextual
            else None,
        )

    def of_outcome(self, name: str, rows: Rows) -> Rows:
        """Those of some encoded rows in which no mask hides it, with it as their reward."""
        rows = replace(rows, reward=self.encoding.values_of(name, rows))
        if self._row_model is None or self.bound.reference.reward_scale is None:
            return rows
        latents = [
            np.asarray(self.bound.reference.values[name])[..., None, None]
            for name in self.bound.reference.latents
        ]
        found = self._row_model.at_rows(
            latents, 0 * rows.arm, self._place[rows.arm], np.asarray(rows.context)
        )
        return rows.take(found["scale"][:, 0] > 0)

    def observed(self, rows: Rows) -> NumpyArray:
        return as_observed(self.bound, self._place[rows.arm], rows.reward)

    def inverse_transform(self, rows: Rows) -> Callable[[Array], Array] | None:
        """From what the model observes back to rewards, if one rising function does that for these rows."""
        sizes = np.geomspace(1e-12, 1e18, 8000)
        grid = np.concatenate([-sizes[::-1], sizes])
        observed = self.observed(Rows(np.zeros(len(grid), int), grid))
        is_defined = np.isfinite(observed)
        inverse: Callable[..., Any] = partial(np.interp, xp=observed[is_defined], fp=grid[is_defined])
        return (
            inverse
            if is_defined.any() and np.allclose(inverse(self.observed(rows)), rows.reward, 1e-3, 1e-9)
            else None
        )

    def predict(self, known: NumpyArray, rows: Rows, n_draws: int) -> Prediction:
        """Given the rewards of the judged arms in the mask `known`. The rows are encoded."""
        parts, health = [], []
        for group in self._groups:
            engine = self._learnt(group[known[group]]).engine
            table = self._sample(engine.latent_draws(n_draws, self._generator))
            parts.append(table if self._row_model else at_cells(table, self._place[group]))
            health += [] if (fit := engine.fit()) is None else fit.diagnostics
        table, index = jax.tree.map(lambda *own: np.concatenate(own, axis=-2), *parts), rows.arm
        if self._row_model and rows.context is not None:
            group = np.repeat(np.arange(len(parts)), list(map(len, self._groups)))
            order, first = equal_rows(rows.arm, rows.context)
            arm, context, index = (
                rows.arm[order[first]],
                rows.context[order[first]],
                np.empty(len(order), int),
            )
            index[order] = first.searchsorted(np.arange(len(order)), side="right") - 1
            table = self._row_model.at_rows(table, group[arm], self._place[arm], context)
        rewards, variance = Predictive.of(self.bound, table["leaves"]), table["variance"]
        if (se := self._judged.log.se) is not None:
            rewards, variance = rewards.with_noise(se), se[:, None] ** 2 + 0 * variance
        return Prediction(rewards, table["mean"], variance, health, index, table.get("others"))

    def _learnt(self, arms: NumpyArray) -> State:
        if arms.tobytes() in self._states:
            return self._states[arms.tobytes()]
        state = self._fresh.restarted()
        state.engine.seed = int(self._generator.integers(2**63))
        labels = state.arms.take(self._place[arms])
        state = (len(arms) and state.with_log(part_of(self._judged.log, arms, labels))) or state
        return self._states.setdefault(arms.tobytes(), state) if len(self.encoding.outcomes) > 1 else state


def _shares_latents(bound: BoundModel) -> bool:
    if not bound.is_contextual:
        return bool(bound.shared_latents())
    has_categories = any(each.counter for each in bound.encoding.inputs)
    return has_categories or any(
        bound.n_arms not in latent.shape for latent in bound.reference.latents.values()
    )
