import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from scipy import stats

import probbandit as pb
from tests.support import observe, per_arm


def test_bernoulli_arms_match_the_closed_form():
    params = pb.match_moments(pb.models.beta_bernoulli([1, 2, 3], [3, 2, 1]), 3).params
    for arm, rate in enumerate([stats.beta(1, 3), stats.beta(2, 2), stats.beta(3, 1)]):
        s = rate.expect(lambda p: p * (1 - p))
        w = rate.expect(lambda p: (p * (1 - p)) ** 2) - s**2
        expected = {
            "mu": rate.mean(),
            "kappa": s / rate.var(),
            "alpha": 2 + s**2 / w,
            "beta": s * (1 + s**2 / w),
        }
        assert {name: value[arm] for name, value in params.items()} == pytest.approx(expected, rel=0.02)


def test_a_normal_gamma_model_is_its_own_match():
    params = pb.match_moments(pb.models.normal_gamma(1e9, 2, 12, 5), 1).params
    np.testing.assert_allclose(np.ravel(list(params.values())) - [1e9 - 1, 0, 0, 0], [1, 2, 12, 5], rtol=0.03)


def test_a_known_variance_or_a_known_mean_gives_a_finite_prior():
    def known_mean(n_arms, arm, reward=None):
        observe(dist.Normal(1.0, per_arm("sd", dist.LogNormal(0, 0.2), n_arms)[arm]), reward)

    summary = pb.Bandit(pb.match_moments(pb.models.gaussian(1, 2, 3), 2), 2).summary()
    np.testing.assert_allclose(summary["sd"], 2, rtol=0.01)
    summary = pb.Bandit(pb.match_moments(known_mean, 2), 2).summary()
    np.testing.assert_allclose(summary[["mean", "sd"]], [[1, 0], [1, 0]], atol=1e-6)


def test_a_hierarchy_is_integrated_over():
    def model(n_arms, arm, reward=None):
        rate = per_arm("rate", dist.Gamma(numpyro.sample("shape", dist.Uniform(2, 4)), 2.0), n_arms)
        observe(dist.Poisson(rate[arm]), reward)

    summary = pb.Bandit(pb.match_moments(model, 2), 2).summary()
    np.testing.assert_allclose(summary[["mean", "sd"]], [[1.5, (3 / 4 + 1 / 12) ** 0.5]] * 2, rtol=0.01)


def test_rewards_without_moments_are_refused():
    with pytest.raises(pb.ModelError, match="Cauchy"):
        pb.match_moments(
            lambda n, arm, reward=None: observe(dist.Cauchy(per_arm("x", dist.Normal(), n)[arm]), reward), 2
        )
