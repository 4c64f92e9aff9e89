"""Splitting a race into batches of runs, and playing those on every core and device."""

import threading
import warnings
from collections.abc import Callable, Mapping
from concurrent.futures import CancelledError, ThreadPoolExecutor
from dataclasses import dataclass, replace

import jax
import numpy as np
from tqdm import tqdm

from probbandit.arrays import Array, usable_cores
from probbandit.bandit import Snapshot
from probbandit.engines import ExactEngine, LinearEngine, SampledEngine, SamplerWarning
from probbandit.logs import Contexts
from probbandit.simulation.environments import fixed_rounds
from probbandit.simulation.host_loop import play_on_host
from probbandit.simulation.precision import needs_double
from probbandit.simulation.result import Record
from probbandit.simulation.runner import Outcome, Schedule, Shard, cast, gaps_to_best, play_runs
from probbandit.simulation.truths import ContextTruth, Truth

_BATCH_CELLS = 32_768
_VECTOR_WIDTH = 16
_ACCELERATOR_CELLS = 1 << 22
_SAMPLED_WIDTH = 64
_REGRESSION_CELLS = 1_000_000
_MOST_POOR_REFITS = 0.05


@dataclass(frozen=True)
class Race:
    truth: Truth | ContextTruth
    contexts: Contexts | None
    schedule: Schedule
    n_arms: int
    n_runs: int

    def play(
        self, snapshots: Mapping[str, Snapshot], seed: np.random.SeedSequence, progress: bool
    ) -> dict[str, Record]:
        entrants = {name: _Entrant(name, snapshot, self) for name, snapshot in snapshots.items()}
        narrowest = min(entrant.width for entrant in entrants.values())
        if isinstance(self.truth, ContextTruth):  # So that all bandits meet the same contexts.
            for entrant in entrants.values():
                entrant.width = narrowest
        seeds = seed.spawn(-(-self.n_runs // narrowest))
        total = len(entrants) * self.n_runs * int(self.schedule.checkpoints[-1])
        bar = tqdm(
            total=total, unit=" decisions", unit_scale=True, delay=2, leave=False, disable=not progress
        )
        bar_lock, stopped = threading.Lock(), threading.Event()

        def report(n_decisions: int) -> None:
            if stopped.is_set():
                raise CancelledError
            with bar_lock:
                bar.update(n_decisions)

        done: dict[str, list[Record]] = {name: [] for name in entrants}
        with bar, ThreadPoolExecutor(usable_cores()) as pool:
            try:
                # Batch by batch, so that different bandits compile side by side.
                futures = [
                    (name, pool.submit(entrant.play, batch, seeds, report))
                    for batch in range(len(seeds))
                    for name, entrant in entrants.items()
                    if batch * entrant.width < self.n_runs and batch % entrant.at_once == 0
                ]
                for name, future in futures:
                    done[name] += future.result()
            finally:
                stopped.set()
                pool.shutdown(cancel_futures=True)
        for entrant in entrants.values():
            entrant.warn_of_poor_refits()
        return {name: Record.joined(parts) for name, parts in done.items()}


class _Entrant:
    """One bandit in a race."""

    def __init__(self, name: str, bandit: Snapshot, race: Race) -> None:
        if not (
            bandit.policy.needs_posterior(bandit.features is not None)
            or isinstance(bandit.engine, ExactEngine)
        ):
            bandit = replace(bandit, engine=None, features=None)
        self._name, self._bandit, self._race, truth = name, bandit, race, race.truth
        self._refits: list[tuple[int, int]] = []
        self._contexts = bandit.features and race.contexts and bandit.features.arranged(race.contexts)
        self._is_compiled = isinstance(truth, Truth) and isinstance(bandit.engine, ExactEngine | None)
        self._double = True
        if isinstance(truth, Truth):
            horizon = int(race.schedule.checkpoints[-1])
            self._double = not self._is_compiled or needs_double(bandit, truth, horizon)
            self._environment = cast(truth.environment, self._double)
        self.width = _compiled_width(race) if self._is_compiled else _host_width(race, bandit)
        """The runs in a batch."""
        self.at_once = jax.local_device_count() if self._is_compiled else 1
        """Batches."""

    def play(
        self, first: int, seeds: list[np.random.SeedSequence], report: Callable[[int], None]
    ) -> list[Record]:
        """The batches from `first` on, as many as it plays at once."""
        race, truth = self._race, self._race.truth
        starts = range(first * self.width, race.n_runs, self.width)[: self.at_once]
        kept = [min(self.width, race.n_runs - start) for start in starts]
        runs = [start + np.arange(self.width) % size for start, size in zip(starts, kept, strict=True)]
        gaps = [
            gaps_to_best(truth.worth[own].T, self._bandit) if isinstance(truth, Truth) else None
            for own in runs
        ]

        def report_rounds(n_rounds: int) -> None:
            report(n_rounds * sum(kept))

        if self._is_compiled:
            shards = list(map(Shard, map(self._environment.for_runs, runs), gaps, seeds[first:]))
            outcomes = play_runs(self._name, self._bandit, shards, race.schedule, self._double, report_rounds)
        else:
            outcomes = [self._on_host(runs[0], seeds[first], report_rounds)]
        self._refits += [(outcome.n_refits, outcome.n_poor_refits) for outcome in outcomes]
        return list(map(Record.of, outcomes, gaps, kept))

    def _on_host(self, runs: Array, seed: np.random.SeedSequence, report: Callable[[int], None]) -> Outcome:
        race = self._race
        for_truth, own = (np.random.default_rng([*seed.generate_state(4), part]) for part in range(2))
        if isinstance(race.truth, ContextTruth):
            rounds = race.truth.rounds(runs, for_truth)
        else:
            n_contexts = 1 if race.contexts is None else len(race.contexts.values)
            rounds = fixed_rounds(
                self._environment.for_runs(runs), race.truth.worth[runs].T, n_contexts, for_truth
            )
        shape = race.n_arms, len(runs)
        return play_on_host(
            self._name, self._bandit, rounds, shape, self._contexts, race.schedule, own, report
        )

    def warn_of_poor_refits(self) -> None:
        n_refits, n_poor = np.sum(self._refits, axis=0)
        if n_poor > _MOST_POOR_REFITS * n_refits:
            warnings.warn(
                f"MCMC stayed unhealthy in {n_poor:,} of {n_refits:,} refits of the bandit {self._name!r}, "
                "so its regret may be off. For advice, give a live copy some rewards and call explain().",
                SamplerWarning,
                stacklevel=4,
            )


def _widest(race: Race) -> int:
    """On a CPU the split depends on the problem alone, so the result is the same on any cores or devices."""
    return min(max(_BATCH_CELLS // race.n_arms, 1), 512, max(race.n_runs - 1, 32))


def _compiled_width(race: Race) -> int:
    if jax.default_backend() == "cpu":
        # Runs fill the vector registers, so with many arms a batch that outgrows the cache is still faster.
        for_vectors = min(_VECTOR_WIDTH, race.n_runs // 2, _VECTOR_WIDTH * _BATCH_CELLS // race.n_arms)
        return 1 << (max(_widest(race), for_vectors).bit_length() - 1)
    # An accelerator is kept busy only by as many runs as it can hold.
    n_devices, most = jax.local_device_count(), max(_ACCELERATOR_CELLS // race.n_arms, 1)
    return -(-race.n_runs // (n_devices * -(-race.n_runs // (n_devices * most))))


def _host_width(race: Race, bandit: Snapshot) -> int:
    widest = min(_widest(race), -(-race.n_runs // 2))
    if isinstance(bandit.engine, LinearEngine):
        return int(min(widest, max(_REGRESSION_CELLS // bandit.engine.source.prior.cov_factor.size, 1)))
    return min(widest, _SAMPLED_WIDTH) if isinstance(bandit.engine, SampledEngine) else widest
