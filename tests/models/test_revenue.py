"""`revenue` follows each arm's mean, whatever the shape of its amounts."""

from pathlib import Path

import jax
import numpy as np
import numpyro
import pandas as pd
import pytest
from scipy import stats

import probbandit as pb
from benchmarks.revenue import SHAPES, coverage
from probbandit.families.revenue import ZeroOrAmount
from tests.engines.test_accuracy import assert_same_posterior
from tests.support import table, trained

SAVED = Path(__file__).parent.parent / "saved"


def sales(amounts, n=40_000):
    """Every arm sells to 5%; `amounts` draws what each pays."""
    rng = np.random.default_rng(0)
    return {arm: (rng.random(n) < 0.05) * draw(rng, n) for arm, draw in amounts.items()}


def flat(rng, n):
    return rng.lognormal(np.log(30), 0.3, n)


BETTER = {
    "two plans": lambda rng, n: rng.choice([10.0, 300.0], n, p=[0.85, 0.15]),
    "wide baskets": lambda rng, n: rng.lognormal(np.log(22), 1.3, n),
    "refunds": lambda rng, n: rng.choice([70.0, -30.0], n, p=[0.8, 0.2]),
    "one price": lambda rng, n: np.full(n, 49.0),
}


@pytest.mark.parametrize("typical_amount", [5, 25, 125])
@pytest.mark.parametrize("better", BETTER.values(), ids=BETTER)
def test_it_ranks_by_the_mean(better, typical_amount):
    rewards = sales({"flat": flat, "better": better})
    bandit = trained(pb.models.revenue(typical_amount), rewards)
    summary, raw = bandit.summary(), pd.DataFrame(rewards)
    assert bandit.engine == "exact"
    assert (abs(summary["mean"] - raw.mean()) < raw.sem()).all()
    np.testing.assert_allclose(summary["sd"], raw.sem(), rtol=0.1)
    assert summary["prob_best"]["better"] > 0.99


@pytest.mark.parametrize(("n_sales", "least"), [(30, 0.8), (300, 0.87)])
@pytest.mark.parametrize("shape", ["Lognormal, log sd 1.5", "Two plans", "Refunds"])
def test_its_intervals_cover(shape, n_sales, least):
    assert least <= coverage(SHAPES[shape](), n_sales, n_arms=2000) < 0.96


@pytest.mark.slow
def test_it_agrees_with_numpyros_nuts_and_our_own():
    model, rewards = pb.models.revenue(25), sales({"flat": flat, "plans": BETTER["two plans"]}, 1500)
    exact = trained(model, rewards).summary()
    assert_same_posterior(trained(model, rewards, engine="mcmc").summary(), exact)
    mcmc = numpyro.infer.MCMC(numpyro.infer.NUTS(model), num_warmup=500, num_samples=3000, progress_bar=False)
    mcmc.run(jax.random.key(0), 2, np.repeat([0, 1], 1500), table(rewards)["reward"])
    sites = mcmc.get_samples()
    worth = sites["rate"] * (sites["amount"] + 20 * sites["windfall"] * sites["precision"] ** -0.5)
    assert (abs(worth.mean(axis=0) - exact["mean"].to_numpy()) < 0.15 * exact["sd"].to_numpy()).all()


def test_its_moments_are_those_of_its_draws():
    bandit = trained(pb.models.revenue(25), sales({"flat": flat, "refunds": BETTER["refunds"]}, 600))
    draws, summary = bandit.draws(400_000), bandit.summary()
    np.testing.assert_allclose(summary["mean"], draws.mean(axis=0), rtol=0.003)
    np.testing.assert_allclose(summary["sd"], draws.std(axis=0), rtol=0.01)


def test_the_distribution_matches_scipy_and_its_own_draws():
    distribution = ZeroOrAmount(0.2, 3.0, 0.5, 0.01)
    expected = [0.8, 0.2 * 0.99 * stats.norm(3, 0.5).pdf(2)]
    np.testing.assert_allclose(np.exp(distribution.log_prob(np.array([0.0, 2.0]))), expected, 1e-5)
    draws = np.asarray(distribution.sample(jax.random.key(0), (1_000_000,)))
    np.testing.assert_allclose([distribution.mean, distribution.variance], [draws.mean(), draws.var()], 0.02)


