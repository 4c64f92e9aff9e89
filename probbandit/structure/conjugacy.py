"""Sound recognition of conjugate models.

The symbolic form shows that the reward's parameters are polynomials with the right terms. Two
polynomials that agree at a random point are the same, so a numeric round trip settles the rest. That argument
does not reach coefficients that depend on shared latents or on params, so those models' formulas are
compared.
"""

import itertools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

import jax
import numpy as np

from probbandit.arrays import Array, Numbers, NumpyArray, namespace
from probbandit.checks import ModelError
from probbandit.families import FAMILIES, Conjugacy, Family
from probbandit.families.base import ONE, Monomial, Parameters, Standardise, monomial
from probbandit.families.normal import FAR
from probbandit.structure.bound_model import BoundModel
from probbandit.structure.contract import blamed_on_model, check_many_rows
from probbandit.structure.dependence import Dependence, Polynomial, dependence
from probbandit.structure.distributions import leaves_of
from probbandit.structure.formulas import Formulas, keeps_apart, symbols
from probbandit.structure.jaxprs import Jaxpr
from probbandit.structure.sites import Trace
from probbandit.structure.worth import AffineWorth, ModelWorth, Worth


class NotConjugate(ModelError):
    """The model keeps the contract but has no closed form."""

    def __init__(self, reason: str) -> None:
        super().__init__(f"The model is not conjugate: {reason}.")
        self.reason = reason


def require_plain_sites(trace: Trace) -> None:
    if trace.other_observed:
        name = next(iter(trace.other_observed))
        raise NotConjugate(f"the site {name!r} is a factor or a second observation")
    if trace.outcomes:
        raise NotConjugate("it has several outcomes")
    if trace.reweighted:
        raise NotConjugate(f"the site {trace.reweighted[0]!r} is scaled or masked")


def candidate(bound: BoundModel, trace: Trace) -> tuple[type[Family], dict[str, str]]:
    """The family that the types of the sites point to, and each site's kind of standard variate."""
    require_plain_sites(trace)
    likelihood = type(trace.reward)
    families = [family for family in FAMILIES if likelihood is family.form.likelihood]
    if not families:
        raise NotConjugate(f"no conjugate family has {likelihood.__name__} rewards")
    kinds: dict[str, str] = {}
    for name, latent in trace.latents.items():
        if name in bound.given:
            continue
        if latent.standard is None:
            raise NotConjugate(f"the latent {name!r} has a {type(latent.distribution).__name__} prior")
        n_before = sum(kind.startswith(latent.standard.kind) for kind in kinds.values())
        kinds[name] = latent.standard.kind + (str(n_before + 1) if n_before else "")
        if name in bound.shared_latents():
            raise NotConjugate(f"the latent {name!r} has shape {latent.shape}, not one value for each arm")
    for family in families:
        if sorted(kinds.values()) == family.form.variates:
            return family, kinds
    priors = bound.describe_latents() or "none"
    raise NotConjugate(f"no conjugate family for {likelihood.__name__} rewards has the latents: {priors}")


def check_form(family: type[Family], kinds: dict[str, str], found: Dependence) -> None:
    check_terms(family.form.terms, f"for {family.name}, {family.form.rule}", kinds, found)


def check_terms(
    terms: Mapping[str, set[Monomial]], rule: str, kinds: dict[str, str], found: Dependence
) -> None:
    if found.observed is None or found.observed.terms != {monomial(reward=1)}:
        raise NotConjugate("the reward is transformed before it is observed")
    for name, shapes in found.shapes.items():
        if any(shape.reads for shape in shapes):
            raise NotConjugate(f"the shape of the prior of {name!r} depends on another latent")
    for name, parameters in found.priors.items():
        if name not in kinds and any(parameter.reads for parameter in parameters):
            raise NotConjugate(f"the prior of the shared latent {name!r} depends on the arms' latents")
    for parameter, allowed in terms.items():
        (polynomial,) = found.likelihood[parameter]
        if polynomial.obstacle:
            what = "a latent or the context" if "context" in polynomial.reads else "a latent"
            raise NotConjugate(
                f"{what} passes through `{polynomial.obstacle}` on its way to the reward's {parameter}"
            )
        # A probability has no scale for a shared latent to change.
        if not is_sum_of(polynomial, allowed, kinds) or (parameter == "probs" and polynomial.varies):
            raise NotConjugate(rule)


