"""The inputs in which a traced program is affine, all at once, whatever the others are."""

from dataclasses import dataclass

import numpy as np

from probbandit.structure.jaxprs import Jaxpr, Operation

_MOVING = {
    *("broadcast_in_dim", "concatenate", "pad", "reshape", "rev", "slice", "split", "squeeze", "stack"),
    *("tile", "transpose", "unstack"),
}
_MOVING_BY_INDEX = {"gather": [0], "dynamic_slice": [0], "dynamic_update_slice": [0, 1], "scatter": [0, 2]}
_ADDING = {"add", "add_any", "copy", "copy_p", "cumsum", "neg", "reduce_sum", "sub"}
_LINEAR_IN = {"div": [0], "scatter-add": [0, 2], "triangular_solve": [1]}


@dataclass(frozen=True)
class Reading:
    reads: frozenset[str] = frozenset()
    curved: frozenset[str] = frozenset()
    """Those that must be held fixed for it to be affine in the rest."""

    def __or__(self, other: Reading) -> Reading:
        return Reading(self.reads | other.reads, self.curved | other.curved)

    @property
    def linear(self) -> frozenset[str]:
        return self.reads - self.curved


def data_operands(operation: Operation) -> list[int]:
    """The places of the operands whose elements it only moves. The others are indices."""
    if operation.name in _MOVING:
        return list(range(len(operation.inputs)))
    return _MOVING_BY_INDEX.get(operation.name, [])


def read_program(traced: Jaxpr, inputs: list[Reading]) -> list[Reading]:
    return traced.propagate(inputs, lambda _: Reading(), read_operation)


def read_operation(operation: Operation, operands: list[Reading]) -> list[Reading]:
    name, everywhere = operation.name, list(range(len(operands)))
    if name == "scan":
        return _read_loop(operation, operands)
    linear = data_operands(operation) or _LINEAR_IN.get(name, [])
    if name in _ADDING or (name == "convert_element_type" and operation.params["new_dtype"] == np.float64):
        linear = everywhere
    elif name == "select_n":
        linear = everywhere[1:]
    elif name in ("mul", "dot_general"):
        linear = [0] if operands[0].linear else everywhere
    result = Reading()
    for at, own in enumerate(operands):
        result |= own if at in linear else Reading(own.reads, own.reads)
    return [result] * len(operation.outputs)


def _read_loop(operation: Operation, operands: list[Reading]) -> list[Reading]:
    results, grown = read_program(operation.bodies[0], operands), list(operands)
    for at, result in zip(operation.carried, results, strict=False):
        grown[at] |= result
    if grown != operands:
        return _read_loop(operation, grown)
    return [*(grown[at] for at in operation.carried), *results[len(operation.carried) :]]
