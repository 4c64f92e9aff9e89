"""Counts that vary more than Poisson ones, such as pages a visit.

A Poisson model takes such counts for more evidence than they are, and commits too early. Each arm has its own
dispersion, since a shared one would be too sure of the arm that varies the most.
"""

import numpyro
import numpyro.distributions as dist


def overdispersed_counts(n_arms, arm, reward=None):
    with numpyro.plate("arms", n_arms):
        concentration = numpyro.sample("concentration", dist.LogNormal(0.0, 1.0))
        mean = numpyro.sample("mean", dist.Gamma(3.0, 1.0))
    numpyro.sample("reward", dist.NegativeBinomial2(mean[arm], concentration[arm]), obs=reward)
