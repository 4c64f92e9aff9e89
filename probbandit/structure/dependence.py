"""How each part of a model depends on its latents: which products of their powers it is a sum of.

This sees a clip or a floor however far out it lies, which no numeric probe can. It does not see which element
of a latent is read, and `conjugacy` checks that.
"""

import itertools
import math
import operator
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import jax
import numpy as np
import numpyro.distributions as dist

from probbandit.arrays import Array, Numbers, NumpyArray
from probbandit.families.base import ONE, Monomial, monomial
from probbandit.structure.bound_model import BoundModel
from probbandit.structure.distributions import is_mixture, leaves_of, parameters_of
from probbandit.structure.jaxprs import Jaxpr, Operation

_MAX_TERMS = 32

_REARRANGING = {"broadcast_in_dim", "copy", "copy_p", "reshape", "rev", "slice", "squeeze", "transpose"}
_ADDING = {"add", "add_any", "concatenate", "neg", "pad", "reduce_sum", "stack", "sub"}
_INDEXING = {"dynamic_slice", "gather"}
_FIXED_POWERS = {"cholesky": 0.5, "rsqrt": -0.5, "sqrt": 0.5, "square": 2.0}
_ARITHMETIC: dict[str, Callable[..., float]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "neg": operator.neg,
}


@dataclass(frozen=True)
class Polynomial:
    terms: frozenset[Monomial] = frozenset({ONE})
    reads: frozenset[str] = frozenset()
    """The inputs that it depends on."""
    obstacle: str | None = None
    """The operation that made it something other than a polynomial."""
    number: float | None = None
    """Its value, if that is one known number throughout."""
    varies: bool = False
    """Whether it depends on a given input, which otherwise counts as an unknown constant."""


def polynomials(
    function: Callable[[dict[str, Array]], object],
    inputs: Mapping[str, Array],
    positive: set[str],
    given: frozenset[str],
) -> tuple[Any, int]:
    """The function's outputs as polynomials in its inputs, and the size of its largest array."""
    traced, largest, has_loops = Jaxpr.of(function, dict(inputs)), 1, False

    def rule(operation: Operation, operands: list[Polynomial]) -> list[Polynomial]:
        nonlocal largest, has_loops
        largest = max(largest, *(math.prod(output.shape) for output in operation.outputs), 1)
        has_loops |= operation.name in ("scan", "cond")
        return [_apply(operation, operands, positive)] * len(operation.outputs)

    def variable(name: str) -> Polynomial:
        return Polynomial(frozenset({monomial(**{name: 1})}), frozenset({name}))

    variables = [Polynomial(varies=True) if name in given else variable(name) for name in sorted(inputs)]
    outputs = traced.propagate(variables, _constant, rule)
    # One loop may compute many things, each from its own inputs.
    for at, output in enumerate(outputs if has_loops else []):
        reaching = itertools.compress(sorted(inputs), traced.inputs_of(at))
        outputs[at] = replace(output, reads=output.reads.intersection(reaching))
    return jax.tree.unflatten(traced.structure, outputs), largest


def _constant(value: Numbers) -> Polynomial:
    array = np.asarray(value)
    if array.size == 0 or array.flat[0] != array.flat[-1] or (array != array.flat[0]).any():
        return Polynomial()
    # Zero has no terms, so that a prior centred on it adds none.
    return Polynomial(frozenset({ONE} if array.flat[0] else ()), number=float(array.flat[0]))


def _apply(operation: Operation, operands: list[Polynomial], positive: set[str]) -> Polynomial:
    name = operation.name
    if name in _REARRANGING or (name == "convert_element_type" and _keeps_value(operation)):
        return operands[0]
    reads = frozenset().union(*(operand.reads for operand in operands))
    varies = any(operand.varies for operand in operands)
    if not reads:
        numbers = [operand.number for operand in operands]
        if name in _ARITHMETIC and None not in numbers:
            return _constant(_ARITHMETIC[name](*numbers))
        return _constant(0) if name == "mul" and 0 in numbers else Polynomial(varies=varies)
    obstacle = next((operand.obstacle for operand in operands if operand.obstacle), None)
    terms = None if obstacle else _terms(operation, operands, positive)
    if terms is None or len(terms) > _MAX_TERMS:
        return Polynomial(frozenset(), reads, obstacle or name, varies=varies)
    return Polynomial(terms, reads, varies=varies)


def _keeps_value(operation: Operation) -> bool:
    source, target = operation.inputs[0].dtype, operation.params["new_dtype"]
    return np.dtype(target).kind in ("f", np.dtype(source).kind)


