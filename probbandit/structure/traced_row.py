"""A model on one row, traced with its Gaussian latents written in standard normal variates, the weights.

A position is any params, and then the unconstrained hyperparameters. A packed row ends in its reward.
"""

import functools
import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import field, replace

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist

from probbandit.arrays import Array, NumpyArray, as_columns, double_on_cpu, record
from probbandit.structure.bound_model import BoundModel
from probbandit.structure.distributions import is_possible, leaves_of, parameters_of, row_log_prob
from probbandit.structure.expressions import ELEMENTWISE
from probbandit.structure.form_rules import forms_of
from probbandit.structure.forms import Form, Known, sealed, weights
from probbandit.structure.jaxprs import Jaxpr
from probbandit.structure.program import Program, map_last_axis
from probbandit.structure.sites import Latent, Outcome, Trace
from probbandit.structure.tracing import with_params
from probbandit.structure.with_inputs import WithInputs

type FreeParams = tuple[NumpyArray, Callable[[Array], Mapping[str, Array]]]
"""Unconstrained values of a model's params, and the function that gives the params at such a point."""

_FROM_VARIATES: dict[type, Callable[[Latent, Array], Array]] = {
    dist.GaussianRandomWalk: lambda own, z: jnp.asarray(own.distribution.scale)[..., None] * z.cumsum(-1),
    dist.ZeroSumNormal: lambda own, z: own.transform(
        jnp.expand_dims(own.distribution.scale, range(-own.distribution.event_dim, 0)) * z
    ),
}
"""Gaussian priors that have no standard form."""
# Brackets keep the names of columns and params apart from those of sites.
_PARAMS, _FEATURES, _REWARD = "(params)", "(features)", "(reward)"


@record
class OutcomeParts[Value]:
    term: Value
    rest: Value
    """They add up to its log density, except that a Normal one's term is its standardised residual."""
    is_possible: Value
    parameters: list[Value]
    spreads: list[Value]
    """Those of the parameters that are a scale or a concentration."""
    moments: list[Value]
    """Its mean, its variance and the scale of its site."""
    kind: type = field(metadata={"static": True})


@record
class RowParts[Value]:
    log_prior: Value
    """Of the unconstrained hyperparameters."""
    worth: Value
    outcomes: list[OutcomeParts[Value]]


def is_gaussian(latent: Latent) -> bool:
    kind = latent.standard and latent.standard.kind
    return kind == "normal" or type(latent.distribution) in _FROM_VARIATES


class TracedRow:
    def __init__(self, bound: BoundModel, hyperparameters: Sequence[str], params: FreeParams | None) -> None:
        self._bound, self._params, encoding = bound, params, bound.encoding
        self.hyperparameters = [name for name in bound.reference.latents if name in hyperparameters]
        self.weights = {name: own.unconstrained_shape for name, own in bound.reference.latents.items()}
        self.given = {} if params is None else {_PARAMS: params[0].shape}
        self.given |= {name: self.weights.pop(name) for name in self.hyperparameters}
        """The shapes of a position's parts."""
        self.columns: dict[str, int | slice] = {
            f"[{own.name}]": at for at, own in enumerate(encoding.columns)
        }
        self.columns |= {_FEATURES: slice(len(self.columns), -1), _REWARD: -1}
        self.outcomes = {f"[{name}]" for name in encoding.names(source="outcome")}
        """The columns in which a missing value must be filled in."""
        position = np.zeros(sum(map(math.prod, self.given.values())))
        self.example = position, np.int64(0), np.append([] if bound.context is None else bound.context, 1.0)
        """A position, an arm and a packed row."""
        inputs = [list(map(np.zeros, own.values())) for own in (self.weights, self.given)]
        examples, traced = (*inputs, np.int64(0), self.split(self.example[2])), None
        with suppress(jax.errors.JAXTypeError):  # A model that indexes a NumPy array needs real arms.
            traced = Jaxpr.of(functools.partial(self._parts, is_alone=True), *examples)
        self._traced = traced or Jaxpr.of(functools.partial(self._parts, is_alone=False), *examples)

    def split(self, row: Array) -> list[Array]:
        return [row[place] for place in self.columns.values()]

    def over_forms(self, function: Callable[[RowParts[Form]], object]) -> Jaxpr:
        """The program from a position, an arm and each column to what a function makes of the forms."""

        def run(position: Array, arm: Array, columns: list[Array]) -> object:
            starts = np.cumsum([0, *map(math.prod, self.weights.values())]).tolist()
            named = _unpacked(position, self.given).items(), zip(self.columns, columns, strict=True)
            given, row = ([Known(own, frozenset({name})) for name, own in each] for each in named)
            inputs: list[Form] = [
                *map(weights, self.weights, starts[:-1], self.weights.values(), strict=True),
                *given,
                Known(arm),
                *row,
            ]
            return function(forms_of(self._traced, inputs, ELEMENTWISE, self.outcomes))

        return Jaxpr.of(run, *self.example[:2], self.split(self.example[2]))

    def latents(self, position: Array, weights: Array) -> dict[str, Array]:
        """Their values, from a position and a vector of all the weights."""
        trace = self._trace(_unpacked(weights, self.weights) | _unpacked(position, self.given), self._bound)
        return {name: jnp.asarray(trace.values[name]) for name in trace.latents}

    def by_model(
        self, position: Array, weights: Array, arm: NumpyArray, rows: NumpyArray
    ) -> list[NumpyArray]:
        """The log density and the worth of some packed rows, straight from the model."""

        def at(values: dict[str, Array]) -> list[Array]:
            bound = replace(self._bound, context=rows[:, :-1]) if self._bound.is_contextual else self._bound
            trace = self._trace(values, bound, arm)
            reward = jax.tree.map(lambda leaf: leaf, trace.reward)
            log_prob = row_log_prob(reward, trace.reward_scale, jnp.asarray(rows[:, -1]))
            return [log_prob + trace.other_log_prob(), trace.worth(bound.values)]

        values = _unpacked(weights, self.weights) | _unpacked(position, self.given)
        with double_on_cpu():
            found = map_last_axis(Program.of(at, values), as_columns(values))
        return [np.asarray(own)[..., 0] for own in found]

    def _trace(self, values: Mapping[str, Array], bound: BoundModel, arm: Array | None = None) -> Trace:
        def source(name: str, latent: Latent) -> Array:
            if name in self.hyperparameters:
                return jnp.asarray(latent.transform(values[name]))
            if latent.standard:
                return values[name]
            return _FROM_VARIATES[type(latent.distribution)](latent, values[name])

        with with_params({} if self._params is None else self._params[1](values[_PARAMS])):
            return bound.trace_from(source, frozenset(self.hyperparameters), arm)

    def _parts(
        self, weights: list[Array], given: list[Array], arm: Array, row: list[Array], is_alone: bool
    ) -> RowParts[Array]:
        bound, (*inputs, features, reward) = self._bound, row
        n_rows, values = 1 if is_alone else bound.n_arms, [*weights, *given]
        named = dict(zip(self.weights | self.given, values, strict=True))
        trace = self._trace(named, _at_row(bound, inputs, features, n_rows), arm[None] if is_alone else None)
        log_prior: Array = jnp.zeros(())
        for name in self.hyperparameters:
            latent, value = trace.latents[name], trace.values[name]
            log_prior += (
                latent.log_density(value) + latent.transform.log_abs_det_jacobian(named[name], value).sum()
            )

        def own(value: Array) -> Array:
            return jnp.broadcast_to(value, n_rows)[0 if is_alone else arm]

        first = Outcome(trace.reward, 1.0 if trace.reward_scale is None else trace.reward_scale, reward, None)
        outcomes = [first, *map(trace.outcomes.__getitem__, bound.encoding.outcomes[1:])]
        worth = own(jnp.asarray(trace.worth(bound.values), float))
        return RowParts(log_prior, worth, [_outcome_parts(each, own) for each in outcomes])


