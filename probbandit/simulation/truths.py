"""Drawing the true arms for every run, from a model or a log."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from probbandit.arrays import Array, differs_by_arm
from probbandit.bandit import Bandit
from probbandit.checks import ModelError
from probbandit.engines import SampledEngine
from probbandit.families import Statistics
from probbandit.logs import Arms, Log
from probbandit.simulation.worlds import LogWorld, ModelWorld, World
from probbandit.structure import Likelihood, Model, Run, declare, map_prior


@dataclass(frozen=True)
class Truth:
    world: World
    worth: Array
    """Runs by arms."""
    description: str


def from_model(model: Model, n_arms: int, runs: int, generator: np.random.Generator) -> Truth:
    declaration = declare(model, n_arms)
    declaration.require_values()

    likelihood = Likelihood.of(declaration)
    if not declaration.observes_reward_itself():
        raise ModelError("A truth must observe `reward` as it is, since its draws are used as the rewards.")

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
    name = getattr(getattr(model, "model", model), "__name__", "the model")
    return Truth(
        ModelWorld(by_arm, declaration.values, likelihood), worth.astype(float), f"arms drawn from {name}"
    )


def from_log(
    log: Log, bandits: Mapping[str, Bandit], runs: int, min_count: int, generator: np.random.Generator
) -> Truth:
    statistics = Statistics.of_rows(len(log.labels), log.arm, log.reward)
    labels = next(iter(bandits.values())).arms
    if log.n_experiments == 1 and any(bandit.has_labels for bandit in bandits.values()):
        arms = np.tile(_named_arms(log, labels), (runs, 1))
        description = "logged rewards of the bandits' own arms"
    else:
        _require_exchangeable(bandits)
        arms = _random_arms(log, statistics.count >= min_count, len(labels), runs, generator)
        description = f"logged rewards of random arms that have {min_count} or more"
    count = statistics.count.astype(int)
    grouped = log.reward[np.argsort(log.arm, kind="stable")]
    return Truth(
        LogWorld(grouped, (count.cumsum() - count)[arms], count[arms]), statistics.mean[arms], description
    )


def _named_arms(log: Log, labels: list[Any]) -> Array:
    position = Arms(labels).locate(log)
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
        differs = differs_by_arm((snapshot.engine, snapshot.policy))
        if isinstance(snapshot.engine, SampledEngine):
            differs |= snapshot.engine.target.tells_arms_apart()
        if differs or snapshot.statistics.count.any():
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
