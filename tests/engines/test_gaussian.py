import copy
import pickle

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest
from scipy import stats
from scipy.special import expit
from tqdm import tqdm

import probbandit as pb
from probbandit import display
from probbandit.bandit import contexts
from probbandit.engines.gaussian import cells, design
from probbandit.engines.gaussian import engine as gaussian
from probbandit.posterior import draws
from tests.bandit.engines import HISTORY, MODELS
from tests.engines import latent_gaussians as cases
from tests.engines.latent_gaussians import counted, normal
from tests.support import table


def deciding(bandit, context=None, n_draws=40_000):
    """Draws by arms from what decisions use."""
    state, row = contexts.for_decision(bandit._state, context, False)
    return draws(state.engine.posterior(row, 0), len(bandit.arms), n_draws, np.random.default_rng(0))


def refits(bandit):
    return bandit._state.engine.n_refits


@pytest.mark.parametrize("make", cases.CASES)
@pytest.mark.slow
def test_worth_is_as_under_nuts_after_a_batch_and_after_a_stream(make):
    case = make(np.random.default_rng(0))
    batch, stream = case.bandit(), case.bandit()
    batch.update_many(case.log)
    case.stream(stream)
    for context, expected in zip(case.contexts, case.by_nuts(), strict=True):
        mean, sd = expected.mean(axis=0), expected.std(axis=0)
        for bandit in (batch, stream):
            summary = bandit.summary(context=context)
            np.testing.assert_allclose((summary["mean"] - mean) / sd, 0, atol=0.15)
            np.testing.assert_allclose(summary["sd"], sd, rtol=0.1)
            # Decisions go without the correction for skew, which shows in the deviation of a rare rate.
            found = deciding(bandit, context)
            np.testing.assert_allclose((found.mean(axis=0) - mean) / sd, 0, atol=0.15)
            np.testing.assert_allclose(found.std(axis=0), sd, rtol=0.2)
    assert batch.engine == ("mcmc" if make is cases.no_clicks_under_a_vague_prior else "gaussian")


def hierarchy(n_arms, arm, age, reward=None):
    spread = numpyro.sample("spread", dist.HalfNormal(1.0))
    logits = normal("own", (n_arms,), spread, normal("baseline", (), 1.0, -1))[arm] + normal("slope") * age
    numpyro.sample("reward", dist.Bernoulli(logits=logits), obs=reward)


@pytest.mark.parametrize("is_deciding", [False, True])
@pytest.mark.slow
def test_simulation_based_calibration(is_deciding):
    generator, ranks, fresh = np.random.default_rng(0), [], pb.Bandit(hierarchy, 3, seed=0)
    arm = np.repeat([0, 1, 2], [45, 12, 3])
    for _ in range(200):
        own = generator.normal(generator.normal(-1), abs(generator.normal()), 3)
        slope, age, bandit = generator.normal(), generator.normal(size=len(arm)), copy.deepcopy(fresh)
        log = pd.DataFrame(
            {"arm": arm, "age": age, "reward": 1 * (generator.logistic(size=60) < own[arm] + slope * age)}
        )
        for part in np.split(generator.permutation(60), 2):  # The second half comes by rank-one updates.
            bandit.update_many(log.iloc[part])
            bandit.refresh()
        found = (
            deciding(bandit, {"age": 1.0}, 1000) if is_deciding else bandit.draws(1000, context={"age": 1.0})
        )
        ranks.append((found < expit(own + slope)).mean(axis=0))
    for by_arm in np.transpose(ranks):
        assert stats.kstest(by_arm, "uniform").pvalue > 1e-3
        assert stats.kstest(abs(2 * by_arm - 1), "uniform").pvalue > 1e-3


def shared_slope(offset=0.0, unit=1.0):
    def model(n_arms, arm, age, reward=None):
        mean = normal("level", (n_arms,), 2 * unit, offset)[arm] + normal("slope", (), unit) * age
        numpyro.sample("reward", dist.Normal(mean, unit * np.array([0.5, 1, 3])[arm]), obs=reward)

    return model


def regression_log(n_rows, seed=0):
    generator = np.random.default_rng(seed)
    arm, age = generator.integers(3, size=n_rows), generator.normal(size=n_rows)
    return pd.DataFrame(
        {"arm": arm, "age": age, "reward": generator.normal(arm + age, np.array([0.5, 1, 3])[arm])}
    )


