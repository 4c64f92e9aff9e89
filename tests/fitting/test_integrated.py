import jax
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest
from scipy import optimize, special, stats

import probbandit as pb
from tests.support import observe, per_arm, table


def positive(name, start=1.0):
    return numpyro.param(name, start, constraint=dist.constraints.positive)


def two_levels(n_arms, arm, reward=None):
    level = numpyro.sample("level", dist.Normal(numpyro.param("mu", 0.0), positive("between")))
    mean = per_arm("mean", dist.Normal(level, positive("within")), n_arms)
    observe(dist.Normal(mean[arm], positive("noise")), reward)


def two_levels_off_centre(n_arms, arm, reward=None):
    level = numpyro.param("mu", 0.0) + positive("between") * numpyro.sample("z", dist.Normal())
    mean = level + positive("within") * per_arm("offset", dist.Normal(), n_arms)
    observe(dist.Normal(mean[arm], positive("noise")), reward)


def two_levels_in_disguise(n_arms, arm, reward=None):
    """A Student-t this near to Normal has the same answer, and no closed form."""
    level = numpyro.sample("level", dist.Normal(numpyro.param("mu", 0.0), positive("between")))
    mean = per_arm("mean", dist.StudentT(1e7, level, positive("within")), n_arms)
    observe(dist.Normal(mean[arm], positive("noise")), reward)


def experiments(n, within=0.4, seed=0):
    """Experiments of 1 to 5 arms, each with 2 to 11 rewards."""
    rng = np.random.default_rng(seed)
    sizes = rng.integers(1, 6, n)
    experiment, label = np.repeat(np.arange(n), sizes), np.concatenate([np.arange(size) for size in sizes])
    mean = rng.normal(rng.normal(3, 2, n)[experiment], within)
    row = np.repeat(np.arange(len(mean)), rng.integers(2, 12, len(mean)))
    return pd.DataFrame(
        {"experiment": experiment[row], "arm": label[row], "reward": rng.normal(mean[row], 0.8)}
    )


def joint_normals(log, between, within, noise):
    for _, rows in log.groupby("experiment"):
        arm = rows["arm"].to_numpy()
        signal = between**2 + within**2 * (arm[:, None] == arm)
        yield rows, signal, signal + noise**2 * np.eye(len(arm))


def exact_evidence(log, mu, between, within, noise):
    return sum(
        stats.multivariate_normal(np.full(len(rows), mu), covariance).logpdf(rows["reward"])
        for rows, _, covariance in joint_normals(log, between, within, noise)
    )


LOG = experiments(25)


@pytest.fixture(scope="module")
def exact():
    best = optimize.minimize(
        lambda x: -exact_evidence(LOG, *x), [3, 2, 0.4, 0.8], method="Nelder-Mead", tol=1e-5
    )
    return dict(zip(["mu", "between", "within", "noise"], best.x, strict=True)), -best.fun


@pytest.mark.parametrize("model", [two_levels, two_levels_off_centre, two_levels_in_disguise])
def test_two_normal_levels_match_the_joint_normal(model, exact):
    prior = pb.fit_prior(model, LOG)
    assert prior.params == pytest.approx(exact[0], rel=2e-3)
    assert prior.log_evidence == pytest.approx(exact[1], abs=1e-3)
    assert "quadrature" in prior.approximation
    assert ("each arm's" in repr(prior)) == (model is two_levels_in_disguise)
    mu, *scales = prior.params.values()
    expected = pd.concat(
        rows.assign(mean=mu + signal @ np.linalg.solve(covariance, rows["reward"] - mu))
        for rows, signal, covariance in joint_normals(LOG, *scales)
    )
    means = expected.groupby(["experiment", "arm"])["mean"].first()
    np.testing.assert_allclose(prior.shrinkage(LOG)["posterior"], means, atol=1e-4)


@pytest.mark.parametrize("model", [two_levels, two_levels_off_centre, two_levels_in_disguise])
@pytest.mark.parametrize(("offset", "scale"), [(1e6, 1), (0, 1e-5), (-3e7, 1e5)])
@pytest.mark.slow
def test_units_make_no_difference(model, offset, scale, exact):
    found = pb.fit_prior(model, LOG.assign(reward=offset + scale * LOG["reward"])).params
    found["mu"] -= offset
    assert {name: value / scale for name, value in found.items()} == pytest.approx(exact[0], rel=3e-3)