def is_sum_of(polynomial: Polynomial, allowed: set[Monomial], kinds: dict[str, str]) -> bool:
    # Lists, since the product of two latents of one kind must not pass for one.
    renamed = [sorted((kinds.get(name, name), power) for name, power in term) for term in polynomial.terms]
    return polynomial.obstacle is None and all(term in map(sorted, allowed) for term in renamed)


@dataclass(frozen=True)
class Probe:
    """The model as a function of standard variates by kind, with arms on the last axis of everything."""

    bound: BoundModel
    family: type[Family]
    kinds: dict[str, str]

    def trace(self, variates: Mapping[str, Array]) -> Trace:
        point = {name: variates[kind].T for name, kind in self.kinds.items()}
        return self.bound.trace({**self.bound.point, **point})

    @property
    def given(self) -> dict[str, Array]:
        return {name: self.bound.point[name] for name in self.bound.given}

    def with_values(self, given: Mapping[str, Array]) -> Probe:
        return replace(self, bound=replace(self.bound, point={**self.bound.point, **given}))

    def parameters(self, trace: Trace) -> Parameters:
        categories = (trace.n_categories,) if trace.n_categories else ()
        shape = (self.bound.n_arms, *categories)
        return {name: _filled(getattr(trace.reward, name), shape).T for name in self.family.form.terms}

    def at(self, **variates: float) -> Parameters:
        filled = {kind: np.full(self.bound.n_arms, variates.get(kind, 0.5)) for kind in self.kinds.values()}
        return self.parameters(self.trace(filled))

    def shapes(self, variate: str) -> tuple[Array, ...]:
        trace = self.bound.trace(self.bound.point)
        (latent,) = (trace.latents[name] for name, kind in self.kinds.items() if kind == variate)
        assert latent.standard is not None
        return tuple(_filled(shape, latent.shape).T for shape in latent.standard.shapes)

    @property
    def values(self) -> Array | None:
        return self.bound.values

    def random_variates(self, generator: np.random.Generator, low: float, high: float) -> dict[str, Array]:
        variates: dict[str, Array] = {}
        for name, kind in self.kinds.items():
            value = generator.uniform(low, high, self.bound.point[name].shape[::-1])
            variates[kind] = value / value.sum(axis=0) if kind == "dirichlet" else value
        if "normal" in variates:
            variates["normal"] *= FAR
        return variates


def _filled(array: Numbers, shape: tuple[int, ...]) -> Array:
    xp = namespace(array) if isinstance(array, jax.core.Tracer) else np
    return xp.array(xp.broadcast_to(xp.asarray(array, float), shape))


@dataclass(frozen=True)
class Conjugate[Form: Conjugacy]:
    prior: Form
    worth: Worth
    probe: Probe
    read: Callable[[], Form]
    """Reads the prior again, as under `with_params`."""
    trace: Callable[[Parameters], Trace]
    """The model at the latents that give the arms these reward distributions."""

    @property
    def bound(self) -> BoundModel:
        return self.probe.bound


def recognise(bound: BoundModel) -> Conjugate[Family]:
    """The model's closed form, or a `NotConjugate` error that says what prevents one."""
    family, kinds = candidate(bound, bound.reference)
    probe = Probe(bound, family, kinds)
    with blamed_on_model("while its form was being read"), np.errstate(all="ignore"):
        few = dependence(bound, *bound.rows(bound.n_arms))
        check_form(family, kinds, few)
        _check_form_on_many_rows(probe, few)
        prior, standardise = family.read(probe)
        if not (_round_trips(probe, standardise) and _keeps_arms_apart(probe)):
            raise NotConjugate(
                f"for {family.name}, each row must read its own arm's latents and no others, and "
                f"{family.form.rule}"
            )

        def trace(parameters: Parameters) -> Trace:
            return probe.trace(standardise(parameters))

        return Conjugate(prior, _worth(probe, prior, trace, few), probe, lambda: family.read(probe)[0], trace)


