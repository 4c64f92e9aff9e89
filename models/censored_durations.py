"""How long subscribers stay, when most of them have not left yet.

Averaging the `days` so far would favour the arms that started first. A row says how many days someone has
been watched, and whether they then `left`. Under a constant hazard that has the likelihood of a Poisson
count with the days as its exposure, so the engine is exact. Worth is the days kept out of the first
`horizon`. If the hazard falls or rises with time, compare arms that have been watched about equally long.
"""

import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist


def censored_durations(typical_days, horizon):
    def model(n_arms, arm, days, left=None):
        with numpyro.plate("arms", n_arms):
            hazard = numpyro.sample("hazard", dist.Gamma(1, typical_days))
        numpyro.deterministic("expected_reward", (-jnp.expm1(-hazard * horizon) / hazard)[arm])
        numpyro.sample("left", dist.Poisson(hazard[arm] * days), obs=left)

    return model
