import jax
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest
from scipy import stats

import probbandit as pb
from probbandit.families import Statistics
from probbandit.families.revenue import ZeroOrAmount
from probbandit.logs import Encoding, as_log
from probbandit.simulation import batch_loop, truths
from probbandit.simulation.delays import Delays
from probbandit.simulation.result import record_of
from probbandit.simulation.totals import Groups, Totals
from tests.support import assert_same_mean, observe, per_arm, table, trained

BETA = pb.models.beta_bernoulli(10, 190)
UNIFORM = pb.policies.Uniform()
COUNTED = {"arm": [0, 1, 1, 1], "reward": [9, 1, 2, 7], "count": [5, 1, 2, 1]}


def run(truth, bandit, **options):
    options = {"horizon": 5000, "batch_size": 1000, "runs": 200, "seed": 0, **options}
    return pb.simulate(truth, {"it": bandit}, **options)


def regret(truth, bandit, **options):
    return run(truth, bandit, **options).summary().loc["it", ["regret", "se"]]


def last_draws(simulation):
    """As draws by arms by runs."""
    return record_of(simulation, "it").ending.draws


def rates(*values):
    return lambda n_arms, arm, reward=None: observe(dist.Bernoulli(np.array(values)[arm]), reward)


def shop(n_arms, arm, n_periods, period, reward=None):
    appeal = -3 + per_arm("lift", dist.Normal(0, 0.05), n_arms)[arm]
    day = numpyro.sample("day", dist.Normal(0, 0.3).expand([n_periods]))
    numpyro.deterministic("expected_reward", jax.nn.sigmoid(appeal))
    observe(dist.Bernoulli(logits=appeal + day[period]), reward)


def stars(n_arms, arm, reward=None):
    numpyro.deterministic("reward_values", np.array([5, 1, 2]))
    observe(dist.Categorical(np.array([[0.1, 0.1, 0.8], [0.4, 0.5, 0.1]])[arm]), reward)


def of_level(likelihood):
    return lambda n_arms, arm, reward=None: observe(likelihood(np.array([0.1, 0.5])[arm]), reward)


@pytest.mark.parametrize(
    ("truth", "takes_moments", "mean", "variance", "most_rows"),
    [
        (of_level(lambda level: dist.Normal(level, 2.0)), True, 0.5, 4, 2),
        (of_level(dist.Bernoulli), False, 0.5, 0.25, 2),
        (of_level(lambda level: dist.Poisson(8 * level)), False, 4, 4, 20),
        (of_level(lambda level: ZeroOrAmount(level, 10.0, 1.0, 0.1)), True, 6, 54.5, 3),
        (stars, False, 2.7, 3.61, 3),
        (table({0: [7, 8], 1: [1, 2, 2, 7]}), False, 3, 5.5, 3),
        (pb.read_log(COUNTED, count="count"), False, 3, 5.5, 3),
        pytest.param(of_level(dist.Exponential), True, 2, 4, 2, marks=pytest.mark.slow),
        pytest.param(of_level(dist.Exponential), False, 2, 4, 100, marks=pytest.mark.slow),
    ],
)
def test_totals_have_the_distribution_of_single_rewards(truth, takes_moments, mean, variance, most_rows):
    generator, n_groups, size = np.random.default_rng(0), 3000, 100
    if callable(truth):
        environment = truths.from_model(truth, [0, 1], Encoding(), None, 1, generator).environment
    else:
        environment = truths._log_environment(as_log(truth), np.array([[0, 1]]))[0]
    groups = Groups(np.zeros(n_groups, int), np.ones(n_groups, int), np.full(n_groups, size))
    found, n_rows = Statistics.empty(n_groups), 0
    for rows in Totals(environment, takes_moments).draw(groups, generator):
        found = found.merged(Statistics.of_rows(n_groups, rows.arm, rows.reward, count=rows.count))
        n_rows += len(rows.arm)
    assert (found.count == size).all()
    assert n_rows <= most_rows * n_groups
    for values, expected in [
        (found.mean, mean),
        (size * (found.mean - mean) ** 2, variance),
        (found.m2 / (size - 1), variance),
    ]:
        assert_same_mean(values.mean(), stats.sem(values), expected, 0)


