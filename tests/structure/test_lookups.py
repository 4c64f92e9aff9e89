"""A feature that is a category's code."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest

import probbandit as pb
from probbandit.structure import Lookups, bind
from tests.support import observe, per_arm


def segments(look_up=lambda means, arm, code: means[arm, code]):
    def model(n_arms, arm, reward=None, context=None):
        prior = dist.Normal(numpyro.param("centre", 0.0), 3).expand([n_arms, 3]).to_event(2)
        observe(
            dist.Normal(look_up(numpyro.sample("means", prior), arm, context[:, 0].astype(int)), 1), reward
        )

    return model


@pytest.mark.parametrize(
    "look_up",
    [
        lambda means, arm, code: means[arm, code],
        lambda means, arm, code: jnp.exp(means).ravel()[3 * arm + code],
        lambda means, arm, code: means[arm, 0] * jnp.array([1, 2, 4])[code],
        lambda means, arm, code: jax.vmap(lambda own, at: own[at])(means[arm], code),
        lambda means, arm, code: jax.jit(lambda own, at: own[at])(means[0], code),
        lambda means, arm, code: jax.lax.map(lambda at: means[0, at], code),
        lambda means, arm, code: jnp.take(means[0], code),
        lambda means, arm, code: jnp.take_along_axis(means[arm], code[:, None], axis=1)[:, 0],
    ],
)
@pytest.mark.slow_after_first
def test_a_code_past_the_end_is_found(look_up):
    lookups = Lookups.of(bind(segments(look_up), 2, 1))
    lookups.check(np.array([[0.0], [1], [2]]))
    for code in (3, 99, -99, -1):
        with pytest.raises(ValueError, match=rf"context \[{code}\.\].*past its end"):
            lookups.check(np.append(np.ones(2000), code)[:, None])


def test_a_model_may_clip_its_codes():
    model = segments(lambda means, arm, code: means[arm, jnp.minimum(code, 2)])
    bandit = pb.Bandit(model, 2, features=1, seed=0)
    assert bandit.summary(context=[99]).equals(bandit.summary(context=[2]))


def test_a_model_may_discard_what_a_missing_code_reads():
    model = segments(lambda means, arm, code: jnp.where(code >= 0, means[arm, code], 0) + means[arm, -1])
    assert Lookups.of(bind(model, 2, 1)).check(np.array([[-1.0], [2]])) is None


def test_a_code_of_minus_one_is_refused_by_the_name_of_its_feature():
    with pytest.raises(ValueError, match="country = -1"):
        pb.Bandit(segments(), 2, features=["country"]).update(0, 0.0, context={"country": -1})


def priced(price):
    def model(n_arms, arm, reward=None):
        rate = per_arm("rate", dist.Beta(1, 1), n_arms)
        numpyro.deterministic("expected_reward", price(arm) * rate[arm])
        observe(dist.Bernoulli(rate[arm]), reward)

    return model


@pytest.mark.parametrize(
    "price",
    [
        lambda arm: jnp.array([[9.0, 1.0], [19.0, 2.0]])[arm, 0],
        lambda arm: jnp.array([[9.0, 19.0], [1.0, 2.0]])[0, arm],
        lambda arm: jnp.array([9.0, 19.0])[arm] * np.ones(3)[arm],
        lambda arm: jnp.array([9.0, 19.0, 29.0])[arm + 1],
        lambda arm: jnp.array([9.0, 19.0, 29.0])[arm - 1],
        lambda arm: jnp.array([9.0, 19.0, 29.0])[jnp.asarray(arm) - 1],
        lambda arm: jnp.array([9.0, 19.0])[np.array([0, 1, -1])[arm]],
        lambda arm: jnp.array([9.0, 19.0])[jnp.array([0, 1, 2])[arm]],
        lambda arm: jax.vmap(lambda at: jnp.array([9.0, 19.0])[at])(arm) * np.ones(3)[arm],
        lambda arm: jax.lax.map(lambda at: jnp.array([9.0, 19.0])[at], arm),
        lambda arm: jax.lax.cond(True, lambda: jnp.array([9.0, 19.0])[arm], lambda: 1.0 * arm),
        lambda arm: jnp.ones((4, 2))[arm, 0],
    ],
)
def test_too_few_or_too_many_values_for_the_arms_are_refused(price):
    with pytest.raises(pb.ModelError, match="indexes an array"):
        pb.Bandit(priced(price), 3)


@pytest.mark.parametrize(
    ("price", "expected"),
    [
        (lambda arm: jnp.where(arm == 0, 2.0, jnp.array([4.0, 6.0])[arm - 1]), [1, 2, 3]),
        (lambda arm: jnp.array([2.0, 4.0, 6.0])[(jnp.asarray(arm) - 1) % 3], [3, 1, 2]),
        (lambda arm: jnp.array([2.0, 4.0])[arm // 2], [1, 1, 2]),
        (lambda arm: jnp.array([[0, 2.0], [0, 4.0], [0, 6.0]])[arm, -1], [1, 2, 3]),
        (lambda arm: jax.lax.map(lambda at: jnp.array([2.0, 4.0, 6.0])[at], arm), [1, 2, 3]),
    ],
)
def test_indices_that_are_meant_are_allowed(price, expected):
    np.testing.assert_allclose(pb.Bandit(priced(price), 3).summary()["mean"], expected)


def test_every_use_refuses_a_code_past_the_end_and_learns_nothing():
    model, log = segments(), {"arm": [0, 1, 1], "reward": [1, 2, 3], "context": np.array([[1], [2], [3]])}
    bandit = pb.Bandit(model, 2, features=1, seed=0)
    uniform = {"uniform": pb.Bandit(None, 2, policy=pb.policies.Uniform())}
    for use in [
        lambda: bandit.choose(context=[3]),
        lambda: bandit.summary(context=[3]),
        lambda: bandit.update(0, 1.0, context=[3]),
        lambda: bandit.update_many(log),
        lambda: pb.fit_prior(model, log),
        lambda: pb.check(model, log),
        lambda: pb.simulate(model, uniform, horizon=2, runs=2, contexts=log["context"]),
    ]:
        with pytest.raises(ValueError, match="past its end"):
            use()
    assert bandit.summary(context=[2])["n"].sum() == 0
