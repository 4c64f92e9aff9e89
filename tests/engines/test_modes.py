"""Posteriors with separate modes."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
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
@pytest.mark.filterwarnings("ignore::probbandit.DriftWarning")  # The arm does change.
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


def split_rewards(tie_breaker):
    noise = stats.norm.ppf((np.arange(20) + 0.5) / 20)
    return np.r_[noise, 12 + noise, tie_breaker]


@pytest.mark.slow
def test_two_modes_get_their_own_weights():
    rewards = split_rewards(6.4)
    bandit = trained(robust, {0: rewards, 1: 6 + rewards[:20]})
    assert bandit.summary()["prob_best"][0] == pytest.approx(chance_above(6, rewards), abs=0.04)
    assert bandit.weights()[0] == pytest.approx(chance_above(6, rewards), abs=0.08)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.slow
def test_more_modes_than_chains_get_their_own_weights(seed):
    rewards = {arm: split_rewards(tie_breaker) for arm, tie_breaker in enumerate(np.linspace(4.5, 7.5, 12))}
    above = trained(robust, rewards, seed=seed).draws(4096) > 6
    np.testing.assert_allclose(
        above.mean(axis=0), [chance_above(6, own) for own in rewards.values()], atol=0.05
    )
    assert abs(np.corrcoef(above.T) - np.eye(12)).max() < 0.15


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(("far", "width"), [(6.0, 0.05), (-9.0, 1.0), (14.0, 3.0)])
@pytest.mark.slow
def test_a_mode_far_out_in_the_prior_is_found(far, width, seed):
    """The rewards' mean can be reached from a level near 0, or from one past a dip."""

    def curve(level):
        return 0.9 * jnp.exp(-(level**2)) + jax.nn.sigmoid((np.sign(far) * (level - far) + 1) / width * 4)

    def model(n_arms, arm, reward=None):
        level = numpyro.sample("level", dist.Normal(0, 1))
        numpyro.deterministic("expected_reward", level + 0 * arm)
        observe(dist.Normal(curve(level) + 0 * arm, noise), reward)

    grid, noise = np.linspace(-20, 20, 80_001), 0.1 / abs(far)
    weights = special.softmax(stats.norm.logpdf(grid) + stats.norm(curve(grid), noise).logpdf(1.0))
    draws = trained(model, {0: [1.0], 1: []}, seed=seed).draws(4096)[:, 0]
    assert np.mean(abs(draws) > 2) == pytest.approx(weights[abs(grid) > 2].sum(), abs=0.04)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.slow
def test_a_hierarchy_that_contradicts_its_prior_has_both_explanations(seed):
    """Either the level is far out, or the arms are spread widely about an ordinary one."""
    level, spread = np.linspace(-4, 14, 600)[:, None], np.geomspace(1e-4, 12, 600)
    arms = stats.norm(level, np.hypot(spread, 0.1)).logpdf(9.0) * 7
    weights = special.softmax(
        arms + stats.norm.logpdf(level) + stats.halfnorm.logpdf(spread) + np.log(spread)
    )
    model = pb.models.hierarchical_normal(0, 1, 0.1, 1)
    posterior = trained(model, {arm: [9.0] for arm in range(7)}, seed=seed).to_arviz().posterior
    assert 0.05 < (expected := weights[:, spread > 1].sum()) < 0.95
    assert float((posterior["arm_spread"] > 1).mean()) == pytest.approx(expected, abs=0.05)


@pytest.mark.slow
def test_each_of_many_arms_finds_its_own_best_mode():
    noise = stats.norm.ppf((np.arange(30) + 0.5) / 30)
    summary = trained(robust, dict.fromkeys(range(10), np.r_[noise[::2], 12 + noise])).summary()
    np.testing.assert_allclose(summary["mean"], 11.8, atol=0.2)
