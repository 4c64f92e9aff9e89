"""Compiling the loop in the precision that it needs, and playing a batch of runs on each device."""

import functools
import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from probbandit.arrays import Array, NumpyArray, record
from probbandit.checks import ModelError
from probbandit.simulation.compiled_loop import Carry, Config, Player, play
from probbandit.simulation.environments import Environment
from probbandit.simulation.rules import LEADERS, Outcome, Schedule, from_truth
from probbandit.simulation.truths import Truth

_MOST_SINGLE_REWARDS = 1e6
_SAFE_RANGE = 1e12
_STRETCHES = 10
"""The most checkpoints in one call to the loop."""
_CELLS_A_CALL = 1 << 23
"""Arms times runs times rounds, after which a call ends to report progress and to hear of an interrupt."""
_COMPILER_OPTIONS: dict[str, Any] = {"xla_cpu_prefer_vector_width": 512}


def needs_double(bandit: Player, truth: Truth, horizon: int) -> bool:
    """Single precision is about three times faster, and is used only where it cannot change a result."""
    n_rewards = bandit.statistics.count.sum() + horizon
    locations = bandit.prior.locations() if bandit.prior else []
    if (
        locations is None
        or n_rewards > _MOST_SINGLE_REWARDS
        or bandit.discount is not None
        or truth.worth.shape[1] == 1
    ):
        return True
    locations += [truth.worth, bandit.statistics.mean, *jax.tree.leaves(bandit.rewards.binarize)]
    locations += [leaf for leaf in jax.tree.leaves(truth.environment) if leaf.dtype.kind == "f"]
    sizes = np.concatenate([np.abs(leaf, dtype=float).ravel() for leaf in jax.tree.leaves(bandit)])
    largest = max(np.max(np.abs(location)) for location in locations)
    sizes = np.append(sizes[sizes > 0], largest)
    if sizes.max() > _SAFE_RANGE or sizes.min() < 1 / _SAFE_RANGE:
        return True
    # A running mean drifts by a rounding error a reward, which must stay far below the gaps that matter.
    runner_up, best = np.partition(-truth.worth if bandit.minimize else truth.worth, -2)[:, -2:].T
    drift = np.finfo(np.float32).eps * largest * n_rewards**0.5
    return bool(drift > 0.02 * np.median(best - runner_up))


@dataclass(frozen=True)
class Shard:
    """The runs that one device plays."""

    environment: Environment
    gaps: NumpyArray
    seed: np.random.SeedSequence


def play_runs(
    name: str,
    bandit: Player,
    shards: list[Shard],
    schedule: Schedule,
    checkpoints: Array,
    double: bool,
    report: Callable[[int], None],
) -> list[Outcome]:
    """Play a shard on each of the first devices. `report` hears of each stretch of rounds."""
    parts = []
    for shard in shards:
        config = Config(bandit, shard.environment, shard.seed.generate_state(2), schedule)
        config, carry = cast((config, Carry.first(bandit, shard.gaps.shape, schedule)), double)
        config.bandit.prior = config.bandit.prior and config.bandit.prior.exposed()
        leaders = shard.gaps.argsort(axis=0, kind="stable")[:LEADERS]
        parts.append((config, _Tally(shard.gaps, leaders, carry.counted[:, :1]), carry))
    arguments = jax.tree.map(lambda *own: np.stack(own) if len(own) > 1 else np.asarray(own[0])[None], *parts)
    leaves, structure = jax.tree.flatten(arguments)
    loop = _loop_for(structure, tuple((leaf.shape, leaf.dtype) for leaf in leaves), double)
    executable, standings = loop.get(), []
    with jax.enable_x64(True):
        config, tally, carry = jax.device_put(arguments, loop.sharding)
        for edges in _legs(checkpoints, shards[0].gaps.size):
            padded = edges + edges[-1:] * (_STRETCHES + 1 - len(edges))
            carry, standing = executable(config, tally, carry, cast(np.array(padded), double))
            standings.append(np.asarray(standing)[:, : len(edges) - 1])
            if standings[-1][:, -1, 0].any():
                raise _fault(name, bandit, carry)
            report(edges[-1] - max(edges[0], 0))
    pulls = (np.asarray(carry.counted, float) - arguments[1].before).round()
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


@record
class _Tally:
    """What turns a shard's progress into its standing."""

    gaps: Array
    leaders: Array
    before: Array
    """What had been counted at the start."""

    def standing(self, carry: Carry) -> Array:
        """For each run: whether anything went wrong, the regret, and then the leaders' pulls."""
        pulls = (carry.counted - self.before).round()
        totals = jnp.stack([carry.any_refused | carry.any_undefined, (pulls * self.gaps).sum(axis=0)])
        return jnp.concatenate([totals, jnp.take_along_axis(pulls, self.leaders, axis=0)])


def _fault(name: str, bandit: Player, carry: Carry) -> ValueError:
    if (refused := np.asarray(carry.any_refused)).any():
        reward = np.asarray(carry.refused)[refused].item(0)
        return bandit.rewards.refusal(reward, from_truth(name))
    return ModelError(f'The bandit {name!r} scored an arm as NaN. Check its model\'s "expected_reward".')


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
