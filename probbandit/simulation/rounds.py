"""A truth, round by round, for the loop that runs in NumPy."""

import functools
from collections.abc import Callable, Iterator
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from probbandit.arrays import Array
from probbandit.checks import ModelError
from probbandit.simulation.worlds import World
from probbandit.structure import RowModel, draw_rewards
from probbandit.variates import JaxVariates, seed_words

_CELLS_AT_ONCE = 1 << 14


class Round(NamedTuple):
    row: Array
    """Each run's index among the contexts."""
    worth: Array
    """Arms by runs."""
    pay: Callable[[Array], Array]
    """From each run's arm to its reward."""


def fixed_rounds(
    world: World, worth: Array, n_contexts: int, generator: np.random.Generator
) -> Iterator[Round]:
    """Of arms that no context changes."""

    def pay(arm: Array) -> Array:
        with jax.enable_x64(True):
            return np.asarray(_draw_fixed(world, arm, seed_words(generator)))

    while True:
        yield Round(generator.integers(n_contexts, size=worth.shape[1]), worth, pay)


def table_rounds(
    rewards: Array, worth: Array, runs: Array, generator: np.random.Generator
) -> Iterator[Round]:
    while True:
        row = generator.integers(len(rewards), size=len(runs))
        yield Round(row, worth[row].T, functools.partial(_of_pulled, rewards[row].T))


def model_rounds(
    model: RowModel,
    latents: list[Array],
    values: Array | None,
    contexts: Array,
    n_arms: int,
    runs: Array,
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


def _of_pulled(by_arm: Array, arm: Array) -> Array:
    return by_arm[arm, np.arange(len(arm))]


@jax.jit
def _draw_fixed(world: World, arm: Array, seed: Array) -> Array:
    return world.reward(arm, JaxVariates(seed, arm.shape))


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
