"""Stand-ins for arrays, which record a formula through NumPy's dispatch so that it can run on plain floats.

Only elementwise functions and sums over the arms are recorded. Anything else raises an error.
"""

import enum
import math
from collections import Counter
from collections.abc import Callable, Iterable
from typing import Any, NoReturn

import numpy as np
import scipy.special
from numpy.lib.mixins import NDArrayOperatorsMixin
from scipy.special import cython_special

from probbandit.arrays import Numbers, NumpyArray
from probbandit.variates import NumpyVariates, Variates

_ON_FLOATS: dict[object, str] = {
    np.add: "{0} + {1}",
    np.subtract: "{0} - {1}",
    np.multiply: "{0} * {1}",
    np.divide: "{0} / {1}",
    np.negative: "-{0}",
    np.less: "{0} < {1}",
    np.less_equal: "{0} <= {1}",
    np.greater: "{0} > {1}",
    np.greater_equal: "{0} >= {1}",
    np.equal: "{0} == {1}",
    np.minimum: "{1} if {1} < {0} or {1} != {1} else {0}",
    np.maximum: "{1} if {1} > {0} or {1} != {1} else {0}",
    np.sign: "1.0 if {0} > 0.0 else -1.0 if {0} < 0.0 else {0}",
    np.where: "{1} if {0} else {2}",
    np.absolute: "abs({0})",
    np.power: "pow({0}, {1})",
    np.sqrt: "sqrt({0})",
    np.exp: "exp({0})",
    np.expm1: "expm1({0})",
    np.log: "log({0})",
    np.log1p: "log1p({0})",
    np.hypot: "hypot({0}, {1})",
    scipy.special.ndtri: "ndtri({0})",
}
FUNCTIONS = {**vars(math), "ndtri": cython_special.ndtri}
"""Those that the recorded code calls."""


class Varies(enum.Flag):
    """What a value changes with, which settles how often it must be worked out."""

    ARM = enum.auto()
    """An arm's prior and rewards."""
    ROUND = enum.auto()
    SHARED_NOISE = enum.auto()
    """A variate for each decision."""
    OWN_NOISE = enum.auto()
    """A variate for each arm in each decision."""
    EVERYTHING = ARM | ROUND | SHARED_NOISE | OWN_NOISE


class Symbol(NDArrayOperatorsMixin):
    """An array of arms by decisions, known as the `code` for one element in terms of its `operands`.

    For noise, `function` makes many elements at once.
    """

    dtype = np.dtype(float)

    def __init__(
        self,
        tape: Tape,
        varies: Varies,
        code: str,
        operands: Iterable[Symbol | float] = (),
        function: Any = None,
    ) -> None:
        self.tape, self.varies, self.operands, self.function = tape, varies, tuple(operands), function
        self.name = f"x{len(tape.symbols)}"
        self.code = code
        tape.symbols.append(self)

    def __array_ufunc__(self, function: Any, method: str, *operands: Any, **options: Any) -> Any:
        if method != "__call__" or options or function not in _ON_FLOATS:
            return NotImplemented
        return self.tape.record(function, operands)

    def __array_function__(self, function: Any, types: Any, operands: Any, options: Any) -> Any:
        return self.__array_ufunc__(function, "__call__", *operands, **options)

    def sum(self, axis: int) -> Symbol:
        """Over all the arms. The code unpacks each of `rows` into `ROW`, which is yet to be filled in."""
        if axis != 0 or self.varies not in Varies.ARM | Varies.ROUND:
            raise TypeError("This sum cannot be recorded.")
        operands: list[Symbol | float] = []

        def written_out(step: Symbol | float) -> str:
            if isinstance(step, Symbol) and step.varies == Varies.ARM | Varies.ROUND:
                return f"({step.code.format(*map(written_out, step.operands))})"
            operands.append(step)
            return f"{{{len(operands) - 1}}}"

        return Symbol(self.tape, Varies.ROUND, f"sum([{written_out(self)} for ROW in rows])", operands)

    def __len__(self) -> int:
        return self.tape.n_arms

    def __bool__(self) -> NoReturn:
        raise TypeError("A symbol has no value.")

    def __array__(self, *_: object, **__: object) -> NoReturn:
        raise TypeError("A symbol has no value.")

    @property
    def inputs(self) -> list[Symbol]:
        return [operand for operand in self.operands if isinstance(operand, Symbol)]


def source_of(value: Symbol | float) -> str:
    return value.name if isinstance(value, Symbol) else repr(value)


