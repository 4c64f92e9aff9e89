"""Counts that vary more than Poisson ones, such as pages a visit.

A Poisson model takes such counts for more evidence than they are, and commits too early.
"""

import numpyro
import numpyro.distributions as dist


def overdispersed_counts(n_arms, arm, reward=None):
    concentration = numpyro.sample("concentration", dist.LogNormal(0.0, 1.0))
    with numpyro.plate("arms", n_arms):
        mean = numpyro.sample("mean", dist.Gamma(3.0, 1.0))
    numpyro.sample("reward", dist.NegativeBinomial2(mean[arm], concentration), obs=reward)
