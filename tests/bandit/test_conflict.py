"""A prior, or a policy, on the wrong scale."""

import warnings

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest

import probbandit as pb
from tests.bandit.engines import MODELS
from tests.support import observe, per_arm, regression_rows, table, trained

LINEAR = pb.models.linear(0, 1, 3, 2, 1)


def logged(n_arms, arm, reward=None):
    observe(
        dist.Normal(per_arm("mean", dist.Normal(), n_arms)[arm]), None if reward is None else jnp.log(reward)
    )


@pytest.mark.parametrize(
    ("model", "options", "scale"),
    [
        *((model, {}, 1e4) for model in MODELS.values()),
        (LINEAR, {"features": 2}, 100),
        (LINEAR, {"features": 2, "engine": "mcmc"}, 100),
        (logged, {}, 1e20),
    ],
    ids=[*MODELS, "linear", "contextual mcmc", "transformed"],
)
@pytest.mark.filterwarnings("ignore::probbandit.SamplerWarning")
@pytest.mark.slow
def test_it_warns_and_does_not_stop_while_arms_are_untried(model, options, scale):
    bandit, rng = pb.Bandit(model, 3, seed=0, **options), np.random.default_rng(0)
    contexts = rng.random((60, 2)) if options else [None] * 60
    with pytest.warns(pb.PriorConflictWarning, match="rewards of arm 0"):  # noqa: PT031
        for context in contexts:
            bandit.update(0, rng.normal(scale, scale / 1000), context=context)
    assert not bandit.should_stop(1e9, context=context)


def test_it_stops_once_the_rewards_of_every_arm_in_play_overrule_the_prior():
    rng = np.random.default_rng(0)
    rewards = {"a": rng.normal(100, 10, 2000), "b": rng.normal(90, 10, 2000), "c": rng.normal(100, 10, 8)}
    with pytest.warns(pb.PriorConflictWarning):
        bandit = trained(pb.models.normal_gamma(0, 1, 3, 2), rewards)
    assert not bandit.should_stop(1.0)
    bandit.retire_arm("c")
    assert bandit.should_stop(1.0)


def test_it_never_stops_on_noise_that_is_far_too_small():
    rng = np.random.default_rng(0)
    with pytest.warns(pb.PriorConflictWarning, match="vary by"):
        bandit = trained(pb.models.gaussian(0, 100, 1), {arm: rng.normal(0, 50, 500) for arm in "ab"})
    assert not bandit.should_stop(1.0)


def test_slopes_on_the_wrong_scale_are_a_conflict_though_the_mean_is_right():
    log = regression_rows(600)
    context = log["context"] - [log["context"][log["arm"] == arm].mean(axis=0) for arm in log["arm"]]
    with pytest.warns(pb.PriorConflictWarning, match="vary by"):
        pb.Bandit(LINEAR, 3).update_many({**log, "context": context, "reward": 1000 * context[:, 0]})


@pytest.mark.parametrize("engine", ["exact", "mcmc"])
def test_large_features_that_the_prior_allows_are_no_conflict(engine):
    log, bandit = regression_rows(900), pb.Bandit(LINEAR, 3, engine=engine, seed=0)
    context = 500 + 100 * log["context"]
    with warnings.catch_warnings(action="error"):
        bandit.update_many({**log, "context": context, "reward": log["reward"] + context @ [1, -0.5, 0.2]})
    assert bandit.features == 3


@pytest.mark.parametrize("policy", [pb.policies.UCB1, pb.policies.UCB1Tuned, pb.policies.UCBV])
def test_a_ucb_policy_refuses_rewards_outside_a_range_that_nobody_chose(policy, tmp_path):
    bandit, log = pb.Bandit(None, 2, policy=policy()), table({0: [0.5, 40.0] * 25, 1: [0.1] * 50})
    trained(None, {0: [40.0], 1: []}, policy=pb.policies.Uniform()).save(tmp_path / "other")
    bandit.save(tmp_path / "own")
    for use in [
        lambda: bandit.update(0, 40.0),
        lambda: pb.Bandit.load(tmp_path / "own").update(0, -1),
        lambda: bandit.update_many(log),
        lambda: bandit.update_many({"arm": [0], "count": [9], "mean": [0.5], "sd": [30]}),
        lambda: pb.simulate(log, {"it": bandit}, horizon=40, runs=2, seed=0),
        lambda: pb.Bandit.load(tmp_path / "other", policy=policy()),
        lambda: pb.Bandit(pb.models.dirichlet_categorical([1, 5], 1), 2, policy=policy()),
    ]:
        with pytest.raises(ValueError, match="reward_range"):
            use()
    for options in ({"policy": policy((0, 1))}, {"policy": policy(), "binarize": (0, 50)}):
        assert "100 rewards" in repr(trained(None, {0: log["reward"], 1: []}, **options))
