"""The rewards' distribution by arm or at a context, so that rows are scored and drawn without the model."""

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist

from probbandit.arrays import Array, double_on_cpu, record
from probbandit.structure.bound_model import BoundModel
from probbandit.structure.contract import row_axis
from probbandit.structure.distributions import leaves_of, row_log_prob
from probbandit.structure.lookups import Lookups
from probbandit.structure.program import Program
from probbandit.structure.sites import Trace
from probbandit.variates import JaxVariates

_LARGE_RATE = 1e4
_MOST_ROWS_AT_ONCE = 256


@dataclass(frozen=True)
class Likelihood:
    structure: Any
    """The pytree structure of one row's distribution and scale."""
    shapes: tuple[tuple[int, ...], ...]
    """The shapes of its leaves, in the order of `leaves_of`."""

    @classmethod
    def of(cls, bound: BoundModel) -> Likelihood:
        trace = bound.trace(bound.point, np.zeros(1, int))
        row = trace.reward, trace.reward_scale
        return cls(jax.tree.structure(row), tuple(map(np.shape, leaves_of(row))))

    def by_arm(self, trace: Trace) -> list[Array]:
        """A run's leaves, each with the arms on a new last axis, which has size 1 if they share the leaf."""
        arranged: list[Array] = []
        for leaf, shape in zip(leaves_of((trace.reward, trace.reward_scale)), self.shapes, strict=True):
            axis = row_axis(leaf, np.empty(shape))
            arms_last = jnp.asarray(leaf) if axis is None else jnp.moveaxis(leaf, axis, -1)
            arranged.append(arms_last.reshape(*shape, arms_last.size // max(math.prod(shape), 1)))
        return arranged

    def _row(self, leaves: Sequence[Array]) -> Any:
        places = leaves_of(jax.tree.unflatten(self.structure, range(len(leaves))))
        return jax.tree.unflatten(self.structure, [leaves[at] for at in np.argsort(places)])

    def distribution(self, leaves: Sequence[Array]) -> dist.Distribution:
        """The distribution of one row, from one arm's leaves."""
        return self._row(leaves)[0]

    def log_prob(self, leaves: list[Array], reward: Array) -> Array:
        """For one arm's leaves and a vector of its rewards."""
        distribution, scale = self._row(leaves)
        return row_log_prob(distribution, scale, reward)

    @jax.jit(static_argnums=0)
    def log_probs(self, leaves: list[Array], reward: Array) -> Array:
        """Rows by draws, from leaves that end in those two axes."""
        over_draws = jax.vmap(self.log_prob, in_axes=(-1, None))
        return jax.vmap(over_draws, in_axes=(-2, 0))(leaves, reward[:, None])[..., 0]


def draw_rewards(distribution: dist.Distribution, values: Array | None, random: JaxVariates) -> Array:
    """One for each row. The distribution's leaves have the rows first, and categories become `values`."""
    kind = type(distribution)

    def by_row(name: str) -> Array:
        parameter: Array = getattr(distribution, name)
        return parameter.ravel()

    if kind is dist.Normal:
        return by_row("loc") + by_row("scale") * random.normal()
    if kind is dist.StudentT:
        return by_row("loc") + by_row("scale") * random.student_t(by_row("df").astype(float))
    if kind is dist.BernoulliProbs:
        return (random.uniform() < by_row("probs")).astype(float)
    if kind is dist.Beta:
        return random.beta(by_row("concentration1"), by_row("concentration0"))
    if kind is dist.Poisson:
        return _poisson(by_row("rate"), random)
    if kind in (dist.GammaPoisson, dist.NegativeBinomial2):
        return _poisson(random.gamma(by_row("concentration").astype(float)) / by_row("rate"), random)
    keys = _default_keys(random, random.shape)
    drawn = jax.vmap(lambda row, key: row.sample(key))(distribution, keys).ravel()
    return drawn.astype(float) if values is None else values[drawn]


def _default_keys(random: JaxVariates, shape: tuple[int, ...]) -> Array:
    """Keys for JAX's own samplers, some of which take only its default kind."""
    words = random.resized((*shape, 2)).words().astype(jnp.uint32)
    keys: Array = jax.random.wrap_key_data(words, impl="threefry2x32")
    return keys


def _poisson(rate: Array, random: JaxVariates) -> Array:
    """JAX's sampler works in single precision, so large rates take a skew-corrected normal instead."""
    z = random.normal()
    large = jnp.round(rate + jnp.sqrt(rate) * z + (z * z - 1) / 6)
    small = jax.random.poisson(_default_keys(random, ()), jnp.minimum(rate, _LARGE_RATE))
    return jnp.where(rate > _LARGE_RATE, large, small)


def latent_values(trace: Trace) -> list[Array]:
    """What a `RowModel` takes."""
    return [jnp.asarray(trace.values[name]) for name in trace.latents]


def describe_rows(trace: Trace, likelihood: Likelihood, values: Array | None) -> dict[str, Any]:
    """Arrays that end in the run's rows. A leaf that they all share has one entry."""
    mean, variance = trace.moments(values)
    worth = jnp.asarray(trace.worth(values), float)
    others = {"others": trace.other_log_prob()} if trace.outcomes else {}
    scale = (
        {}
        if trace.reward_scale is None
        else {"scale": jnp.broadcast_to(trace.reward_scale, trace.reward_shape)}
    )
    return (
        {"worth": worth, "mean": mean, "variance": variance, "leaves": likelihood.by_arm(trace)}
        | others
        | scale
    )


def for_one_row(
    describe: Callable[[Any, Array | None, Any], object], known: object, context: Array | None
) -> Program:
    """`describe` takes what is known, some arms or None for all, and a context. Its arrays end in rows."""

    def directly(known: object, arm: Array, context: Array) -> object:
        return jax.tree.map(lambda leaf: leaf[..., 0], describe(known, arm[None], context))

    def among_all(known: object, arm: Array, context: Array) -> object:
        return jax.tree.map(
            lambda leaf: jnp.asarray(leaf)[..., arm % leaf.shape[-1]], describe(known, None, context)
        )

    # A model that indexes a NumPy array by `arm` cannot take a traced one.
    with suppress(jax.errors.JAXTypeError):
        return Program.of(directly, known, np.int64(0), context)
    return Program.of(among_all, known, np.int64(0), context)


@record
class RowModel:
    every_arm: Program
    """From a pair of latent values and a context to `describe_rows` for all the arms."""
    one_arm: Program
    """From latent values, an arm and a context to the same for that arm, without the axis of rows."""
    lookups: Lookups
    likelihood: Likelihood = field(metadata={"static": True})

    @classmethod
    def of(cls, bound: BoundModel) -> Self:
        likelihood, names = Likelihood.of(bound), list(bound.reference.latents)
        known = replace(bound, given=frozenset(names))

        def describe(latents: list[Array], arm: Array | None, context: Array) -> dict[str, Any]:
            trace = known.trace(dict(zip(names, latents, strict=True)), arm, context=context)
            return describe_rows(trace, likelihood, bound.values)

        latents, context = [np.array(bound.reference.values[name]) for name in names], bound.context
        every_arm = Program.of(lambda pair: describe(pair[0], None, pair[1]), (latents, context))
        return cls(every_arm, for_one_row(describe, latents, context), Lookups.of(bound), likelihood)

    def at_rows(self, latents: Sequence[Array], group: Array, arm: Array, context: Array) -> dict[str, Any]:
        """Arrays that end in rows by draws, from latent values that end in groups by draws."""
        self.lookups.check(context)
        # A few sizes of block bound the number of compilations.
        size, parts = 1 if len(arm) == 1 else 16 if len(arm) <= 32 else _MOST_ROWS_AT_ONCE, []
        with double_on_cpu():
            latents = jax.device_put(latents)
            for start in range(0, max(len(arm), 1), size):
                rows = np.minimum(np.arange(start, start + size), len(arm) - 1)
                parts.append(_at_rows(self.one_arm, latents, group[rows], arm[rows], context[rows]))
        return dict(jax.tree.map(lambda *own: np.moveaxis(np.concatenate(own)[: len(arm)], 0, -2), *parts))


@jax.jit
def _at_rows(one_arm: Program, latents: list[Array], group: Array, arm: Array, context: Array) -> object:
    def at_row(row: tuple[Array, Array, Array]) -> object:
        own = [leaf[..., row[0], :] for leaf in latents]
        return jax.vmap(one_arm, in_axes=(-1, None, None), out_axes=-1)(own, *row[1:])

    return jax.lax.map(at_row, (group, arm, context))
