"""Priors that are finite mixtures of conjugate ones."""

import itertools
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from numpyro.primitives import Messenger

from probbandit.arrays import Array, namespace
from probbandit.families import Conjugacy, Mixture
from probbandit.structure.conjugacy import Conjugate, recognise
from probbandit.structure.contract import declare
from probbandit.structure.coordinates import Coordinates
from probbandit.structure.declaration import Declaration
from probbandit.structure.dependence import dependence
from probbandit.structure.forms import NotConjugate
from probbandit.structure.hierarchy import Hierarchy, recognise_hierarchy
from probbandit.structure.sites import Run
from probbandit.structure.standard import is_mixture, standard_form, unwrap

_MOST_PARTS = 64


def recognise_mixture(declaration: Declaration) -> Conjugate[Conjugacy]:
    """As `recognise`, for a model in which some priors may be mixtures. Each part goes through that."""
    choices = _choices(declaration, shared=[])
    if choices == [{}]:
        return recognise(declaration)
    parts = [recognise(_declare_part(declaration, chosen)) for chosen in choices]
    _require_one_family([part.prior for part in parts])
    log_shares = [np.array(_log_share(declaration.table, chosen), float) for chosen in choices]

    def read() -> Mixture:
        run = declaration.run(declaration.point)
        return Mixture([part.read() for part in parts], [_log_share(run, chosen) for chosen in choices])

    # The parts differ in their priors alone, so any of them maps rewards' parameters back to the latents.
    first, prior = parts[0], Mixture([part.prior for part in parts], log_shares)
    return Conjugate(prior, first.worth, first.probe, read, first.run)


def recognise_mixed_hierarchy(declaration: Declaration) -> Hierarchy:
    """As `recognise_hierarchy`, where arms' priors may be mixtures, with fixed or shared weights."""
    choices = _choices(declaration, declaration.shared_latents())
    if choices == [{}]:
        return recognise_hierarchy(declaration)
    parts = [recognise_hierarchy(_declare_part(declaration, chosen)) for chosen in choices]
    _require_one_family([part.example for part in parts])
    coordinates = Coordinates(declaration, declaration.shared_latents())

    def describe(position: Array) -> tuple[Array, Mixture]:
        run, log_prior = coordinates.run(position)
        return log_prior, Mixture(
            [part.read(position)[1] for part in parts], [_log_share(run, chosen) for chosen in choices]
        )

    example = Mixture([part.example for part in parts], [np.zeros(1)] * len(parts))
    return Hierarchy(coordinates, example, describe, parts[0].worth, parts[0].run)


def _choices(declaration: Declaration, shared: list[str]) -> list[dict[str, int]]:
    """Every way of taking one part from each mixture prior that is not on a shared latent."""
    sizes = {
        name: latent.distribution.mixture_size
        for name, latent in declaration.table.latents.items()
        if is_mixture(latent.distribution) and name not in shared
    }
    if math.prod(sizes.values()) > _MOST_PARTS:
        raise NotConjugate(f"its mixture prior has more than {_MOST_PARTS} parts")
    mixing = dependence(declaration, *declaration.rows(3)).mixing if sizes else {}
    for name in sizes:
        if any(weight.reads - set(shared) for weight in mixing[name]):
            raise NotConjugate(f"the mixture weights of {name!r} depend on another latent")
        if name in declaration.table.reweighted:
            raise NotConjugate(f"the site {name!r} is scaled or masked")
    return [
        dict(zip(sizes, choice, strict=True)) for choice in itertools.product(*map(range, sizes.values()))
    ]


def _require_one_family(parts: list[Conjugacy]) -> None:
    if len({type(part) for part in parts}) > 1:
        raise NotConjugate("the parts of its mixture prior belong to different families")


def _log_share(run: Run, chosen: dict[str, int]) -> Array:
    """For each arm."""
    total: Array = 0.0
    with jax.enable_x64(True):
        for name, index in chosen.items():
            probs = jnp.asarray(run.latents[name].distribution.mixing_distribution.probs, float)
            total += jnp.log(probs[..., index] / probs.sum(axis=-1))
        return jnp.broadcast_to(total, run.reward_shape)


def _declare_part(declaration: Declaration, chosen: dict[str, int]) -> Declaration:
    class Choose(Messenger):  # type: ignore[misc]
        def process_message(self, site: dict[str, Any]) -> None:
            if site["type"] == "sample" and site["name"] in chosen:
                part = _part(unwrap(site["fn"]), chosen[site["name"]])
                shape = site["fn"].shape()
                site["fn"] = part.expand(shape[: len(shape) - part.event_dim])

    def one_part(n_arms: int, arm: Array, reward: Array | None = None) -> None:
        with Choose():
            declaration.model(n_arms, arm, reward=reward)

    return declare(one_part, declaration.n_arms).with_given(declaration.given_params)


def _part(mixture: Any, index: int) -> Any:
    if type(mixture) is dist.MixtureGeneral:
        return mixture.component_distributions[index]
    stacked = unwrap(mixture.component_distribution)
    if standard_form(stacked) is None or type(stacked) is dist.MultivariateNormal:
        raise NotConjugate(f"its prior is a mixture of {type(stacked).__name__} distributions")
    shape = mixture.component_distribution.shape()
    where = (..., index, *[slice(None)] * stacked.event_dim)
    arguments = stacked.get_args().items()
    return type(stacked)(
        **{name: namespace(value).broadcast_to(value, shape)[where] for name, value in arguments}
    )