def closed_form(log, age, weight=1.0):
    """The mean and covariance of the arms' worth."""
    design = np.column_stack([np.eye(3)[log["arm"]], log["age"]])
    weighted = design.T * weight / np.array([0.5, 1, 3])[log["arm"]] ** 2
    covariance, at = np.linalg.inv(weighted @ design + np.diag([0.25] * 3 + [1])), np.c_[np.eye(3), [age] * 3]
    return at @ covariance @ weighted @ log["reward"].to_numpy(), at @ covariance @ at.T


@pytest.mark.parametrize(("offset", "unit"), [(0, 1), (1e9, 1), (0, 1e-6), (0, 1e6)])
@pytest.mark.slow_after_first
def test_normal_rewards_with_known_scales_are_exact_however_they_come(offset, unit):
    log, bandit = regression_log(300), pb.Bandit(shared_slope(offset, unit), 3, seed=0)
    for row in log[:200].itertuples():
        bandit.choose(context={"age": row.age})
        bandit.update(row.arm, offset + unit * row.reward, context={"age": row.age})
    bandit.update_many(log[200:].assign(reward=offset + unit * log["reward"]))
    (mean, covariance), state = closed_form(log, 2.0), bandit._state
    summary, filtered = bandit.summary(context={"age": 2.0}), state.engine.posterior(np.array([[2.0]]), 0)
    for found, sd in ((summary["mean"], summary["sd"]), filtered.moments()):
        np.testing.assert_allclose((found - offset) / unit, mean, atol=1e-5 if offset else 1e-9)
        np.testing.assert_allclose(sd / unit, np.diag(covariance) ** 0.5, rtol=1e-9)
    assert (bandit.engine, refits(bandit)) == ("gaussian", 1)
    assert "the fit is exact" in bandit.explain()


def test_every_way_of_drawing_has_the_joint_distribution():
    log, bandit = regression_log(12), pb.Bandit(shared_slope(), 3, seed=0)
    bandit.update_many(log)
    (mean, covariance), engine, generator = (
        closed_form(log, 2.0),
        bandit._state.engine,
        np.random.default_rng(0),
    )
    singly = [engine.quick_draw(np.array([[2.0]]), generator) for _ in range(20_000)]
    by_context = engine.posterior(np.full((20_000, 1), 2.0), 0).draw(
        pb.variates.NumpyVariates(generator, (3, 20_000))
    )
    for found in (bandit.draws(20_000, context={"age": 2.0}), np.array(singly), by_context.T):
        white = np.linalg.solve(np.linalg.cholesky(covariance), (found - mean).T)
        np.testing.assert_allclose(white.mean(axis=1), 0, atol=0.03)
        np.testing.assert_allclose(np.cov(white), np.eye(3), atol=0.04)


def test_crossed_effects_on_many_levels_are_exact():
    def model(n_arms, arm, n_shops, shop, n_days, day, age, reward=None):
        mean = (
            normal("own", (n_arms,))[arm] * age
            + normal("of_shop", (n_shops,))[shop]
            + normal("of_day", (n_days,))[day]
        )
        numpyro.sample("reward", dist.Normal(mean, 1.0), obs=reward)

    generator, log = np.random.default_rng(0), regression_log(900)
    log = log.assign(shop=generator.permutation(900) % 90, day=np.arange(900) % 60)
    bandit = pb.Bandit(model, 3, seed=0)
    bandit.update_many(log)
    design = np.hstack(
        [np.eye(3)[log["arm"]] * log[["age"]].to_numpy(), np.eye(90)[log["shop"]], np.eye(60)[log["day"]]]
    )
    covariance = np.linalg.inv(design.T @ design + np.eye(153))
    at = np.hstack([2 * np.eye(3), np.eye(90)[[7] * 3], np.eye(60)[[5] * 3]])
    summary = bandit.summary(context={"shop": 7, "day": 5, "age": 2.0})
    np.testing.assert_allclose(summary["mean"], at @ covariance @ design.T @ log["reward"].to_numpy())
    np.testing.assert_allclose(summary["sd"], np.diag(at @ covariance @ at.T) ** 0.5)


