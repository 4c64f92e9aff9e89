import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest
import scipy.optimize
import scipy.stats

import probbandit as pb
from tests.support import textbook_regression

NAMES = ["age", "visits"]


def drawn_log(n_arms=30, n_rows=900):
    """From linear(mu=5, kappa=0.5, alpha=4, beta=6, ridge=2)."""
    generator = np.random.default_rng(0)
    sd = generator.gamma(4, 1 / 6, n_arms) ** -0.5
    lines = generator.normal([5, 0, 0], sd[:, None] / np.sqrt([0.5, 2, 2]))
    arm, context = generator.integers(n_arms, size=n_rows), generator.normal(size=(n_rows, 2))
    mean = lines[arm, 0] + np.vecdot(lines[arm, 1:], context)
    return {"arm": arm, "context": context, "reward": generator.normal(mean, sd[arm])}


@pytest.mark.parametrize("noise", ["arm", "shared"])
def test_a_linear_fit_is_the_maximum_of_the_textbook_evidence(noise):
    log = drawn_log()
    prior = pb.fit_prior(pb.models.linear(alpha=4, noise=noise), log, regularize=False)
    standard = {**log, "context": (log["context"] - log["context"].mean(axis=0)) / log["context"].std(axis=0)}

    def loss(point):
        kappa, beta, ridge = np.exp(point[1:])
        own = np.array([point[0], 0, 0]), np.diag([1 / kappa, 1 / ridge, 1 / ridge])
        return -textbook_regression(standard, [0, 0], *own, shared=noise == "shared", alpha=4, beta=beta)[2]

    best = scipy.optimize.minimize(loss, [5, 0, 1, 0])
    assert prior.log_evidence == pytest.approx(-best.fun, abs=1e-3)
    found = [prior.params[name] for name in ("mu", "kappa", "beta", "ridge")]
    np.testing.assert_allclose(found, [best.x[0], *np.exp(best.x[1:])], 5e-3)
    assert prior.approximation is None


def test_a_fitted_prior_knows_its_features_and_ignores_their_units(tmp_path):
    log = drawn_log()
    frame = pd.DataFrame(log["context"], columns=NAMES).assign(arm=log["arm"], reward=log["reward"])
    rescaled = frame.assign(age=1e6 + 1e3 * frame["age"], reward=100 * frame["reward"])
    summaries = []
    for own, unit in [(frame, 1), (rescaled, 100)]:
        pb.fit_prior(pb.models.linear(), own, context=NAMES).save(tmp_path / "prior.json")
        prior = pb.Prior.load(tmp_path / "prior.json")
        bandit = pb.Bandit(prior, 30)
        bandit.update_many(own[:200])
        assert bandit.features == prior.features == NAMES
        summaries.append(bandit.summary(context=own[NAMES[::-1]].iloc[0])[["mean", "sd"]] / unit)
    np.testing.assert_allclose(*summaries, 5e-3)
    assert prior.summary().loc["ridge", "lower"] < 2 < prior.summary().loc["ridge", "upper"]
    with pytest.raises(ValueError, match="fitted to the features"):
        pb.Bandit(prior, 2, features=NAMES[::-1])


def test_names_are_not_guessed_for_a_prior_that_was_fitted_without_them():
    prior = pb.fit_prior(pb.models.linear(), drawn_log())
    with pytest.raises(ValueError, match="order is not known"):
        pb.Bandit(prior, 2).choose(context={"visits": 0, "age": 1})
    assert pb.Bandit(prior, 2, features=NAMES).choose(context={"visits": 0, "age": 1}) in (0, 1)


def test_a_logistic_fit_is_the_maximum_of_the_evidence_on_a_grid():
    generator, n_arms = np.random.default_rng(0), 25
    arm, feature = np.repeat(np.arange(n_arms), 40), generator.normal(size=n_arms * 40)
    feature = (feature - feature.mean()) / feature.std()
    logits = generator.normal(0, 0.5, n_arms)[arm] + generator.normal(0, 1.2, n_arms)[arm] * feature
    reward = 1.0 * (generator.logistic(size=len(arm)) < logits)
    model = pb.models.logistic(typical_rate=0.5, intercept_sd=0.5)
    prior = pb.fit_prior(model, {"arm": arm, "reward": reward}, context=feature, regularize=False)
    level, slope = (grid.ravel() for grid in np.meshgrid(np.linspace(-3, 3, 61), np.linspace(-7, 7, 141)))
    signed = (2 * reward - 1) * (level[:, None] + slope[:, None] * feature)
    likelihood = np.exp(-np.logaddexp(0, -signed).reshape(-1, n_arms, 40).sum(axis=-1))

    def loss(sd):
        return -np.log(np.exp(-2 * level**2 - (slope / sd) ** 2 / 2) / (np.pi * sd) * 0.01 @ likelihood).sum()

    best = scipy.optimize.minimize_scalar(loss, bounds=(0.3, 2))
    assert prior.params["slope_sd"] == pytest.approx(best.x, rel=0.01)
    assert prior.log_evidence == pytest.approx(-best.fun, abs=0.05)


@pytest.mark.slow
def test_a_latent_gaussian_fit_over_experiments_is_the_maximum_of_the_closed_form():
    def model(n_arms, arm, age, reward=None):
        spread = numpyro.param("spread", 1.0, constraint=dist.constraints.positive)
        slope = numpyro.sample("slope", dist.Normal(numpyro.param("usual", 0.0), 0.5))
        with numpyro.plate("arms", n_arms):
            level = numpyro.sample("level", dist.Normal(0, spread))
        numpyro.sample("reward", dist.Normal(level[arm] + slope * age, 1.0), obs=reward)

    generator, arm = np.random.default_rng(0), np.arange(30) % 3
    age, same = generator.normal(size=30), 1.0 * (arm[:, None] == arm)

    def rewards(spread, usual):
        return scipy.stats.multivariate_normal(
            usual * age, spread**2 * same + np.outer(age, age) / 4 + np.eye(30)
        )

    drawn = rewards(0.7, 2.0).rvs(20, random_state=generator)
    log = pd.DataFrame(
        {
            "experiment": np.arange(600) // 30,
            "arm": np.tile(arm, 20),
            "age": np.tile(age, 20),
            "reward": drawn.ravel(),
        }
    )
    best = scipy.optimize.minimize(lambda point: -rewards(*point).logpdf(drawn).sum(), [1.0, 1.0])
    prior = pb.fit_prior(model, log, regularize=False)
    np.testing.assert_allclose([prior.params["spread"], prior.params["usual"]], abs(best.x), rtol=1e-3)
    assert prior.log_evidence == pytest.approx(-best.fun, abs=1e-3)
    fitted = rewards(*best.x)
    means = drawn - np.linalg.solve(fitted.cov, (drawn - fitted.mean).T).T
    expected = means.reshape(20, 10, 3).mean(axis=1).ravel()
    np.testing.assert_allclose(prior.shrinkage(log)["posterior"], expected, atol=1e-3)


def test_a_contextual_model_needs_its_values_and_a_log_with_contexts():
    log = drawn_log()
    with pytest.raises(pb.ModelError, match="no value for ridge"):
        pb.Bandit(pb.models.linear(0, 1, 3, 2), 2)
    with pytest.raises(ValueError, match="Name its columns with context="):
        pb.fit_prior(pb.models.linear(), {"arm": log["arm"], "reward": log["reward"]})
    with pytest.raises(pb.ModelError, match="method of moments"):
        pb.fit_prior(pb.models.linear(), log, method="moments")
