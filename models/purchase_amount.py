"""A purchase and its amount, as two outcomes.

Only buyers have an amount, so it is masked for everyone else and may be missing there. Each outcome is
conjugate, so the engine is exact. The amounts' likelihood is Normal because then an arm's posterior follows
its mean amount whatever their shape. With few sales of very skewed amounts, prefer `pb.models.revenue`.
"""

import numpyro
import numpyro.distributions as dist


def purchase_amount(typical_amount, typical_rate=0.05):
    def model(n_arms, arm, bought=None, amount=None):
        with numpyro.plate("arms", n_arms):
            rate = numpyro.sample("rate", dist.Beta(1, 1 / typical_rate - 1))
            precision = numpyro.sample("precision", dist.Gamma(2, typical_amount**2))
            mean = numpyro.sample("mean", dist.Normal(typical_amount, precision**-0.5))
        numpyro.deterministic("expected_reward", rate[arm] * mean[arm])
        numpyro.sample("bought", dist.Bernoulli(rate[arm]), obs=bought)
        with numpyro.handlers.mask(mask=bought == 1):
            numpyro.sample("amount", dist.Normal(mean[arm], precision[arm] ** -0.5), obs=amount)

    return model