@pytest.mark.parametrize(
    "make", [cases.overdispersed_counts, cases.purchases_and_amounts, cases.pooled_slopes]
)
@pytest.mark.slow_after_first
def test_the_sparse_and_the_dense_design_give_one_fit(make, monkeypatch):
    case, found = make(np.random.default_rng(0)), []
    for choose in (
        lambda blocks, index, _: design._Sparse(blocks, index),
        lambda *both: design._Dense(*both[:2], 4),
    ):
        monkeypatch.setattr(cells, "design_for", choose)
        bandit = case.bandit()
        bandit.update_many(case.log)
        fit, divergences = bandit._state.engine._checked_fit(False)
        found.append([fit.log_weight, fit.solution.gaussians.own, fit.solution.gaussians.shared, divergences])
    for one, other in zip(*found, strict=True):
        np.testing.assert_allclose(one, other, atol=1e-6)


def test_forgetting_weighs_each_reward_by_its_age():
    log, bandit = regression_log(150), pb.Bandit(shared_slope(), 3, half_life=40, seed=0)
    for row in log.itertuples():
        bandit.update(row.arm, row.reward, context={"age": row.age})
        bandit.choose(context={"age": 0.0})
    mean, covariance = closed_form(log, 0.0, 0.5 ** (np.arange(150)[::-1] / 40))
    np.testing.assert_allclose(bandit.summary(context={"age": 0.0})["mean"], mean)
    np.testing.assert_allclose(
        deciding(bandit, {"age": 0.0}).std(axis=0), np.diag(covariance) ** 0.5, rtol=0.07
    )


def on_a_grid(sd, trials, clicks):
    """Draws by arms of independent rates."""
    grid, generator = np.linspace(-8 * sd, 8 * sd, 200_001), np.random.default_rng(0)
    logs = -((grid / sd) ** 2) / 2 + np.outer(clicks, grid) - np.outer(trials, np.logaddexp(0, grid))
    return np.transpose(
        [generator.choice(grid, 100_000, p=own / own.sum()) for own in np.exp(logs - logs.max(1)[:, None])]
    )


def independent(sd):
    def model(n_arms, arm, reward=None):
        numpyro.sample("reward", dist.Bernoulli(logits=normal("level", (n_arms,), sd)[arm]), obs=reward)

    return model


def test_a_skewed_posterior_is_corrected_in_reports_and_exports():
    trials, clicks, bandit = [10, 100, 1000], [0, 1, 15], pb.Bandit(independent(2.5), 3, seed=0)
    bandit.update_many(counted(trials, clicks))
    logits = on_a_grid(2.5, trials, clicks)
    np.testing.assert_allclose(bandit.summary()["sd"], expit(logits).std(axis=0), rtol=0.05)
    exported = bandit.to_arviz()["posterior"]["level"].std(["chain", "draw"])
    np.testing.assert_allclose(exported, logits.std(axis=0), rtol=0.05)
    assert "reports from its correction by importance sampling" in bandit.explain()


@pytest.mark.slow
def test_a_fit_that_fails_its_check_goes_to_nuts_and_comes_back():
    trials, clicks, bandit = [10, 100, 1000], [0, 1, 15], pb.Bandit(independent(10.0), 3, seed=0)
    bandit.update_many(counted(trials, clicks))

    def assert_weights_are_exact(trials, clicks):
        best = np.bincount(on_a_grid(10, trials, clicks).argmax(axis=1)) / 100_000
        np.testing.assert_allclose(bandit.weights(), best, atol=0.05)

    assert_weights_are_exact(trials, clicks)
    assert bandit.engine == "mcmc"
    assert "Decisions come from NUTS" in bandit.explain()
    bandit.update(0, 1)
    assert_weights_are_exact([11, 100, 1000], [1, 1, 15])
    bandit.update_many(counted([500] * 3, [20] * 3))
    bandit.refresh()
    assert bandit.engine == "gaussian"


