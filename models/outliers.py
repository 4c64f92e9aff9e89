"""Rewards with outliers, such as visit lengths where a tab is sometimes left open overnight.

Under a Normal likelihood one such reward can make a poor arm look the best. Student-t tails discount it.

So arms are ranked by their usual reward, and not by their mean one. Where large rewards are real and should
count, as with money, use `pb.models.revenue` or `pb.models.normal_gamma`.
"""

import numpyro
import numpyro.distributions as dist


def outliers(n_arms, arm, reward=None):
    typical_minutes = numpyro.param("typical_minutes", 10.0)
    with numpyro.plate("arms", n_arms):
        centre = numpyro.sample("centre", dist.Normal(typical_minutes, typical_minutes / 2))
        scale = numpyro.sample("scale", dist.LogNormal(0.5, 0.7))
    numpyro.sample("reward", dist.StudentT(4.0, centre[arm], scale[arm]), obs=reward)
