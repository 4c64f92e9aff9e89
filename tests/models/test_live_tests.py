import copy
import datetime
import functools

import jax
import numpy as np
import pandas as pd
import pytest
import scipy.stats
from numpyro.handlers import reparam
from numpyro.infer import MCMC, NUTS
from numpyro.infer.reparam import LocScaleReparam
from scipy.special import expit

import probbandit as pb
from probbandit.families.late import LateAmount, LateConversion
from probbandit.logs import Window

ARMS = ["a", "b", "c"]
MODELS = {
    "conversion": pb.models.conversion(0.05),
    "metric": pb.models.metric(1.5, 10),
    "revenue": pb.models.revenue(30),
}
LATE = pb.models.conversion(window="7D")


def visits(kind, n_days=6, size=1500, seed=0, lifts=(0, 0.1, 0.3), drift=0.3, swing=0.0):
    """Traffic moves to the first arm as the baseline rises."""
    generator, days = np.random.default_rng(seed), []
    baseline = -3 + np.sort(generator.normal(0, drift, n_days))
    for day, level in enumerate(baseline):
        share = 0.1 + 0.7 * day / n_days
        arm = generator.choice(3, size, p=[share, *[(1 - share) / 2] * 2])
        reward = 1.0 * (generator.random(size) < expit(level + lifts + generator.normal(0, swing, 3))[arm])
        reward *= 1 if kind == "conversion" else generator.gamma(2, 15, size)
        period = datetime.date(2027, 1, 1) + datetime.timedelta(day)
        days.append(pd.DataFrame({"arm": np.take(ARMS, arm), "reward": reward, "period": period}))
    return pd.concat(days, ignore_index=True)


def snapshot(now, size=30_000, rates=(0.1, 0.1, 0.13), delays=(0.5, 0.2, 1.5)):
    """Of decisions over four days."""
    generator = np.random.default_rng(0)
    time, arm = generator.uniform(0, 4, size), generator.integers(3, size=size)
    delay = generator.exponential(np.take(delays, arm))
    delay[generator.random(size) > np.take(rates, arm)] = np.inf
    log = pd.DataFrame({"arm": np.take(ARMS, arm), "reward": 1.0 * (time + delay < now)})
    return log.assign(elapsed=pd.to_timedelta(np.minimum(delay, now - time).clip(0), unit="D"))[time < now]


def learnt(model, log, **options):
    bandit = pb.Bandit(model, ARMS, seed=0)
    bandit.update_many(log, **options)
    return bandit


@pytest.mark.parametrize("kind", MODELS)
def test_without_periods_they_are_exact(kind):
    log = visits(kind, size=20_000, drift=0).drop(columns="period")
    bandit = learnt(MODELS[kind], log)
    raw = log.groupby("arm")["reward"]
    assert bandit.engine == "exact"
    np.testing.assert_allclose(bandit.summary()["mean"], raw.mean(), rtol=0.01)
    np.testing.assert_allclose(bandit.summary()["sd"], raw.sem(), rtol=0.03)


def test_metric_without_periods_is_varts():
    assert "Normal-Gamma" in repr(pb.Bandit(MODELS["metric"], 3))


@pytest.mark.slow_after_first
@pytest.mark.parametrize("kind", MODELS)
def test_periods_undo_what_a_rising_baseline_does_to_pooled_counts(kind):
    log = visits(kind, size=40_000, lifts=(0, 0.1, 0.1), drift=0.5)
    assert log.groupby("arm")["reward"].mean().idxmax() == "a"
    bandit = learnt(MODELS[kind], log)
    summary = bandit.summary(control="a")
    assert bandit.engine == "gaussian"
    assert summary["prob_best"]["a"] < 0.01
    assert bandit.weights()["a"] < 0.02
    np.testing.assert_allclose(summary["relative_lift"][1:], 0.1, atol=0.06)


