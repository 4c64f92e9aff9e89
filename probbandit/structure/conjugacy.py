"""Sound recognition of conjugate models.

The symbolic form shows that the reward's parameters are polynomials with the right terms. Two
polynomials that agree at a random point are the same, so a numeric round trip settles the rest. That argument
does not reach coefficients that depend on shared latents or on params, so those models' formulas are
compared.
"""

import itertools
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Generic, TypeVar

import jax
import numpy as np

from probbandit.arrays import Array, namespace
from probbandit.families import Conjugacy, Family
from probbandit.families.base import ONE, Parameters, Standardise
from probbandit.families.normal import FAR
from probbandit.structure.contract import blamed_on_model, check_many_rows
from probbandit.structure.declaration import Declaration
from probbandit.structure.dependence import Dependence, dependence
from probbandit.structure.forms import NotConjugate, candidate, check_form, is_sum_of
from probbandit.structure.formulas import Formulas, keeps_apart, symbols
from probbandit.structure.jaxprs import Traced
from probbandit.structure.sites import Run
from probbandit.structure.standard import leaves_of
from probbandit.structure.worth import AffineWorth, ModelWorth, Worth

Form_co = TypeVar("Form_co", bound=Conjugacy, covariant=True)


@dataclass(frozen=True)
class Probe:
    """The model as a function of standard variates by kind, with arms on the last axis of everything."""

    declaration: Declaration
    family: type[Family]
    kinds: dict[str, str]

    def run(self, variates: Mapping[str, Array]) -> Run:
        point = {name: variates[kind].T for name, kind in self.kinds.items()}
        return self.declaration.run({**self.declaration.point, **point})

    @property
    def given(self) -> dict[str, Array]:
        return {name: self.declaration.point[name] for name in self.declaration.given}

    def with_values(self, given: Mapping[str, Array]) -> "Probe":
        return replace(self, declaration=replace(self.declaration, point={**self.declaration.point, **given}))

    def parameters(self, run: Run) -> Parameters:
        categories = (run.n_categories,) if run.n_categories else ()
        shape = (self.declaration.n_arms, *categories)
        return {name: _filled(getattr(run.reward, name), shape).T for name in self.family.form.terms}

    def at(self, **variates: float) -> Parameters:
        n_arms = self.declaration.n_arms
        return self.parameters(
            self.run({kind: np.full(n_arms, variates.get(kind, 0.5)) for kind in self.kinds.values()})
        )

    def shapes(self, variate: str) -> tuple[Array, ...]:
        run = self.declaration.run(self.declaration.point)
        (latent,) = (run.latents[name] for name, kind in self.kinds.items() if kind == variate)
        assert latent.standard is not None
        return tuple(_filled(shape, latent.shape).T for shape in latent.standard.shapes)

    @property
    def values(self) -> Array:
        return self.declaration.values

    def random_variates(self, generator: np.random.Generator, low: float, high: float) -> dict[str, Array]:
        variates = {}
        for name, kind in self.kinds.items():
            value = generator.uniform(low, high, self.declaration.point[name].shape[::-1])
            variates[kind] = value / value.sum(axis=0) if kind == "dirichlet" else value
        if "normal" in variates:
            variates["normal"] *= FAR
        return variates


def _filled(array: Array, shape: tuple[int, ...]) -> Array:
    xp = namespace(array) if isinstance(array, jax.core.Tracer) else np
    return xp.array(xp.broadcast_to(xp.asarray(array, float), shape))


@dataclass(frozen=True)
class Conjugate(Generic[Form_co]):
    prior: Form_co
    worth: Worth
    probe: Probe
    read: Callable[[], Form_co]
    """Reads the prior again, as under `with_params`."""
    run: Callable[[Parameters], Run]
    """The model at the latents that give the arms these reward distributions."""

    @property
    def declaration(self) -> Declaration:
        return self.probe.declaration