@pytest.mark.parametrize(
    ("settings", "delay"),
    [
        ({"minimize": True, "half_life": 20}, 35),
        ({"binarize": (-1, 2), "policy": pb.policies.TopTwo()}, 0),
    ],
)
@pytest.mark.slow
def test_regret_is_that_of_the_loop_over_rounds(monkeypatch, settings, delay):
    model = pb.models.normal_gamma(0, 1, 4, 3)
    bandit = pb.Bandit(model, 4, **settings)
    bandit.retire_arm(1)
    options = {"horizon": 110, "batch_size": 25, "runs": 1000, "delay": delay}
    by_round = run(model, bandit, **options)
    monkeypatch.setattr(batch_loop, "suits", lambda *_: True)
    by_batch = run(model, bandit, **options)
    for gap in (by_round.runs("it") - by_batch.runs("it")).to_numpy().T:
        assert gap.any()
        assert_same_mean(gap.mean(), stats.sem(gap), 0, 0)
    inside_a_batch = (own.curves().iloc[30][["regret", "se"]] for own in (by_round, by_batch))
    assert_same_mean(*next(inside_a_batch), *next(inside_a_batch))


@pytest.mark.slow
def test_stopping_is_that_of_a_live_bandit():
    generator, live, true = np.random.default_rng(0), [], np.array([0.045, 0.05, 0.056])
    for _ in range(100):
        bandit, n_rounds, lost = pb.Bandit(BETA, 3), 0, 0.0
        while n_rounds < 10_000 and not (n_rounds and bandit.should_stop(5e-4)):
            trials = generator.multinomial(1000, bandit.weights(floor=0.1))
            bandit.update_many(
                {"arm": range(3), "trials": trials, "successes": generator.binomial(trials, true)}
            )
            n_rounds, lost = n_rounds + 1000, lost + trials @ (true[2] - true)
        picked = bandit.summary()["expected_loss"].idxmin()
        lost += (10_000 - n_rounds) * (true[2] - true[picked])
        live.append([n_rounds, bandit.should_stop(5e-4), picked == 2, lost])
    simulation = run(rates(*true), pb.Bandit(BETA, 3), horizon=10_000, runs=1000, floor=0.1, max_loss=5e-4)
    planned = simulation.runs("it")[["rounds_to_stop", "stopped", "picked_best", "regret"]].astype(float)
    for name, values in zip(planned, np.transpose(live), strict=True):
        assert_same_mean(planned[name].mean(), planned[name].sem(), values.mean(), stats.sem(values))


@pytest.mark.parametrize(("minimize", "best"), [(False, "b"), (True, "a")])
def test_an_even_split_that_stops_commits_to_its_pick(minimize, best):
    bandit = pb.Bandit(BETA, ["a", "retired", "b"], policy=UNIFORM, minimize=minimize)
    bandit.retire_arm("retired")
    simulation = run(rates(0.02, 0.9 - 0.9 * minimize, 0.22), bandit, max_loss=1e-3)
    runs, summary = simulation.runs("it"), simulation.summary().loc["it"]
    assert set(runs["picked"]) == {best}
    assert summary[["rounds_to_stop", "stopped", "picked_best"]].tolist() == [1000, 1, 1]
    assert_same_mean(summary["regret"], summary["se"], 500 * 0.2, 0)
    np.testing.assert_allclose(runs["saved"] + runs["regret"], 2500 * 0.2)