def _terms(
    operation: Operation, operands: list[Polynomial], positive: set[str]
) -> frozenset[Monomial] | None:
    name = operation.name
    first, *others = operands
    if name in _ADDING:
        return first.terms.union(*(other.terms for other in others))
    if name in _INDEXING and not any(index.reads or index.varies for index in others):
        return first.terms
    if name == "select_n" and not (first.reads or first.varies):
        return frozenset().union(*(case.terms for case in others))
    if name in ("mul", "dot_general"):
        return _product(first.terms, others[0].terms)
    if name == "div" and operation.outputs[0].dtype.kind == "f":
        reciprocal = _power(others[0].terms, -1.0, positive)
        return None if reciprocal is None else _product(first.terms, reciprocal)
    if name == "triangular_solve":
        inverse = _power(first.terms, -1.0, positive)
        return None if inverse is None else _product(inverse, others[0].terms)
    if name == "integer_pow":
        return _power(first.terms, operation.params["y"], positive)
    if name == "pow" and others[0].number is not None:
        return _power(first.terms, others[0].number, positive)
    if name in _FIXED_POWERS:
        return _power(first.terms, _FIXED_POWERS[name], positive)
    return None


def _product(left: frozenset[Monomial], right: frozenset[Monomial]) -> frozenset[Monomial]:
    def times(first: Monomial, second: Monomial) -> Monomial:
        powers: Counter[str] = Counter(dict(first))
        powers.update(dict(second))
        return frozenset((name, power) for name, power in powers.items() if power)

    return frozenset(times(first, second) for first in left for second in right)


def _power(terms: frozenset[Monomial], exponent: float, positive: set[str]) -> frozenset[Monomial] | None:
    if exponent in (0, 1):
        return terms if exponent else frozenset({ONE})
    if len(terms) != 1:
        return None
    (term,) = terms
    if any(name not in positive for name, _ in term):
        return None
    return frozenset({frozenset((name, power * exponent) for name, power in term)})


@dataclass(frozen=True)
class Dependence:
    """Polynomials in the latents' standard variates, named by site, in "reward" and in "context"."""

    priors: dict[str, list[Polynomial]]
    """Each latent's parameters."""
    shapes: dict[str, list[Polynomial]]
    """Of those, the ones that its standard variate keeps."""
    mixing: dict[str, list[Polynomial]]
    """The weights of each prior that is a mixture."""
    factors: dict[str, list[Polynomial]]
    """The parameters and value of each other observed site."""
    likelihood: dict[str, list[Polynomial]]
    """The reward's parameters, by name."""
    scale: list[Polynomial]
    observed: Polynomial | None
    expected_reward: Polynomial | None
    reward_values: Polynomial | None
    largest_array: int


def dependence(bound: BoundModel, arm: Array, reward: Array) -> Dependence:
    def parts(inputs: dict[str, Array]) -> dict[str, object]:
        trace = bound.trace(inputs, arm, inputs["reward"], inputs.get("context"))
        latents = trace.latents.items()
        priors = [(name, latent.distribution) for name, latent in latents]
        factors = trace.other_observed.items()
        return {
            "priors": {name: leaves_of(prior) for name, prior in priors},
            "shapes": {name: list(latent.standard.shapes) for name, latent in latents if latent.standard},
            "mixing": {name: leaves_of(own.mixing_distribution) for name, own in priors if is_mixture(own)},
            "factors": {name: leaves_of((site.distribution, trace.values[name])) for name, site in factors},
            "likelihood": {name: leaves_of(part) for name, part in parameters_of(trace.reward).items()},
            "scale": leaves_of(trace.reward_scale),
            "observed": trace.observed,
            "expected_reward": trace.expected_reward,
            "reward_values": None if trace.reward_values is None else jax.numpy.asarray(trace.reward_values),
        }

    standards = {name: latent.standard for name, latent in bound.reference.latents.items()}
    positive = {name for name, standard in standards.items() if standard and standard.kind != "normal"}
    inputs = {**bound.point, "reward": np.asarray(reward)}
    if bound.context is not None:
        inputs["context"] = np.broadcast_to(bound.context, (len(arm), bound.n_features))
    found, largest_array = polynomials(parts, inputs, positive, bound.given)
    return Dependence(**found, largest_array=largest_array)


def implied_variance(bound: BoundModel) -> Callable[[NumpyArray], Numbers] | None:
    """From an arm's mean reward to its variance, if the posterior depends on the count and the mean alone."""
    if (noise := known_noise(bound)) is not None:
        return lambda _: float(np.mean(noise**2))
    by_kind: dict[type, Callable[[NumpyArray], Numbers]] = {dist.Poisson: np.abs, dist.Exponential: np.square}
    by_kind |= dict.fromkeys([dist.BernoulliProbs, dist.BernoulliLogits], lambda mean: abs(mean * (1 - mean)))
    return by_kind.get(type(bound.reference.reward)) if bound.observes_reward_itself else None


def plain_likelihood(bound: BoundModel) -> type | None:
    """The reward's class of distribution, if that is all that a row's rewards are seen through."""
    return (
        type(bound.reference.reward)
        if bound.observes_reward_itself and not bound.reference.outcomes
        else None
    )


def known_noise(bound: BoundModel) -> NumpyArray | None:
    """Each arm's reward deviation, if rewards are Normal and no latent changes it."""
    reward = bound.reference.reward
    if type(reward) is not dist.Normal or bound.reference.reweighted or not bound.observes_reward_itself:
        return None
    scale = dependence(bound, *bound.rows(3)).likelihood["scale"]
    return None if any(part.reads for part in scale) else np.broadcast_to(reward.scale, bound.n_arms)