@pytest.mark.slow
@pytest.mark.parametrize("kind", [*MODELS, "late conversion", "late revenue"])
def test_the_posterior_is_that_of_numpyros_nuts(kind):
    if kind.startswith("late"):
        log = snapshot(4, size=3000)
        log["elapsed"] /= pd.Timedelta("1D")
        model = (
            pb.models.conversion(window=3) if kind == "late conversion" else pb.models.revenue(30, window=3)
        )
        if kind == "late revenue":
            log["reward"] *= np.random.default_rng(1).gamma(2, 15, len(log))
        inputs = {"elapsed": log["elapsed"].to_numpy()}
    else:
        log, model = visits(kind, size=700), MODELS[kind]
        inputs = {"n_periods": 6, "period": pd.factorize(log["period"])[0]}
    arm = np.searchsorted(ARMS, log["arm"])

    def config(site):
        return LocScaleReparam(0) if site["name"].endswith(("_shift", "_swing")) else None

    with jax.enable_x64(True):
        kernel = NUTS(
            reparam(model, config=config), dense_mass=True, target_accept_prob=0.9, max_tree_depth=7
        )
        sampler = MCMC(kernel, num_warmup=1000, num_samples=2000, progress_bar=False)
        sampler.run(jax.random.key(0), 3, arm, log["reward"].to_numpy(), **inputs)
    worth = np.asarray(sampler.get_samples()["expected_reward"])[:, np.unique(arm, return_index=True)[1]]
    draws = learnt(model, log, batch_id="all", replace=True).draws(20_000)
    for ours, theirs in [(draws, worth), (np.diff(draws), np.diff(worth))]:
        np.testing.assert_array_less(abs(ours.mean(0) - theirs.mean(0)), 0.15 * theirs.std(0))
        np.testing.assert_allclose(ours.std(0), theirs.std(0), rtol=0.1)


@pytest.mark.slow
@pytest.mark.parametrize("model", [*MODELS.values(), pb.models.conversion(window=7)], ids=repr)
def test_they_pass_every_check_that_a_custom_model_gets(model):
    @functools.wraps(model.__wrapped__, assigned=())
    def custom(*args, **kwargs):
        model(*args, **kwargs)

    log = visits("conversion" if "conversion" in repr(model) else "revenue").assign(elapsed=7.0)
    log.loc[log["reward"] > 0, "elapsed"] = np.geomspace(0.01, 6, (log["reward"] > 0).sum())
    ours, theirs = learnt(model, log), learnt(custom, log)
    assert theirs.engine == "gaussian"
    np.testing.assert_allclose(ours.weights(), theirs.weights(), atol=0.04)


@pytest.mark.slow_after_first
@pytest.mark.parametrize(
    ("successes", "trials", "n_days"),
    [((95, 96, 97), 100, 1), ((200, 300, 400), 10**6, 2), ((0, 0, 0), 5000, 3), ((0, 250, 250), 5000, 5)],
)
def test_a_rate_far_from_the_typical_one_is_not_taken_for_freak_periods(successes, trials, n_days):
    rows = {"arm": ARMS * n_days, "trials": trials, "successes": successes * n_days}
    bandit = learnt(MODELS["conversion"], rows | {"period": np.arange(n_days).repeat(3)})
    rates, found = np.divide(successes, trials), bandit.summary()["mean"]
    np.testing.assert_array_less(abs(found - rates), 0.2 * rates * (1 - rates) + 4 / trials)
    assert bandit.engine == "gaussian"


@pytest.mark.slow
def test_a_baseline_that_moves_far_more_than_expected_is_not_taken_for_swings():
    generator = np.random.default_rng(0)
    mean = generator.normal(1.5, 50, (6, 1)) + generator.normal([0, 0, 2], 10 / 1000**0.5, (6, 3))
    rows = {"arm": ARMS * 6, "period": np.arange(6).repeat(3), "count": 1000, "mean": mean.ravel(), "sd": 10}
    lift = learnt(MODELS["metric"], rows).summary(control="a")["lift"]
    np.testing.assert_allclose(lift, (mean - mean[:, :1]).mean(axis=0), atol=0.1)


def test_daily_totals_give_what_raw_rows_do():
    log = visits("conversion")
    daily = log.groupby(["period", "arm"])["reward"].agg(trials="size", successes="sum").reset_index()
    found = [learnt(MODELS["conversion"], each).weights() for each in (log, daily)]
    np.testing.assert_allclose(*found, atol=1e-3)


@pytest.mark.slow
def test_daily_means_and_spreads_give_what_raw_rows_do():
    log = visits("metric")
    daily = log.groupby(["period", "arm"])["reward"].agg(count="size", mean="mean", sd="std").reset_index()
    found = [learnt(MODELS["metric"], each).summary()[["n", "mean", "sd"]] for each in (log, daily)]
    np.testing.assert_allclose(*found, rtol=1e-6)


