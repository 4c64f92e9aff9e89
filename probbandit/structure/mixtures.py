"""Priors that are finite mixtures of conjugate ones."""

import itertools
import math
from functools import partial
from typing import Any

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist

from probbandit.arrays import Array, double_on_cpu, namespace
from probbandit.families import Conjugacy, Mixture
from probbandit.families.statistics import ZEROS
from probbandit.structure.bound_model import BoundModel
from probbandit.structure.conjugacy import Conjugate, NotConjugate, recognise
from probbandit.structure.contract import bind
from probbandit.structure.dependence import dependence
from probbandit.structure.distributions import is_mixture, standard_form, unwrap
from probbandit.structure.handlers import MixturePart
from probbandit.structure.hierarchy import Hierarchy, recognise_hierarchy
from probbandit.structure.latents import Coordinates
from probbandit.structure.sites import Trace

_MOST_PARTS = 64


def recognise_mixture(bound: BoundModel) -> Conjugate[Conjugacy]:
    """As `recognise`, for a model in which some priors may be mixtures. Each part goes through that."""
    choices = _choices(bound, shared=[])
    if choices == [{}]:
        return recognise(bound)
    parts = [recognise(_bind_part(bound, chosen)) for chosen in choices]
    _require_one_family([part.prior for part in parts])
    log_shares: list[Array] = [np.array(_log_share(bound.reference, chosen), float) for chosen in choices]

    def read() -> Mixture:
        trace = bound.trace(bound.point)
        return Mixture([part.read() for part in parts], [_log_share(trace, chosen) for chosen in choices])

    # The parts differ in their priors alone, so any of them maps rewards' parameters back to the latents.
    first, prior = parts[0], Mixture([part.prior for part in parts], log_shares)
    return Conjugate(prior, first.worth, first.probe, read, first.trace)


def recognise_mixed_hierarchy(bound: BoundModel) -> Hierarchy:
    """As `recognise_hierarchy`, where arms' priors may be mixtures, with fixed or shared weights."""
    choices = _choices(bound, bound.shared_latents())
    if choices == [{}]:
        return recognise_hierarchy(bound)
    parts = [recognise_hierarchy(_bind_part(bound, chosen)) for chosen in choices]
    _require_one_family([part.example for part in parts])
    coordinates = Coordinates(bound, bound.shared_latents())

    def describe(position: Array) -> tuple[Array, Mixture]:
        trace, log_prior = coordinates.trace(position)
        log_shares = [_log_share(trace, chosen) for chosen in choices]
        return log_prior, Mixture([part.read(position)[1] for part in parts], log_shares)

    example = Mixture([part.example for part in parts], [np.zeros(1)] * len(parts))
    return Hierarchy(coordinates, example, describe, parts[0].worth, parts[0].trace)


def _choices(bound: BoundModel, shared: list[str]) -> list[dict[str, int]]:
    """Every way of taking one part from each mixture prior that is not on a shared latent."""
    sizes = {
        name: latent.distribution.mixture_size
        for name, latent in bound.reference.latents.items()
        if is_mixture(latent.distribution) and name not in shared
    }
    if math.prod(sizes.values()) > _MOST_PARTS:
        raise NotConjugate(f"its mixture prior has more than {_MOST_PARTS} parts")
    mixing = dependence(bound, *bound.rows(3)).mixing if sizes else {}
    for name in sizes:
        if any(weight.reads - set(shared) for weight in mixing[name]):
            raise NotConjugate(f"the mixture weights of {name!r} depend on another latent")
        if name in bound.reference.reweighted:
            raise NotConjugate(f"the site {name!r} is scaled or masked")
    choices = itertools.product(*map(range, sizes.values()))
    return [dict(zip(sizes, choice, strict=True)) for choice in choices]


def _require_one_family(parts: list[Conjugacy]) -> None:
    if len({type(part) for part in parts}) > 1:
        raise NotConjugate("the parts of its mixture prior belong to different families")


def _log_share(trace: Trace, chosen: dict[str, int]) -> Array:
    """For each arm."""
    total = ZEROS
    with double_on_cpu():
        for name, index in chosen.items():
            probs = jnp.asarray(trace.latents[name].distribution.mixing_distribution.probs, float)
            total = total + jnp.log(probs[..., index] / probs.sum(axis=-1))
        return jnp.broadcast_to(total, trace.reward_shape)


def _bind_part(bound: BoundModel, chosen: dict[str, int]) -> BoundModel:
    part_of = {name: partial(_part, index=index) for name, index in chosen.items()}

    def one_part(n_arms: int, arm: Array, reward: Array | None = None) -> None:
        with MixturePart(part_of):
            bound.model(n_arms, arm, reward=reward)

    return bind(one_part, bound.n_arms).with_given(bound.given_params)


def _part(mixture: dist.Distribution, index: int) -> dist.Distribution:
    if type(mixture) is dist.MixtureGeneral:
        return mixture.component_distributions[index]
    stacked = unwrap(mixture.component_distribution)
    if standard_form(stacked) is None or type(stacked) is dist.MultivariateNormal:
        raise NotConjugate(f"its prior is a mixture of {type(stacked).__name__} distributions")
    shape = mixture.component_distribution.shape()
    where: Any = (..., index, *[slice(None)] * stacked.event_dim)
    whole = {name: namespace(own).broadcast_to(own, shape) for name, own in stacked.get_args().items()}
    return type(stacked)(**{name: own[where] for name, own in whole.items()})
