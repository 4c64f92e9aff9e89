"""How many levels to call a model with, so that a new one seldom needs another compilation or fit.

Both short cuts are taken only where the traced program shows that they change nothing.
"""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import Any

import jax
import numpy as np
import numpyro.distributions as dist

from probbandit.arrays import Array, NumpyArray
from probbandit.checks import ModelError
from probbandit.logs import Encoding
from probbandit.logs.encoding import FIRST_SIZE
from probbandit.structure.bound_model import BoundModel
from probbandit.structure.contract import sketch
from probbandit.structure.distributions import leaves_of
from probbandit.structure.formulas import Formulas, are_equal, symbols
from probbandit.structure.sites import Latent, Model
from probbandit.structure.with_inputs import WithInputs

_MOST_ROWS = 50_000
_ROOM_AT_FIRST = 32


def with_room(apply: Callable[[Encoding], Model], n_arms: int, old: Encoding, new: Encoding) -> Encoding:
    """`new` has more levels than `old`, in their sorted order.

    This gives it sizes, and perhaps the old order.
    """
    changed = [
        each.name
        for each in new.columns
        if each.counter and new.levels.get(each.name) != old.levels.get(each.name)
    ]
    if not changed:
        return new
    exact = _smallest(apply, n_arms, replace(new, sizes={}))
    sizes, levels = dict(old.sizes) | {name: exact.encoding.size(name) for name in changed}, dict(new.levels)
    for name in changed:
        n_levels, before = sizes[name], old.levels.get(name, ())
        size = (
            old.size(name) if n_levels <= old.size(name) and n_levels != len(before) else _room_for(n_levels)
        )
        # Without a spare level there would be no way to tell which axes are the levels'.
        with suppress(ModelError):
            probed = size if size > n_levels else _room_for(n_levels)
            padded = _Rows(sketch(apply(replace(new, sizes=sizes | {name: probed})), n_arms), exact, name)
            if padded.has_spare_levels():
                sizes[name], is_text = size, all(isinstance(level, str) for level in levels[name])
                if is_text and padded.has_exchangeable_levels():
                    places = {level: at for at, level in enumerate(before)}
                    levels[name] = tuple(
                        sorted(levels[name], key=lambda level: places.get(level, len(places)))
                    )
    return replace(new, sizes=sizes, levels=levels)


def with_spare_levels(encoding: Encoding) -> Encoding:
    """As `with_room` for a ready-made model, which is known to allow them and is compiled for a month."""
    sizes = {
        name: size
        if len(levels) <= (size := encoding.sizes.get(name, _ROOM_AT_FIRST))
        else _room_for(len(levels))
        for name, levels in encoding.levels.items()
    }
    return replace(encoding, sizes=sizes)


def axes_of_levels(bound: BoundModel) -> dict[str, list[str | None]]:
    """For each param that has a value for each level, the category along each axis."""
    model, axes = bound.model, dict[str, list[str | None]]()
    shapes = {name: np.shape(param.value) for name, param in bound.reference.params.items()}
    if not (isinstance(model, WithInputs) and any(shapes.values())):
        return axes
    for category, levels in model.encoding.levels.items():
        larger = replace(
            model,
            params={},
            encoding=replace(model.encoding, sizes={category: len(levels) + 1}),
        )
        for name, param in sketch(larger, bound.n_arms).reference.params.items():
            for axis in np.flatnonzero(np.subtract(np.shape(param.value), shapes[name])):
                if shapes[name][axis] != len(levels):
                    raise ModelError(
                        f"The param {name!r} grows with the levels of {category!r} but does not have one "
                        "value for each, so its values could not be matched with them later. Give it one "
                        "for each."
                    )
                axes.setdefault(name, [None] * len(shapes[name]))[axis] = category
    return axes


def has_spare_levels(
    apply: Callable[[Encoding], Model], n_arms: int, encoding: Encoding, name: str, n_levels: int
) -> bool:
    """Whether rows that use only the first of a category's levels are unaffected by the rest."""
    with suppress(ModelError):
        exact = sketch(apply(replace(encoding, sizes={name: n_levels})), n_arms)
        return _Rows(sketch(apply(encoding), n_arms), exact, name).has_spare_levels()
    return False


def _smallest(apply: Callable[[Encoding], Model], n_arms: int, encoding: Encoding) -> BoundModel:
    """A model that compares levels with the first may not run on that one alone."""
    with suppress(ModelError):
        return sketch(apply(encoding), n_arms)
    return sketch(
        apply(replace(encoding, sizes={name: 2 for name, own in encoding.levels.items() if len(own) == 1})),
        n_arms,
    )


def _room_for(n_levels: int) -> int:
    return max(1 << n_levels.bit_length(), FIRST_SIZE) if n_levels < 64 else n_levels + n_levels // 4


