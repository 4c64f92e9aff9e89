"""The true arms of a batch of runs, and drawing their rewards: under `jit`, or round by round."""

import functools
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import field
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from probbandit.arrays import Array, NumpyArray, double_on_cpu, record
from probbandit.checks import ModelError
from probbandit.logs import Encoding
from probbandit.structure import Likelihood, RowModel, draw_rewards, leaves_of
from probbandit.variates import JaxVariates, seed_words

_CELLS_AT_ONCE = 1 << 14


class Environment(ABC):
    __slots__ = ()

    @abstractmethod
    def reward(self, arm: Array, random: JaxVariates) -> Array:
        """One reward for each run, from the arm that it pulled."""

    @abstractmethod
    def for_runs(self, runs: Array) -> Environment: ...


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

    def for_runs(self, runs: Array) -> LogEnvironment:
        return LogEnvironment(self.rewards, self.first[runs], self.count[runs])


@record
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

    def for_runs(self, runs: Array) -> HistogramEnvironment:
        return HistogramEnvironment(
            self.rewards, self.cumulative, self.first[runs], self.count[runs], self.depth
        )


@record
class ModelEnvironment(Environment):
    """Samples a NumPyro distribution."""

    leaves: list[Array]
    """Runs by arms by the parameters of one row's distribution; the arms' axis may have size 1."""
    values: Array | None
    likelihood: Likelihood = field(metadata={"static": True})

    @classmethod
    def of(cls, kind: type, *parameters: Array) -> ModelEnvironment:
        """From a distribution's class and its parameters as runs by arms."""
        row = kind(*[parameter[0, :1] for parameter in parameters], validate_args=False)
        leaves = leaves_of(kind(*[parameter[..., None] for parameter in parameters], validate_args=False))
        return cls(leaves, None, Likelihood(jax.tree.structure((row, None)), ((1,),) * len(leaves)))

    @classmethod
    def at_contexts(
        cls, model: RowModel, latents: list[Array], values: Array | None, contexts: NumpyArray, n_runs: int
    ) -> tuple[ModelEnvironment, NumpyArray]:
        """One that has every run at each context in turn; and worth, as contexts by runs by arms."""
        with double_on_cpu():
            table = jax.tree.map(
                np.asarray, _at_contexts(model, latents, contexts[:, None].repeat(n_runs, 1))
            )
        leaves = [np.moveaxis(leaf.reshape(-1, *leaf.shape[2:]), -1, 1) for leaf in table["leaves"]]
        return cls(leaves, values, model.likelihood), table["worth"]

    def reward(self, arm: Array, random: JaxVariates) -> Array:
        leaves = [_pulled(leaf, arm) if leaf.shape[1] > 1 else leaf[:, 0] for leaf in self.leaves]
        return draw_rewards(self.likelihood.distribution(leaves), self.values, random)

    def for_runs(self, runs: Array) -> ModelEnvironment:
        return ModelEnvironment([leaf[runs] for leaf in self.leaves], self.values, self.likelihood)


class Round(NamedTuple):
    row: NumpyArray
    """Each run's index among the contexts."""
    worth: NumpyArray
    """Arms by runs."""
    pay: Callable[[NumpyArray], dict[str, NumpyArray]]
    """From each run's arm to its outcomes. One on its own is named "reward"."""


def fixed_rounds(
    environment: Environment, worth: NumpyArray, n_contexts: int, generator: np.random.Generator
) -> Iterator[Round]:
    """Of arms that no context changes."""

    def pay(arm: NumpyArray) -> dict[str, NumpyArray]:
        with double_on_cpu():
            return {"reward": np.asarray(_draw_fixed(environment, arm, seed_words(generator)))}

    while True:
        yield Round(generator.integers(n_contexts, size=len(worth.T)), worth, pay)


def table_rounds(
    rewards: NumpyArray, worth: NumpyArray, runs: NumpyArray, generator: np.random.Generator
) -> Iterator[Round]:
    while True:
        row = generator.integers(len(rewards), size=len(runs))
        yield Round(row, worth[row].T, functools.partial(_of_pulled, {"reward": rewards[row]}))


def model_rounds(
    models: dict[str, RowModel],
    encoding: Encoding,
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
        with double_on_cpu():
            if len(models) == 1:
                worth, reward = _draw(
                    models[encoding.reward], latents, values, contexts[rows], seed_words(generator)
                )
                drawn = {"reward": np.asarray(reward)}
            else:
                by_arm, drawn = jnp.asarray(contexts[rows, None].repeat(n_arms, axis=2)), {}
                for name, model in models.items():  # Each may depend on those before it.
                    worth, by_arm = _draw_outcome(
                        model, latents, by_arm, encoding.place_of(name), seed_words(generator)
                    )
                    drawn[name] = np.asarray(by_arm)[..., encoding.place_of(name)]
        if not np.isfinite(worth := np.asarray(worth)).all():
            raise ModelError("The truth gave an arm a worth that is not finite, at one of the contexts.")
        for at, row in enumerate(rows):
            yield Round(
                row,
                worth[at].T,
                functools.partial(_of_pulled, {name: own[at] for name, own in drawn.items()}),
            )


def _of_pulled(by_run_and_arm: dict[str, NumpyArray], arm: NumpyArray) -> dict[str, NumpyArray]:
    return {name: own[np.arange(len(arm)), arm] for name, own in by_run_and_arm.items()}


@jax.jit
def _draw_fixed(environment: Environment, arm: Array, seed: Array) -> Array:
    return environment.reward(arm, JaxVariates(seed, arm.shape))


@jax.jit
def _at_contexts(model: RowModel, latents: list[Array], contexts: Array) -> Any:
    """The contexts are rounds by runs by columns."""
    return jax.vmap(lambda own: jax.vmap(model.every_arm)((latents, own)))(contexts)


@jax.jit
def _draw(
    model: RowModel, latents: list[Array], values: Array | None, contexts: Array, seed: Array
) -> tuple[Array, Array]:
    """Worth and rewards, as rounds by runs by arms."""
    table = _at_contexts(model, latents, contexts)
    shape = table["worth"].shape

    def cells_first(leaf: Array) -> Array:
        leaf = jnp.moveaxis(leaf, -1, 2)
        return jnp.broadcast_to(leaf, (*shape, *leaf.shape[3:])).reshape(-1, *leaf.shape[3:])

    distribution = model.likelihood.distribution(list(map(cells_first, table["leaves"])))
    rewards = draw_rewards(distribution, values, JaxVariates(seed, (table["worth"].size,)))
    return table["worth"], rewards.reshape(shape)


@jax.jit
def _draw_outcome(
    model: RowModel, latents: list[Array], rows: jax.Array, place: int, seed: Array
) -> tuple[Array, jax.Array]:
    """Worth, and the rows with the outcome in its place. They are rounds by runs by arms by columns."""
    of_run = jax.vmap(model.one_arm, in_axes=(None, 0, 0))
    table = jax.vmap(
        lambda own: jax.vmap(of_run, in_axes=(0, None, 0))(latents, jnp.arange(rows.shape[2]), own)
    )(rows)
    distribution = model.likelihood.distribution(
        [leaf.reshape(-1, *leaf.shape[3:]) for leaf in table["leaves"]]
    )
    drawn = draw_rewards(distribution, None, JaxVariates(seed, (table["worth"].size,))).reshape(
        rows.shape[:3]
    )
    return table["worth"], rows.at[..., place].set(jnp.where(table.get("scale", 1) == 0, jnp.nan, drawn))