def test_the_summary_tells_the_levels_apart():
    summary = pb.Prior(two_levels, {"mu": 3, "between": 2, "within": 0.4, "noise": 0.8}).summary()["estimate"]
    expected = {
        "typical reward": 3,
        "spread between arms": 0.4,
        "spread between experiments": 2,
        "noise of a reward": 0.8,
        "worth in rewards": 4,
    }
    assert summary[list(expected)].to_dict() == pytest.approx(expected, rel=0.02)


@pytest.mark.parametrize("model", [two_levels, two_levels_off_centre])
@pytest.mark.slow
def test_equal_arms_stay_one_standard_error_off_zero(model):
    log = experiments(25, within=0)
    by_arm, by_experiment = (
        log.groupby(keys)["reward"].transform("mean") for keys in (["experiment", "arm"], "experiment")
    )
    log["reward"] -= 0.5 * (by_arm - by_experiment)
    plain, prior = pb.fit_prior(model, log, regularize=False), pb.fit_prior(model, log)
    assert plain.params["within"] < 0.01 < 0.03 < prior.params["within"]
    assert exact_evidence(log, **prior.params) == pytest.approx(plain.log_evidence - 0.5, abs=0.05)


def test_one_experiment_cannot_say_how_experiments_differ():
    log = table(dict(enumerate(np.random.default_rng(0).normal(np.linspace(2, 4, 12)[:, None], 1, (12, 20)))))
    with pytest.warns(UserWarning, match="between keeps its declared value"):
        assert pb.fit_prior(two_levels, log).params["between"] == pytest.approx(1)


def logit_normal(n_arms, arm, reward=None):
    logit = per_arm("logit", dist.Normal(numpyro.param("mu", 0.0), positive("sd")), n_arms)
    observe(dist.Bernoulli(logits=logit[arm]), reward)


def clicks(n_arms, seed):
    rng = np.random.default_rng(seed)
    trials = rng.integers(1, 200, n_arms)
    successes = rng.binomial(trials, special.expit(rng.normal(-3, 0.8, n_arms)))
    return {"arm": np.arange(n_arms), "trials": trials, "successes": successes}


def test_arms_that_are_not_conjugate_match_a_fine_grid():
    log, logit = clicks(80, 0), np.linspace(-12, 6, 3001)[:, None]
    likelihood = np.exp(log["successes"] * logit - log["trials"] * np.logaddexp(0, logit))

    def loss(x):
        return -np.log(np.trapezoid(likelihood * stats.norm(*x).pdf(logit), logit, axis=0)).sum()

    best = optimize.minimize(loss, [-3, 1], method="Nelder-Mead", tol=1e-8)
    prior = pb.fit_prior(logit_normal, log)
    np.testing.assert_allclose([*prior.params.values(), prior.log_evidence], [*best.x, -best.fun], 1e-3)


@pytest.mark.slow
def test_a_prior_with_a_kink_matches_a_fine_grid():
    def model(n_arms, arm, reward=None):
        effect = per_arm("effect", dist.Laplace(numpyro.param("mu", 0.0), positive("scale")), n_arms)
        observe(dist.Normal(effect[arm], 1.0), reward)

    rng, effect = np.random.default_rng(0), np.linspace(-20, 20, 4001)[:, None]
    se = rng.uniform(0.2, 2, 300)
    mean = rng.normal(rng.laplace(1, 0.7, 300), se)
    likelihood = stats.norm(effect, se).pdf(mean)
    best = optimize.minimize(
        lambda x: -np.log(stats.laplace(*x).pdf(effect[:, 0]) @ likelihood).sum(),
        [1, 1],
        method="Nelder-Mead",
    )
    summary = pb.fit_prior(model, pb.read_log({"mean": mean, "se": se}, arm=None)).summary()[:2]
    assert (abs(summary["estimate"] - best.x) < 0.3 * summary["se"]).all(), (summary, best.x)


@pytest.mark.slow
def test_intervals_cover_without_conjugacy():
    covered = []
    for seed in range(30):
        errors = pb.fit_prior(logit_normal, clicks(200, seed))._errors
        covered += [
            errors[name][1] < truth < errors[name][2] for name, truth in {"mu": -3, "sd": 0.8}.items()
        ]
    assert np.mean(covered) > 0.9 - 3 * (0.09 / 60) ** 0.5


def assert_recovered(prior, truth):
    summary = prior.summary().loc[list(truth)]
    assert (abs(summary["estimate"] - list(truth.values())) < 3.5 * summary["se"]).all(), summary
    assert (summary["se"] < 0.35 * abs(summary["estimate"])).all(), summary


