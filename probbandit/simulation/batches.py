"""Splitting a race into batches of runs, and playing those on every core."""

import threading
import warnings
from collections.abc import Callable, Mapping
from concurrent.futures import CancelledError, ThreadPoolExecutor
from dataclasses import dataclass, replace

import numpy as np
from tqdm import tqdm

from probbandit.arrays import Array, usable_cores
from probbandit.bandit import Snapshot
from probbandit.engines import ExactEngine, LinearEngine, SampledEngine, SamplerWarning
from probbandit.logs import Contexts
from probbandit.simulation.host_loop import play_on_host
from probbandit.simulation.precision import needs_double
from probbandit.simulation.result import Record
from probbandit.simulation.rounds import fixed_rounds
from probbandit.simulation.runner import Outcome, Schedule, cast, gaps_to_best, play_runs
from probbandit.simulation.truths import ContextTruth, Truth

_BATCH_CELLS = 8192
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
                    (name, pool.submit(entrant.play, batch, own_seed, report))
                    for batch, own_seed in enumerate(seeds)
                    for name, entrant in entrants.items()
                    if batch * entrant.width < self.n_runs
                ]
                for name, future in futures:
                    done[name].append(future.result())
            finally:
                stopped.set()
                pool.shutdown(cancel_futures=True)
        for entrant in entrants.values():
            entrant.warn_of_poor_refits()
        return {name: Record.joined(parts) for name, parts in done.items()}


class _Entrant:
    """One bandit in a race."""

    def __init__(self, name: str, bandit: Snapshot, race: Race) -> None:
        if not (bandit.policy.uses_posterior or isinstance(bandit.engine, ExactEngine)):
            bandit = replace(bandit, engine=None, features=None)
        self._name, self._bandit, self._race, truth = name, bandit, race, race.truth
        self._refits: list[tuple[int, int]] = []
        self._contexts = bandit.features and race.contexts and bandit.features.arranged(race.contexts)
        self._is_compiled = isinstance(truth, Truth) and isinstance(bandit.engine, ExactEngine | None)
        self._double = True
        if isinstance(truth, Truth):
            horizon = int(race.schedule.checkpoints[-1])
            self._double = not self._is_compiled or needs_double(bandit, truth, horizon)
            self._world = cast(truth.world, self._double)
        # The split depends on the problem alone, so the result does not depend on the number of cores.
        widest = min(max(_BATCH_CELLS // race.n_arms, 1), 512, max(race.n_runs - 1, 32))
        if isinstance(bandit.engine, SampledEngine):
            widest = min(widest, _SAMPLED_WIDTH)
        elif isinstance(bandit.engine, LinearEngine):
            widest = min(widest, max(_REGRESSION_CELLS // bandit.engine.source.prior.root.size, 1))
        self.width = (
            1 << (widest.bit_length() - 1) if self._is_compiled else min(-(-race.n_runs // 2), widest)
        )

    def play(self, batch: int, seed: np.random.SeedSequence, report: Callable[[int], None]) -> Record:
        start, truth = batch * self.width, self._race.truth
        kept = min(self.width, self._race.n_runs - start)
        runs = start + np.arange(self.width) % kept
        gaps = gaps_to_best(truth.worth[runs].T, self._bandit) if isinstance(truth, Truth) else None
        outcome = self._outcome(runs, gaps, seed, lambda n_rounds: report(n_rounds * kept))
        self._refits.append((outcome.n_refits, outcome.n_poor_refits))
        return Record.of(outcome, gaps, kept)

    def _outcome(
        self, runs: Array, gaps: Array, seed: np.random.SeedSequence, report: Callable[[int], None]
    ) -> Outcome:
        race, name, bandit = self._race, self._name, self._bandit
        if self._is_compiled:
            return play_runs(
                name, bandit, self._world.for_runs(runs), gaps, race.schedule, seed, self._double, report
            )
        for_truth, own = (np.random.default_rng([*seed.generate_state(4), part]) for part in range(2))
        if isinstance(race.truth, ContextTruth):
            rounds = race.truth.rounds(runs, for_truth)
        else:
            n_contexts = 1 if race.contexts is None else len(race.contexts.values)
            rounds = fixed_rounds(self._world.for_runs(runs), race.truth.worth[runs].T, n_contexts, for_truth)
        shape = race.n_arms, len(runs)
        return play_on_host(name, bandit, rounds, shape, self._contexts, race.schedule, own, report)

    def warn_of_poor_refits(self) -> None:
        n_refits, n_poor = np.sum(self._refits, axis=0)
        if n_poor > _MOST_POOR_REFITS * n_refits:
            warnings.warn(
                f"MCMC stayed unhealthy in {n_poor:,} of {n_refits:,} refits of the bandit {self._name!r}, "
                "so its regret may be off. For advice, give a live copy some rewards and call explain().",
                SamplerWarning,
                stacklevel=4,
            )