@pytest.mark.parametrize(
    "rewards",
    [
        [0] * 30 + [1] * 30,
        [1] * 30 + [0] * 30,
        [1] * 5 + [0] * 195,
        [0] * 195 + [1] * 5,
        {"trials": [200], "successes": [6]},
    ],
    ids=["zeros first", "ones first", "early clicks", "late clicks", "totals"],
)
def test_decisions_follow_a_new_arm_whatever_the_order_of_its_rewards(rewards):
    bandit = pb.Bandit(independent(2.5), 3, seed=0)
    bandit.update_many({"arm": [0, 1], "trials": [50_000] * 2, "successes": [1500] * 2})
    bandit.choose()
    if isinstance(rewards, dict):
        bandit.update_many({"arm": [2], **rewards})
        rewards = [1] * 6 + [0] * 194
    else:
        for reward in rewards:
            bandit.update(2, reward)
            bandit.choose()
    expected, found = expit(on_a_grid(2.5, [len(rewards)], [sum(rewards)])), deciding(bandit)[:, 2]
    assert abs(found.mean() - expected.mean()) < 0.2 * expected.std()
    assert found.std() == pytest.approx(expected.std(), rel=0.2)


def test_a_new_arms_noise_is_learnt_between_refits():
    bandit, generator = pb.Bandit(MODELS["gaussian"], 3, seed=0), np.random.default_rng(0)
    bandit.update_many({"arm": [0, 1] * 1000, "reward": generator.normal(size=2000)})
    for reward in generator.normal(1, 4, 30):
        bandit.choose()
        bandit.update(2, reward)
    assert deciding(bandit)[:, 2].std() == pytest.approx(bandit.summary()["sd"][2], rel=0.1)


def test_a_zero_sum_effect_may_have_one_level():
    def model(n_arms, arm, n_shops, shop, reward=None):
        of_shop = numpyro.sample("of_shop", dist.ZeroSumNormal(1.0, (n_shops,)))
        numpyro.sample(
            "reward", dist.Normal(normal("level", (n_arms,))[arm] + of_shop[shop], 1.0), obs=reward
        )

    bandit = pb.Bandit(model, 2, seed=0)
    bandit.update(0, 3.0, context={"shop": "north"})
    np.testing.assert_allclose(bandit.summary(context={"shop": "north"})["mean"], [1.5, 0], atol=1e-12)


def counts(n_arms, arm, reward=None):
    numpyro.sample("reward", dist.Poisson(np.e ** normal("level", (n_arms,), 4.0)[arm]), obs=reward)


def test_rewards_far_from_the_prior_and_far_sharper_are_taken_singly_and_in_a_fit():
    bandit = pb.Bandit(counts, 3, seed=0)
    for arm, reward in enumerate([10_000_000, 500, 30]):
        bandit.choose()
        bandit.update(arm, reward)
    for found in (deciding(bandit), bandit.draws(40_000)):
        np.testing.assert_allclose((found.mean(axis=0) - [1e7, 500, 30]) / found.std(axis=0), 0, atol=0.1)
        np.testing.assert_allclose(found.var(axis=0), [1e7, 500, 30], rtol=0.06)
    assert refits(bandit) == 1


@pytest.mark.parametrize("engine", ["gaussian", "collapsed", pytest.param("mcmc", marks=pytest.mark.slow)])
def test_no_decision_refits_without_a_new_reward(engine, tmp_path):
    bandit = pb.Bandit(MODELS[engine], list(HISTORY), seed=0)
    bandit.update_many(table(HISTORY))
    changes = [
        bandit.refresh,
        lambda: bandit.save(tmp_path / "bandit.json"),
        lambda: copy.deepcopy(bandit),
        lambda: pickle.dumps(bandit),
        lambda: bandit.retire_arm("c"),
        lambda: bandit.add_arm("c"),
        bandit.summary,
    ]
    for change in changes:
        change()
        before = refits(bandit)
        bandit.choose_many(5000), bandit.choose(), bandit.decide()
        assert refits(bandit) == before > 0


@pytest.mark.parametrize("engine", ["gaussian", "collapsed"])
def test_a_long_fit_shows_a_progress_bar(engine, monkeypatch, capsys):
    bandit = pb.Bandit(MODELS[engine], list(HISTORY), seed=0)
    bandit.update_many(table(HISTORY))
    monkeypatch.setattr(display, "tqdm", lambda **options: tqdm(**options | {"delay": 0}))
    bandit.refresh()
    assert "Fitting" in capsys.readouterr().err