@pytest.mark.slow
def test_student_t_rewards_in_thousands():
    def model(n_arms, arm, reward=None):
        centre = per_arm("centre", dist.Normal(numpyro.param("mu", 0.0), positive("sd")), n_arms)
        scale = per_arm(
            "scale", dist.LogNormal(numpyro.param("log_scale", 0.0), positive("scale_sd")), n_arms
        )
        observe(dist.StudentT(4.0, centre[arm], scale[arm]), reward)

    rng = np.random.default_rng(0)
    rewards = rng.normal(9000, 700, (150, 1)) + rng.lognormal(7, 0.5, (150, 1)) * rng.standard_t(4, (150, 16))
    prior = pb.fit_prior(model, table(dict(enumerate(rewards))))
    assert_recovered(prior, {"mu": 9000, "sd": 700, "log_scale": 7, "scale_sd": 0.5})


@pytest.mark.slow
def test_a_mixture_prior_is_fitted_in_closed_form():
    def model(n_arms, arm, reward=None):
        share = numpyro.param("share", 0.5, constraint=dist.constraints.unit_interval)
        parts = [dist.Normal(0.0, 0.1), dist.Normal(0.0, positive("slab"))]
        mean = per_arm(
            "mean", dist.Mixture(dist.Categorical(jax.numpy.array([1 - share, share])), parts), n_arms
        )
        observe(dist.Normal(mean[arm], 0.5), reward)

    rng = np.random.default_rng(0)
    reward = rng.normal(0, np.hypot(np.where(rng.random(1500) < 0.2, 3, 0.1), 0.5))
    prior = pb.fit_prior(model, {"arm": range(1500), "reward": reward})
    assert prior.approximation is None
    assert_recovered(prior, {"share": 0.2, "slab": 3})


@pytest.mark.slow
def test_the_ready_made_hierarchy_learns_both_spreads():
    rng = np.random.default_rng(0)
    baseline, spread = special.expit(rng.normal(-3, 0.7, (150, 1))), rng.lognormal(np.log(0.15), 1, (150, 1))
    rate = rng.beta(1 / (spread**2 * (1 - baseline)), 1 / (spread**2 * baseline), (150, 4)).ravel()
    index = np.arange(600)
    log = {"experiment": index // 4, "arm": index % 4, "trials": 5000, "successes": rng.binomial(5000, rate)}
    prior = pb.fit_prior(pb.models.hierarchical_bernoulli(), log)
    assert_recovered(prior, {"typical_rate": special.expit(-3), "baseline_sd": 0.7, "spread": 0.15})


def test_arms_that_depend_on_each_other_need_their_order():
    def walk(n_arms, arm, reward=None):
        steps = per_arm("steps", dist.Normal(0.0, positive("step")), n_arms)
        observe(dist.Normal(steps.cumsum()[arm], 0.5), reward)

    rng = np.random.default_rng(0)
    rewards = rng.normal(rng.normal(0, 0.3, (30, 6)).cumsum(axis=1), 0.5)
    log = pd.DataFrame(
        {"experiment": np.arange(180) // 6, "arm": list("abcdef") * 30, "reward": rewards.ravel()}
    )
    with pytest.raises(pb.ModelError, match="arms="):
        pb.fit_prior(walk, log)
    shared_steps = np.minimum.outer(*[np.arange(1, 7)] * 2)
    best = optimize.minimize_scalar(
        lambda step: (
            -stats.multivariate_normal(cov=step**2 * shared_steps + np.eye(6) / 4).logpdf(rewards).sum()
        ),
        bounds=(0.01, 2),
    )
    prior = pb.fit_prior(walk, log[::-1], arms=list("abcdef"))
    assert prior.log_evidence == pytest.approx(-best.fun, abs=1e-3)
    assert prior.params["step"] == pytest.approx(best.x, rel=2e-3)


def test_a_likelihood_with_no_maximum_is_an_error():
    log = LOG.assign(reward=LOG.groupby(["experiment", "arm"])["reward"].transform("first"))
    with pytest.raises(ValueError, match="did not converge"):
        pb.fit_prior(two_levels, log)


def test_moments_need_conjugacy():
    with pytest.raises(pb.ModelError, match='Use method="marginal"'):
        pb.fit_prior(logit_normal, clicks(5, 0), method="moments")
