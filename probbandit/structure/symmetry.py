"""Whether a model treats its arms alike, for all values of its latents, its features and any given params."""

from contextlib import suppress
from dataclasses import replace

import jax
import numpy as np

from probbandit.arrays import Array, NumpyArray
from probbandit.checks import ModelError
from probbandit.structure.bound_model import BoundModel
from probbandit.structure.contract import sketch
from probbandit.structure.distributions import leaves_of
from probbandit.structure.formulas import Formulas, are_equal, keeps_apart, symbols
from probbandit.structure.sites import Model, Trace
from probbandit.structure.with_inputs import WithInputs


def parts_of(trace: Trace, with_worth: bool = True) -> dict[str, list[Array]]:
    """The parameters of each site, under its name and its type."""
    parts = {}
    for name, site in trace.sites.items():
        kind = type(site.distribution).__name__
        parts[f"{name}: {kind}"] = leaves_of((site.distribution, site.scale, trace.values[name]))
    parts[f"reward: {type(trace.reward).__name__}"] = leaves_of((trace.reward, trace.reward_scale))
    for name, outcome in trace.outcomes.items():
        parts[f"{name}: {type(outcome.distribution).__name__}"] = leaves_of(outcome)
    return parts | {"expected_reward": leaves_of(trace.expected_reward if with_worth else None)}


def tells_arms_apart(bound: BoundModel, by_worth: bool = True) -> bool:
    """False only if swapping any arms' latents is shown to swap their priors, rewards and worth."""
    n_arms = bound.n_arms
    if n_arms == 1:
        return False
    formulas, inputs = _formulas(bound, by_worth)
    outputs = formulas(inputs)
    try:
        other = sketch(bound.model, n_arms + 1, bound.n_features)
        shapes = jax.tree.map(np.shape, (_inputs(other, bound), parts_of(other.reference, by_worth)))
        axes = jax.tree.map(_differing_axes, (inputs, outputs), shapes)
    except ValueError:  # The model suits one number of arms, which may be for the sake of its worth alone.
        axes = jax.tree.map(
            lambda leaf: [at for at, size in enumerate(leaf.shape) if size == n_arms], (inputs, outputs)
        )

    def reordered(order: Array, tree: object, axes: object) -> object:
        def reorder(leaf: NumpyArray, own: list[int]) -> Array:
            return leaf[np.ix_(*(order if at in own else range(size) for at, size in enumerate(leaf.shape)))]

        return jax.tree.map(reorder, tree, axes)

    # These two generate every order.
    orders = np.roll(range(n_arms), 1), np.array([1, 0, *range(2, n_arms)])
    return not all(
        are_equal(formulas(reordered(order, inputs, axes[0])), reordered(order, outputs, axes[1]))
        for order in orders
    )


def tells_alike_arms_apart(model: Model, n_arms: int, n_features: int | None) -> bool:
    """As `tells_arms_apart`, where all arms have the same features."""
    if not (isinstance(model, WithInputs) and model.arm_values):
        return tells_arms_apart(sketch(model, n_arms, n_features))
    with suppress(ModelError):  # A Gaussian process may fail on features that are all equal.
        alike = sketch(
            replace(model, arm_values={name: own[:1] for name, own in model.arm_values.items()}), n_arms
        )
        is_defined = all(np.isfinite(np.asarray(leaf)).all() for leaf in leaves_of(parts_of(alike.reference)))
        return is_defined and tells_arms_apart(alike)
    return False


def are_copies(whole: BoundModel, small: BoundModel) -> bool:
    """Whether, given any shared latents, the arms are independent and each like the first of `small`."""
    if list(whole.reference.sites) != list(small.reference.sites):
        return False
    for site, other in zip(whole.reference.sites.values(), small.reference.sites.values(), strict=True):
        if len(site.shape) != len(other.shape):
            return False
        axes = _differing_axes(np.broadcast_to(0, site.shape), other.shape)
        if len(axes) > 1 or any(axis >= len(site.shape) - site.distribution.event_dim for axis in axes):
            return False
    (formulas, inputs), (small_formulas, small_inputs) = _formulas(whole, False), _formulas(small, False)
    try:
        return _are_copies(formulas, inputs, small_formulas, small_inputs, whole.n_arms)
    except ValueError:  # Some shape does not follow the number of arms.
        return False


def _are_copies(
    formulas: Formulas, inputs: object, small: Formulas, small_inputs: object, n_arms: int
) -> bool:
    def arms_last(tree: object, others: object) -> object:
        """An array that has no axis of arms gets one of size 1."""

        def move(leaf: NumpyArray, other: NumpyArray) -> Array:
            axes = _differing_axes(leaf, other.shape)
            return np.moveaxis(leaf, axes, -1) if axes else leaf[..., None]

        return jax.tree.map(move, tree, others)

    def in_place(own: object, like: object, others: object) -> object:
        def move(leaf: NumpyArray, example: NumpyArray, other: NumpyArray) -> Array:
            axes = _differing_axes(example, other.shape)
            return np.broadcast_to(np.moveaxis(leaf, -1, axes), example.shape) if axes else example

        return jax.tree.map(move, own, like, others)

    own = arms_last(inputs, small_inputs)
    first = jax.tree.map(lambda leaf: leaf[..., :1], own)
    shared = jax.tree.map(lambda one, other: one if one.shape == other.shape else other, inputs, small_inputs)
    expected = small(in_place(first, shared, inputs))
    found = formulas(in_place(first, inputs, small_inputs))
    pairs = zip(*map(jax.tree.leaves, (arms_last(found, expected), arms_last(expected, found))), strict=True)

    def evaluate(own: object) -> object:
        return arms_last(formulas(in_place(own, inputs, small_inputs)), expected)

    return all((each == one[..., :1]).all() for each, one in pairs) and keeps_apart(evaluate, own, n_arms)


def _formulas(bound: BoundModel, with_worth: bool) -> tuple[Formulas, object]:
    known = bound.with_given(bound.reference.latents)
    examples = _inputs(bound, bound)
    formulas = Formulas(lambda pair: parts_of(known.trace(pair[0], context=pair[1]), with_worth), examples)
    return formulas, symbols(examples)


def _inputs(bound: BoundModel, like: BoundModel) -> tuple[dict[str, Array], Array | None]:
    return bound.with_given([*bound.reference.latents, *like.given_params]).point, bound.context


def _differing_axes(array: Array, shape: tuple[int, ...]) -> list[int]:
    return [axis for axis, (one, other) in enumerate(zip(array.shape, shape, strict=True)) if one != other]
