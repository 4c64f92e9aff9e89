"""Tracing a function, and walking the program that results. Only this file knows how JAX holds one."""

import functools
from collections.abc import Callable, Container, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Self

import jax
import numpy as np
from jax.extend.core import Literal, Primitive, Var, set_current_trace
from jax.interpreters.partial_eval import dce_jaxpr

from probbandit.arrays import Array, double_on_cpu

_CALLS = {"jit": "jaxpr", "custom_jvp_call": "call_jaxpr", "custom_vjp_call": "call_jaxpr", "remat2": "jaxpr"}
"""Primitives that do nothing but call the program in this param."""
SPECIAL_FUNCTIONS = ("betaln", "log_ndtr", "ndtr")
"""Elementwise ones that JAX traces as calls, and whose insides may work on the bits of a float."""


@dataclass(frozen=True)
class Operation:
    """One step of a traced program."""

    _equation: Any

    @property
    def name(self) -> str:
        """That of its primitive, or of the special function that it calls."""
        primitive, called = self._equation.primitive.name, str(self._equation.params.get("name")).lstrip("_")
        return called if primitive == "jit" and called in SPECIAL_FUNCTIONS else str(primitive)

    @property
    def params(self) -> dict[str, Any]:
        return dict(self._equation.params)

    @property
    def inputs(self) -> list[jax.ShapeDtypeStruct]:
        return [atom.aval for atom in self._equation.invars]

    @property
    def outputs(self) -> list[jax.ShapeDtypeStruct]:
        return [atom.aval for atom in self._equation.outvars]

    @property
    def has_effects(self) -> bool:
        """Such as printing."""
        return bool(self._equation.effects)

    @property
    def bodies(self) -> list[Jaxpr]:
        """The programs of a loop or a branch."""
        return [Jaxpr(part) for part in jax.tree.leaves(self.params) if _is_jaxpr(part)]

    @property
    def carried(self) -> range:
        """The places of the operands that a `scan` carries from step to step. Its first results are those."""
        body = _open(self.bodies[0]._program)

        def count_whole(outer: list[jax.ShapeDtypeStruct], inner: list[Any]) -> int:
            return sum(one.shape == other.aval.shape for one, other in zip(outer, inner, strict=True))

        end = count_whole(self.inputs, body.invars)
        return range(end - count_whole(self.outputs, body.outvars), end)

    def bind(self, operands: Sequence[Array], **changes: object) -> list[Array]:
        """Run it under JAX, with these params in place of its own."""
        primitive = self._equation.primitive
        results = primitive.bind(*operands, **self.params | changes)
        return list(results) if primitive.multiple_results else [results]

    def apply(self, operands: Sequence[Array], body: Callable[[Jaxpr], Callable[..., object]]) -> list[Array]:
        """Run it under JAX, with each of its bodies replaced by a function of the same inputs and outputs."""

        def replaced(part: Any) -> Any:
            if not _is_jaxpr(part):
                return part
            inputs = [atom.aval for atom in _open(part).invars]
            return jax.make_jaxpr(body(Jaxpr(part)))(*inputs)

        params = self.params
        names = {"jaxpr", "branches", "cond_jaxpr", "body_jaxpr"} & params.keys()
        return self.bind(operands, **{name: jax.tree.map(replaced, params[name]) for name in names})


