"""A feature that is a category's code."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest

import probbandit as pb
from probbandit.structure import Lookups, declare
from tests.support import observe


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
    ],
)
def test_a_code_past_the_end_is_found(look_up):
    lookups = Lookups.of(declare(segments(look_up), 2, 1))
    lookups.check(np.array([[0.0], [1], [2]]))
    for code in (3, 99, -99):
        with pytest.raises(ValueError, match=rf"context \[{code}\.\].*past its end"):
            lookups.check(np.append(np.ones(2000), code)[:, None])


def test_a_model_may_clip_its_codes():
    model = segments(lambda means, arm, code: means[arm, jnp.minimum(code, 2)])
    bandit = pb.Bandit(model, 2, features=1, seed=0)
    assert bandit.summary(context=[99]).equals(bandit.summary(context=[2]))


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
