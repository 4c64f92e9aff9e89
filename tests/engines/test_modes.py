"""Posteriors with separate modes."""

import numpy as np
import numpyro.distributions as dist
import pytest
from scipy import special, stats

import probbandit as pb
from tests.support import observe, per_arm, table, trained


def robust(n_arms, arm, reward=None):
    observe(dist.StudentT(4.0, per_arm("centre", dist.Normal(5, 10), n_arms)[arm], 1.0), reward)


def chance_above(level, rewards):
    grid = np.linspace(-5, 20, 5001)
    log_density = stats.t(4, grid[:, None]).logpdf(rewards).sum(axis=1) + stats.norm(5, 10).logpdf(grid)
    return special.softmax(log_density)[grid > level].sum()


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("batch", [1, 10, 300])
@pytest.mark.slow
def test_decisions_leave_a_mode_that_has_died(batch, seed):
    rng = np.random.default_rng(seed)
    bandit = trained(robust, {0: rng.normal(0, 1, 50), 1: rng.normal(6, 1, 400)}, seed=seed)
    for rewards in rng.normal(12, 1, (max(70 // batch, 1), batch)):
        bandit.choose()
        bandit.update_many(table({0: rewards}))
    assert bandit.weights()[0] > 0.99


@pytest.mark.slow
def test_a_mode_that_is_forgotten_is_left():
    rng = np.random.default_rng(0)
    bandit = trained(robust, {0: rng.normal(0, 1, 200), 1: rng.normal(6, 1, 200)}, half_life=40)
    for reward in rng.normal(12, 1, 110):
        bandit.choose()
        bandit.update(0, reward)
    assert bandit.weights()[0] > 0.9


def test_two_modes_get_their_own_weights():
    noise = stats.norm.ppf((np.arange(20) + 0.5) / 20)
    rewards = np.r_[noise, 12 + noise, 6.4]
    bandit = trained(robust, {0: rewards, 1: 6 + noise})
    with pytest.warns(pb.SamplerWarning, match="separate modes"):
        assert bandit.summary()["prob_best"][0] == pytest.approx(chance_above(6, rewards), abs=0.05)
    assert not bandit.should_stop(100.0)


@pytest.mark.slow
def test_each_of_many_arms_finds_its_own_best_mode():
    noise = stats.norm.ppf((np.arange(30) + 0.5) / 30)
    summary = trained(robust, dict.fromkeys(range(10), np.r_[noise[::2], 12 + noise])).summary()
    np.testing.assert_allclose(summary["mean"], 11.8, atol=0.2)