def test_worth_may_rest_on_the_hyperparameters_alone():
    def steadiness(n_arms, arm, reward=None):
        noise = numpyro.sample("noise", dist.LogNormal(0.0, 1.0).expand([n_arms]).to_event(1))
        numpyro.deterministic("expected_reward", -noise[arm])
        numpyro.sample("reward", dist.Normal(normal("mean"), noise[arm]), obs=reward)

    bandit = pb.Bandit(steadiness, 2, seed=0)
    bandit.update_many({"arm": [0, 1], "count": [5000] * 2, "mean": [0.0] * 2, "sd": [3.0, 2.0]})
    assert (bandit.engine, bandit.choose()) == ("gaussian", 1)
    np.testing.assert_allclose(bandit.summary()["mean"], [-3, -2], rtol=0.002)
    np.testing.assert_allclose(bandit.summary()["sd"], [0.03, 0.02], rtol=0.05)


@pytest.mark.parametrize(
    "rule_out",
    [
        lambda worth, is_out: jnp.where(is_out, -jnp.inf, worth),
        lambda worth, is_out: worth + jnp.log(1.0 - is_out),
    ],
)
@pytest.mark.slow_after_first
def test_an_arm_may_be_ruled_out_by_an_infinite_worth(rule_out):
    def model(n_arms, arm, age, reward=None):
        mean = normal("level", (n_arms,))[arm] + normal("slope") * age
        numpyro.deterministic("expected_reward", rule_out(mean, (age > 65) & (arm == 0)))
        numpyro.sample("reward", dist.Normal(mean, 1.0), obs=reward)

    bandit, old = pb.Bandit(model, 3, seed=0), {"age": 70}
    assert bandit.engine == "gaussian"
    assert {bandit.choose(context=old) for _ in range(50)} == {1, 2}
    np.testing.assert_allclose(bandit.weights(context=old), [0, 0.5, 0.5], atol=0.04)
    np.testing.assert_allclose(bandit.weights(context={"age": 30}), 1 / 3, atol=0.04)


@pytest.mark.slow
def test_a_hundred_thousand_weights_are_learnt_and_exported():
    def model(n_arms, arm, reward=None, context=None):
        mean = ((normal("shared", (10,)) + normal("own", (n_arms, 10))[arm]) * context).sum(axis=-1)
        numpyro.sample("reward", dist.Normal(mean, 1.0), obs=reward)

    bandit, first = pb.Bandit(model, 9999, features=10, seed=0), np.eye(10)[0]
    bandit.choose(context=first)
    bandit.update(7, 30.0, context=first)
    assert bandit.choose(context=first) == 7
    own = bandit.to_arviz()["posterior"]["own"].stack(sample=["chain", "draw"])
    assert own.shape == (9999, 10, 256)
    assert own[7, 0].mean() == pytest.approx(10, abs=0.2)


def test_refits_come_as_the_rewards_double_and_refresh_does_them():
    case = cases.plenty_of_clicks(np.random.default_rng(0))
    bandit = case.bandit()
    for row in case.log.to_dict("records"):
        arm, reward = row.pop("arm"), row.pop("reward")
        bandit.refresh()
        before = refits(bandit)
        bandit.choose(context=row)
        assert refits(bandit) == before
        bandit.update(arm, reward, context=row)
    assert 7 <= refits(bandit) <= 30


@pytest.mark.parametrize("make", [cases.plenty_of_clicks, cases.pooled_slopes])
@pytest.mark.slow_after_first
def test_an_endless_stream_is_folded_into_few_rows_with_the_same_posterior(make, monkeypatch, tmp_path):
    case = make(np.random.default_rng(0))
    log = pd.concat([case.log.assign(x0=case.log["x0"] + 1e-3 * turn) for turn in range(20)])
    whole = case.bandit()
    whole.update_many(log)
    monkeypatch.setattr(gaussian, "MOST_ROWS", 8000)
    bandit = case.bandit()
    for start in range(0, len(log), 2000):
        bandit.update_many(log[start : start + 2000])
        assert len(bandit._state.engine.rows.arm) <= 8000
    bandit.save(path := tmp_path / "bandit.json")
    loaded = pb.Bandit.load(path)
    for context in case.contexts:
        found, expected = loaded.summary(context=context), whole.summary(context=context)
        assert found["n"].equals(expected["n"])
        np.testing.assert_allclose((found["mean"] - expected["mean"]) / expected["sd"], 0, atol=0.15)
        np.testing.assert_allclose(found["sd"], expected["sd"], rtol=0.1)
    assert "folded" in loaded.explain()
    with pytest.raises(pb.ModelError, match="under its own model alone"):
        pb.Bandit.load(path, pb.models.logistic(2.0), carry_over=True)


