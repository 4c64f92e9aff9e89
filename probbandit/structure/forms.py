"""How each value in a traced program depends on some of its inputs, which are called the weights.

A value is `Known` without them, `Affine` in a few of them, a `Curve` of such values, or else `Opaque`.
"""

import functools
import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from probbandit.arrays import Array, Numbers

_NONE = frozenset[str]()


@dataclass(frozen=True, eq=False)
class Known:
    value: Array
    reads: frozenset[str] = _NONE
    number: float | None = None
    """Its value, if that is one fixed number throughout."""
    sites = _NONE


@dataclass(frozen=True, eq=False)
class Affine:
    """Each element is its `offset`, plus a sum over the last axis of coefficients times weights."""

    index: Array
    """Of the weights, counted from 1. A term that is only padding has 0."""
    coefficient: Array
    offset: Known | None
    sites: frozenset[str]


@dataclass(frozen=True, eq=False)
class Curve:
    """An elementwise operation, put off so that indexing can reach its operands first."""

    name: str
    operands: tuple[Form, ...]
    params: dict[str, Any] = field(default_factory=dict)

    @functools.cached_property
    def sites(self) -> frozenset[str]:
        return _NONE.union(*(operand.sites for operand in self.operands))


@dataclass(frozen=True, eq=False)
class Opaque:
    operation: str
    sites: frozenset[str]
    """Those that went into that operation."""


type Form = Known | Affine | Curve | Opaque


def constant(value: Array | float) -> Known:
    array = np.asarray(value)
    is_uniform = array.size and (array == array.flat[0]).all()
    return Known(array, number=float(array.flat[0]) if is_uniform else None)


def weights(site: str, start: int, shape: tuple[int, ...]) -> Affine:
    index = start + 1 + jnp.arange(math.prod(shape)).reshape(*shape, 1)
    return Affine(index, jnp.ones(index.shape), None, frozenset({site}))


def sealed(value: Numbers) -> Array:
    """Marks where a predictor ends. Whatever is done to it afterwards is part of a `Curve`."""
    marked: Array = jax.lax.optimization_barrier(jnp.asarray(value, float))
    return marked


def nodes(form: Form) -> Iterator[Form]:
    """Each once, with operands before what is made of them."""
    seen: set[Form] = set()

    def visit(node: Form) -> Iterator[Form]:
        if node not in seen:
            seen.add(node)
            for operand in node.operands if isinstance(node, Curve) else ():
                yield from visit(operand)
            yield node

    return visit(form)
