"""Compiling the loop, and playing a batch of runs through it on each device."""

import functools
import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from probbandit.arrays import Array, as_columns, record
from probbandit.bandit import Snapshot
from probbandit.checks import ModelError
from probbandit.engines import ExactEngine
from probbandit.simulation.environments import Environment
from probbandit.simulation.loop import Carry, Config, play
from probbandit.structure import ModelWorth

LEADERS = 4
"""The best few arms of each run, whose pulls are recorded over time."""
_STRETCHES = 10
"""The most checkpoints in one call to the loop."""
_CELLS_A_CALL = 1 << 23
"""Arms times runs times rounds, after which a call ends to report progress and to hear of an interrupt."""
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


@dataclass(frozen=True)
class Shard:
    """The runs that one device plays."""

    environment: Environment
    gaps: Array
    seed: np.random.SeedSequence


def play_runs(
    name: str,
    bandit: Snapshot,
    shards: list[Shard],
    schedule: Schedule,
    double: bool,
    report: Callable[[int], None],
) -> list[Outcome]:
    """Play a shard on each of the first devices. `report` hears of each stretch of rounds."""
    policy = jax.tree.map(lambda setting: np.asarray(setting, float), bandit.policy)
    engine, statistics, available = as_columns((bandit.engine, bandit.statistics, bandit.available))
    bandit = replace(bandit, policy=policy, engine=engine, statistics=statistics, available=available)
    parts = []
    for shard in shards:
        config = Config(bandit, shard.environment, shard.seed.generate_state(2), schedule.batch_size)
        config, carry = cast((config, _first_carry(bandit, shard.gaps.shape, schedule)), double)
        if isinstance(engine := config.bandit.engine, ExactEngine) and isinstance(engine.worth, ModelWorth):
            # With its numbers as arguments, other hyperparameters share the compiled loop.
            config.bandit = replace(config.bandit, engine=replace(engine, worth=engine.worth.exposed))
        leaders = shard.gaps.argsort(axis=0, kind="stable")[:LEADERS]
        parts.append((config, _Tally(shard.gaps, leaders, _counted(carry)[:, :1]), carry))
    arguments = jax.tree.map(lambda *own: np.stack(own) if len(own) > 1 else np.asarray(own[0])[None], *parts)
    leaves, structure = jax.tree.flatten(arguments)
    loop = _loop_for(structure, tuple((leaf.shape, leaf.dtype) for leaf in leaves), double)
    executable, standings = loop.get(), []
    with jax.enable_x64(True):
        config, tally, carry = jax.device_put(arguments, loop.sharding)
        for edges in _legs(schedule.checkpoints, shards[0].gaps.size):
            padded = edges + edges[-1:] * (_STRETCHES + 1 - len(edges))
            carry, standing = executable(config, tally, carry, cast(np.array(padded), double))
            standings.append(np.asarray(standing)[:, : len(edges) - 1])
            if standings[-1][:, -1, 0].any():
                raise _fault(name, bandit, carry)
            report(edges[-1] - max(edges[0], 0))
    pulls = (np.asarray(_counted(carry), float) - arguments[1].before).round()
    by_shard = zip(np.concatenate(standings, axis=1), pulls, strict=True)
    return [Outcome(own[:, 1], own_pulls, own[:, 2:]) for own, own_pulls in by_shard]


def _legs(checkpoints: Array, n_cells: int) -> Iterator[list[int]]:
    """The first round and the checkpoints of each call to the loop. Short stretches share a call."""
    edges = [-1]
    for checkpoint in checkpoints.tolist():
        edges.append(checkpoint)
        if len(edges) > _STRETCHES or (checkpoint - edges[0]) * n_cells > _CELLS_A_CALL:
            yield edges
            edges = [checkpoint]
    if len(edges) > 1:
        yield edges


def _counted(carry: Carry) -> Array:
    """Without a count of pulls, they are what the statistics have gained."""
    return carry.statistics.count if carry.pulls is None else carry.pulls