def sales(n_arms, arm, trials, price, reward=None):
    logits = normal("level", (n_arms,))[arm] + normal("slope") * np.e ** -(price**0.5)
    numpyro.sample("reward", dist.Binomial(trials, logits=logits), obs=reward)


@pytest.mark.parametrize(
    ("reward", "row", "message"),
    [
        (6, {}, "more than its trials"),
        (0.5, {}, "is 0.5"),
        (-1, {}, "is -1"),
        (1, {"price": -1.0}, "price = -1"),
    ],
)
def test_a_row_with_no_density_is_refused_and_changes_nothing(reward, row, message):
    bandit, good = pb.Bandit(sales, 2, seed=0), {"trials": 5, "price": 1.0}
    bandit.update(0, 2, context=good)
    before = bandit.summary(context=good)
    with pytest.raises(ValueError, match=message):
        bandit.update(1, reward, context=good | row)
    with pytest.raises(ValueError, match=message):
        bandit.update_many(
            pd.DataFrame([{"arm": 0, "reward": 1, **good}, {"arm": 1, "reward": reward, **good | row}])
        )
    pd.testing.assert_frame_equal(bandit.summary(context=good), before)


@pytest.mark.parametrize(
    "policy", ["Thompson", "EpsilonThompson", "TopTwo", "BayesUCB", "Horizon", "RandomizedIndex"]
)
@pytest.mark.slow_after_first
def test_simulated_runs_have_the_regret_of_the_exact_engine(policy):
    policy, model = (
        getattr(pb.policies, policy)(*[100] * (policy == "Horizon")),
        pb.models.linear(0, 1, ridge=1, reward_sd=1),
    )
    bandits = {
        name: pb.Bandit(model, 3, features=2, policy=policy, engine=name) for name in ("exact", "gaussian")
    }
    rows = np.random.default_rng(0).normal(size=(200, 2))
    summary = pb.simulate(model, bandits, horizon=100, runs=400, contexts=rows, seed=0).summary()
    assert abs(summary["regret"].diff().iloc[1]) < 3 * np.hypot(*summary["se"])


@pytest.mark.parametrize("name", ["linear", "logistic"])
@pytest.mark.slow
def test_pooled_slopes_learn_how_alike_the_arms_are(name):
    generator, found = np.random.default_rng(0), []
    model = pb.models.logistic(pooled=True) if name == "logistic" else pb.models.linear(pooled=True)
    for shared, own in [(1.0, 0.05), (0.05, 1.0)]:
        features, arm = generator.normal(size=(3000, 6)), generator.integers(5, size=3000)
        slopes = generator.normal(0, shared, 6) + generator.normal(0, own, (5, 6))
        reward = np.vecdot(slopes[arm], features) + generator.logistic(size=3000)
        log = pb.read_log(
            {"arm": arm, "reward": reward if name == "linear" else 1 * (reward > 0)}, context=features
        )
        bandit = pb.Bandit(pb.fit_prior(model, log), 6, seed=0)
        bandit.update_many(log)
        untried = bandit.to_arviz()["posterior"]["slopes"][:, :, 5]
        found.append(float(untried.std(["chain", "draw"]).mean()))
        assert bandit.engine == "gaussian"
    assert found[0] < 0.3 < 0.7 < found[1]
    assert pb.Bandit(pb.models.linear(0, 1, 3, 2, 1, pooled=False), 2).engine == "exact"


@pytest.mark.slow
def test_a_rare_context_that_reads_two_blocks_goes_to_nuts():
    def model(n_arms, arm, age, reward=None):
        own = normal("own", (n_arms,))
        mean = own[arm] + jnp.where(age > 65, own[(arm + 1) % n_arms], 0.0)
        numpyro.sample("reward", dist.Normal(mean, 1.0), obs=reward)

    bandit = pb.Bandit(model, 3, seed=0)
    bandit.update_many({"arm": [0, 1, 2] * 99, "age": 30.0, "reward": [0.0, 1.0, 3.0] * 99})
    assert bandit.choose(context={"age": 30}) == 2
    np.testing.assert_allclose(bandit.summary(context={"age": 70})["mean"], [0.99, 3.96, 2.97], atol=0.02)
    assert bandit.choose(context={"age": 70}) == 1
    bandit.update(1, 4.0, context={"age": 70})
    assert bandit.engine == "mcmc"
