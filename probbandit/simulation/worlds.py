"""The true arms of a batch of runs, and drawing rewards from them inside the compiled loop."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field

import jax
import jax.numpy as jnp

from probbandit.arrays import Array, record
from probbandit.structure import Likelihood, draw_rewards, leaves_of
from probbandit.variates import JaxVariates


class World(ABC):
    __slots__ = ()

    @abstractmethod
    def reward(self, arm: Array, random: JaxVariates) -> Array:
        """One reward for each run, from the arm that it pulled."""

    @abstractmethod
    def for_runs(self, runs: Array) -> "World": ...


def _pulled(by_run_and_arm: Array, arm: Array) -> Array:
    return by_run_and_arm.at[jnp.arange(len(arm)), arm].get(mode="promise_in_bounds")


@record
class LogWorld(World):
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

    def for_runs(self, runs: Array) -> "LogWorld":
        return LogWorld(self.rewards, self.first[runs], self.count[runs])


@jax.tree_util.register_dataclass
@dataclass
class HistogramWorld(World):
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

    def for_runs(self, runs: Array) -> "HistogramWorld":
        return HistogramWorld(self.rewards, self.cumulative, self.first[runs], self.count[runs], self.depth)


@jax.tree_util.register_dataclass
@dataclass
class ModelWorld(World):
    """Samples a NumPyro distribution."""

    leaves: list[Array]
    """Runs by arms by the parameters of one row's distribution; the arms' axis may have size 1."""
    values: Array | None
    likelihood: Likelihood = field(metadata={"static": True})

    @classmethod
    def of(cls, kind: type, *parameters: Array) -> "ModelWorld":
        """From a distribution's class and its parameters as runs by arms."""
        row = kind(*[parameter[0, :1] for parameter in parameters], validate_args=False)
        leaves = leaves_of(kind(*[parameter[..., None] for parameter in parameters], validate_args=False))
        return cls(leaves, None, Likelihood(jax.tree.structure((row, None)), ((1,),) * len(leaves)))

    def reward(self, arm: Array, random: JaxVariates) -> Array:
        leaves = [_pulled(leaf, arm) if leaf.shape[1] > 1 else leaf[:, 0] for leaf in self.leaves]
        return draw_rewards(self.likelihood.distribution(leaves), self.values, random)

    def for_runs(self, runs: Array) -> "ModelWorld":
        return ModelWorld([leaf[runs] for leaf in self.leaves], self.values, self.likelihood)
