"""Compiling the loop, and playing one batch of runs through it."""

import functools
import threading
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import jax
import numpy as np

from probbandit.arrays import Array, as_columns
from probbandit.bandit import Snapshot
from probbandit.checks import ModelError
from probbandit.simulation.loop import Game, Progress, play, pool_size
from probbandit.simulation.worlds import World
from probbandit.variates import seed_words

LEADERS = 4
"""The best few arms of each run, whose pulls are recorded over time."""
_COMPILER_OPTIONS: dict[str, Any] = {"xla_cpu_prefer_vector_width": 512}


@dataclass(frozen=True)
class Schedule:
    checkpoints: Array
    """The round counts at which regret is recorded, ending with the horizon."""
    batch_size: int
    delay: int


@dataclass(frozen=True)
class Outcome:
    regret: Array
    """Checkpoints by runs."""
    pulls: Array
    """Arms by runs."""
    leaders_pulls: Array
    """Checkpoints by the truly best few arms, best first, by runs."""
    n_refits: int = 0
    n_poor_refits: int = 0


def gaps_to_best(worth: Array, bandit: Snapshot) -> Array:
    """For arms by runs. A retired arm is never pulled, and comes last."""
    gains = -worth if bandit.minimize else worth
    if bandit.available is not None:
        gains = np.where(bandit.available[:, None], gains, np.nextafter(gains.min(axis=0), -np.inf))
    return np.ascontiguousarray(gains.max(axis=0) - gains)


def play_runs(
    name: str,
    bandit: Snapshot,
    world: World,
    gaps: Array,
    schedule: Schedule,
    seed: np.random.SeedSequence,
    double: bool,
    report: Callable[[int], None],
) -> Outcome:
    """Play the runs whose gaps, arms by runs, are given. `report` hears of each stretch of rounds."""
    generator = np.random.default_rng(seed)
    policy = jax.tree.map(lambda setting: np.asarray(setting, float), bandit.policy)
    engine, statistics, available = as_columns((bandit.engine, bandit.statistics, bandit.available))
    bandit = replace(bandit, policy=policy, engine=engine, statistics=statistics, available=available)
    game = Game(bandit, world, seed_words(generator), schedule.batch_size)
    game, progress = cast((game, _first_progress(bandit, gaps.shape, schedule)), double)
    leaves, structure = jax.tree.flatten((game, progress))
    loop, n_words = _loop_for(structure, tuple((leaf.shape, leaf.dtype) for leaf in leaves), double).get()
    word = np.uint64 if double else np.uint32
    progress = replace(
        progress, pool=generator.integers(np.iinfo(word).max, size=n_words, dtype=word, endpoint=True)
    )
    regret = np.empty((len(schedule.checkpoints), gaps.shape[1]))
    best, leaders_pulls = gaps.argsort(axis=0, kind="stable")[:LEADERS], []
    with jax.enable_x64(double):
        game, played = jax.device_put(game), -1
        for index, checkpoint in enumerate(schedule.checkpoints.tolist()):
            progress = loop(game, progress, played, checkpoint)
            if progress.pulls is None:
                pulls = np.asarray(progress.statistics.count) - bandit.statistics.count
            else:
                pulls = np.asarray(progress.pulls, float)
            regret[index] = np.einsum("ar,ar->r", pulls, gaps)
            leaders_pulls.append(np.take_along_axis(pulls, best, axis=0))
            if (refused := np.asarray(progress.any_refused)).any():
                reward = np.asarray(progress.refused)[refused].item(0)
                raise bandit.rewards.refusal(reward, f"that the truth gave the bandit {name!r}")
            if np.asarray(progress.any_undefined).any():
                raise ModelError(
                    f'The bandit {name!r} scored an arm as NaN. Check its model\'s "expected_reward".'
                )
            report(checkpoint - max(played, 0))
            played = checkpoint
    return Outcome(regret, pulls, np.array(leaders_pulls))


def _first_progress(bandit: Snapshot, shape: tuple[int, int], schedule: Schedule) -> Progress:
    n_runs = shape[1]
    statistics = jax.tree.map(lambda leaf: np.repeat(leaf, n_runs, axis=-1), bandit.statistics)
    pool, refused = np.zeros(0, np.uint32), np.zeros(n_runs)
    progress = Progress(
        statistics, np.zeros(shape), pool, refused, refused != 0, refused != 0, None, None, None, None, None
    )
    if schedule.batch_size == 1 and schedule.delay == 0 and bandit.retention is None:
        return progress
    in_flight, none = np.full((schedule.delay + 1, n_runs), -1), np.zeros(shape)
    return replace(progress, pulls=none, waiting=none, flying=none, arrived=statistics, in_flight=in_flight)


def cast(tree: Any, double: bool) -> Any:
    """Every number as a NumPy array of one precision."""
    types = {"f": np.float64, "i": np.int64} if double else {"f": np.float32, "i": np.int32}
    return jax.tree.map(lambda leaf: np.asarray(leaf, types.get(np.asarray(leaf).dtype.kind)), tree)


class _Loop:
    """The loop for one shape of game, compiled by the first thread that needs it."""

    def __init__(self, structure: Any, shapes: tuple[Any, ...], double: bool) -> None:
        self._arguments = jax.tree.unflatten(structure, [jax.ShapeDtypeStruct(*shape) for shape in shapes])
        self._double = double
        self._lock = threading.Lock()
        self._compiled: tuple[Any, int] | None = None

    def get(self) -> tuple[Any, int]:
        """The executable, and the size of the pool of random words that it carries."""
        with self._lock, jax.enable_x64(self._double):
            if self._compiled is None:
                game, progress = self._arguments
                n_words = pool_size(game, progress)
                pool = jax.ShapeDtypeStruct((n_words,), np.uint64 if self._double else np.uint32)
                lowered = jax.jit(play).lower(game, replace(progress, pool=pool), 0, 0)
                self._compiled = lowered.compile(_COMPILER_OPTIONS), n_words
            return self._compiled


_loop_for = functools.lru_cache(maxsize=128)(_Loop)
