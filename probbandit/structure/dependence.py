"""How each part of a model depends on its latents and on the reward."""

from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
import numpyro.distributions as dist

from probbandit.arrays import Array
from probbandit.structure.declaration import Declaration
from probbandit.structure.polynomials import Polynomial, polynomials
from probbandit.structure.standard import is_mixture, leaves_of, parameters_of


@dataclass(frozen=True)
class Dependence:
    """Polynomials in the latents' standard variates, named by site, in "reward" and in "context"."""

    priors: dict[str, list[Polynomial]]
    """Each latent's parameters."""
    shapes: dict[str, list[Polynomial]]
    """Of those, the ones that its standard variate keeps."""
    mixing: dict[str, list[Polynomial]]
    """The weights of each prior that is a mixture."""
    factors: dict[str, list[Polynomial]]
    """The parameters and value of each other observed site."""
    likelihood: dict[str, list[Polynomial]]
    """The reward's parameters, by name."""
    observed: Polynomial | None
    expected_reward: Polynomial | None
    reward_values: Polynomial | None
    largest_array: int


def dependence(declaration: Declaration, arm: Array, reward: Array) -> Dependence:
    def parts(inputs: dict[str, Array]) -> dict[str, Any]:
        run = declaration.run(inputs, arm, inputs["reward"], inputs.get("context"))
        latents = run.latents.items()
        return {
            "priors": {name: leaves_of(latent.distribution) for name, latent in latents},
            "shapes": {name: list(latent.standard.shapes) for name, latent in latents if latent.standard},
            "mixing": {
                name: leaves_of(latent.distribution.mixing_distribution)
                for name, latent in latents
                if is_mixture(latent.distribution)
            },
            "factors": {
                name: leaves_of((site.distribution, run.values[name]))
                for name, site in run.other_observed.items()
            },
            "likelihood": {name: leaves_of(part) for name, part in parameters_of(run.reward).items()},
            "observed": run.observed,
            "expected_reward": run.expected_reward,
            "reward_values": None if run.reward_values is None else jax.numpy.asarray(run.reward_values),
        }

    positive = {
        name
        for name, latent in declaration.table.latents.items()
        if latent.standard and latent.standard.kind != "normal"
    }
    inputs = {**declaration.point, "reward": np.asarray(reward)}
    if declaration.context is not None:
        inputs["context"] = np.broadcast_to(declaration.context, (len(arm), declaration.n_features))
    found, largest_array = polynomials(parts, inputs, positive, declaration.given)
    return Dependence(**found, largest_array=largest_array)


def known_noise(declaration: Declaration) -> Array | None:
    """Each arm's reward deviation, if rewards are Normal and no latent changes it."""
    reward = declaration.table.reward
    if (
        type(reward) is not dist.Normal
        or declaration.table.reweighted
        or not declaration.observes_reward_itself
    ):
        return None
    scale = dependence(declaration, *declaration.rows(3)).likelihood["scale"]
    return None if any(part.reads for part in scale) else np.broadcast_to(reward.scale, declaration.n_arms)