class _Rows:
    """A model with spare levels of one category, on rows that have each of the others with each arm."""

    def __init__(self, padded: BoundModel, exact: BoundModel, name: str) -> None:
        self._padded, self._exact, encoding = padded, exact, exact.encoding
        self._column = encoding.place_of(name)
        self._size, n_levels = padded.encoding.size(name), encoding.size(name)
        n_arms = exact.n_arms
        turn = np.arange(n_arms * n_levels if n_arms * n_levels <= _MOST_ROWS else max(n_arms, n_levels))
        self._arm = (turn // n_levels if len(turn) == n_arms * n_levels else turn) % n_arms
        self._example = exact.made_up(len(turn))
        self._context = symbols(self._example, seed=1)
        for at, each in enumerate(encoding.columns):
            if each.counter:
                self._context[:, at] = turn % encoding.size(each.name)
        self._formulas, self._point = self._traced(padded)
        self._outputs = self._formulas(self._point, self._context)

    def _traced(self, bound: BoundModel) -> tuple[Formulas, dict[str, NumpyArray]]:
        known = bound.with_given(bound.reference.latents)

        def parts(point: dict[str, Array], context: Array) -> Any:
            trace = known.trace(point, self._arm, context=context)
            priors = {
                name: leaves_of((site.distribution, site.scale, _log_prob(site, trace.values[name])))
                for name, site in trace.latents.items()
            }
            factors = [
                (site.distribution, site.scale, trace.values[name])
                for name, site in trace.other_observed.items()
            ]
            return priors, leaves_of(
                (factors, trace.reward, trace.reward_scale, trace.expected_reward, trace.outcomes)
            )

        return Formulas(parts, known.point, self._example), symbols(known.point)

    def has_spare_levels(self) -> bool:
        """Whether the spare levels' latents can be integrated out to leave the model that has none."""
        small, large = self._exact.reference.latents, self._padded.reference.latents
        if list(small) != list(large):
            return False
        for name, latent in large.items():
            distribution, other = latent.distribution, small[name]
            if type(distribution) is not type(other.distribution) or len(latent.shape) != len(other.shape):
                return False
            if latent.is_discrete and latent.shape != other.shape:  # Each would multiply the states to sum.
                return False
            is_proper = (
                name not in self._padded.reference.reweighted
                and type(distribution) is not dist.ImproperUniform
            )
            if latent.shape != other.shape and not (
                is_proper and (self._are_apart(name) or type(distribution) is dist.GaussianRandomWalk)
            ):
                return False
        point = {name: _corner(own, small[name].shape) for name, own in self._point.items()}
        priors, rows = self._traced(self._exact)[0](point, self._context)
        with suppress(ValueError):
            corners = jax.tree.map(lambda own, like: _corner(own, like.shape), self._outputs[0], priors)
            return are_equal((corners, self._outputs[1]), (priors, rows))
        return False

    def has_exchangeable_levels(self) -> bool:
        """Whether swapping any two levels' latents swaps their priors and their rows."""
        small, size = self._exact.reference.latents, self._size
        exact_priors = self._traced(self._exact)[0](
            jax.tree.map(_corner, self._point, {name: own.shape for name, own in small.items()}),
            self._context,
        )[0]
        if not all(map(self._are_apart, small)):
            return False

        def reordered(order: NumpyArray, leaf: NumpyArray, like: Any) -> NumpyArray:
            axes = zip(leaf.shape, like.shape, strict=True)
            return leaf[np.ix_(*(order if own == size != other else range(own) for own, other in axes))]

        for order in (
            np.roll(range(size), 1),
            np.array([1, 0, *range(2, size)]),
        ):  # These generate every order.
            context = self._context.copy()
            context[:, self._column] = order.argsort()[context[:, self._column]]
            point = {name: reordered(order, own, small[name]) for name, own in self._point.items()}
            priors = jax.tree.map(
                lambda *pair, order=order: reordered(order, *pair), self._outputs[0], exact_priors
            )
            if not are_equal(self._formulas(point, context), (priors, self._outputs[1])):
                return False
        return True

    def _are_apart(self, name: str) -> bool:
        """Whether a latent's levels are in separate events of its distribution."""
        large, small = self._padded.reference.latents[name], self._exact.reference.latents[name]
        n_batch = len(large.shape) - large.distribution.event_dim
        return large.shape[n_batch:] == small.shape[n_batch:]


def _log_prob(latent: Latent, value: Array) -> Array | None:
    """Parameters may agree on the levels that are used, and yet be normalised over the spare ones."""
    return (
        None if type(latent.distribution) is dist.GaussianRandomWalk else latent.distribution.log_prob(value)
    )


def _corner(array: NumpyArray, shape: tuple[int, ...]) -> NumpyArray:
    return array[tuple(map(slice, shape))]