@pytest.mark.slow_after_first
@pytest.mark.parametrize("kind", ["metric", "revenue"])
def test_a_file_grows_with_the_periods_and_not_with_the_rewards(kind, tmp_path):
    log = visits(kind, size=20_000)
    log["reward"] += (kind == "metric") * np.random.default_rng(0).random(len(log))
    bandit = learnt(MODELS[kind], log)
    bandit.save(path := tmp_path / "bandit.json")
    assert path.stat().st_size < 20_000
    pd.testing.assert_series_equal(pb.Bandit.load(path, resume=True).weights(), bandit.weights())
    plain = pb.Bandit.load(path, pb.models.normal_gamma(1, 1, 2, 100), carry_over=True)
    np.testing.assert_allclose(plain.summary()["mean"], log.groupby("arm")["reward"].mean(), rtol=1e-3)


@pytest.mark.slow
def test_condensed_rows_are_not_given_to_another_likelihood(tmp_path):
    learnt(MODELS["metric"], visits("metric")).save(path := tmp_path / "bandit.json")
    with pytest.raises(pb.ModelError, match="needs the rewards themselves"):
        pb.Bandit.load(path, MODELS["revenue"], carry_over=True)
    assert pb.Bandit.load(path, pb.models.metric(2, 20), carry_over=True).summary()["n"].sum() == 9000


def test_single_rewards_join_in():
    bandit = learnt(MODELS["conversion"], visits("conversion"))
    bandit.update(bandit.choose(), 1, context={"period": "2027-01-07"})
    with pytest.raises(ValueError, match="'period' is missing"):
        bandit.update("a", 1)
    assert bandit.summary()["n"].sum() == 9001
    assert copy.deepcopy(bandit).weights().equals(bandit.weights())


def test_a_look_changes_no_later_decision():
    bandits, log = [pb.Bandit(MODELS["conversion"], ARMS, seed=0) for _ in range(2)], visits("conversion")
    for _, day in log.groupby("period"):
        for bandit in bandits:
            bandit.update_many(day)
        if day["period"].iloc[0].day == 3:
            bandits[0].should_stop(0.001)
        assert bandits[0].choose_many(50) == bandits[1].choose_many(50)


@pytest.mark.parametrize("kind", MODELS)
def test_scales_are_fitted_to_experiments_of_any_size(kind):
    generator, logs = np.random.default_rng(0), []
    for number in range(25):
        log = visits(kind, 5 + number % 4, 8000, number, generator.normal(0, 0.2, 3), drift=0.3, swing=0.1)
        logs.append(log[(log["arm"] != "c") | (number % 2 == 0)].assign(experiment=number))
    params = pb.fit_prior(getattr(pb.models, kind)(), pd.concat(logs)).params
    unit = 1.5 if kind == "metric" else 1  # A share of the mean reward.
    assert params["period_sd"] == pytest.approx(0.3 * unit, rel=0.25)
    assert params["swing_sd"] == pytest.approx(0.1 * unit, rel=0.3)
    assert params["spread"] == pytest.approx(0.2 * unit, rel=0.3)


# Late conversions


def test_the_chances_of_a_late_conversion_add_up():
    edges, log_hazards = Window.of(10).edges, np.linspace(-4, -2, len(Window.of(10).edges) - 1)
    with jax.enable_x64(True):
        late = LateConversion(log_hazards, np.array(edges[1:]), edges)
        converted = np.exp(late.log_prob(1)).cumsum()
        np.testing.assert_allclose(converted + np.exp(late.log_prob(0)), 1)
        assert converted[-1] == pytest.approx(float(late.mean))
        amounts = LateAmount(log_hazards, np.array([edges[5], 11.0]), edges, 5.0, 2.0).log_prob(4.0)
        expected = [late.log_prob(1)[4] + scipy.stats.norm.logpdf(4, 5, 2), late.log_prob(0)[-1]]
    np.testing.assert_allclose(amounts, expected, rtol=1e-9)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("n_days", "delay", "rounded"),
    [(2, 0.0, np.abs), (10, None, np.floor)],
    ids=["at once", "in whole days"],
)
def test_delays_that_are_far_from_smooth_leave_the_rates_right(n_days, delay, rounded):
    generator, size = np.random.default_rng(0), 30_000 * n_days
    time, arm, rates = generator.uniform(0, n_days, size), generator.integers(3, size=size), [0.05, 0.06, 0.4]
    delay = generator.exponential(1, size) if delay is None else delay
    reward = (generator.random(size) < np.take(rates, arm)) & (time + delay < n_days)
    elapsed = pd.to_timedelta(rounded(np.where(reward, delay, n_days - time)), unit="D")
    log = {"arm": np.take(ARMS, arm), "reward": reward, "elapsed": elapsed, "period": time.astype(int)}
    bandit = learnt(LATE, log, batch_id="all", replace=True)
    np.testing.assert_allclose(bandit.summary()["mean"], rates, rtol=0.15)
    assert bandit.engine == "gaussian"


