"""What lets one formula run on Python floats, NumPy arrays and JAX tracers."""

import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, fields
from typing import Any, Protocol, dataclass_transform

import jax
import jax.numpy as jnp
import jax.scipy.special
import numpy as np
import scipy.special
from numpy.typing import NDArray

type NumpyArray = NDArray[Any]
"""For code that never runs under JAX, such as any that writes into an array."""
type Array = NumpyArray | jax.Array
"""In stored state the arms are the last axis."""
type Numbers = Array | float

ROWS_IN_A_CHUNK = 1 << 15
"""So that working arrays stay in the processor's cache."""


class Namespace(Protocol):
    """A module whose functions give arrays."""

    def __getattr__(self, name: str) -> Callable[..., Array]: ...


scipy_special: Namespace = scipy.special


def namespace(*arrays: Numbers) -> Namespace:
    """`jax.numpy` if any of the arrays belongs to JAX, else `numpy`."""
    for array in arrays:
        if type(array) is not np.ndarray and isinstance(array, jax.Array):
            return jnp
    return np


def special(*arrays: Numbers) -> Namespace:
    """The module of special functions that goes with `namespace`."""
    return scipy_special if namespace(*arrays) is np else jax.scipy.special


def sqrt(value: Numbers) -> Array:
    """A power is the quickest root of a Python float, but XLA does not always see that it is one."""
    return value**0.5 if type(value) is float else namespace(value).sqrt(value)


@contextmanager
def double_on_cpu() -> Iterator[None]:
    """For all of JAX's work but a simulation's loop. On a GPU it would reserve most of the memory."""
    platforms = jax.config.jax_platforms
    with jax.enable_x64(True), jax.default_device("cpu" if "cpu" in (platforms or "cpu") else None):
        yield


@dataclass_transform()
def record[T](cls: type[T]) -> type[T]:
    """Make a dataclass of arrays that JAX can pass through `jit`.

    It is not frozen only because that triples the cost of making one, which a live decision pays.
    """
    made: Any = dataclass(slots=True, eq=False)(cls)
    static = [each.name for each in fields(made) if each.metadata.get("static")]
    arrays = [each.name for each in fields(made) if each.name not in static]
    names = arrays + static

    def flatten(own: T) -> tuple[list[object], tuple[object, ...]]:
        return [getattr(own, name) for name in arrays], tuple([getattr(own, name) for name in static])

    def unflatten(settings: tuple[object, ...], children: Iterable[object]) -> Any:
        return made(**dict(zip(names, (*children, *settings), strict=True)))

    # `register_dataclass` takes classes with the same fields for equal, so one could run another's code.
    jax.tree_util.register_pytree_node(made, flatten, unflatten)
    return made


def map_leaves[T](function: Callable[[Any], Numbers], tree: T) -> T:
    """As `jax.tree.map`, keeping the tree's type."""
    mapped: T = jax.tree.map(function, tree)
    return mapped


def as_columns[T](tree: T) -> T:
    """Give every array a trailing axis, along which draws or runs then broadcast."""
    return map_leaves(lambda leaf: leaf[..., None], tree)


def for_arm[T](tree: T, arm: int) -> T:
    """One arm's part of every array, as Python floats where that is a single number."""
    return map_leaves(lambda leaf: leaf.item(arm) if leaf.ndim == 1 else leaf[..., arm], tree)


def differs_by_arm(tree: object) -> bool:
    """Whether any array holds more than rounding error between one arm and another."""
    leaves = jax.tree.leaves(tree)
    return any(np.ndim(leaf) and not np.allclose(leaf, leaf[..., :1], 1e-8, 0) for leaf in leaves)


def one_hot(index: Array, size: int) -> Array:
    """A column for each index."""
    return (namespace(index).arange(size)[:, None] == index).astype(float)


def in_chunks(n_rows: int) -> Iterator[slice]:
    return (slice(start, start + ROWS_IN_A_CHUNK) for start in range(0, n_rows, ROWS_IN_A_CHUNK))


def blocks_of(group: Array, width: int) -> tuple[NumpyArray, NumpyArray]:
    """For rows in order of group, each one's block and its slot in it. No block mixes groups."""
    size = np.bincount(group)
    slot = (np.arange(len(group)) - np.repeat(size.cumsum() - size, size)) % width
    return np.cumsum(slot == 0) - 1, slot


def members(sizes: NumpyArray, groups: NumpyArray) -> tuple[NumpyArray, NumpyArray, NumpyArray]:
    """For groups of consecutive units: their units, the entry of `groups` for each, and where each starts."""
    own = sizes[groups]
    starts, owner = own.cumsum() - own, np.repeat(np.arange(len(groups)), own)
    return ((sizes.cumsum() - sizes)[groups] - starts)[owner] + np.arange(len(owner)), owner, starts


def grouping_order(group: NumpyArray) -> NumpyArray:
    """The stable order of some indices. NumPy sorts narrow integers by radix, several times faster."""
    return group.astype(np.min_scalar_type(group.max(initial=0))).argsort(kind="stable")


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