def _check_form_on_many_rows(probe: Probe, few: Dependence) -> None:
    bound = probe.bound
    arm, reward, trace = check_many_rows(bound, few)
    candidate(bound, trace)
    check_form(probe.family, probe.kinds, dependence(bound, arm, reward))
    require_observed(trace, reward)


def require_observed(trace: Trace, reward: Array) -> None:
    if not (trace.observed is reward or np.array_equal(np.asarray(trace.observed), reward)):
        raise NotConjugate("the reward is transformed before it is observed")


def _round_trips(probe: Probe, standardise: Standardise) -> bool:
    variates = probe.random_variates(np.random.default_rng(0), 0.1, 0.9)
    recovered = standardise(probe.parameters(probe.trace(variates)))
    return all(
        recovered[kind].shape == variate.shape and np.allclose(recovered[kind], variate, 1e-10, 0)
        for kind, variate in variates.items()
    )


def _keeps_arms_apart(probe: Probe) -> bool:
    """For any values of what is given."""
    if not probe.given or probe.bound.is_ready_made:
        return True
    examples = probe.given, probe.random_variates(np.random.default_rng(0), 0.1, 0.9)
    formulas = Formulas(lambda given, own: probe.parameters(probe.with_values(given).trace(own)), *examples)
    given, variates = symbols(examples)
    return keeps_apart(partial(formulas, given), variates, probe.bound.n_arms)


def _worth_ignores_shared(bound: BoundModel) -> bool:
    """Whether the arms' own latents settle their rewards and worth, whatever the shared ones are."""
    shared = bound.given.intersection(bound.reference.latents)
    known = bound.with_given(bound.reference.latents)

    def rows(point: dict[str, Array]) -> list[Array]:
        trace = known.trace(point)
        return leaves_of((trace.reward, trace.expected_reward))

    reached = Jaxpr.of(rows, known.point).inputs_of() if shared else []
    return shared.isdisjoint(itertools.compress(sorted(known.point), reached))


def _worth(probe: Probe, prior: Family, trace: Callable[[Parameters], Trace], found: Dependence) -> Worth:
    if found.expected_reward is None:
        return AffineWorth(np.ones(probe.bound.n_arms), np.zeros(probe.bound.n_arms))
    if not np.isfinite(np.asarray(probe.bound.reference.expected_reward)).all():
        raise ValueError('"expected_reward" is not finite')
    if is_sum_of(found.expected_reward, {ONE, probe.family.form.mean}, probe.kinds):
        affine = _affine_worth(probe, prior)
        if affine is not None and _worth_ignores_shared(probe.bound):
            return affine
    return ModelWorth(trace, probe.parameters(probe.bound.reference))


def _affine_worth(probe: Probe, prior: Family) -> AffineWorth | None:
    generator = np.random.default_rng(0)
    points = [probe.random_variates(generator, *span) for span in [(0.1, 0.3), (0.7, 0.9), (0.1, 0.9)]]
    if "normal" in points[0]:
        points[0]["normal"] *= 0
    runs = [probe.trace(point) for point in points]
    means = [prior.mean_reward(probe.parameters(trace)) for trace in runs]
    worths = [np.asarray(trace.expected_reward, float) for trace in runs]
    return line_through(means, worths)


def line_through(means: Sequence[Array], worths: Sequence[NumpyArray]) -> AffineWorth | None:
    """The line through two points, if a third lies on it."""
    slope = (worths[1] - worths[0]) / (means[1] - means[0])
    line = AffineWorth(slope, worths[0] - slope * means[0])
    error = np.abs(line.of(means[2]) - worths[2])
    span = np.minimum(abs(worths[1] - worths[0]), abs(worths[2] - worths[0]))
    return line if (error <= 1e-8 * span + 1e-13 * abs(worths[2])).all() else None
