"""Priors that are finite mixtures of conjugate ones."""

import itertools
import math
from typing import Any

import numpy as np
import numpyro.distributions as dist
from numpyro.primitives import Messenger

from probbandit.arrays import Array, namespace
from probbandit.families import Conjugacy, Mixture
from probbandit.structure.conjugacy import Conjugate, recognise
from probbandit.structure.contract import declare
from probbandit.structure.declaration import Declaration
from probbandit.structure.dependence import dependence
from probbandit.structure.forms import NotConjugate
from probbandit.structure.sites import Model
from probbandit.structure.standard import is_mixture, standard_form, unwrap

_MOST_PARTS = 64


def recognise_mixture(declaration: Declaration) -> Conjugate[Conjugacy]:
    """As `recognise`, for a model in which some priors may be mixtures. Each part goes through that."""
    sites = {
        name: latent for name, latent in declaration.table.latents.items() if is_mixture(latent.distribution)
    }
    if not sites:
        return recognise(declaration)
    sizes = [latent.distribution.mixture_size for latent in sites.values()]
    if math.prod(sizes) > _MOST_PARTS:
        raise NotConjugate(f"its mixture prior has more than {_MOST_PARTS} parts")
    for name, weights in dependence(declaration, *declaration.rows(3)).mixing.items():
        if any(weight.reads for weight in weights):
            raise NotConjugate(f"the mixture weights of {name!r} depend on another latent")
        if name in declaration.table.reweighted:
            raise NotConjugate(f"the site {name!r} is scaled or masked")
    parts, shares = [], []
    for choice in itertools.product(*map(range, sizes)):
        chosen = dict(zip(sites, choice, strict=True))
        parts.append(recognise(declare(_with_parts(declaration.model, chosen), declaration.n_arms)))
        share = np.ones(declaration.n_arms)
        for name, index in chosen.items():
            share = share * np.asarray(sites[name].distribution.mixing_distribution.probs, float)[..., index]
        shares.append(share)
    if len({type(part.prior) for part in parts}) > 1:
        raise NotConjugate("the parts of its mixture prior belong to different families")
    with np.errstate(divide="ignore"):
        log_shares = list(np.log(shares / np.sum(shares, axis=0)))
    return Conjugate(Mixture([part.prior for part in parts], log_shares), parts[0].worth, parts[0].probe)


def _with_parts(model: Model, chosen: dict[str, int]) -> Model:
    class Choose(Messenger):  # type: ignore[misc]
        def process_message(self, site: dict[str, Any]) -> None:
            if site["type"] == "sample" and site["name"] in chosen:
                part = _part(unwrap(site["fn"]), chosen[site["name"]])
                shape = site["fn"].shape()
                site["fn"] = part.expand(shape[: len(shape) - part.event_dim])

    def one_part(n_arms: int, arm: Array, reward: Array | None = None) -> None:
        with Choose():
            model(n_arms, arm, reward=reward)

    return one_part


def _part(mixture: Any, index: int) -> Any:
    if type(mixture) is dist.MixtureGeneral:
        return mixture.component_distributions[index]
    stacked = unwrap(mixture.component_distribution)
    if standard_form(stacked) is None:
        raise NotConjugate(f"its prior is a mixture of {type(stacked).__name__} distributions")
    shape = mixture.component_distribution.shape()
    where = (..., index, *[slice(None)] * stacked.event_dim)
    arguments = stacked.get_args().items()
    return type(stacked)(
        **{name: namespace(value).broadcast_to(value, shape)[where] for name, value in arguments}
    )
