"""Drawing the true arms for every run, from a model, a log or a table of rewards."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import numpyro.distributions as dist

from probbandit.arrays import Array, NumpyArray, grouping_order
from probbandit.bandit import State, tells_arms_apart
from probbandit.checks import MAX_REWARD, ModelError, as_float, suggestion
from probbandit.families import Rewards
from probbandit.fitting.prior import features_of, for_arms, name_of
from probbandit.logs import Arms, Contexts, Log, as_log, read_contexts
from probbandit.logs.features import read_rows, require_same_order
from probbandit.simulation.environments import (
    Environment,
    HistogramEnvironment,
    LogEnvironment,
    ModelEnvironment,
    Round,
    model_rounds,
    table_rounds,
)
from probbandit.structure import Likelihood, Model, RowModel, Trace, bind, latent_values, map_prior


class RewardTable:
    """Rows from which `simulate` draws at random, as with a labelled data set.

    Args:
        contexts: Rows by features, as an array or a data frame.
        rewards: Rows by arms. A data frame's columns are matched with the arms' labels, and an array's are in
            their order.
        worth: The expected rewards in the same form, if regret is to be measured by those.
    """

    def __init__(self, contexts: Any, rewards: Any, worth: Any = None) -> None:
        self.contexts = read_rows(contexts, rewards)
        require_same_order(rewards, worth)
        self._rewards = _ByArm("rewards", rewards, len(self.contexts.values))
        self._worth = self._rewards if worth is None else _ByArm("worth", worth, len(self.contexts.values))

    def for_arms(self, labels: list[Any]) -> tuple[NumpyArray, NumpyArray]:
        """Rewards and worth, as rows by these arms."""
        counted, columns = list(range(len(labels))), self._rewards.labels or self._worth.labels
        if (
            columns
            and len(columns) == len(labels)
            and set(columns) != set(labels)
            and counted in (labels, columns)
        ):
            labels = columns  # One side has no names, so they go by position.
        arranged = self._rewards.arranged(labels), self._worth.arranged(labels)
        if columns and columns != labels and None in (self._rewards.labels, self._worth.labels):
            raise ValueError(
                f"Of rewards and worth, one has the columns {columns} and the other has no names, so it is "
                f"not clear if it follows those or the arms, {labels}. Give both as data frames."
            )
        return arranged

    def __repr__(self) -> str:
        n_rows, n_arms = self._rewards.values.shape
        return f"<RewardTable of {n_rows:,} rows, {self.contexts.n_features} features and {n_arms:,} arms>"


class _ByArm:
    def __init__(self, name: str, given: Any, n_rows: int) -> None:
        is_labelled = hasattr(given, "columns") or hasattr(given, "keys")
        self._name, self.labels = name, list(getattr(given, "columns", given)) if is_labelled else None
        cells = (
            np.asarray(given) if self.labels is None else np.transpose([given[own] for own in self.labels])
        )
        if cells.ndim != 2 or len(cells) != n_rows or not n_rows:
            raise ValueError(
                f"{name} must be the {n_rows:,} contexts by the arms, not of shape {cells.shape}."
            )
        self.values = cells.astype(float) if cells.dtype.kind in "biuf" else np.vectorize(as_float)(cells)
        if not (is_usable := abs(self.values) <= MAX_REWARD).all():
            row, column = np.argwhere(~is_usable)[0]
            raise ValueError(
                f"Row {row} of {name} has {cells.item(row, column)!r}, but every arm needs a finite number."
            )

    def arranged(self, labels: list[Any]) -> NumpyArray:
        if self.values.shape[1] != len(labels):
            raise ValueError(f"{self._name} has {self.values.shape[1]} columns, for {len(labels)} arms.")
        if self.labels is None:
            return self.values
        position = {label: at for at, label in enumerate(self.labels)}
        for label in labels:
            if label not in position:
                raise ValueError(f"{self._name} has no column {label!r}. {suggestion(label, self.labels)}")
        return self.values[:, [position[label] for label in labels]]


@dataclass(frozen=True)
class Truth:
    environment: Environment
    worth: NumpyArray
    """Runs by arms."""
    description: str


@dataclass(frozen=True)
class ContextTruth:
    rounds: Callable[[Array, np.random.Generator], Iterator[Round]]
    """For the runs at these indices."""
    description: str


def draw(
    truth: Any,
    bandits: Mapping[str, State],
    contexts: Contexts | None,
    runs: int,
    min_count: int,
    generator: np.random.Generator,
) -> Truth | ContextTruth:
    labels = next(iter(bandits.values())).arms.labels
    if isinstance(truth, RewardTable):
        return ContextTruth(
            partial(table_rounds, *truth.for_arms(labels)), "rows drawn from a table of rewards"
        )
    if callable(truth):
        return from_model(for_arms(truth, labels), len(labels), contexts, runs, generator)
    log = as_log(truth)
    if any(bandit.settings.features is not None for bandit in bandits.values()):
        raise ValueError(
            "A log does not say what other arms would have given in a context, so it cannot be the truth for "
            "a contextual bandit. Use pb.evaluate, or simulate from a model or a pb.RewardTable."
        )
    return _from_log(log, bandits, runs, min_count, generator)


def contexts_of(truth: Any, contexts: Any) -> Contexts | None:
    if isinstance(truth, RewardTable):
        if contexts is not None:
            raise ValueError("A RewardTable has its own contexts, so leave contexts= out.")
        return truth.contexts
    found = None if contexts is None else read_contexts(contexts)
    if found is not None and not (found.is_batch and len(found.values)):
        raise ValueError("contexts must be rows by features, with at least one row.")
    return found


def from_model(
    model: Model, n_arms: int, contexts: Contexts | None, runs: int, generator: np.random.Generator
) -> Truth | ContextTruth:
    bound = bind(model, n_arms, None if contexts is None else contexts.n_features)
    description = f"arms drawn from {name_of(model)}"
    bound.require_values()

    likelihood = Likelihood.of(bound)
    if not bound.observes_reward_itself:
        raise ModelError("A truth must observe `reward` as it is, since its draws are used as the rewards.")

    if bound.is_contextual:
        if contexts is None:
            raise ValueError("The truth takes a context, so pass rows to draw from as contexts=.")
        features = features_of(model)
        rows = features.arranged(contexts) if features and features.names else contexts.values
        latents = map_prior(bound, latent_values, runs, generator)
        row_model = RowModel.of(bound)
        row_model.lookups.check(rows, (features and features.names) or contexts.names)
        rounds = partial(model_rounds, row_model, latents, bound.values, rows, n_arms)
        return ContextTruth(rounds, description)

    def parts(trace: Trace) -> Any:
        return trace.worth(bound.values), likelihood.by_arm(trace)

    worth, leaves = map_prior(bound, parts, runs, generator)
    if not np.isfinite(worth).all():
        name = type(bound.reference.reward).__name__
        raise ModelError(
            f"The truth drew an arm whose worth is not finite. If NumPyro gives {name} no mean, "
            'add an "expected_reward" site; otherwise its prior is too vague to simulate from.'
        )
    by_arm = [np.moveaxis(leaf, -1, 1) for leaf in leaves]
    return Truth(ModelEnvironment(by_arm, bound.values, likelihood), worth.astype(float), description)


def _from_log(
    log: Log, bandits: Mapping[str, State], runs: int, min_count: int, generator: np.random.Generator
) -> Truth:
    statistics = log.statistics
    labels = next(iter(bandits.values())).arms.labels
    if log.n_experiments == 1 and any(bandit.arms.named for bandit in bandits.values()):
        arms = np.tile(_named_arms(log, labels), (runs, 1))
        whose = "the bandits' own arms"
    else:
        _require_exchangeable(bandits)
        eligible = (statistics.count >= min_count) | (log.se is not None)
        arms = _random_arms(log, eligible, len(labels), runs, generator)
        whose = "random arms" + f" that have {min_count} or more" * (log.se is None)
    environment, rewards = _log_environment(log, arms)
    return Truth(environment, np.take(statistics.mean, arms), f"{rewards} of {whose}")


def _log_environment(log: Log, arms: Array) -> tuple[Environment, str]:
    statistics = log.statistics
    if not log.has_rewards:
        log.check(Rewards.checked())
        sd = (statistics.m2 / np.maximum(statistics.count - 1, 1)) ** 0.5 if log.se is None else log.se
        normal = ModelEnvironment.of(dist.Normal, statistics.mean[arms], sd[arms])
        return normal, "Normal rewards with the logged means and spreads"
    rows = log.rows
    if rows.count is not None and np.isin(rows.reward, (0, 1)).all():
        return ModelEnvironment.of(
            dist.BernoulliProbs, statistics.mean[arms]
        ), "Bernoulli rewards at the logged rates"
    order, size = grouping_order(rows.arm), np.bincount(rows.arm, minlength=len(log.labels))
    first = size.cumsum() - size
    if rows.count is None:
        return LogEnvironment(rows.reward[order], first[arms], size[arms]), "logged rewards"
    arm, passed = rows.arm[order], rows.count[order].cumsum()
    cumulative = (passed - (statistics.count.cumsum() - statistics.count)[arm]) / statistics.count[arm]
    depth = int(size[arms].max() - 1).bit_length()
    return HistogramEnvironment(
        rows.reward[order], cumulative, first[arms], size[arms], depth
    ), "logged rewards"


def _named_arms(log: Log, labels: list[Any]) -> NumpyArray:
    position = np.where(log.statistics.count > 0, Arms(labels).locate(log), -1)
    in_log = np.full(len(labels), -1)
    in_log[position[position >= 0]] = np.flatnonzero(position >= 0)
    if (in_log < 0).any():
        raise ValueError(
            f"The log has no rewards for the arm {labels[in_log.argmin()]!r}. To pick arms from the log at "
            "random, give the bandits a count of arms instead of labels."
        )
    return in_log


def _require_exchangeable(bandits: Mapping[str, State]) -> None:
    for name, bandit in bandits.items():
        differs = tells_arms_apart(bandit)
        if differs or bandit.n_rewards:
            raise ValueError(
                f"The bandit {name!r} holds {'values that differ by arm' if differs else 'rewards'}, "
                "which would not belong to arms picked at random. Name its arms by the labels of a log of "
                "one experiment, or simulate a fresh bandit with one prior for all arms."
            )


def _random_arms(
    log: Log, eligible: Array, n_arms: int, runs: int, generator: np.random.Generator
) -> NumpyArray:
    candidates = np.flatnonzero(eligible)
    candidates = candidates[np.argsort(log.experiment[candidates], kind="stable")]
    groups = np.split(candidates, np.flatnonzero(np.diff(log.experiment[candidates])) + 1)
    large_enough = [group for group in groups if len(group) >= n_arms]
    if not large_enough:
        raise ValueError(
            f"Each run needs {n_arms} arms of one experiment with min_count rewards or more; the log has "
            f"{max(map(len, groups))}. Lower min_count, or use fewer arms."
        )
    picks = generator.integers(len(large_enough), size=runs)
    return np.array([generator.choice(large_enough[pick], n_arms, replace=False) for pick in picks])