@pytest.mark.slow
def test_runs_that_stop_early_leave_the_others_beliefs_calibrated():
    simulation = run(BETA, pb.Bandit(BETA, 3), runs=1000, max_loss=3e-4)
    runs, ending = simulation.runs("it"), record_of(simulation, "it").ending
    assert runs["rounds_to_stop"].nunique() == 5
    assert (runs["rounds_to_stop"][~runs["stopped"]] == 5000).all()
    assert_same_mean(runs["picked_best"].mean(), runs["picked_best"].sem(), runs["prob_best"].mean(), 0)
    assert runs["loss"][runs["stopped"]].mean() < 3e-4
    assert stats.kstest((ending.draws < ending.worth).mean(axis=0).ravel(), "uniform").pvalue > 0.001


def test_a_floor_holds_and_a_huge_batch_costs_no_more():
    found = run(rates(0.1, 0.5), pb.Bandit(BETA, 2), horizon=10**9, batch_size=10**8, runs=4, floor=0.1)
    assert found.allocation("it")["second"].iloc[-1] == pytest.approx(0.1, abs=1e-3)
    assert "picked_best" not in found.summary()


def test_regret_is_against_each_periods_best_and_the_pick_against_the_whole_tests():
    def crossing(n_arms, arm, n_periods, period, reward=None):
        observe(dist.Bernoulli(0.3 + (arm == 1) * (0.2 - 0.3 * (period == 4))), reward)

    summary = run(crossing, pb.Bandit(BETA, 2, policy=UNIFORM), max_loss=0).summary().loc["it"]
    assert_same_mean(summary["regret"], summary["se"], 500 * (4 * 0.2 + 0.1), 0)
    assert summary[["rounds_to_stop", "stopped", "picked_best"]].tolist() == [5000, 0, 1]


@pytest.mark.slow
def test_under_drift_only_a_model_with_periods_covers_the_lift():
    def coverage(model):
        simulation = run(shop, pb.Bandit(model, 3), horizon=160_000, batch_size=20_000, max_loss=0)
        ending = record_of(simulation, "it").ending
        rank = (ending.draws[:, 1] - ending.draws[:, 0] < ending.worth[1] - ending.worth[0]).mean(axis=0)
        return np.mean(abs(rank - 0.5) < 0.45)

    assert_same_mean(coverage(shop), (0.09 / 200) ** 0.5, 0.9, 0)
    assert coverage(BETA) < 0.7


@pytest.mark.slow
def test_new_periods_follow_those_that_a_bandit_holds():
    def days(n_arms, arm, n_periods, period, reward=None):
        level = numpyro.sample("level", dist.Normal(0, 100).expand([n_periods]))
        observe(dist.Normal(level[period] + per_arm("lift", dist.Normal(), n_arms)[arm], 1), reward)

    bandit = pb.Bandit(days, ["a", "b"])
    bandit.update_many({"arm": ["a", "b"], "reward": [90, 90], "period": ["2027-01-04"] * 2})
    # Worth is that of the last period, whose level would be far higher if it were the old one.
    found = run(table({"a": [-1, 1], "b": [0, 2]}), bandit, horizon=1000, runs=4, max_loss=0)
    np.testing.assert_allclose(last_draws(found).mean(axis=(0, 2)), [0, 1], atol=0.1)


def test_a_bandit_without_a_window_takes_late_conversions_for_zeros():
    delay = {"slow": dist.Exponential(0.5), "spiked": dist.Delta(1.0)}
    bandit = pb.Bandit(pb.models.beta_bernoulli(), ["slow", "spiked"], policy=UNIFORM)
    found = run(
        rates(0.4, 0.3),
        bandit,
        horizon=400_000,
        batch_size=100_000,
        runs=8,
        delay=delay,
        period="12h",
        max_loss=0,
    )
    ages = np.array([0.25, 0.75, 1.25, 1.75])
    seen = [0.4 * stats.expon(scale=2).cdf(ages).mean(), 0.3 * 0.5]
    np.testing.assert_allclose(last_draws(found).mean(axis=(0, 2)), seen, atol=0.001)
    assert not found.runs("it")["picked_best"].any()


