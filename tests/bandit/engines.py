"""One model for each engine, shared so that each is compiled once."""

import numpyro
import numpyro.distributions as dist
import pytest

import probbandit as pb
from models.outliers import outliers
from tests.engines.hierarchies import normal


def own_noises(n_arms, arm, reward=None):
    with numpyro.plate("arms", n_arms):
        noise = numpyro.sample("noise", dist.LogNormal(0.0, 0.5))
        mean = numpyro.sample("mean", dist.Normal(1.0, 2.0))
    numpyro.sample("reward", dist.Normal(mean[arm], noise[arm]), obs=reward)


MODELS = {
    "exact": pb.models.normal_gamma(1, 0.5, 3, 2),
    "collapsed": normal,
    "gaussian": own_noises,
    "mcmc": outliers,
}
HISTORY = {"a": [1.0, 2.0, 1.4, 0.9], "b": [1.6, 0.8], "c": [0.2, 1.1, 0.7]}

every_engine = pytest.mark.parametrize("model", MODELS.values(), ids=MODELS)