@dataclass(frozen=True)
class Jaxpr:
    """A function's program, in double precision. Its inputs and outputs are flat lists."""

    _program: Any
    structure: Any = None
    """The tree of the function's outputs."""

    @classmethod
    def of(cls, function: Callable[..., object], *examples: object) -> Self:
        with double_on_cpu():
            program, shapes = jax.make_jaxpr(function, return_shape=True)(*examples)
            if any(map(_is_key, program.consts)):
                program = jax.make_jaxpr(_with_keys_as_data(program))(*jax.tree.leaves(examples))
        return cls(program, jax.tree.structure(shapes))

    @property
    def identity(self) -> int:
        return id(self._program)

    @property
    def inputs(self) -> list[jax.ShapeDtypeStruct]:
        return [atom.aval for atom in _open(self._program).invars]

    @property
    def outputs(self) -> list[jax.ShapeDtypeStruct]:
        return [atom.aval for atom in _open(self._program).outvars]

    def propagate[Fact](
        self,
        inputs: Sequence[Fact],
        constant: Callable[[Array], Fact],
        rule: Callable[[Operation, list[Fact]], Sequence[Fact]],
        whole: Container[str] = (),
    ) -> list[Fact]:
        """The fact about each output, given those about the inputs and a rule for one operation.

        The rule gets the special functions that are named in `whole`, instead of their insides.
        """
        jaxpr = _open(self._program)
        facts = dict(zip(jaxpr.invars, inputs, strict=True))
        facts.update(zip(jaxpr.constvars, map(constant, getattr(self._program, "consts", ())), strict=True))

        def read(atom: Any) -> Fact:
            return constant(atom.val) if isinstance(atom, Literal) else facts[atom]

        for equation in jaxpr.eqns:
            operands = list(map(read, equation.invars))
            results: Sequence[Fact]
            if (callee := _CALLS.get(equation.primitive.name)) and Operation(equation).name not in whole:
                results = Jaxpr(equation.params[callee]).propagate(operands, constant, rule, whole)
            else:
                results = rule(Operation(equation), operands)
            facts.update(zip(equation.outvars, results, strict=True))
        return list(map(read, jaxpr.outvars))

    def operations(self) -> Iterator[Operation]:
        """All of them, however deeply they are nested."""
        for operation in map(Operation, _open(self._program).eqns):
            yield operation
            for body in operation.bodies:
                yield from body.operations()

    def inputs_of(self, output: int | None = None) -> list[bool]:
        """Which inputs reach this output, or any."""
        jaxpr = _open(self._program)
        wanted = [output in (at, None) for at in range(len(jaxpr.outvars))]
        reached: list[bool] = dce_jaxpr(jaxpr.replace(constvars=[], invars=_variables(jaxpr)), wanted)[1]
        return reached[len(reached) - len(jaxpr.invars) :]

    def pruned(self) -> Jaxpr:
        """Without the operations that no output needs."""
        jaxpr = _open(self._program)
        bare = jaxpr.replace(constvars=[], invars=_variables(jaxpr))
        needed = dce_jaxpr(bare, [True] * len(jaxpr.outvars), instantiate=True)[0]
        return Jaxpr(self._program.replace(eqns=needed.eqns, outvars=needed.outvars), self.structure)

    def without_numbers(self) -> tuple[Jaxpr, list[float], list[Array]]:
        """The same with its floats, and then its constant arrays, as its first inputs; and those."""
        jaxpr, variables, numbers = _open(self._program), [], []

        def lifted(atom: Any) -> Any:
            if (atom.aval.dtype, atom.aval.shape) != (np.float64, ()) or not isinstance(atom, Literal):
                return atom
            variables.append(Var(atom.aval))
            numbers.append(float(atom.val))
            return variables[-1]

        def rewritten(equation: Any) -> Any:
            # A known exponent compiles to something far cheaper.
            n_lifted = 1 if equation.primitive.name == "pow" else len(equation.invars)
            operands = [*map(lifted, equation.invars[:n_lifted]), *equation.invars[n_lifted:]]
            return equation.replace(invars=operands)

        equations, outputs = list(map(rewritten, jaxpr.eqns)), list(map(lifted, jaxpr.outvars))
        inputs = [*variables, *_variables(jaxpr)]
        bare = jaxpr.replace(constvars=[], invars=inputs, outvars=outputs, eqns=equations)
        return Jaxpr(bare, self.structure), numbers, list(map(np.array, self._program.consts))

    def __call__(self, *inputs: Array) -> Any:
        consts = getattr(self._program, "consts", [])
        return jax.tree.unflatten(self.structure, jax.core.eval_jaxpr(_open(self._program), consts, *inputs))


type Evaluate = Callable[[Jaxpr, Sequence[Array]], list[Array]]


class _Interception(jax.core.Trace):
    def __init__(self, evaluate: Evaluate) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._evaluate = evaluate

    def stage_value(self, value: Any) -> Any:
        with jax.core.eval_context():
            return value if isinstance(value, jax.Array) else jax.device_put(value)

    def process_primitive(
        self, primitive: Primitive, operands: Sequence[Any], params: dict[str, Any], /
    ) -> Any:
        with jax.core.eval_context():
            if primitive.name == "device_put":
                return primitive.bind(*operands, **params)
            traced = _alone(primitive, tuple(map(jax.typeof, operands)), tuple(params.items()))
            results = self._evaluate(traced, operands)
        return results if primitive.multiple_results else results[0]

    def process_custom_jvp_call(self, primitive: Primitive, function: Any, *rest: Any, **_: object) -> Any:
        """Nothing is differentiated here, so the rules that come before the operands are of no use."""
        with set_current_trace(self):
            return function.call_wrapped(*rest[-1])

    process_custom_vjp_call = process_custom_jvp_call


@functools.lru_cache(1024)
def _alone(primitive: Primitive, types: tuple[Any, ...], params: tuple[tuple[str, Any], ...]) -> Jaxpr:
    return Jaxpr.of(functools.partial(primitive.bind, **dict(params)), *types)


@contextmanager
def intercepted(evaluate: Evaluate) -> Iterator[None]:
    """Within this, each operation or jitted function that JAX would run goes to `evaluate` as a program."""
    with set_current_trace(_Interception(evaluate)):
        yield


def _open(program: Any) -> Any:
    return getattr(program, "jaxpr", program)


def _variables(jaxpr: Any) -> list[Any]:
    return [*jaxpr.constvars, *jaxpr.invars]


def _is_jaxpr(part: object) -> bool:
    return hasattr(_open(part), "eqns")


def _is_key(constant: object) -> bool:
    return isinstance(constant, jax.Array) and jax.numpy.issubdtype(constant.dtype, jax.dtypes.prng_key)


def _with_keys_as_data(program: Any) -> Callable[..., Any]:
    """NumPy cannot hold the key that `handlers.seed` leaves among a program's constants."""
    data: list[Any] = [np.asarray(jax.random.key_data(it)) if _is_key(it) else it for it in program.consts]

    def evaluate(*inputs: Array) -> Any:
        consts = [
            jax.random.wrap_key_data(plain, impl=jax.random.key_impl(each)) if _is_key(each) else each
            for each, plain in zip(program.consts, data, strict=True)
        ]
        return jax.core.eval_jaxpr(program.jaxpr, consts, *inputs)

    return evaluate
