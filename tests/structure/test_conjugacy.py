import jax
import numpy as np
import pytest
from numpyro import handlers
from numpyro.diagnostics import effective_sample_size
from numpyro.infer import MCMC, NUTS

import probbandit as pb
from probbandit.structure import bind, recognise
from tests.structure.near_misses import NEAR_MISSES, normal_gamma
from tests.structure.spellings import NOISE, SPELLINGS, numpy_noise_by_arm
from tests.support import FAMILIES, compilations

ARM = np.array([0, 1, 1, 0, 1, 1, 0, 1])  # The last arm has no rewards.


def nuts_worth(model, reward, draws=3000):
    """Draws of each arm's mean reward, using NumPyro alone."""
    sites = handlers.trace(handlers.seed(model, 0)).get_trace(3, ARM)
    values = sites.get("reward_values", {}).get("value")
    if values is not None:
        reward = np.argmax(reward[:, None] == np.asarray(values), axis=1)
    mcmc = MCMC(NUTS(model, target_accept_prob=0.9), num_warmup=500, num_samples=draws, progress_bar=False)

    def sampled(key):
        mcmc.run(key, 3, ARM, reward)
        return jax.vmap(worth)(mcmc.get_samples())

    def worth(latents):
        site = handlers.trace(handlers.substitute(handlers.seed(model, 0), latents)).get_trace(
            3, np.arange(3)
        )
        return site["reward"]["fn"].mean if values is None else site["reward"]["fn"].probs @ values

    # As one program, and with this kind of key, it compiles soonest.
    return np.asarray(jax.jit(sampled)(jax.random.key(0, impl="rbg")), float)


@pytest.mark.parametrize("name", SPELLINGS)
@pytest.mark.slow_after_first
def test_a_conjugate_spelling_is_recognised_and_agrees_with_nuts(name):
    family, model = SPELLINGS[name]
    reward = np.resize(FAMILIES[family][1], len(ARM))
    bandit = pb.Bandit(model, 3)
    bandit.update_many({"arm": ARM, "reward": reward})
    assert bandit.engine == "exact"
    assert f"The model is {family}," in bandit.explain()

    exact, sampled = bandit.summary(interval=0.6), nuts_worth(model, reward)
    for statistic, expected in [
        (sampled, exact["mean"]),
        (sampled < exact["lower"].to_numpy(), 0.2),
        (sampled > exact["upper"].to_numpy(), 0.2),
    ]:
        error = statistic.std(axis=0) / np.sqrt(effective_sample_size(1.0 * statistic[None]))
        assert (abs(statistic.mean(axis=0) - expected) < 4 * error).all()


@pytest.mark.parametrize("name", NEAR_MISSES)
def test_a_near_miss_never_takes_a_closed_form(name):
    with pytest.raises(pb.ModelError, match=r"not conjugate|depends on"):
        pb.Bandit(NEAR_MISSES[name], 3, engine="exact")


def test_the_near_misses_start_from_a_conjugate_model():
    assert pb.Bandit(normal_gamma(), 3).engine == "exact"


@pytest.mark.parametrize(
    ("name", "reason"),
    [
        ("floor on the scale", "`max` on its way to the reward's scale"),
        ("student-t rewards", "StudentT rewards"),
        ("shared precision", r"'precision' has shape \(\)"),
        ("factor", "'penalty' is a factor"),
        ("mean independent of precision", r"multiples of precision \*\* -0.5"),
    ],
)
def test_the_obstacle_is_named(name, reason):
    with pytest.raises(pb.ModelError, match=reason):
        pb.Bandit(NEAR_MISSES[name], 3, engine="exact")


@pytest.mark.parametrize("n_arms", [1, 2, 3, 500])
@pytest.mark.parametrize("family", FAMILIES)
def test_any_number_of_arms(family, n_arms):
    assert recognise(bind(FAMILIES[family][0], n_arms)).prior.name == family


def test_hyperparameters_keep_their_digits_beside_a_large_offset():
    prior = recognise(bind(pb.models.normal_gamma(1e9 + 0.1, 3e4, 2.5, 7e-3), 2)).prior
    np.testing.assert_allclose(
        [prior.mu[0], prior.kappa[0], prior.alpha[0], prior.beta[0]], [1e9 + 0.1, 3e4, 2.5, 7e-3], 1e-14
    )


def test_a_second_bandit_of_the_same_shape_compiles_nothing():
    pb.Bandit(pb.models.normal_gamma(0, 1, 2, 3), 7).choose()
    with compilations() as compiled:
        pb.Bandit(pb.models.normal_gamma(4, 3, 2, 1), 7).choose()
    assert not compiled


@pytest.mark.slow
def test_single_precision_nuts_works_before_and_after_and_the_process_is_left_alone():
    reward = np.resize([0.4, 2.5], len(ARM))
    before = nuts_worth(numpy_noise_by_arm, reward, 50)
    bandit = pb.Bandit(numpy_noise_by_arm, 3)
    pb.simulate(numpy_noise_by_arm, {"": bandit}, horizon=5, runs=5)
    np.testing.assert_array_equal(nuts_worth(numpy_noise_by_arm, reward, 50), before)
    assert jax.numpy.asarray(NOISE).dtype == np.float32
