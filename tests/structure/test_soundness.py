"""What is assumed of a model for all values must hold past any threshold."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from numpyro.infer.util import log_density

import probbandit as pb
from probbandit.structure import bind, tells_arms_apart
from probbandit.structure.formulas import Formulas, symbols
from tests.support import observe, per_arm, trained


def beyond(value, threshold=3):
    return jnp.maximum(value - threshold, 0)


def hierarchy(centre=lambda level: level, loc=lambda mean, level: mean, worth=None):
    def model(n_arms, arm, reward=None):
        level = numpyro.sample("level", dist.Normal(0, 1))
        mean = per_arm("mean", dist.Normal(centre(level), 0.3), n_arms)
        if worth:
            numpyro.deterministic("expected_reward", worth(mean, level)[arm])
        observe(dist.Normal(loc(mean, level)[arm], 0.5), reward)

    return model


LAST = np.array([0, 0, 3.0])


@pytest.mark.parametrize("engine", ["collapsed", "mcmc"])
@pytest.mark.slow
def test_arms_that_differ_only_past_a_threshold(engine):
    model = hierarchy(centre=lambda level: level - LAST * beyond(level))
    summary = trained(model, {0: [4.0] * 20, 1: [4.0] * 20, 2: []}, engine=engine).summary()
    assert summary["mean"][2] == pytest.approx(1.39, abs=0.1)  # By a grid.
    with pytest.raises(pb.ModelError, match="arms="):
        pb.check(model, {"arm": [2, 0, 1], "reward": [1, 2, 3]})


@pytest.mark.parametrize("engine", ["collapsed", "mcmc"])
@pytest.mark.slow
def test_worth_that_bends_past_a_threshold(engine):
    model = hierarchy(worth=lambda mean, level: mean - LAST * beyond(level))
    summary = trained(model, {0: [4.0] * 10, 1: [4.1] * 10, 2: [4.8] * 10}, engine=engine).summary()
    assert summary["mean"][2] == pytest.approx(1.23, abs=0.1)  # From the joint Gaussian posterior.


@pytest.mark.parametrize(
    "weight", [lambda level: beyond(level, 9), lambda level: jax.nn.sigmoid(200 * (level - 9))]
)
def test_arms_that_read_each_other_past_a_threshold_are_not_conjugate(weight):
    model = hierarchy(loc=lambda mean, level: mean + weight(level) * mean[::-1])
    with pytest.raises(pb.ModelError, match="its own arm's latents"):
        pb.Bandit(model, 3, engine="collapsed")


@pytest.mark.parametrize(
    "likelihood", [dist.Normal, lambda loc, scale: dist.StudentT(30.0, loc, scale), "linear"]
)
@pytest.mark.slow_after_first
def test_a_fit_knows_that_arms_differ_past_a_threshold_of_a_param(likelihood):
    def model(n_arms, arm, reward=None, context=None):
        level = numpyro.param("level", 0.0)
        mean = per_arm("mean", dist.Normal(level - np.arange(n_arms) * beyond(level), 0.3), n_arms)[arm]
        if likelihood == "linear":
            observe(
                dist.Normal(mean + per_arm("slope", dist.Normal(), n_arms)[arm] * context[:, 0], 0.5), reward
            )
        else:
            observe(likelihood(mean, 0.5), reward)

    log = {"arm": np.repeat([0, 1, 2], 20), "reward": np.repeat([5.0, 3.0, 1.0], 20)}
    log |= {"context": np.tile([[-1.0], [1]], (30, 1))} if likelihood == "linear" else {}
    with pytest.raises(pb.ModelError, match="arms="):
        pb.fit_prior(model, log)


@pytest.mark.parametrize(
    ("likelihood", "transform", "reward", "seen"),
    [
        (dist.Poisson, lambda reward: jnp.minimum(reward, 5), 40, 5),
        (dist.Normal, lambda reward: jnp.maximum(reward, 0), -40.0, 0),
        (dist.Normal, lambda reward: jnp.where(abs(reward - 999) < 0.5, 2, reward), 999.0, 2),
    ],
)
@pytest.mark.slow
def test_a_transform_that_spares_most_rewards_is_applied(likelihood, transform, reward, seen):
    def model(n_arms, arm, reward=None):
        mean = per_arm("mean", dist.LogNormal(1, 1), n_arms)
        observe(likelihood(mean[arm]), None if reward is None else transform(reward))

    bandit = trained(model, {"changed": [reward] * 50 + [4] * 50, "plain": [seen] * 50 + [4] * 50})
    np.testing.assert_allclose(bandit.summary()["mean"], (seen + 4) / 2, atol=0.1)
    assert "the mean of the transformed reward" in bandit.explain()


def contextual(effect):
    def model(n_arms, arm, reward=None, context=None):
        mean = per_arm("mean", dist.Normal(), n_arms)[arm]
        observe(dist.Normal(mean if context is None else mean * (1 + effect(context)), 1), reward)

    return model


def test_features_that_matter_only_past_a_threshold_are_read():
    assert bind(contextual(lambda x: beyond(x[:, 0], 18)), 2).n_features == 1
    in_band = contextual(lambda x: x[:, 0] + (x[:, 1] > 18) * (x[:, 1] < 30))
    assert bind(in_band, 2, 2).n_features == 2


def test_rows_that_share_only_past_a_threshold_are_refused():
    with pytest.raises(pb.ModelError, match="contexts of other rows"):
        bind(contextual(lambda x: x[:, 0] / jnp.maximum(x[:, 0].max(), 1)), 2, 1)

    def by_position(n_arms, arm, reward=None):
        mean = per_arm("mean", dist.Normal(), n_arms)[arm]
        observe(dist.Normal(mean + beyond(mean) * np.arange(len(arm))), reward)

    with pytest.raises(pb.ModelError, match="more than its own arm"):
        bind(by_position, 2)


@pytest.mark.parametrize(
    ("loc", "is_apart"),
    [
        (lambda mean, level: mean - mean.mean(), False),
        (lambda mean, level: jax.nn.softmax(mean * level), False),
        (lambda mean, level: jnp.cumsum(mean), True),
        (lambda mean, level: mean + jnp.roll(mean, 1), True),
        (lambda mean, level: mean + jnp.arange(len(mean)) * beyond(level, 50), True),
    ],
)
def test_arms_are_alike_only_if_any_two_can_be_swapped(loc, is_apart):
    assert tells_arms_apart(bind(hierarchy(loc=loc), 4)) == is_apart


INDEX = np.array([[2, 0], [1, 1], [0, 3]])


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x[INDEX[:, 0], INDEX[:, 1]],
        lambda x: x[:, INDEX[0]].T[::-1],
        lambda x: jnp.take_along_axis(x, INDEX, axis=1),
        lambda x: jax.vmap(lambda row, at: row[at])(x, INDEX[:, 1]),
        lambda x: jax.lax.dynamic_slice(x, (1, 3), (2, 2)),
        lambda x: jnp.einsum("ij,kj->ki", x, x[:2]) - x.sum(1),
        lambda x: jnp.einsum("ij,ij->i", x, jax.nn.one_hot(INDEX[:, 1], 4)),
        lambda x: jnp.stack(jnp.split(jnp.tile(x, (1, 2)), 2, axis=1)).cumsum(1).reshape(4, 6),
        lambda x: jnp.where(jnp.arange(4) % 2 == 0, x, -x) + jax.lax.cumsum(x, 1, reverse=True),
    ],
)
def test_formulas_of_whole_numbers_are_what_jax_computes(function):
    x = np.random.default_rng(0).integers(-9, 9, (3, 4))
    formulas = Formulas(function, 1.0 * x)
    with jax.enable_x64(True):
        np.testing.assert_array_equal(formulas(x), function(jnp.asarray(1.0 * x)))
    assert formulas.is_complete


def test_formulas_tell_apart_what_differs_anywhere():
    def function(x):
        near = [
            beyond(x, 1e9) + x,
            jnp.clip(x, -1e30, 1e30),
            x * (1 + 1e-12),
            jnp.sort(x),
            x[::-1],
            jnp.round(x),
        ]
        return x, 1.0 * x + 0, near

    itself, same, near = Formulas(function, np.ones(2))(symbols(np.ones(2)))
    assert (itself == same).all()
    assert len(np.unique([itself, *near])) == 2 * len(near)  # All but the reversed one are new.


def generated(seed):
    """A model that is conjugate, given any shared level, or one small step from it."""
    rng = np.random.default_rng(seed)
    family, is_shared = rng.choice(["normal", "poisson", "bernoulli"]), rng.random() < 0.5
    by_arm, threshold = rng.uniform(0.5, 1, 2), rng.uniform(0.3, 0.6)
    twists = [
        lambda own, level: own,
        lambda own, level: own,
        lambda own, level: own * by_arm,
        lambda own, level: own[::-1],
        lambda own, level: jnp.minimum(own, threshold + 0.2),
        lambda own, level: own + jnp.minimum(beyond(level, 2.7), 1) * (own[::-1] - own),
        lambda own, level: own * (1 - by_arm * jnp.minimum(beyond(level, 2.7), 0.5)),
    ]
    of_prior, of_reward, of_worth = (twists[at] for at in rng.integers([3, len(twists), len(twists)]))
    of_prior = twists[-1] if rng.random() < 0.3 else of_prior

    def model(n_arms, arm, reward=None):
        level = numpyro.sample("level", dist.Normal(0, 1)) if is_shared else 3.0
        centre = of_prior(np.ones(2) * jax.nn.sigmoid(level - 3), level)
        prior = {
            "normal": dist.Normal(centre, 0.05),
            "poisson": dist.Gamma(100 * centre, 100),
            "bernoulli": dist.Beta(100 * centre, 100 * (1 - centre)),
        }[family]
        own = per_arm("own", prior, n_arms)
        mean = of_reward(own, level)[arm]
        numpyro.deterministic("expected_reward", of_worth(own, level)[arm])
        likelihood = {"normal": lambda: dist.Normal(mean, 0.5), "poisson": lambda: dist.Poisson(mean)}
        observe(likelihood.get(family, lambda: dist.Bernoulli(mean))(), reward)

    return model, is_shared


@pytest.mark.parametrize("seed", range(12))
@pytest.mark.slow
def test_a_generated_model_gets_the_posterior_of_its_own_log_density(seed):
    """The rewards pull the level past where its prior's draws reach. The reference is a grid."""
    model, is_shared = generated(seed)
    arm, reward, count = np.array([0, 0, 1, 1]), np.array([0, 1, 0, 1]), np.array([80, 120, 90, 90])
    axes = (
        np.linspace(0.01, 0.99, 70),
        np.linspace(0.01, 0.99, 70),
        np.linspace(0, 8, 120 if is_shared else 1),
    )
    grid = np.stack(np.meshgrid(*axes), axis=-1).reshape(-1, 3)

    def at(point):
        values = {"own": point[:2], "level": point[2]}
        total, sites = log_density(model, (2, arm, reward), {}, values)
        return total + (count - 1) @ sites["reward"]["fn"].log_prob(reward), sites["expected_reward"][
            "value"
        ][1:3]

    density, worth = map(np.asarray, jax.jit(jax.vmap(at))(grid))
    weights = np.exp(density - density.max())
    mean = np.average(worth, 0, weights)
    sd = np.average((worth - mean) ** 2, 0, weights) ** 0.5
    summary = trained(
        model, {each: reward[arm == each].repeat(count[arm == each]) for each in (0, 1)}
    ).summary()
    assert (abs(summary["mean"] - mean) <= 0.15 * sd + 1e-4).all()
    np.testing.assert_allclose(summary["sd"], sd, rtol=0.15, atol=1e-3)