def trial_log(now, moments, smooth=0.0, rates=(0.05, 0.05, 0.05), size=30_000):
    """Conversions come at these moments, but for a share whose delays are exponential."""
    generator, size = np.random.default_rng(0), round(size * now)
    time, arm = generator.uniform(0, now, size), generator.integers(3, size=size)
    is_smooth = generator.random(size) < smooth
    delay = np.where(is_smooth, generator.exponential(1, size), generator.choice(moments, size))
    reward = (generator.random(size) < np.take(rates, arm)) & (time + delay < now)
    elapsed = pd.to_timedelta(np.where(reward, delay, now - time), unit="D")
    log = {"arm": np.take(ARMS, arm), "reward": 1.0 * reward, "elapsed": elapsed, "period": time.astype(int)}
    return pd.DataFrame(log)


@pytest.mark.slow_after_first
@pytest.mark.parametrize(
    ("now", "moments", "smooth"),
    [
        (10, [3], 0),
        (5, [3], 0),
        (3, [0.5], 0),
        (7, [4], 0),
        (9, [6.3], 0),
        (10, [7], 0),
        (6, [1, 5], 0),
        (5, [0, 4], 0),
        (4, [3], 0.5),
        (10, [3], 0.5),
    ],
)
def test_conversions_that_come_in_bursts_leave_the_rates_right(now, moments, smooth):
    summary = learnt(LATE, trial_log(now, moments, smooth), batch_id="all", replace=True).summary()
    # The three arms have at least 3,000 conversions, so this is over three standard errors.
    assert summary["mean"].mean() == pytest.approx(0.05, rel=0.08)
    np.testing.assert_array_less(abs(summary["mean"] - 0.05), 3 * summary["sd"])


@pytest.mark.slow
@pytest.mark.parametrize("now", [3.5, 4, 8])
def test_without_periods_a_burst_gives_the_rate_of_the_rows_that_have_passed_it(now):
    log = trial_log(now, [3], rates=(0.02, 0.05, 0.6)).drop(columns="period")
    passed = log[log["elapsed"] >= pd.Timedelta("3D")].groupby("arm")["reward"]
    summary = learnt(LATE, log, batch_id="all", replace=True).summary()
    np.testing.assert_array_less(abs(summary["mean"] - passed.mean()), 0.75 * passed.sem())
    np.testing.assert_allclose(summary["sd"], passed.sem(), rtol=0.25)


@pytest.mark.slow
def test_revenue_that_comes_in_a_burst_is_right():
    log = trial_log(6, [3])
    log["reward"] *= np.random.default_rng(1).gamma(4, 7.5, len(log))
    summary = learnt(pb.models.revenue(30, window="7D"), log, batch_id="all", replace=True).summary()
    assert summary["mean"].mean() == pytest.approx(1.5, rel=0.06)


@pytest.mark.slow
def test_a_burst_is_the_same_in_one_snapshot_and_in_a_batch_for_each_day(tmp_path):
    log, bandit = trial_log(10, [3.4]), pb.Bandit(LATE, ARMS, seed=0)
    for day, rows in log.groupby("period"):
        bandit.update_many(rows, batch_id=day, replace=day >= 3)
    bandit.save(path := tmp_path / "bandit.json")
    found = [
        own.summary()["mean"] for own in (pb.Bandit.load(path), learnt(LATE, log, batch_id=0, replace=True))
    ]
    np.testing.assert_allclose(*found, rtol=0.005)


