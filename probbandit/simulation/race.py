"""Racing bandits against one truth."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from probbandit.bandit import Bandit
from probbandit.checks import MAX_DRAWN_VALUES, whole_number
from probbandit.fitting.prior import for_arms
from probbandit.logs import Contexts, as_log, read_contexts
from probbandit.simulation import truths
from probbandit.simulation.batches import Race
from probbandit.simulation.result import Simulation
from probbandit.simulation.runner import Schedule
from probbandit.simulation.truths import RewardTable

MAX_HORIZON = 1_000_000_000
MAX_DELAY = 100_000
_CHECKPOINTS = 50


def simulate(
    truth: Any,
    bandits: Mapping[str, Bandit],
    *,
    horizon: int,
    runs: int,
    batch_size: int = 1,
    delay: int = 0,
    contexts: Any = None,
    min_count: int = 50,
    seed: int | None = None,
    progress: bool = True,
) -> Simulation:
    """Measure the regret of bandits, each from its present state and all on the same true arms.

    Args:
        truth: A model, from whose prior each run draws its arms; a log, whose rewards are resampled; or a
            `RewardTable`.
        bandits: Bandits with the same arms, by name. They are left unchanged.
        horizon: Decisions in each run.
        runs: Independent runs.
        batch_size: The bandits learn from the rewards that have arrived once every this many decisions.
        delay: How many further decisions are made before a reward arrives.
        contexts: Rows by features, from which each round's context is drawn, for contextual models.
        min_count: The fewest rewards that an arm needs to be picked from a log at random.
        seed: Makes the result repeatable, on any number of cores.
        progress: Show a progress bar once the work has taken two seconds.
    """
    n_arms = _count_arms(bandits)
    horizon = whole_number("horizon", horizon, most=MAX_HORIZON)
    runs = whole_number("runs", runs, most=MAX_DRAWN_VALUES // n_arms)
    checkpoints = np.unique(np.ceil(np.linspace(0, 1, _CHECKPOINTS + 1)[1:] ** 2 * horizon).astype(int))
    batch_size = min(whole_number("batch_size", batch_size), horizon)
    schedule = Schedule(
        checkpoints, batch_size, min(whole_number("delay", delay, least=0, most=MAX_DELAY), horizon)
    )
    truth_seed, play_seed = np.random.SeedSequence(seed).spawn(2)
    contexts, min_count = _read_contexts(truth, contexts), whole_number("min_count", min_count)
    drawn = _drawn(truth, bandits, contexts, runs, min_count, np.random.default_rng(truth_seed))
    snapshots = {name: bandit.snapshot(contexts) for name, bandit in bandits.items()}
    for name, snapshot in snapshots.items():
        if snapshot.features is not None and contexts is None:
            raise ValueError(f"The bandit {name!r} takes a context, so pass rows to draw from as contexts=.")
    records = Race(drawn, contexts, schedule, n_arms, runs).play(snapshots, play_seed, progress)
    return Simulation(records, checkpoints, drawn.description)


def _count_arms(bandits: Mapping[str, Bandit]) -> int:
    if not isinstance(bandits, Mapping) or not all(isinstance(bandit, Bandit) for bandit in bandits.values()):
        raise TypeError('bandits must be a dict of Bandit objects by name, such as {"VarTS": bandit}.')
    if not bandits:
        raise ValueError("bandits is empty, so there is nothing to simulate.")
    (first_name, first), *others = bandits.items()
    for name, bandit in others:
        if bandit.arms != first.arms:
            raise ValueError(
                f"The bandits {first_name!r} and {name!r} must have the same arms in the same order."
            )
        if (bandit.retired, bandit.minimize) != (first.retired, first.minimize):
            raise ValueError(
                f"The bandits {first_name!r} and {name!r} must have the same retired arms and the same "
                "`minimize`, or their regrets cannot be compared."
            )
    return len(first.arms)


def _drawn(
    truth: Any,
    bandits: Mapping[str, Bandit],
    contexts: Contexts | None,
    runs: int,
    min_count: int,
    generator: np.random.Generator,
) -> truths.Truth | truths.ContextTruth:
    labels = next(iter(bandits.values())).arms
    if isinstance(truth, RewardTable):
        return truths.from_table(truth, labels)
    if callable(truth):
        return truths.from_model(for_arms(truth, labels), len(labels), contexts, runs, generator)
    log = as_log(truth)
    if any(bandit.features is not None for bandit in bandits.values()):
        raise ValueError(
            "A log does not say what other arms would have given in a context, so it cannot be the truth for "
            "a contextual bandit. Use pb.evaluate, or simulate from a model or a pb.RewardTable."
        )
    return truths.from_log(log, bandits, runs, min_count, generator)


def _read_contexts(truth: Any, contexts: Any) -> Contexts | None:
    if isinstance(truth, RewardTable):
        if contexts is not None:
            raise ValueError("A RewardTable has its own contexts, so leave contexts= out.")
        return truth.contexts
    found = None if contexts is None else read_contexts(contexts)
    if found is not None and not (found.is_batch and len(found.values)):
        raise ValueError("contexts must be rows by features, with at least one row.")
    return found
