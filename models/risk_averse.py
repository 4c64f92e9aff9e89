"""Preferring steady returns: an arm is worth its mean less a penalty on its variance.

The posterior is Normal-Gamma and stays exact. Only the worth differs from VarTS.
"""

import numpyro
import numpyro.distributions as dist


def risk_averse(aversion):
    def model(n_arms, arm, reward=None):
        with numpyro.plate("arms", n_arms):
            variance = numpyro.sample("variance", dist.InverseGamma(3.0, 2.0))
            mean = numpyro.sample("mean", dist.Normal(0.0, variance**0.5))
        numpyro.deterministic("expected_reward", (mean - aversion * variance)[arm])
        numpyro.sample("reward", dist.Normal(mean[arm], variance[arm] ** 0.5), obs=reward)

    return model