def recognise(declaration: Declaration) -> Conjugate[Family]:
    """The model's closed form, or a `NotConjugate` error that says what prevents one."""
    family, kinds = candidate(declaration, declaration.table)
    probe = Probe(declaration, family, kinds)
    with blamed_on_model("while its form was being read"), np.errstate(all="ignore"):
        few = dependence(declaration, *declaration.rows(declaration.n_arms))
        check_form(family, kinds, few)
        _check_form_on_many_rows(probe, few)
        prior, standardise = family.read(probe)
        if not (_round_trips(probe, standardise) and _keeps_arms_apart(probe)):
            raise NotConjugate(
                f"for {family.name}, each row must read its own arm's latents and no others, and "
                f"{family.form.rule}"
            )

        def run(parameters: Parameters) -> Run:
            return probe.run(standardise(parameters))

        return Conjugate(prior, _worth(probe, prior, run, few), probe, lambda: family.read(probe)[0], run)


def _check_form_on_many_rows(probe: Probe, few: Dependence) -> None:
    declaration = probe.declaration
    arm, reward, run = check_many_rows(declaration, few)
    candidate(declaration, run)
    check_form(probe.family, probe.kinds, dependence(declaration, arm, reward))
    if not (run.observed is reward or np.array_equal(run.observed, reward)):
        raise NotConjugate("the reward is transformed before it is observed")


def _round_trips(probe: Probe, standardise: Standardise) -> bool:
    variates = probe.random_variates(np.random.default_rng(0), 0.1, 0.9)
    recovered = standardise(probe.parameters(probe.run(variates)))
    return all(
        recovered[kind].shape == variate.shape and np.allclose(recovered[kind], variate, 1e-10, 0)
        for kind, variate in variates.items()
    )


def _keeps_arms_apart(probe: Probe) -> bool:
    """For any values of what is given."""
    if not probe.given or probe.declaration.is_ready_made:
        return True
    examples = probe.given, probe.random_variates(np.random.default_rng(0), 0.1, 0.9)
    formulas = Formulas(lambda given, own: probe.parameters(probe.with_values(given).run(own)), *examples)
    given, variates = symbols(examples)
    return keeps_apart(partial(formulas, given), variates, probe.declaration.n_arms)


def _worth_ignores_shared(declaration: Declaration) -> bool:
    """Whether the arms' own latents settle their rewards and worth, whatever the shared ones are."""
    shared = declaration.given.intersection(declaration.table.latents)
    known = declaration.with_given(declaration.table.latents)

    def rows(point: dict[str, Array]) -> list[Array]:
        run = known.run(point)
        return leaves_of((run.reward, run.expected_reward))

    reaching = (
        itertools.compress(sorted(known.point), Traced.of(rows, known.point).inputs_of()) if shared else ()
    )
    return shared.isdisjoint(reaching)


def _worth(probe: Probe, prior: Family, run: Callable[[Parameters], Run], found: Dependence) -> Worth:
    n_arms = probe.declaration.n_arms
    if found.expected_reward is None:
        return AffineWorth(np.ones(n_arms), np.zeros(n_arms))
    if not np.isfinite(probe.declaration.table.expected_reward).all():
        raise ValueError('"expected_reward" is not finite')
    if is_sum_of(found.expected_reward, {ONE, probe.family.form.mean}, probe.kinds):
        affine = _affine_worth(probe, prior)
        if affine is not None and _worth_ignores_shared(probe.declaration):
            return affine
    return ModelWorth(
        lambda parameters: run(parameters).expected_reward, probe.parameters(probe.declaration.table)
    )


def _affine_worth(probe: Probe, prior: Family) -> AffineWorth | None:
    generator = np.random.default_rng(0)
    points = [probe.random_variates(generator, *span) for span in [(0.1, 0.3), (0.7, 0.9), (0.1, 0.9)]]
    if "normal" in points[0]:
        points[0]["normal"] *= 0
    runs = [probe.run(point) for point in points]
    means = [prior.mean_reward(probe.parameters(run)) for run in runs]
    worths = [np.asarray(run.expected_reward, float) for run in runs]
    return line_through(means, worths)


def line_through(means: list[Array], worths: list[Array]) -> AffineWorth | None:
    """The line through two points, if a third lies on it."""
    slope = (worths[1] - worths[0]) / (means[1] - means[0])
    line = AffineWorth(slope, worths[0] - slope * means[0])
    error = abs(line.of(means[2]) - worths[2])
    span = np.minimum(abs(worths[1] - worths[0]), abs(worths[2] - worths[0]))
    return line if (error <= 1e-8 * span + 1e-13 * abs(worths[2])).all() else None