class Tape:
    """The steps of a formula in order."""

    def __init__(self, n_arms: int) -> None:
        self.n_arms = n_arms
        """Of those to choose among."""
        self.symbols: list[Symbol] = []
        self.columns: list[list[float]] = []
        """Constants that differ by arm."""
        self._known: dict[str, Symbol] = {}

    def operand(self, value: Any) -> Symbol | float:
        if isinstance(value, Symbol):
            return value
        array = np.asarray(value, float)
        if array.size > 1 and array.shape[1:] != (1,):
            raise TypeError("Only a column for the arms can be recorded.")
        if (array == array.item(0)).all():
            return float(array.item(0))
        self.columns.append(array[:, 0].tolist())
        return Symbol(self, Varies.ARM, f"columns[{len(self.columns) - 1}][arm]")

    def record(self, function: Any, given: Iterable[Any]) -> Symbol | float:
        operands, varies = list(map(self.operand, given)), Varies(0)
        if function is np.add or function is np.multiply:
            for one, other in (operands, operands[::-1]):
                if type(one) is float and one == function.identity:
                    return other
        for operand in operands:
            varies |= operand.varies if isinstance(operand, Symbol) else Varies(0)
        code = _ON_FLOATS[function]
        if type(last := operands[-1]) is float and last == last:
            code = code.replace(" or {1} != {1}", "")
        if function is np.divide and isinstance(last, Symbol) and last.varies == Varies.ARM != varies:
            # Python multiplies much faster than it divides, and the reciprocal changes only with a reward.
            return self.record(np.multiply, [operands[0], self.record(np.divide, [1.0, last])])
        symbol = Symbol(self, varies, code, operands, function)
        return self._known.setdefault(symbol.code.format(*map(source_of, operands)), symbol)

    def needed_for(self, result: Symbol | float) -> list[Symbol]:
        names = {source_of(result)}
        for symbol in reversed(self.symbols):
            if symbol.name in names:
                names.update(operand.name for operand in symbol.inputs)
        return [symbol for symbol in self.symbols if symbol.name in names]


def statements(steps: list[Symbol], wanted: list[str]) -> list[str]:
    """That give the wanted names their values. A step that is used once is written where it is used.

    That saves storing it, and even working it out if it is on the other side of a `where`.
    """
    n_uses, inline, found = Counter(wanted * 2), dict[str, str](), []
    for step in steps:
        for at, operand in enumerate(step.operands):
            n_uses[source_of(operand)] += step.code.count(f"{{{at}}}")
    for step in steps:
        code = step.code.format(*(inline.get(name, name) for name in map(source_of, step.operands)))
        if n_uses[step.name] == 1:
            inline[step.name] = f"({code})"
        else:
            found.append(f"{step.name} = {code}")
    return found


def in_bulk(noise: list[Symbol], random: NumpyVariates) -> dict[str, NumpyArray]:
    """Fresh values, by name, of some symbols that depend on nothing but each other and chance."""
    values: dict[str, NumpyArray] = {}
    for symbol in noise:
        operands = [values[own.name] if isinstance(own, Symbol) else own for own in symbol.operands]
        values[symbol.name] = symbol.function(*operands) if operands else symbol.function(random)
    return values


class SymbolicVariates(Variates):
    """Records each request. The recorded code takes variates that have parameters from `single`."""

    def __init__(self, tape: Tape, varies: Varies = Varies.OWN_NOISE) -> None:
        self._tape, self._varies = tape, varies
        self.shape = tape.n_arms, 1

    def resized(self, shape: tuple[int, ...]) -> NoReturn:
        raise TypeError("Only one variate for each arm can be recorded.")

    def coin(self, probability: Numbers) -> Any:
        return SymbolicVariates(self._tape, Varies.SHARED_NOISE).uniform() <= probability

    def uniform(self) -> Any:
        return self._noise(NumpyVariates.uniform)

    def normal(self) -> Any:
        return self._noise(NumpyVariates.normal)

    def cosine(self) -> Any:
        return self._noise(NumpyVariates.cosine)

    def log_gamma(self, concentration: Numbers) -> Any:
        return self._drawn("float(single.log_gamma({0}))", concentration)

    def gamma(self, concentration: Numbers) -> Any:
        return self._drawn("float(single.gamma({0}))", concentration)

    def beta(self, alpha: Numbers, beta: Numbers) -> Any:
        return self._drawn("single.beta({0}, {1})", alpha, beta)

    def _noise(self, draw: Callable[[NumpyVariates], object]) -> Symbol:
        return Symbol(self._tape, self._varies, "", function=draw)

    def _drawn(self, code: str, *parameters: Numbers) -> Symbol:
        return Symbol(self._tape, Varies.EVERYTHING, code, map(self._tape.operand, parameters))
