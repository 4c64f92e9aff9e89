"""A row's likelihood and worth as NumPy functions of its predictors, which need no call into JAX."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import scipy.special

from probbandit.arrays import Numbers, NumpyArray
from probbandit.structure import primitives
from probbandit.structure.forms import Affine, Curve, Form, Known, constant, nodes
from probbandit.structure.jaxprs import SPECIAL_FUNCTIONS

_LOG_EXPIT: Callable[[NumpyArray], NumpyArray] = scipy.special.log_expit


def _log_logistic(value: NumpyArray) -> NumpyArray:
    """SciPy's takes one call, but on a large array NumPy's vectorised functions are quicker."""
    if getattr(value, "size", 1) < 256:
        return _LOG_EXPIT(value)
    return np.minimum(value, 0) - np.log1p(np.exp(-abs(value)))


def _as_numbers(test: Callable[..., NumpyArray]) -> Callable[..., NumpyArray]:
    """Truth values are held as floats, so that every value can take part in arithmetic."""
    return lambda *operands: test(*operands) * 1.0


_TESTS: primitives.Rules = {
    **primitives.COMPARISONS,
    "is_finite": np.isfinite,
    **{"and": np.logical_and, "or": np.logical_or, "xor": np.logical_xor, "not": np.logical_not},
}
_FUNCTIONS: primitives.Rules = {
    **{name: _as_numbers(test) for name, test in _TESTS.items()},
    **primitives.ON_NUMBERS,
    **{name: getattr(scipy.special, name) for name in SPECIAL_FUNCTIONS},
    "log_logistic": _log_logistic,
}
ELEMENTWISE = (*_FUNCTIONS, "integer_pow", "convert_element_type")


def _function(node: Curve) -> Callable[..., Any] | None:
    """None if it leaves its operand as it is."""
    if node.name == "integer_pow":
        return lambda value: np.power(value, node.params["y"])
    if node.name == "convert_element_type":
        by_kind: dict[str, Callable[..., Any] | None] = {
            "b": lambda value: (value != 0) * 1.0,
            "i": np.trunc,
            "f": None,
        }
        return by_kind[np.dtype(node.params["new_dtype"]).kind.replace("u", "i")]
    return None if node.name == "copy" else _FUNCTIONS[node.name]


@dataclass(frozen=True)
class Expression:
    """Its values are the inputs, then the `numbers`, and then the result of each step."""

    numbers: tuple[float, ...]
    steps: tuple[tuple[Callable[..., Any], tuple[int, ...]], ...]
    result: int

    @classmethod
    def of(cls, form: Form, inputs: Sequence[Form]) -> Self:
        fixed = [node for node in nodes(form) if isinstance(node, Known) and node not in inputs]
        places, steps = {node: at for at, node in enumerate([*inputs, *fixed])}, list[Any]()
        for node in nodes(form):
            if isinstance(node, Curve):
                operands = tuple(places[operand] for operand in node.operands)
                function = _function(node)
                places[node] = len(inputs) + len(fixed) + len(steps) if function else operands[0]
                steps += [(function, operands)] if function else []
        return cls(tuple(node.number or 0.0 for node in fixed), tuple(steps), places[form])

    def __call__(self, *inputs: Numbers) -> NumpyArray:
        """The inputs broadcast against each other. The caller sees to NumPy's warnings."""
        values: list[Any] = [*inputs, *self.numbers]
        for function, places in self.steps:
            if len(places) == 1:
                values.append(function(values[places[0]]))
            elif len(places) == 2:
                values.append(function(values[places[0]], values[places[1]]))
            else:
                values.append(function(*[values[at] for at in places]))
        return values[self.result]


def predictors_in(form: Form) -> list[Affine]:
    return [node for node in nodes(form) if isinstance(node, Affine)]


def knowns_in(form: Form) -> list[Known]:
    return [node for node in nodes(form) if isinstance(node, Known) and node.number is None]


def by_predictor(form: Form) -> dict[Affine | None, Form] | None:
    """Parts that add up to it, each of which reads one predictor or none; or None if there are no such."""

    @functools.cache
    def split(node: Form) -> dict[Affine | None, Form] | None:
        if len(own := predictors_in(node)) <= 1:
            return {next(iter(own), None): node}
        assert isinstance(node, Curve)
        moving = [at for at, operand in enumerate(node.operands) if operand.sites]
        if node.name in ("add", "add_any", "sub", "neg", "copy"):
            moving = list(range(len(node.operands)))
        elif node.name == "select_n" and 0 not in moving:
            moving = list(range(1, len(node.operands)))
        elif (node.name, moving) not in (("mul", [0]), ("mul", [1]), ("div", [0])):
            return None
        parts = {at: found for at in moving if (found := split(node.operands[at]))}
        if len(parts) < len(moving):
            return None

        def part(key: Affine | None) -> Form:
            if node.name == "add" and len(present := [own[key] for own in parts.values() if key in own]) == 1:
                return present[0]
            own = {at: found.get(key, constant(0.0)) for at, found in parts.items()}
            return replace(node, operands=tuple(own.get(at, old) for at, old in enumerate(node.operands)))

        return {key: part(key) for found in parts.values() for key in found}

    return split(form)
