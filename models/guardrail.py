"""More sales, but not at the price of more refunds than the control has.

The control is the first arm. An arm whose share of refunded sales is more than `margin` above the control's
is worth nothing, so Thompson sampling plays an arm as often as it is both within the guardrail and the best.
"""

import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist


def guardrail(margin=0.02):
    def model(n_arms, arm, bought=None, refunded=None):
        with numpyro.plate("arms", n_arms):
            rate = numpyro.sample("rate", dist.Beta(1, 1))
            refund_rate = numpyro.sample("refund_rate", dist.Beta(1, 1))
        is_safe = numpyro.deterministic("is_safe", refund_rate <= refund_rate[0] + margin)
        numpyro.deterministic("expected_reward", jnp.where(is_safe, rate, 0)[arm])
        numpyro.sample("bought", dist.Bernoulli(rate[arm]), obs=bought)
        with numpyro.handlers.mask(mask=bought == 1):
            numpyro.sample("refunded", dist.Bernoulli(refund_rate[arm]), obs=refunded)

    return model