def test_single_shuffled_and_counted_rewards_give_one_posterior():
    model, rewards = pb.models.revenue(25), sales({"a": BETTER["refunds"], "b": BETTER["two plans"]}, 400)
    log, single, counted = pd.DataFrame(table(rewards)), *(pb.Bandit(model, ["a", "b"]) for _ in range(2))
    for arm, reward in log.sample(frac=1, random_state=0).itertuples(index=False):
        single.choose()
        single.update(arm, reward)
    counted.update_many(pb.read_log(log.value_counts().reset_index(), reward="reward", count="count"))
    for bandit in (single, counted):
        pd.testing.assert_frame_equal(bandit.summary(), trained(model, rewards).summary(), rtol=1e-6)


def test_its_file_does_not_grow_with_the_rows(tmp_path):
    for n_rows in (100, 100_000):
        trained(pb.models.revenue(25), sales({"a": flat, "b": flat}, n_rows)).save(tmp_path / str(n_rows))
    assert (tmp_path / "100000").stat().st_size < (tmp_path / "100").stat().st_size + 1000


def test_a_file_of_format_1_opens_with_all_its_rewards():
    rewards = {"a": [0] * 30 + [10] * 8 + [300] * 2, "b": [0] * 35 + [25.5, 30, 31, 28, 40, 12]}
    loaded, prior = (
        pb.Bandit.load(SAVED / "bandit-1-revenue.json"),
        pb.Prior.load(SAVED / "prior-1-revenue.json"),
    )
    assert prior.params["typical_amount"] == pytest.approx(10)
    pd.testing.assert_frame_equal(loaded.summary(), trained(prior, rewards).summary(), rtol=1e-6)


@pytest.mark.parametrize("spread", [0, 0.8, 1.5])
@pytest.mark.slow
def test_a_fitted_prior_describes_its_log(spread):
    log = table(sales(dict.fromkeys("abc", lambda rng, n: rng.lognormal(4.4, spread, n))))
    prior = pb.fit_prior(pb.models.revenue(), log)
    found = prior.summary()["estimate"]
    assert found["typical reward"] == pytest.approx(log["reward"].mean(), rel=0.01)
    assert np.isfinite(found).all()
    assert pb.check(prior, log).passed


def test_many_experiments_make_the_fitted_prior_sure():
    rng, arm = np.random.default_rng(0), np.repeat(np.arange(200), 2000)
    rate, amount = rng.beta(25, 475, 200), rng.normal(50, 10, 200)
    log = {"arm": arm, "reward": (rng.random(len(arm)) < rate[arm]) * rng.exponential(amount[arm])}
    one, many = (pb.fit_prior(pb.models.revenue(), each) for each in (log, {**log, "experiment": arm // 2}))
    assert [many.params[name] for name in ("rate_spread", "amount_spread")] == pytest.approx(
        [0.2, 0.2], abs=0.04
    )
    assert one.summary()["estimate"]["worth in rewards"] < 20 < many.summary()["estimate"]["worth in rewards"]


def test_simulated_regret_is_the_live_bandits():
    rewards = sales({"flat": flat, "dear": lambda rng, n: 3 * flat(rng, n)}, 4000)
    model, rng, gap = pb.models.revenue(40), np.random.default_rng(0), np.ptp(pd.DataFrame(rewards).mean())
    simulated = pb.simulate(
        table(rewards), {"it": pb.Bandit(model, list(rewards))}, horizon=300, runs=512, seed=0
    )
    live = np.zeros(100)
    for run in range(100):
        bandit = pb.Bandit(model, list(rewards), seed=run)
        for at in rng.integers(4000, size=300):
            bandit.update(arm := bandit.choose(), rewards[arm][at])
            live[run] += gap * (arm == "flat")
    regret = simulated.regret["it"]
    assert abs(regret.mean() - live.mean()) < 4 * np.hypot(regret.sem(), stats.sem(live))
