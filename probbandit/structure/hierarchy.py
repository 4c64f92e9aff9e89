"""Models whose arms are conjugate once a few shared latents are given."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import jax
import numpy as np

from probbandit.arrays import Array
from probbandit.families import Conjugacy, Family
from probbandit.families.base import Parameters
from probbandit.structure.bound_model import BoundModel
from probbandit.structure.conjugacy import NotConjugate, recognise
from probbandit.structure.formulas import Formulas, is_shared, symbols
from probbandit.structure.latents import Coordinates
from probbandit.structure.program import Program
from probbandit.structure.sites import Trace
from probbandit.structure.worth import AffineWorth, ModelWorth, Worth


@dataclass(frozen=True)
class Hierarchy:
    coordinates: Coordinates
    example: Conjugacy
    """The arms' prior at an arbitrary value of the shared latents."""
    read: Callable[[Array], tuple[Array, Conjugacy]]
    """From a position to its log prior density and the arms' prior. Shared hyperparameters have one entry."""
    worth: Worth
    """A `ModelWorth` also takes the position."""
    trace: Callable[[Parameters], Trace]
    """As `Conjugate.trace`, with a "position" among the parameters."""

    @cached_property
    def program(self) -> Program:
        """`read`, with the model as it is now."""
        return Program.of(self.read, np.zeros(len(self.coordinates.sites)))


def recognise_hierarchy(bound: BoundModel) -> Hierarchy:
    shared = bound.shared_latents()
    if not shared:
        raise NotConjugate("it has no latent that the arms share")
    conjugate = recognise(bound.with_given(shared))
    coordinates, probe_given = Coordinates(bound, shared), conjugate.probe.with_values

    def prior_given(given: dict[str, Array]) -> Family:
        return conjugate.probe.family.read(probe_given(given))[0]

    formulas = Formulas(prior_given, conjugate.probe.given)(symbols(conjugate.probe.given))

    def shared_at(position: Array) -> tuple[dict[str, Array], Array]:
        trace, log_prior = coordinates.trace(position)
        return {name: trace.values[name] for name in shared}, log_prior

    def describe(position: Array) -> tuple[Array, Family]:
        given, log_prior = shared_at(position)
        return log_prior, jax.tree.map(
            lambda leaf, formula: leaf[..., :1] if is_shared(formula) else leaf, prior_given(given), formulas
        )

    def trace(parameters: Parameters) -> Trace:
        probe = probe_given(shared_at(parameters["position"])[0])
        return probe.trace(probe.family.read(probe)[1](parameters))

    example = {**conjugate.probe.parameters(bound.reference), "position": np.zeros(len(coordinates.sites))}
    worth = conjugate.worth if isinstance(conjugate.worth, AffineWorth) else ModelWorth(trace, example)
    return Hierarchy(coordinates, conjugate.prior, describe, worth, trace)
