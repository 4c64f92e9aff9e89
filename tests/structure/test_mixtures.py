import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from scipy import stats

import probbandit as pb
from tests.support import assert_same_mean, assert_shares, observe, per_arm, table, trained

SHARES = np.array([0.7, 0.3])


def mixed(parts, likelihood, shares=lambda: SHARES):
    def model(n_arms, arm, reward=None):
        observe(
            likelihood(per_arm("x", dist.Mixture(dist.Categorical(shares()), parts()), n_arms)[arm]), reward
        )

    return model


def spike_and_slab():
    return dist.Normal(0.0, np.array([0.05, 2.0]))


CASES = {
    "Normal": (
        mixed(spike_and_slab, dist.Normal),
        [stats.norm(0, 0.05), stats.norm(0, 2)],
        lambda x, reward: stats.norm(x).pdf(reward),
        [1.2, 0.3, 1.9],
    ),
    "Bernoulli": (
        mixed(lambda: [dist.Beta(20.0, 80.0), dist.Beta(2.0, 2.0)], dist.Bernoulli),
        [stats.beta(20, 80), stats.beta(2, 2)],
        lambda x, reward: stats.bernoulli(x).pmf(reward),
        [1, 1, 0, 1],
    ),
    "Poisson": (
        mixed(lambda: dist.Gamma(np.array([40.0, 2.0]), np.array([20.0, 0.5])), dist.Poisson),
        [stats.gamma(40, scale=0.05), stats.gamma(2, scale=2)],
        lambda x, reward: stats.poisson(x).pmf(reward),
        [4, 5],
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_a_mixture_is_exact_and_matches_quadrature(case):
    model, parts, likelihood, rewards = CASES[case]
    x = np.linspace(*parts[1].ppf([1e-9, 1 - 1e-9]), 200_001)
    density = (
        SHARES
        @ [part.pdf(x) for part in parts]
        * np.prod([likelihood(x, reward) for reward in rewards], axis=0)
    )
    density /= density.sum()
    bandit = pb.Bandit(model, 2, seed=0)
    for reward in rewards:
        bandit.choose()
        bandit.update(0, reward)
    summary, mean = bandit.summary(), density @ x
    assert bandit.engine == "exact"
    np.testing.assert_allclose(
        summary.loc[0, ["mean", "sd"]], [mean, (density @ (x - mean) ** 2) ** 0.5], 1e-6
    )
    assert (
        stats.kstest(bandit.draws(20_000)[:, 0], lambda at: np.interp(at, x, density.cumsum())).pvalue > 1e-4
    )
    assert_shares([bandit.choose() for _ in range(5000)], [0, 1], summary["prob_best"])


def test_a_normal_gamma_mixture_weighs_its_parts_by_their_evidence():
    def model(n_arms, arm, reward=None):
        sd = per_arm("precision", dist.Gamma(3.0, 2.0), n_arms) ** -0.5
        parts = dist.Normal(jnp.array([0.0, 3.0]), sd[:, None] * jnp.array([0.5, 2.0]))
        observe(
            dist.Normal(per_arm("mean", dist.Mixture(dist.Categorical(SHARES), parts), n_arms)[arm], sd[arm]),
            reward,
        )

    mu, kappa = np.array([0, 3]), np.array([4, 0.25])
    shares = SHARES * stats.t(6, mu, np.sqrt(2 / 3 * (1 + 1 / kappa))).pdf(1.5)
    bandit = trained(model, {"a": [1.5], "b": []})
    assert "a mixture of 2 Normal-Gamma priors" in bandit.explain()
    assert bandit.summary()["mean"]["a"] == pytest.approx(
        np.average((kappa * mu + 1.5) / (kappa + 1), weights=shares)
    )


@pytest.mark.slow
def test_a_spike_and_slab_with_shared_latents_is_collapsed_and_matches_quadrature():
    def model(n_arms, arm, reward=None):
        share, noise = (
            numpyro.sample("share", dist.Beta(8, 2)),
            numpyro.sample("noise", dist.LogNormal(0, 0.3)),
        )
        prior = dist.Mixture(dist.Categorical(jnp.stack([share, 1 - share])), spike_and_slab())
        observe(dist.Normal(per_arm("x", prior, n_arms)[arm], noise), reward)

    rewards = np.array([0.2, 1.5, 3.0])
    share, noise = np.meshgrid(
        *(prior.ppf((np.arange(300) + 0.5) / 300) for prior in (stats.beta(8, 2), stats.lognorm(0.3)))
    )
    variances = np.array([0.05, 2.0])[:, None, None, None] ** 2
    joint = np.array([share, 1 - share])[:, None] * stats.norm(0, np.sqrt(variances + noise**2)).pdf(
        rewards[:, None, None]
    )
    given = (joint * variances / (variances + noise**2)).sum(axis=0) / joint.sum(axis=0)
    weights = joint.sum(axis=0).prod(axis=0)
    bandit = pb.Bandit(model, 3, seed=0)
    for arm, reward in enumerate(rewards):
        bandit.choose()
        bandit.update(arm, reward)
    summary = bandit.summary()
    assert bandit.engine == "collapsed"
    expected = rewards * (given * weights).sum(axis=(1, 2)) / weights.sum()
    np.testing.assert_array_less(abs(summary["mean"] - expected), 4 * summary["sd"] / 2000**0.5)


@pytest.mark.slow
def test_a_mixture_of_equal_parts_simulates_like_one():
    single = pb.models.gaussian(0, 1, 1)
    double = mixed(lambda: dist.Normal(0.0, np.ones(2)), dist.Normal)
    for policy in (None, pb.policies.Horizon(100)):
        bandits = {
            name: pb.Bandit(model, 3, policy=policy) for name, model in [("one", single), ("two", double)]
        }
        found = pb.simulate(double, bandits, horizon=100, runs=2000, seed=0).summary()[["regret", "se"]]
        assert_same_mean(*found.loc["one"], *found.loc["two"])


@pytest.mark.parametrize(
    "model",
    [
        mixed(spike_and_slab, dist.Normal, lambda: numpyro.sample("shares", dist.Dirichlet(np.ones(2)))),
        mixed(lambda: [dist.Normal(), dist.Laplace()], dist.Normal),
        mixed(lambda: dist.StudentT(3.0, np.arange(2.0)), dist.Normal),
        mixed(spike_and_slab, lambda x: dist.Normal(jnp.clip(x, -50, 50))),
    ],
)
def test_other_mixtures_are_not_exact(model):
    with pytest.raises(pb.ModelError, match="not conjugate"):
        pb.Bandit(model, 2, engine="exact")


def test_a_mixture_with_values_by_arm_cannot_meet_random_arms():
    bandit = pb.Bandit(mixed(lambda: [dist.Normal(np.arange(2.0)), dist.Normal()], dist.Normal), 2)
    with pytest.raises(ValueError, match="differ by arm"):
        pb.simulate(table({0: [1] * 50, 1: [2] * 50}), {"it": bandit}, horizon=5, runs=5)