def _at_row(bound: BoundModel, inputs: list[Array], features: Array, n_rows: int) -> BoundModel:
    """The model at one context, each of whose inputs stays a value of its own."""
    model, encoding = bound.model, bound.encoding
    pairs = zip(encoding.columns, inputs, strict=True)
    columns = {each.name: jnp.broadcast_to(own, n_rows) for each, own in pairs}
    context = jnp.broadcast_to(features, (n_rows, len(features))) if encoding.features else None

    def at_row(n_arms: int, arm: Array, reward: Array | None = None) -> None:
        if isinstance(model, WithInputs):
            model.run(n_arms, arm, reward, columns, context)
        else:
            model(n_arms, arm, reward=reward, **{} if context is None else {"context": context})

    return BoundModel(at_row, bound.n_arms, bound.point, bound.reference, bound.values)


def _outcome_parts(outcome: Outcome, own: Callable[[Array], Array]) -> OutcomeParts[Array]:
    distribution, scale, observed = outcome.distribution, jnp.asarray(outcome.scale, float), outcome.observed
    kind, is_masked = type(distribution), not (isinstance(outcome.scale, float) and outcome.scale == 1)
    rest: Array = jnp.zeros(())
    possible: Array = jnp.ones(())
    if kind is dist.Normal:
        term = (observed - distribution.loc) / distribution.scale
        rest = -jnp.log(distribution.scale * (2 * np.pi) ** 0.5)
        if is_masked:
            term, rest = (jnp.where(scale == 0, 0.0, part) for part in (term * jnp.sqrt(scale), rest * scale))
    else:
        marked, value = jax.tree.map(sealed, distribution), sealed(observed)
        marked._validate_args = False  # Each row is checked once, when it comes.
        possible = possible if is_masked else is_possible(marked, value)
        if is_masked:
            term = row_log_prob(marked, sealed(scale), value)
        elif kind is dist.BernoulliLogits:  # The commonest, in a fifth of NumPyro's operations.
            term = jnp.log(jax.nn.sigmoid(sealed(2 * observed - 1) * marked.logits))
        else:
            term = marked.log_prob(value)
    spreads = [
        part for name, part in parameters_of(distribution).items() if name in ("scale", "concentration")
    ]
    moments = Trace(reward=distribution, reward_shape=distribution.batch_shape).moments(None)
    parts = own(term), own(rest), own(possible), leaves_of(distribution), leaves_of(spreads)
    return OutcomeParts(*parts, list(map(own, (*moments, scale))), kind)


def _unpacked(vector: Array, shapes: Mapping[str, tuple[int, ...]]) -> dict[str, Array]:
    ends = np.cumsum([0, *map(math.prod, shapes.values())])
    return {
        name: vector[start:end].reshape(shape)
        for (name, shape), start, end in zip(shapes.items(), ends, ends[1:], strict=False)
    }