@record
class _Tally:
    """What turns a shard's progress into its standing."""

    gaps: Array
    leaders: Array
    before: Array
    """What had been counted at the start."""

    def standing(self, carry: Carry) -> Array:
        """For each run: whether anything went wrong, the regret, and then the leaders' pulls."""
        pulls = (_counted(carry) - self.before).round()
        totals = jnp.stack([carry.any_refused | carry.any_undefined, (pulls * self.gaps).sum(axis=0)])
        return jnp.concatenate([totals, jnp.take_along_axis(pulls, self.leaders, axis=0)])


def _fault(name: str, bandit: Snapshot, carry: Carry) -> ValueError:
    if (refused := np.asarray(carry.any_refused)).any():
        reward = np.asarray(carry.refused)[refused].item(0)
        return bandit.rewards.refusal(reward, f"that the truth gave the bandit {name!r}")
    return ModelError(f'The bandit {name!r} scored an arm as NaN. Check its model\'s "expected_reward".')


def _first_carry(bandit: Snapshot, shape: tuple[int, int], schedule: Schedule) -> Carry:
    n_runs = shape[1]
    statistics = jax.tree.map(lambda leaf: np.repeat(leaf, n_runs, axis=-1), bandit.statistics)
    refused = np.zeros(n_runs)
    carry = Carry(
        statistics, np.zeros(shape), refused, refused != 0, refused != 0, None, None, None, None, None
    )
    if schedule.batch_size == 1 and schedule.delay == 0 and bandit.discount is None:
        return carry
    in_flight, none = np.full((schedule.delay + 1, n_runs), -1), np.zeros(shape)
    return replace(carry, pulls=none, waiting=none, flying=none, arrived=statistics, in_flight=in_flight)


def cast(tree: Any, double: bool) -> Any:
    """Every number as a NumPy array of one precision."""
    types = {"f": np.float64, "i": np.int64} if double else {"f": np.float32, "i": np.int32}
    return jax.tree.map(lambda leaf: np.asarray(leaf, types.get(np.asarray(leaf).dtype.kind)), tree)


class _Loop:
    """The loop for one shape of game, compiled by the first thread that needs it.

    Every array has an axis of shards first. No device hears from another, so each plays as it would alone.
    """

    def __init__(self, structure: Any, shapes: tuple[Any, ...], double: bool) -> None:
        self._one = jax.tree.unflatten(
            structure, [jax.ShapeDtypeStruct(shape[1:], kind) for shape, kind in shapes]
        )
        self._double = double
        self._lock = threading.Lock()
        self._compiled: Any = None
        self._mesh = Mesh(np.array(jax.local_devices()[: shapes[0][0][0]]), ("shards",))
        self.sharding = NamedSharding(self._mesh, PartitionSpec("shards"))

    def get(self) -> Any:
        with self._lock, jax.enable_x64(True):
            if self._compiled is None:
                arguments = jax.tree.map(self._sharded, self._one)
                apart, shared = self.sharding.spec, PartitionSpec()
                specs = apart, apart, apart, shared
                play_shard = functools.partial(_play_shard, self._double)
                edges = cast(np.zeros(_STRETCHES + 1, int), self._double)
                on_each = jax.shard_map(
                    play_shard, mesh=self._mesh, in_specs=specs, out_specs=apart, check_vma=False
                )
                self._compiled = jax.jit(on_each).lower(*arguments, edges).compile(_COMPILER_OPTIONS)
            return self._compiled

    def _sharded(self, leaf: Any) -> Any:
        return jax.ShapeDtypeStruct((self._mesh.size, *leaf.shape), leaf.dtype, sharding=self.sharding)


def _play_shard(double: bool, config: Config, tally: _Tally, carry: Carry, edges: Array) -> Any:
    config, tally, carry = jax.tree.map(lambda leaf: leaf[0], (config, tally, carry))

    def stretch(carry: Carry, rounds: tuple[Array, Array]) -> tuple[Carry, Array]:
        with jax.enable_x64(double):  # Regret is added up in double precision, whatever the loop's.
            carry = play(config, carry, *rounds)
        return carry, tally.standing(carry)

    return jax.tree.map(lambda leaf: leaf[None], jax.lax.scan(stretch, carry, (edges[:-1], edges[1:])))


_loop_for = functools.lru_cache(maxsize=128)(_Loop)
