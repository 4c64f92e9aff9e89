"""What ready-made models share: hyperparameters that are given or fitted, and being saved by name."""

import datetime
import functools
import inspect
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, ParamSpec, Self

import numpy as np
import numpyro
import numpyro.distributions as dist
from numpy.typing import ArrayLike

from probbandit.arrays import Array, Numbers, NumpyArray, namespace
from probbandit.checks import ModelError, open_probability, positive_numbers
from probbandit.labels import all_in_order, by_label, in_order
from probbandit.logs import Log, Window
from probbandit.logs.durations import as_days, is_duration

type ByArm = ArrayLike | Mapping[Any, ArrayLike] | None
"""One number; one for each arm, in their order or by their labels; or None, to fit it."""

Arguments = ParamSpec("Arguments")
MAKERS: dict[str, Callable[..., ReadyMade]] = {}
Estimate = Callable[[Log], Numbers]
"""A value by simple moments, for a model with no closed form to fit."""


class ReadyMade:
    """A NumPyro model that remembers how it was made."""

    is_ready_made = True

    def __init__(
        self,
        name: str,
        arguments: dict[str, object],
        function: Callable[..., None],
        labelled: dict[str, dict[Hashable, ArrayLike]],
    ) -> None:
        self.__name__, self.arguments, self.__wrapped__, self._labelled = name, arguments, function, labelled

    @property
    def arms(self) -> list[Hashable] | None:
        """The labels in the order of its values, if any came with labels."""
        return next(map(list, self._labelled.values()), None)

    @property
    def window(self) -> Window | None:
        return Window.of(self.arguments["window"]) if "window" in self.arguments else None

    @property
    def given_by_feature(self) -> list[str]:
        """The arguments that have a value for each feature."""
        return [name for name in ("ridge", "slope_sd") if np.ndim(np.array(self.arguments.get(name), object))]

    def for_arms(self, labels: Sequence[Hashable]) -> ReadyMade:
        ordered = all_in_order(self._labelled, labels)
        return MAKERS[self.__name__](**self.arguments | ordered) if ordered else self

    @property
    def fitted_as(self) -> ReadyMade:
        """The one whose fit gives its params. How far slopes are pooled is left to the bandit to learn."""
        others = {
            name: value for name, value in (self.arguments | self._labelled).items() if name != "pooled"
        }
        return MAKERS[self.__name__](**others) if self.arguments.get("pooled") else self

    def __call__(self, n_arms: int, arm: Array, *args: Array | None, **kwargs: Array | None) -> None:
        self.__wrapped__(n_arms, arm, *args, **kwargs)

    def __reduce__(self) -> tuple[Callable[[], ReadyMade], tuple[()]]:
        return functools.partial(MAKERS[self.__name__], **self.arguments | self._labelled), ()

    def __repr__(self) -> str:
        arrays = map(np.array, self.arguments.values())
        values = (np.array2string(array, separator=", ", threshold=8) for array in arrays)
        return f"{self.__name__}({', '.join(map('{}={}'.format, self.arguments, values, strict=True))})"


def ready_made[**Arguments](make: Callable[Arguments, Callable[..., None]]) -> Callable[Arguments, ReadyMade]:
    signature, name = inspect.signature(make), make.__name__.lstrip("_")

    @functools.wraps(make)
    def maker(*args: Arguments.args, **kwargs: Arguments.kwargs) -> ReadyMade:
        call = signature.bind(*args, **kwargs)
        labelled = {
            key: values
            for key, given in call.arguments.items()
            if signature.parameters[key].annotation == ByArm and (values := by_label(key, given)) is not None
        }
        for key, values in labelled.items():
            call.arguments[key] = in_order(key, values, list(next(iter(labelled.values()))))
        function = make(*call.args, **call.kwargs)
        arguments = {key: _as_data(value) for key, value in call.arguments.items() if value is not None}
        return ReadyMade(name, arguments, function, labelled)

    MAKERS[name] = maker
    return maker


def _as_data(argument: object) -> object:
    if isinstance(argument, str):
        return argument
    if is_duration(argument):
        return str(datetime.timedelta(as_days(argument)))
    return np.array(argument, float).tolist()


class Given:
    """The single numbers that a model was given. Any other is a param, which a fit measures in a log."""

    def __init__(self, **sizes: float | None) -> None:
        self._values = {
            name: float(positive_numbers(name, size, ndim=0))
            for name, size in sizes.items()
            if size is not None
        }

    def with_rate(self, rate: float | None) -> Self:
        if rate is not None:
            self._values["typical_rate"] = open_probability("typical_rate", rate)
        return self

    def with_number(self, name: str, number: float | None) -> Self:
        if number is not None:
            if np.ndim(number):
                raise ValueError(f"{name} must be one number, not {number!r}.")
            self._values[name] = float(finite_numbers(name, number))
        return self

    def __contains__(self, name: str) -> bool:
        return name in self._values

    def value(
        self, name: str, default: Numbers, measure: Estimate, placeholder: bool = False, positive: bool = True
    ) -> Numbers:
        if name in self:
            return self._values[name]
        return param(name, default, positive=positive, placeholder=placeholder, measure=measure)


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
) -> Callable[[int], Numbers]:
    """A function from the number of arms to the given value, or to a param site."""
    if given is None:
        return lambda n_arms: param(name, 1.0, positive=positive, placeholder=placeholder, estimate=estimate)
    value = positive_numbers(name, given) if positive else finite_numbers(name, given)

    def checked(n_arms: int) -> Numbers:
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
    start: Numbers,
    *,
    positive: bool = True,
    placeholder: bool = True,
    estimate: Estimate | None = None,
    measure: Estimate | None = None,
) -> Numbers:
    """A param with a `measure` takes that from the log, and no search moves it."""
    constraint = dist.constraints.positive if positive else dist.constraints.real
    rules = {"placeholder": placeholder, "estimate": estimate or measure, "measured": measure is not None}
    value: Numbers = numpyro.param(name, start, constraint=constraint, **rules)
    return value


def finite_numbers(name: str, given: ByArm) -> NumpyArray:
    value = np.array(given, float)
    if not np.isfinite(value).all():
        raise ValueError(f"{name} must be finite, not {given!r}.")
    return value


def spread_of(name: str, given: float | None, default: float) -> Callable[[], Numbers]:
    """A function that gives a deviation with no units: the given one, or a param's."""
    value = None if given is None else float(positive_numbers(name, given, ndim=0))
    return lambda: value or param(name, default, placeholder=False, estimate=lambda log: default)


def log_odds(name: str, given: float | None, default: float, successes: Estimate) -> Callable[[], Array]:
    """A function that gives the log odds of a rate: the given one, or a param's."""
    if given is not None:
        open_probability(name, given)

    def smoothed_rate(log: Log) -> Numbers:
        return (successes(log) + 0.5) / (len(log) + 1)

    def read() -> Array:
        constraint = dist.constraints.open_interval(0, 1)
        rate = given or numpyro.param(name, default, constraint=constraint, estimate=smoothed_rate)
        return namespace(rate).log(rate / (1 - rate))

    return read
