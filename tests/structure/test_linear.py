import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest

import probbandit as pb
from probbandit.structure.context import context_width
from tests.structure import regressions as spelled
from tests.structure.regressions import CENTRE, COVARIANCE, NEAR_MISSES, PRICES, dot, weights
from tests.support import observe, regression_rows, textbook_regression

SLOPES = np.eye(4)[1:]
STANDARDISED = np.column_stack([-CENTRE / 2, np.eye(3) / 2])

# Each has the prior mean and covariance of [intercept, slopes], per unit of noise variance, and its noise.
SPELLINGS = {
    spelled.known_noise: (np.zeros(4), 16 * SLOPES.T @ SLOPES, {"variance": 0.25}),
    spelled.any_width: (np.zeros(4), 4 * SLOPES.T @ SLOPES, {}),
    spelled.features_first: (np.zeros(4), 4 * SLOPES.T @ SLOPES, {}),
    spelled.correlated: (CENTRE @ SLOPES, SLOPES.T @ COVARIANCE @ SLOPES, {}),
    spelled.by_precision_matrix: (CENTRE @ SLOPES, SLOPES.T @ COVARIANCE @ SLOPES, {}),
    spelled.standardised: (
        np.array([5.0, 0, 0, 0]),
        4 * (np.diag([9.0, 0, 0, 0]) + STANDARDISED.T @ STANDARDISED),
        {"variance": 0.25},
    ),
    spelled.shared_noise: (np.zeros(4), 4 * SLOPES.T @ SLOPES, {"shared": True}),
}


@pytest.mark.parametrize("model", SPELLINGS, ids=lambda model: model.__name__)
def test_a_spelling_gives_the_textbook_posterior(model):
    log, at = regression_rows(60), np.array([0.3, -1.0, 2.0])
    bandit = pb.Bandit(model, 3)
    bandit.update_many(log)
    mean, covariance, noise = SPELLINGS[model]
    expected_mean, expected_sd, _ = textbook_regression(log, at, mean, covariance, **noise)
    price = PRICES if model is spelled.standardised else 1
    summary = bandit.summary(context=at)
    assert bandit.engine == "exact"
    np.testing.assert_allclose(summary["mean"], price * expected_mean, 1e-9)
    np.testing.assert_allclose(summary["sd"], abs(price) * expected_sd, 1e-9)


@pytest.mark.parametrize("name", NEAR_MISSES)
def test_a_near_miss_takes_no_closed_form(name):
    with pytest.raises(pb.ModelError, match="not conjugate"):
        pb.Bandit(NEAR_MISSES[name], 3, engine="exact")


def test_rows_must_not_mix_through_the_context():
    def model(n_arms, arm, reward=None, context=None):
        observe(dist.Normal(dot(weights(n_arms, 1.0)[arm], context - context.mean(axis=0)), 1), reward)

    with pytest.raises(pb.ModelError, match="contexts of other rows"):
        pb.Bandit(model, 2)


def test_a_prior_must_not_read_the_context():
    def model(n_arms, arm, reward=None, context=None):
        observe(dist.Normal(dot(weights(n_arms, 1 + jnp.floor(context.max()))[arm], context), 1), reward)

    with pytest.raises(pb.ModelError, match="prior of 'w' depends on the context"):
        pb.Bandit(model, 2)


@pytest.mark.parametrize("size", [1, 2, 5, 40])
def test_a_model_of_one_width_refuses_any_other(size):
    def model(n_arms, arm, reward=None, context=None):
        by_arm = weights(n_arms, 1.0, size)[arm]
        observe(dist.Normal(dot(by_arm, context) if size > 1 else by_arm[:, 0] * context[:, 0], 1), reward)

    bandit = pb.Bandit(model, 2)
    assert bandit.features == size
    for wrong in {1, size + 1} - {size}:
        with pytest.raises(ValueError, match=f"has {wrong} feature.*takes {size}"):
            bandit.choose(context=np.ones(wrong))
    assert bandit.choose(context=np.ones(size)) in (0, 1)


@pytest.mark.parametrize("effect", [lambda context: 0 * context, lambda context: 1.0 * (context > 5)])
def test_a_feature_that_has_no_effect_at_first_is_still_a_feature(effect):
    def model(n_arms, arm, reward=None, context=None):
        observe(dist.Normal(weights(n_arms, 1.0, 1)[arm, 0] + effect(context).sum(-1), 1), reward)

    assert context_width(model, 2, 4) == 4


def test_a_model_that_never_reads_its_context_needs_none():
    def model(n_arms, arm, reward=None, context=None):
        pb.models.beta_bernoulli()(n_arms, arm, reward)

    bandit = pb.Bandit(model, 2)
    assert bandit.features is None
    assert bandit.choose() in (0, 1)
