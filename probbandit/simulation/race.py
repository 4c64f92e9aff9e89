"""Racing bandits against one truth."""

import threading
import warnings
from collections.abc import Mapping
from concurrent.futures import CancelledError, ThreadPoolExecutor
from dataclasses import replace
from typing import Any

import numpy as np
from tqdm import tqdm

from probbandit.arrays import Array, usable_cores
from probbandit.bandit import Bandit, Snapshot
from probbandit.checks import MAX_DRAWN_VALUES, whole_number
from probbandit.engines import SampledEngine, SamplerWarning
from probbandit.logs import as_log
from probbandit.simulation import truths
from probbandit.simulation.host_loop import play_sampled_runs
from probbandit.simulation.precision import needs_double
from probbandit.simulation.result import Record, Simulation
from probbandit.simulation.runner import Schedule, cast, play_runs

MAX_HORIZON = 1_000_000_000
MAX_DELAY = 100_000
_CHECKPOINTS = 50
_BATCH_CELLS = 8192
_SAMPLED_WIDTH = 64
_MOST_POOR_REFITS = 0.05


def simulate(
    truth: Any,
    bandits: Mapping[str, Bandit],
    *,
    horizon: int,
    runs: int,
    batch_size: int = 1,
    delay: int = 0,
    min_count: int = 50,
    seed: int | None = None,
    progress: bool = True,
) -> Simulation:
    """Measure the regret of bandits, each from its present state and all on the same true arms.

    Args:
        truth: A model, from whose prior each run draws its arms; or a log, whose rewards are resampled.
        bandits: Bandits with the same arms, by name. They are left unchanged.
        horizon: Decisions in each run.
        runs: Independent runs.
        batch_size: The bandits learn from the rewards that have arrived once every this many decisions.
        delay: How many further decisions are made before a reward arrives.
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
    generator = np.random.default_rng(truth_seed)
    if callable(truth):
        drawn = truths.from_model(truth, n_arms, runs, generator)
    else:
        drawn = truths.from_log(as_log(truth), bandits, runs, whole_number("min_count", min_count), generator)
    snapshots = {name: bandit.snapshot() for name, bandit in bandits.items()}
    records = _play_all(snapshots, drawn, schedule, play_seed, progress)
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


def _play_all(
    snapshots: Mapping[str, Snapshot],
    truth: truths.Truth,
    schedule: Schedule,
    seed: np.random.SeedSequence,
    progress: bool,
) -> dict[str, Record]:
    runs, n_arms = truth.worth.shape
    horizon = int(schedule.checkpoints[-1])
    # The split depends on the problem alone, so the result does not depend on the number of cores.
    widest = min(max(_BATCH_CELLS // n_arms, 1), 512, max(runs - 1, 32))
    compiled_width = 1 << (widest.bit_length() - 1)
    snapshots = {name: _without_idle_sampler(snapshot) for name, snapshot in snapshots.items()}
    sampled = {name for name, snapshot in snapshots.items() if isinstance(snapshot.engine, SampledEngine)}
    widths = {
        name: min(-(-runs // 2), widest, _SAMPLED_WIDTH) if name in sampled else compiled_width
        for name in snapshots
    }
    seeds = seed.spawn(-(-runs // min(widths.values())))
    double = {name: needs_double(snapshot, truth, horizon) for name, snapshot in snapshots.items()}
    worlds = {precision: cast(truth.world, precision) for precision in set(double.values())}
    bar = tqdm(
        total=len(snapshots) * runs * horizon,
        unit=" decisions",
        unit_scale=True,
        delay=2,
        leave=False,
        disable=not progress,
    )
    bar_lock, stopped = threading.Lock(), threading.Event()

    refits: dict[str, list[tuple[int, int]]] = {name: [] for name in snapshots}

    def play_batch(name: str, batch: int) -> Record:
        start = batch * widths[name]
        kept = min(widths[name], runs - start)
        padded = start + np.arange(widths[name]) % kept

        def report(rounds: int) -> None:
            if stopped.is_set():
                raise CancelledError
            with bar_lock:
                bar.update(rounds * kept)

        worth: Array = truth.worth[padded].T * (-1 if snapshots[name].minimize else 1)
        in_play = snapshots[name].available
        gaps = np.ascontiguousarray((worth if in_play is None else worth[in_play]).max(axis=0) - worth)
        world = worlds[double[name]].for_runs(padded)
        if name in sampled:
            outcome = play_sampled_runs(name, snapshots[name], world, gaps, schedule, seeds[batch], report)
        else:
            outcome = play_runs(
                name, snapshots[name], world, gaps, schedule, seeds[batch], double[name], report
            )
        refits[name].append((outcome.n_refits, outcome.n_poor_refits))
        return Record.of(outcome, gaps, kept)

    # Batch by batch, so that different bandits compile side by side.
    tasks = [
        (name, batch) for batch in range(len(seeds)) for name in snapshots if batch * widths[name] < runs
    ]
    done: dict[str, list[Record]] = {name: [] for name in snapshots}
    with bar, ThreadPoolExecutor(usable_cores()) as pool:
        try:
            for name, future in [(name, pool.submit(play_batch, name, batch)) for name, batch in tasks]:
                done[name].append(future.result())
        finally:
            stopped.set()
            pool.shutdown(cancel_futures=True)
    for name, counts in refits.items():
        _warn_of_poor_refits(name, *np.sum(counts, axis=0))
    return {name: Record.joined(parts) for name, parts in done.items()}


def _without_idle_sampler(snapshot: Snapshot) -> Snapshot:
    is_idle = isinstance(snapshot.engine, SampledEngine) and not snapshot.policy.uses_posterior
    return replace(snapshot, engine=None) if is_idle else snapshot


def _warn_of_poor_refits(name: str, n_refits: int, n_poor: int) -> None:
    if n_poor > _MOST_POOR_REFITS * n_refits:
        warnings.warn(
            f"MCMC stayed unhealthy in {n_poor:,} of {n_refits:,} refits of the bandit {name!r}, so "
            "its regret may be off. For advice, give a live copy some rewards and call explain().",
            SamplerWarning,
            stacklevel=4,
        )
