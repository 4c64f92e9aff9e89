"""The true arms of a batch of runs, and drawing their rewards: under `jit`, or round by round."""

import functools
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from probbandit.arrays import Array, NumpyArray, record
from probbandit.checks import ModelError
from probbandit.structure import Likelihood, RowModel, draw_rewards, leaves_of
from probbandit.variates import JaxVariates, seed_words

_CELLS_AT_ONCE = 1 << 14


class Environment(ABC):
    __slots__ = ()

    @abstractmethod
    def reward(self, arm: Array, random: JaxVariates) -> Array:
        """One reward for each run, from the arm that it pulled."""

    @abstractmethod
    def for_runs(self, runs: Array) -> "Environment": ...


def _pulled(by_run_and_arm: Array, arm: Array) -> Array:
    return jnp.asarray(by_run_and_arm).at[jnp.arange(len(arm)), arm].get(mode="promise_in_bounds")


@record
class LogEnvironment(Environment):
    """Resamples logged rewards, which are grouped by arm."""

    rewards: Array
    first: Array
    """Runs by arms: where each arm's rewards begin."""
    count: Array

    def reward(self, arm: Array, random: JaxVariates) -> Array:
        count = _pulled(self.count, arm)
        # Its bias is the count over 2**32 at worst, far below any run's sampling error.
        words = random.words()
        pick = words % count.astype(words.dtype)
        return self.rewards[_pulled(self.first, arm) + pick.astype(count.dtype)]

    def for_runs(self, runs: Array) -> "LogEnvironment":
        return LogEnvironment(self.rewards, self.first[runs], self.count[runs])


@jax.tree_util.register_dataclass
@dataclass
class HistogramEnvironment(Environment):
    """Draws from each arm's distinct rewards, in proportion to their counts."""

    rewards: Array
    cumulative: Array
    """The share of its arm's rewards up to and including each."""
    first: Array
    count: Array
    depth: int = field(metadata={"static": True})
    """The steps of a binary search through any arm's rewards."""

    def reward(self, arm: Array, random: JaxVariates) -> Array:
        low, level = _pulled(self.first, arm), random.uniform()
        high = low + _pulled(self.count, arm) - 1
        for _ in range(self.depth):
            middle = (low + high) // 2
            above = self.cumulative[middle] < level
            low, high = jnp.where(above, middle + 1, low), jnp.where(above, high, middle)
        return self.rewards[low]

    def for_runs(self, runs: Array) -> "HistogramEnvironment":
        return HistogramEnvironment(
            self.rewards, self.cumulative, self.first[runs], self.count[runs], self.depth
        )


@jax.tree_util.register_dataclass
@dataclass
class ModelEnvironment(Environment):
    """Samples a NumPyro distribution."""

    leaves: list[Array]
    """Runs by arms by the parameters of one row's distribution; the arms' axis may have size 1."""
    values: Array | None
    likelihood: Likelihood = field(metadata={"static": True})

    @classmethod
    def of(cls, kind: type, *parameters: Array) -> "ModelEnvironment":
        """From a distribution's class and its parameters as runs by arms."""
        row = kind(*[parameter[0, :1] for parameter in parameters], validate_args=False)
        leaves = leaves_of(kind(*[parameter[..., None] for parameter in parameters], validate_args=False))
        return cls(leaves, None, Likelihood(jax.tree.structure((row, None)), ((1,),) * len(leaves)))

    def reward(self, arm: Array, random: JaxVariates) -> Array:
        leaves = [_pulled(leaf, arm) if leaf.shape[1] > 1 else leaf[:, 0] for leaf in self.leaves]
        return draw_rewards(self.likelihood.distribution(leaves), self.values, random)

    def for_runs(self, runs: Array) -> "ModelEnvironment":
        return ModelEnvironment([leaf[runs] for leaf in self.leaves], self.values, self.likelihood)


class Round(NamedTuple):
    row: NumpyArray
    """Each run's index among the contexts."""
    worth: NumpyArray
    """Arms by runs."""
    pay: Callable[[NumpyArray], NumpyArray]
    """From each run's arm to its reward."""


def fixed_rounds(
    environment: Environment, worth: NumpyArray, n_contexts: int, generator: np.random.Generator
) -> Iterator[Round]:
    """Of arms that no context changes."""

    def pay(arm: NumpyArray) -> NumpyArray:
        with jax.enable_x64(True):
            return np.asarray(_draw_fixed(environment, arm, seed_words(generator)))

    while True:
        yield Round(generator.integers(n_contexts, size=len(worth.T)), worth, pay)


def table_rounds(
    rewards: NumpyArray, worth: NumpyArray, runs: NumpyArray, generator: np.random.Generator
) -> Iterator[Round]:
    while True:
        row = generator.integers(len(rewards), size=len(runs))
        yield Round(row, worth[row].T, functools.partial(_of_pulled, rewards[row].T))


def model_rounds(
    model: RowModel,
    latents: list[Array],
    values: Array | None,
    contexts: NumpyArray,
    n_arms: int,
    runs: NumpyArray,
    generator: np.random.Generator,
) -> Iterator[Round]:
    """Many rounds are drawn at once, with a reward for every arm."""
    latents = [leaf[runs] for leaf in latents]
    n_rounds = max(_CELLS_AT_ONCE // (len(runs) * n_arms), 1)
    while True:
        rows = generator.integers(len(contexts), size=(n_rounds, len(runs)))
        with jax.enable_x64(True):
            worth, rewards = map(
                np.asarray, _draw(model, latents, values, contexts[rows], seed_words(generator))
            )
        if not np.isfinite(worth).all():
            raise ModelError("The truth gave an arm a worth that is not finite, at one of the contexts.")
        for row, own_worth, own_rewards in zip(rows, worth, rewards, strict=True):
            yield Round(row, own_worth.T, functools.partial(_of_pulled, own_rewards.T))


def _of_pulled(by_arm: NumpyArray, arm: NumpyArray) -> NumpyArray:
    return by_arm[arm, np.arange(len(arm))]


@jax.jit
def _draw_fixed(environment: Environment, arm: Array, seed: Array) -> Array:
    return environment.reward(arm, JaxVariates(seed, arm.shape))


@jax.jit
def _draw(
    model: RowModel, latents: list[Array], values: Array | None, contexts: Array, seed: Array
) -> tuple[Array, Array]:
    """Worth and rewards, as rounds by runs by arms."""
    table = jax.vmap(lambda own: jax.vmap(model.every_arm)((latents, own)))(contexts)
    shape = table["worth"].shape

    def cells_first(leaf: Array) -> Array:
        leaf = jnp.moveaxis(leaf, -1, 2)
        return jnp.broadcast_to(leaf, (*shape, *leaf.shape[3:])).reshape(-1, *leaf.shape[3:])

    distribution = model.likelihood.distribution(list(map(cells_first, table["leaves"])))
    rewards = draw_rewards(distribution, values, JaxVariates(seed, (table["worth"].size,)))
    return table["worth"], rewards.reshape(shape)
