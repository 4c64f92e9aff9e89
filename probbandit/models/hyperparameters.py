"""Hyperparameters that are fixed if given, and otherwise params."""

from collections.abc import Callable

import numpy as np
import numpyro
import numpyro.distributions as dist

from probbandit.arrays import Array, namespace
from probbandit.checks import ModelError, open_probability, positive_numbers
from probbandit.logs import Log
from probbandit.models.ready_made import ByArm

Estimate = Callable[[Log], float]
"""A value by simple moments, for a model with no closed form to fit."""


def by_row(by_arm: Array, arm: Array) -> Array:
    """Index by `arm`, which is a tracer if NumPyro compiles over the data."""
    return namespace(by_arm, arm).asarray(by_arm)[arm]


def hyperparameter(
    name: str,
    given: ByArm,
    *,
    positive: bool = True,
    placeholder: bool = True,
    estimate: Estimate | None = None,
) -> Callable[[int], Array]:
    """A function from the number of arms to the given value, or to a param site."""
    if given is None:
        return lambda n_arms: param(name, 1.0, positive=positive, placeholder=placeholder, estimate=estimate)
    value = positive_numbers(name, given) if positive else finite_numbers(name, given)

    def checked(n_arms: int) -> Array:
        if value.shape not in [(), (n_arms,)]:
            raise ModelError(
                f"{name} has {value.size} values, but there are {n_arms} arms. Give one number, or one "
                "for each arm in the order of the arms."
            )
        # A copy, because JAX can crash on one array that it has traced in two precisions.
        return value.copy() if value.ndim else float(value)

    return checked


def param(
    name: str,
    start: Array,
    *,
    positive: bool = True,
    placeholder: bool = True,
    estimate: Estimate | None = None,
    measure: Callable[[Log], Array] | None = None,
) -> Array:
    """A param with a `measure` takes that from the log, and no search moves it."""
    constraint = dist.constraints.positive if positive else dist.constraints.real
    rules = {"placeholder": placeholder, "estimate": estimate or measure, "measured": measure is not None}
    return numpyro.param(name, start, constraint=constraint, **rules)


def finite_numbers(name: str, given: ByArm) -> Array:
    value = np.array(given, float)
    if not np.isfinite(value).all():
        raise ValueError(f"{name} must be finite, not {given!r}.")
    return value


def spread_of(name: str, given: float | None, default: float) -> Callable[[], Array]:
    """A function that gives a deviation with no units: the given one, or a param's."""
    value = None if given is None else float(positive_numbers(name, given, ndim=0))
    return lambda: value or param(name, default, placeholder=False, estimate=lambda log: default)


def log_odds(name: str, given: float | None, default: float, successes: Estimate) -> Callable[[], Array]:
    """A function that gives the log odds of a rate: the given one, or a param's."""
    if given is not None:
        open_probability(name, given)

    def smoothed_rate(log: Log) -> float:
        return (successes(log) + 0.5) / (len(log) + 1)

    def read() -> Array:
        constraint = dist.constraints.open_interval(0, 1)
        rate = given or numpyro.param(name, default, constraint=constraint, estimate=smoothed_rate)
        return namespace(rate).log(rate / (1 - rate))

    return read