@pytest.mark.slow
@pytest.mark.parametrize(("now", "moments"), [(2, [3]), (3, np.linspace(2.7, 3.3))], ids=["before", "during"])
def test_until_a_burst_is_over_the_rates_are_unsure(now, moments):
    bandit = learnt(LATE, trial_log(now, moments), batch_id="all", replace=True)
    summary = bandit.summary()
    assert ((summary["lower"] < 0.05) & (summary["upper"] > 0.05)).all()
    assert not bandit.should_stop(0.001)


def test_a_slow_arm_gets_credit_for_what_is_still_to_come():
    bandit, log = pb.Bandit(LATE, ARMS, seed=0), snapshot(4)
    assert log.groupby("arm")["reward"].mean().idxmax() == "b"
    bandit.update_many(snapshot(2), batch_id="all", replace=True)
    bandit.update_many(log, batch_id="all", replace=True)
    assert bandit.weights()["c"] > 0.95
    assert not bandit.update_many(log, batch_id="all", replace=True)
    assert repr(bandit).endswith(f"{len(log):,} rewards>")


def test_open_rows_are_taken_only_in_a_batch_that_can_be_restated():
    bandit, log = pb.Bandit(LATE, ARMS), snapshot(2, size=100)
    for options in [{}, {"batch_id": "monday"}]:
        with pytest.raises(ValueError, match=r"row \d+ of the table, and its window is still open"):
            bandit.update_many(log, **options)
    with pytest.raises(ValueError, match="still open"):
        bandit.update("a", 0, context={"elapsed": "6D"})
    bandit.update("a", 0, context={"elapsed": datetime.timedelta(7)})
    bandit.update_many(snapshot(11.01, size=100), batch_id="monday")
    assert repr(bandit).endswith("101 rewards>")


def test_a_conversion_after_the_window_counts_for_nothing():
    log = snapshot(30, delays=(0.5, 0.2, 5))
    is_late = log["elapsed"] > pd.Timedelta("7D")
    found = [learnt(LATE, each).weights() for each in (log, log.assign(reward=log["reward"] * ~is_late))]
    assert log["reward"][is_late].sum() > 100
    np.testing.assert_allclose(*found, atol=1e-3)


@pytest.mark.slow
def test_once_every_window_has_closed_the_rates_are_the_raw_ones(tmp_path):
    log = snapshot(30)
    learnt(pb.models.conversion(window=pd.Timedelta("7D")), log).save(path := tmp_path / "bandit.json")
    raw = (log["reward"] * (log["elapsed"] <= pd.Timedelta("7D"))).groupby(log["arm"])
    summary = pb.Bandit.load(path).summary()
    np.testing.assert_array_less(abs(summary["mean"] - raw.mean()), 0.2 * raw.sem())
    np.testing.assert_allclose(summary["sd"], raw.sem(), rtol=0.05)


@pytest.mark.parametrize(
    ("elapsed", "message"),
    [(3.0, "unit|duration"), (datetime.timedelta(-1), "from 0 up"), (None, "elapsed")],
)
def test_a_wrong_time_is_refused(elapsed, message):
    with pytest.raises(ValueError, match=message):
        pb.Bandit(LATE, ARMS).update_many({"arm": ["a"], "reward": [1], "elapsed": [elapsed]})


@pytest.mark.parametrize("window", [0, -1, "soon", float("inf"), True, "0D"])
def test_a_wrong_window_is_refused(window):
    with pytest.raises(ValueError, match=r"window|duration"):
        pb.models.conversion(window=window)


@pytest.mark.slow
@pytest.mark.parametrize("window", [None, 7])
def test_they_take_rewards_when_nuts_is_asked_for(window):
    bandit = pb.Bandit(pb.models.conversion(0.1, window=window), 2, engine="mcmc", seed=0)
    log = {"arm": [0, 0, 1, 1], "reward": [0, 1, 0, 1], "count": [900, 100, 800, 200], "period": 1}
    bandit.update_many(pb.read_log(log | {"elapsed": [7, 1, 7, 1]}, count="count"))
    assert bandit.engine == "mcmc"
    assert repr(bandit).endswith("2,000 rewards>")
