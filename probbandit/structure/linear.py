"""Sound recognition of Bayesian linear regression, by the same steps as in `conjugacy`."""

import itertools
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist

from probbandit.arrays import Array, Namespace, namespace
from probbandit.checks import check_regression_size
from probbandit.families import Linear
from probbandit.families.base import ONE, Monomial, monomial
from probbandit.families.normal import FAR
from probbandit.structure.bound_model import BoundModel
from probbandit.structure.conjugacy import (
    NotConjugate,
    check_terms,
    is_sum_of,
    line_through,
    require_observed,
    require_plain_sites,
)
from probbandit.structure.contract import blamed_on_model, check_many_rows
from probbandit.structure.dependence import Dependence, dependence
from probbandit.structure.formulas import Formulas, keeps_apart, symbols
from probbandit.structure.sites import Trace
from probbandit.structure.worth import AffineWorth

_RULE = (
    "for linear regression, the reward's mean must be linear in the context and in the arm's own Normal "
    "latents, and its scale must be a constant or, like the scales of their priors, a multiple of "
    "precision ** -0.5"
)


@dataclass(frozen=True)
class LinearForm:
    """Where a model keeps each arm's standard normals and the noise's Gamma variate."""

    bound: BoundModel
    arm_axes: dict[str, int]
    """For each Normal latent."""
    noise: str | None

    @property
    def sizes(self) -> list[int]:
        """How many of each Normal latent belong to one arm."""
        return [self.bound.point[name].size // self.bound.n_arms for name in self.arm_axes]

    def trace(
        self, variates: Mapping[str, Array], arm: Array | None = None, context: Array | None = None
    ) -> Trace:
        """`variates` has "normal" as arms by their normals, and one "gamma" for each arm."""
        point, xp = dict(self.bound.point), namespace(variates["normal"])
        parts = xp.split(variates["normal"], np.cumsum(self.sizes)[:-1], axis=1)
        for (name, axis), part in zip(self.arm_axes.items(), parts, strict=True):
            arms_first = namespace(point[name]).moveaxis(point[name], axis, 0).shape
            point[name] = xp.moveaxis(part.reshape(arms_first), 0, axis)
        if self.noise is not None:
            point[self.noise] = variates["gamma"][: point[self.noise].size].reshape(point[self.noise].shape)
        return self.bound.trace(point, arm, context=context)

    def read(self, *, traced: bool = False) -> Linear:
        """The prior, from the means at one normal and one feature at a time. Params may be `traced`."""
        n_arms, n_terms, size = self.bound.n_arms, self.bound.n_features + 1, sum(self.sizes)
        arm = np.repeat(np.arange(n_arms), n_terms)
        contexts = np.tile(np.eye(n_terms)[:, 1:] * FAR, (n_arms, 1))
        xp: Namespace = jnp if traced else np

        def weights(normals: Array) -> Array:
            variates = {"normal": xp.tile(normals, (n_arms, 1)), "gamma": np.ones(n_arms)}
            loc = self.trace(variates, arm, contexts).reward.loc
            means = xp.broadcast_to(loc, arm.shape).reshape(n_arms, -1)
            return xp.concatenate([means[:, :1], (means[:, 1:] - means[:, :1]) / FAR], axis=1)

        probes = np.eye(size + 1)[:, 1:] * FAR
        found = jax.vmap(weights)(probes) if traced else np.array(list(map(weights, probes)))
        unit = self.trace({"normal": np.zeros((n_arms, size)), "gamma": np.ones(n_arms)})
        sd = xp.broadcast_to(xp.asarray(unit.reward.scale, float), (n_arms,))
        root = xp.moveaxis(found[1:] - found[0], 0, 1) / FAR / sd[:, None, None]
        if self.noise is None:
            return Linear(found[0], root, None, sd**2)
        noise = unit.latents[self.noise]
        assert noise.standard is not None
        alpha = xp.broadcast_to(xp.asarray(noise.standard.shapes[0], float), noise.shape).ravel()
        return Linear(found[0], root, alpha * np.ones(n_arms), sd**2, math.prod(noise.shape) < n_arms)


def recognise_linear(bound: BoundModel) -> tuple[LinearForm, Linear, AffineWorth]:
    """The form, its prior and the arms' worth; or a `NotConjugate` error that says what prevents them."""
    kinds = _kinds(bound, bound.reference)
    forms = list(_forms(bound, kinds))
    n_arms = bound.n_arms
    with blamed_on_model("while its form was being read"), np.errstate(all="ignore"):
        few = dependence(bound, *bound.rows(n_arms))
        _check_form(kinds, few)
        arm, reward, trace = check_many_rows(bound, few)
        _check_form(_kinds(bound, trace), dependence(bound, arm, reward))
        require_observed(trace, reward)
        check_regression_size(n_arms, bound.n_features, sum(forms[0].sizes))
        for form in forms:
            if _round_trips(form, prior := form.read()) and _keeps_arms_apart(form):
                return form, prior, _worth(form, kinds, few)
    raise NotConjugate("for linear regression, each row must read its own arm's weights and no others")


def _kinds(bound: BoundModel, trace: Trace) -> dict[str, str]:
    require_plain_sites(trace)
    if type(trace.reward) is not dist.Normal:
        raise NotConjugate(f"no conjugate family with a context has {type(trace.reward).__name__} rewards")
    kinds = {name: latent.standard.kind if latent.standard else "" for name, latent in trace.latents.items()}
    others = [kind for kind in kinds.values() if kind != "normal"]
    if "normal" not in kinds.values() or others not in ([], ["gamma"]):
        raise NotConjugate(f"linear regression does not have the latents: {bound.describe_latents()}")
    return kinds


def _forms(bound: BoundModel, kinds: dict[str, str]) -> Iterator[LinearForm]:
    """More than one where a latent has several axes as long as the arms'."""
    n_arms, axes, noise = bound.n_arms, {}, None
    for name, kind in kinds.items():
        shape = bound.point[name].shape
        if kind == "normal":
            axes[name] = [axis for axis, size in enumerate(shape) if size == n_arms]
        else:
            noise = name
        if not (axes[name] if kind == "normal" else math.prod(shape) in (1, n_arms)):
            raise NotConjugate(f"the latent {name!r} has shape {shape}, which is not each arm's own")
    for chosen in itertools.islice(itertools.product(*axes.values()), 16):
        yield LinearForm(bound, dict(zip(axes, chosen, strict=True)), noise)


def _mean_terms(kinds: dict[str, str]) -> set[Monomial]:
    noise = {"gamma": -0.5} if "gamma" in kinds.values() else {}
    return {ONE, monomial(context=1), monomial(normal=1, **noise), monomial(normal=1, context=1, **noise)}


def _check_form(kinds: dict[str, str], found: Dependence) -> None:
    scale = monomial(gamma=-0.5) if "gamma" in kinds.values() else ONE
    check_terms({"loc": _mean_terms(kinds), "scale": {scale}}, _RULE, kinds, found)


def _random_traces(form: LinearForm) -> Iterator[tuple[dict[str, Array], Array, Trace]]:
    """Variates, a context for each arm, and the model there."""
    generator, n_arms = np.random.default_rng(0), form.bound.n_arms
    while True:
        normal = generator.uniform(-1, 1, (n_arms, sum(form.sizes))) * FAR
        variates: dict[str, Array] = {"normal": normal, "gamma": generator.uniform(0.1, 0.9, n_arms)}
        context = generator.uniform(-1, 1, (n_arms, form.bound.n_features))
        yield variates, context, form.trace(variates, context=context)


def _round_trips(form: LinearForm, prior: Linear) -> bool:
    variates, context, trace = next(_random_traces(form))
    gamma = 1.0 if prior.alpha is None else variates["gamma"][: 1 if prior.is_shared else None]
    sd, terms = np.sqrt(prior.beta / gamma), np.column_stack([np.ones(len(context)), context])
    parts = (prior.mean + sd[:, None] * np.vecmat(variates["normal"], prior.cov_factor)) * terms
    is_same_mean = abs(parts.sum(axis=1) - np.asarray(trace.reward.loc)) <= 1e-10 * abs(parts).sum(axis=1)
    return bool(is_same_mean.all() and np.allclose(trace.reward.scale, sd, 1e-10, 0))


def _keeps_arms_apart(form: LinearForm) -> bool:
    """For any values of the params."""
    bound, (variates, context, _) = form.bound, next(_random_traces(form))
    if not bound.given or bound.is_ready_made:
        return True
    is_shared = form.noise is not None and bound.point[form.noise].size < bound.n_arms

    def rows(fixed: tuple[dict[str, Array], Array, Array], own: dict[str, Array]) -> list[jax.Array]:
        point, context, gamma = fixed
        variates = {"normal": own["normal"].T, "gamma": gamma if is_shared else own["gamma"]}
        reward = replace(form, bound=replace(bound, point=point)).trace(variates, context=context).reward
        return list(jnp.broadcast_arrays(reward.loc, reward.scale))

    examples = (bound.point, context, variates["gamma"]), {**variates, "normal": variates["normal"].T}
    fixed, own = symbols(examples)
    return keeps_apart(partial(Formulas(rows, *examples), fixed), own, bound.n_arms)


def _worth(form: LinearForm, kinds: dict[str, str], found: Dependence) -> AffineWorth:
    n_arms = form.bound.n_arms
    if found.expected_reward is None:
        return AffineWorth(np.ones(n_arms), np.zeros(n_arms))
    if is_sum_of(found.expected_reward, _mean_terms(kinds), kinds):
        (far, context, first), (near, other_context, _) = itertools.islice(_random_traces(form), 2)
        # Two points at one context fix the line, and a third at another context must lie on it.
        centre = form.trace({**far, "normal": 0 * far["normal"]}, context=context)
        runs = [centre, first, form.trace({**near, "normal": near["normal"] / FAR}, context=other_context)]
        means = [np.asarray(trace.reward.loc, float) for trace in runs]
        if line := line_through(means, [np.asarray(trace.expected_reward, float) for trace in runs]):
            return line
    raise NotConjugate('its "expected_reward" is not the mean reward times a constant, plus another')
