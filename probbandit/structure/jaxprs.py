"""Pushing facts about values through a traced program."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from jax.extend.core import Literal

Fact = TypeVar("Fact")


def propagate(
    program: Any,
    inputs: Sequence[Fact],
    constant: Callable[[Any], Fact],
    rule: Callable[[Any, list[Fact]], Fact],
) -> list[Fact]:
    """The fact about each output, given those about the inputs and a rule for one equation."""
    jaxpr = getattr(program, "jaxpr", program)
    facts = dict(zip(jaxpr.invars, inputs, strict=True))
    facts.update(zip(jaxpr.constvars, map(constant, program.consts), strict=True))

    def read(variable: Any) -> Fact:
        return constant(variable.val) if isinstance(variable, Literal) else facts[variable]

    for equation in jaxpr.eqns:
        operands = [read(variable) for variable in equation.invars]
        if equation.primitive.name == "jit":
            results = propagate(equation.params["jaxpr"], operands, constant, rule)
        else:
            results = [rule(equation, operands)] * len(equation.outvars)
        facts.update(zip(equation.outvars, results, strict=True))
    return [read(variable) for variable in jaxpr.outvars]
