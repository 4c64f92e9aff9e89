"""Drawing the true arms for every run, from a model or a log."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import numpyro.distributions as dist

from probbandit.arrays import Array, grouping_order
from probbandit.bandit import Bandit
from probbandit.checks import ModelError
from probbandit.fitting.prior import features_of, name_of
from probbandit.logs import Arms, Contexts, Log
from probbandit.simulation.rounds import Round, model_rounds, table_rounds
from probbandit.simulation.table import RewardTable
from probbandit.simulation.worlds import HistogramWorld, LogWorld, ModelWorld, World
from probbandit.structure import Likelihood, Model, RowModel, Run, declare, latent_values, map_prior


@dataclass(frozen=True)
class Truth:
    world: World
    worth: Array
    """Runs by arms."""
    description: str


@dataclass(frozen=True)
class ContextTruth:
    rounds: Callable[[Array, np.random.Generator], Iterator[Round]]
    """For the runs at these indices."""
    description: str


def from_table(table: RewardTable, labels: list[Any]) -> ContextTruth:
    return ContextTruth(partial(table_rounds, *table.for_arms(labels)), "rows drawn from a table of rewards")


def from_model(
    model: Model, n_arms: int, contexts: Contexts | None, runs: int, generator: np.random.Generator
) -> Truth | ContextTruth:
    declaration = declare(model, n_arms, None if contexts is None else contexts.n_features)
    description = f"arms drawn from {name_of(model)}"
    declaration.require_values()

    likelihood = Likelihood.of(declaration)
    if not declaration.observes_reward_itself:
        raise ModelError("A truth must observe `reward` as it is, since its draws are used as the rewards.")

    if declaration.is_contextual:
        if contexts is None:
            raise ValueError("The truth takes a context, so pass rows to draw from as contexts=.")
        features = features_of(model)
        rows = features.arranged(contexts) if features and features.names else contexts.values
        latents = map_prior(declaration, latent_values, runs, generator)
        row_model = RowModel.of(declaration)
        row_model.lookups.check(rows, (features and features.names) or contexts.names)
        rounds = partial(model_rounds, row_model, latents, declaration.values, rows, n_arms)
        return ContextTruth(rounds, description)

    def parts(run: Run) -> Any:
        return run.worth(declaration.values), likelihood.by_arm(run)

    worth, leaves = map_prior(declaration, parts, runs, generator)
    if not np.isfinite(worth).all():
        name = type(declaration.table.reward).__name__
        raise ModelError(
            f"The truth drew an arm whose worth is not finite. If NumPyro gives {name} no mean, "
            'add an "expected_reward" site; otherwise its prior is too vague to simulate from.'
        )
    by_arm = [np.moveaxis(leaf, -1, 1) for leaf in leaves]
    return Truth(ModelWorld(by_arm, declaration.values, likelihood), worth.astype(float), description)


def from_log(
    log: Log, bandits: Mapping[str, Bandit], runs: int, min_count: int, generator: np.random.Generator
) -> Truth:
    statistics = log.statistics
    labels = next(iter(bandits.values())).arms
    if log.n_experiments == 1 and any(bandit.has_labels for bandit in bandits.values()):
        arms = np.tile(_named_arms(log, labels), (runs, 1))
        whose = "the bandits' own arms"
    else:
        _require_exchangeable(bandits)
        eligible = (statistics.count >= min_count) | (log.se is not None)
        arms = _random_arms(log, eligible, len(labels), runs, generator)
        whose = "random arms" + f" that have {min_count} or more" * (log.se is None)
    world, rewards = _log_world(log, arms)
    return Truth(world, statistics.mean[arms], f"{rewards} of {whose}")


def _log_world(log: Log, arms: Array) -> tuple[World, str]:
    statistics = log.statistics
    if not log.has_rewards:
        sd = (statistics.squares / np.maximum(statistics.count - 1, 1)) ** 0.5 if log.se is None else log.se
        normal = ModelWorld.of(dist.Normal, statistics.mean[arms], sd[arms])
        return normal, "Normal rewards with the logged means and spreads"
    rows = log.rows
    if rows.count is not None and np.isin(rows.reward, (0, 1)).all():
        return ModelWorld.of(
            dist.BernoulliProbs, statistics.mean[arms]
        ), "Bernoulli rewards at the logged rates"
    order, size = grouping_order(rows.arm), np.bincount(rows.arm, minlength=len(log.labels))
    first = size.cumsum() - size
    if rows.count is None:
        return LogWorld(rows.reward[order], first[arms], size[arms]), "logged rewards"
    arm, passed = rows.arm[order], rows.count[order].cumsum()
    cumulative = (passed - (statistics.count.cumsum() - statistics.count)[arm]) / statistics.count[arm]
    depth = int(size[arms].max() - 1).bit_length()
    return HistogramWorld(rows.reward[order], cumulative, first[arms], size[arms], depth), "logged rewards"


def _named_arms(log: Log, labels: list[Any]) -> Array:
    position = np.where(log.statistics.count > 0, Arms(labels).locate(log), -1)
    in_log = np.full(len(labels), -1)
    in_log[position[position >= 0]] = np.flatnonzero(position >= 0)
    if (in_log < 0).any():
        raise ValueError(
            f"The log has no rewards for the arm {labels[in_log.argmin()]!r}. To pick arms from the log at "
            "random, give the bandits a count of arms instead of labels."
        )
    return in_log


def _require_exchangeable(bandits: Mapping[str, Bandit]) -> None:
    for name, bandit in bandits.items():
        snapshot = bandit.snapshot()
        differs = snapshot.tells_arms_apart()
        if differs or snapshot.n_rewards:
            raise ValueError(
                f"The bandit {name!r} holds {'values that differ by arm' if differs else 'rewards'}, "
                "which would not belong to arms picked at random. Name its arms by the labels of a log of "
                "one experiment, or simulate a fresh bandit with one prior for all arms."
            )


def _random_arms(log: Log, eligible: Array, n_arms: int, runs: int, generator: np.random.Generator) -> Array:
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