@pytest.mark.slow
def test_late_conversions_fade_with_their_decisions():
    bandit = pb.Bandit(pb.models.beta_bernoulli(), 1, half_life=100_000)
    found = run(
        rates(0.6),
        bandit,
        horizon=200_000,
        batch_size=100_000,
        runs=8,
        delay=dist.Uniform(1, 1.2),
        max_loss=0,
    )
    assert last_draws(found).mean() == pytest.approx(0.6 * 0.5 / 1.5, abs=0.001)


@pytest.mark.slow
def test_a_bandit_with_a_window_counts_what_comes_within_it():
    delay = {0: dist.Exponential(0.1), 1: dist.LogNormal(0.0, 1.0)}
    bandit = pb.Bandit(pb.models.conversion(0.1, window=4), 2, policy=UNIFORM)
    found = run(rates(0.2, 0.1), bandit, horizon=800_000, batch_size=100_000, runs=4, delay=delay, max_loss=0)
    within = [0.2 * stats.expon(scale=10).cdf(4), 0.1 * stats.lognorm(1).cdf(4)]
    np.testing.assert_allclose(last_draws(found).mean(axis=(0, 2)), within, rtol=0.015)


def test_slots_hold_the_mean_delay_of_their_conversions():
    first, second = Delays([dist.Exponential(1.0)], 1).slots(np.array([2.0]), np.array([0, 0.5, 9]))
    assert (first.lag, second.lag) == (0, 0)
    np.testing.assert_allclose(second.hazard, 1 - np.exp(-1.5))
    np.testing.assert_allclose(second.elapsed, stats.expon.expect(lb=0.5, ub=2, conditional=True), rtol=1e-3)


def test_a_bandit_that_holds_rewards_without_periods_goes_on_without():
    bandit = trained(pb.models.conversion(0.5), {"a": [1] * 200, "b": [0] * 200})
    assert regret(rates(0.9, 0.1), bandit, period="1D", runs=4)["regret"] == 0


def with_age(n_arms, arm, age, reward=None):
    observe(dist.Normal(per_arm("slope", dist.Normal(), n_arms)[arm] * age, 1), reward)


@pytest.mark.parametrize(
    ("truth", "model", "options", "message"),
    [
        (BETA, None, {"max_loss": 0.1}, "'it' needs a model"),
        (BETA, BETA, {"max_loss": -1}, "max_loss must be 0 or more"),
        (BETA, BETA, {"floor": 0.6}, "floor must be from 0 to 0.5"),
        (BETA, BETA, {"period": "soon"}, "period must be the length of a batch"),
        (BETA, BETA, {"period": 0}, "period must be the length of a batch"),
        (BETA, BETA, {"floor": 0.1, "batch_size": 1, "horizon": 20_000}, "Set batch_size"),
        (BETA, BETA, {"floor": 0.1, "contexts": pd.DataFrame({"age": [1]})}, "floor .* contexts"),
        (with_age, BETA, {"max_loss": 0.1}, "The truth takes a context, inputs"),
        (BETA, BETA, {"delay": {0: dist.Exponential()}}, "no distribution for the arm 1"),
        (BETA, BETA, {"delay": {"x": dist.Exponential()}}, "'x', which is not an arm"),
        (BETA, BETA, {"delay": {0: 1, 1: 2}}, "must be a NumPyro distribution"),
        (BETA, BETA, {"delay": dist.Normal()}, "cannot be negative"),
        (pb.models.gaussian(0, 1, 1), BETA, {"max_loss": 0.1}, "gave the bandit 'it'.*0 or 1"),
        pytest.param(
            BETA,
            pb.models.conversion(0.05, window="7D"),
            {"delay": dist.Exponential(), "max_loss": 0},
            'period=, such as "1D"',
            marks=pytest.mark.slow,
        ),
    ],
)
def test_bad_input(truth, model, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        run(truth, pb.Bandit(model, 2, policy=UNIFORM), runs=2, **options)
