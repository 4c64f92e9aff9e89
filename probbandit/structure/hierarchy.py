"""Models whose arms are conjugate once a few shared latents are given."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import jax
import numpy as np

from probbandit.arrays import Array
from probbandit.families import Conjugacy, Family
from probbandit.families.base import Parameters
from probbandit.structure.conjugacy import Probe, affine_worth, check_round_trip, recognise
from probbandit.structure.coordinates import Coordinates
from probbandit.structure.declaration import Declaration
from probbandit.structure.forms import NotConjugate
from probbandit.structure.program import Program, map_draws
from probbandit.structure.sites import Run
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
    run: Callable[[Parameters], Run]
    """As `Conjugate.run`, with a "position" among the parameters."""

    @cached_property
    def program(self) -> Program:
        """`read`, with the model as it is now."""
        return Program.of(self.read, np.zeros(len(self.coordinates.sites)))


def recognise_hierarchy(declaration: Declaration) -> Hierarchy:
    table = declaration.table
    shared = declaration.shared_latents()
    if not shared:
        raise NotConjugate("it has no latent that the arms share")
    point = {**declaration.point, **{name: np.asarray(table.values[name]) for name in shared}}
    conjugate = recognise(replace(declaration, point=point, given=frozenset(shared)))
    coordinates = Coordinates(declaration, shared)
    by_arm = set(conjugate.prior.differing_by_arm())
    line = conjugate.worth if isinstance(conjugate.worth, AffineWorth) else None

    def shared_at(position: Array) -> tuple[dict[str, Array], Array]:
        run, log_prior = coordinates.run(position)
        return {name: run.values[name] for name in shared}, log_prior

    def probe_given(values: dict[str, Array]) -> Probe:
        return replace(conjugate.probe, declaration=replace(conjugate.declaration, point={**point, **values}))

    # What holds at one value of the shared latents may fail at another, as past a `maximum`.
    positions = coordinates.prior_draws(np.random.default_rng(0))[0][:64]
    extremes = np.unique([positions.argmin(axis=0), positions.argmax(axis=0)])[:8]
    drawn = map_draws(Program.of(lambda position: shared_at(position)[0], positions[0]), positions.T)
    with jax.enable_x64(True), np.errstate(all="ignore"):
        for extreme in extremes:
            try:
                probe = probe_given({name: value[..., extreme] for name, value in drawn.items()})
                prior, standardise = probe.family.read(probe)
            except ValueError:  # A vague prior's extreme draw may overflow a parameter.
                continue
            check_round_trip(probe, standardise)
            by_arm.update(prior.differing_by_arm())
            if (
                line
                and table.expected_reward is not None
                and not _same_line(line, affine_worth(probe, prior))
            ):
                line = None

    def describe(position: Array) -> tuple[Array, Family]:
        given, log_prior = shared_at(position)
        probe = probe_given(given)
        values = probe.family.read(probe)[0].hyperparameters().items()
        return log_prior, probe.family(
            **{name: value if name in by_arm else value[..., :1] for name, value in values}
        )

    def run(parameters: Parameters) -> Run:
        probe = probe_given(shared_at(parameters["position"])[0])
        return probe.run(probe.family.read(probe)[1](parameters))

    example = {**conjugate.probe.parameters(table), "position": np.zeros(len(coordinates.sites))}
    worth = line or ModelWorth(lambda parameters: run(parameters).expected_reward, example)
    return Hierarchy(coordinates, conjugate.prior, describe, worth, run)


def _same_line(one: AffineWorth, other: AffineWorth | None) -> bool:
    if other is None:
        return False
    tolerance = 1e-8 * (abs(one.slope) + abs(one.intercept))
    return bool((abs(one.slope - other.slope) + abs(one.intercept - other.intercept) <= tolerance).all())
