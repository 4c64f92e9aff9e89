import tracemalloc

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest
from matplotlib.figure import Figure

import probbandit as pb
from models.risk_averse import risk_averse
from probbandit.simulation import race as racing
from tests.support import FAMILIES, assert_same_mean, compilations, observe, per_arm, table, trained

GAUSSIAN = pb.models.normal_gamma(0, 1, 4, 3)


def run(truth, bandit, **options):
    return pb.simulate(truth, {"it": bandit}, **{"horizon": 100, "runs": 500, "seed": 0, **options})


def regret(truth, bandit, **options):
    return run(truth, bandit, **options).summary().loc["it", ["regret", "se"]]


def mean_and_error(values):
    return np.mean(values), np.std(values) / len(values) ** 0.5


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.slow_after_first
def test_simulated_and_live_regret_agree_on_a_log(family):
    model, rewards = FAMILIES[family]
    low, high = min(rewards), max(rewards)
    pools = {"a": [low, high, high], "b": [low, low, high], "c": [low, low, low, high]}
    gaps = {arm: np.mean(pools["a"]) - np.mean(pool) for arm, pool in pools.items()}
    rng, live = np.random.default_rng(0), []
    for seed in range(100):
        bandit, lost = pb.Bandit(model, list(pools), seed=seed), 0.0
        for _ in range(60):
            arm = bandit.choose()
            bandit.update(arm, pools[arm][rng.integers(len(pools[arm]))])
            lost += gaps[arm]
        live.append(lost)
    assert_same_mean(
        *regret(table(pools), pb.Bandit(model, list(pools)), horizon=60, runs=4000), *mean_and_error(live)
    )


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.slow_after_first
def test_regret_starts_at_the_priors_expected_loss(family):
    model = FAMILIES[family][0]
    found = run(model, pb.Bandit(model, 2), horizon=1, runs=4000)
    first = found.curves().iloc[0]
    assert_same_mean(first["regret"], first["se"], pb.Bandit(model, 2).summary()["expected_loss"][0], 0.003)


def test_the_bandit_starts_from_its_state_and_is_left_unchanged():
    log = table({"good": [1, 1, 1, 0] * 50, "bad": [0, 0, 0, 1] * 50})
    bandit, twin = (pb.Bandit(pb.models.beta_bernoulli(), ["good", "bad"], seed=0) for _ in range(2))
    assert regret(log, bandit)["regret"] > 1
    assert bandit.choose_many(50) == twin.choose_many(50)
    bandit.update_many(log)
    assert regret(log, bandit)["regret"] == 0


@pytest.mark.parametrize(("offset", "scale"), [(1e9, 1), (1e4, 1), (0, 1e-30), (0, 1e30), (0, 1e-4)])
def test_any_offset_and_scale(offset, scale):
    moved = pb.models.normal_gamma(offset, 1, 4, 3 * scale**2)
    plain = regret(GAUSSIAN, pb.Bandit(GAUSSIAN, 5), runs=2000)
    assert_same_mean(*regret(moved, pb.Bandit(moved, 5), runs=2000) / scale, *plain)


@pytest.mark.parametrize(
    "model",
    [
        pb.models.normal_gamma(0, 0.001, 0.001, 0.001),
        pb.models.beta_bernoulli(0.01, 0.01),
        pb.models.gamma_poisson(0.001, 0.001),
        pb.models.gamma_exponential(0.001, 0.001),
    ],
)
@pytest.mark.parametrize("best", [0, 3])
@pytest.mark.slow_after_first
def test_vague_priors_break_ties_fairly(model, best):
    log = table({arm: [arm == best] for arm in range(4)})
    found = regret(log, pb.Bandit(model, [0, 1, 2, 3]), horizon=1, runs=8000)
    assert_same_mean(*found, 0.75, 0)


def test_the_seed_decides_the_result_on_any_number_of_cores(monkeypatch):
    bandit, results = pb.Bandit(GAUSSIAN, 5), []
    for cores in (1, 3):
        monkeypatch.setattr(racing, "usable_cores", lambda n=cores: n)
        results.append(run(GAUSSIAN, bandit, runs=1300).regret)
    pd.testing.assert_frame_equal(*results)
    assert results[0].query("it > 0")["it"].is_unique
    assert not results[0].equals(run(GAUSSIAN, bandit, runs=1300, seed=1).regret)


def test_other_hyperparameters_seeds_and_lengths_compile_nothing():
    run(GAUSSIAN, pb.Bandit(GAUSSIAN, 6))
    other = pb.models.normal_gamma(1, 2, 5, 4)
    with compilations() as compiled:
        run(other, pb.Bandit(other, 6), seed=1, horizon=150)
    assert not compiled


def test_another_worth_of_the_same_form_compiles_nothing_and_is_the_one_that_is_played():
    truth = risk_averse(5.0)
    mistaken = run(truth, pb.Bandit(risk_averse(-5.0), 4)).regret["it"].mean()
    with compilations() as compiled:
        right = run(truth, pb.Bandit(risk_averse(5.0), 4)).regret["it"].mean()
    assert not compiled
    assert right < mistaken / 3


def test_memory_does_not_grow_with_rounds():
    bandit, peaks = pb.Bandit(GAUSSIAN, 6), []
    for horizon in (500, 500, 20_000):
        tracemalloc.start()
        run(GAUSSIAN, bandit, horizon=horizon)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] < 1.5 * peaks[1]


@pytest.mark.slow
def test_any_distribution_can_be_the_truth():
    def ordinal(n_arms, arm, reward=None):
        numpyro.deterministic("reward_values", jnp.array([1.0, 2.0, 5.0]))
        quality = per_arm("quality", dist.StudentT(5, numpyro.sample("level", dist.Normal()), 1), n_arms)
        observe(dist.OrderedLogistic(quality[arm], jnp.array([-1.0, 1.0])), reward)

    bandit = pb.Bandit(pb.models.dirichlet_categorical([1, 2, 5], 1), 3)
    assert run(ordinal, bandit, horizon=300).summary()["most_pulled_best"]["it"] > 0.85


def test_random_arms_come_from_one_experiment_and_have_enough_rewards():
    # Within an experiment the eligible arms differ by 1; any other pairing differs by far more.
    rows = (
        [("x", "a", 0)] * 3
        + [("x", "b", 1)] * 3
        + [("y", "a", 100)] * 3
        + [("y", "b", 101)] * 3
        + [("y", "c", 50)]
    )
    log = pd.DataFrame(rows, columns=["experiment", "arm", "reward"])
    bandit = pb.Bandit(None, 2, policy=pb.policies.TS20())
    assert (run(log, bandit, horizon=2, min_count=3).regret["it"] == 1).all()
    with pytest.raises(ValueError, match="Lower min_count"):
        run(log, bandit)


LOG = table({"a": [0, 1] * 30, "b": [1, 1, 0] * 20})


@pytest.mark.parametrize(
    ("truth", "bandits", "options", "message"),
    [
        (GAUSSIAN, lambda: [pb.Bandit(GAUSSIAN, 2)], {}, "dict of Bandit"),
        (GAUSSIAN, lambda: {}, {}, "empty"),
        (GAUSSIAN, lambda: {"a": pb.Bandit(GAUSSIAN, 2), "b": pb.Bandit(GAUSSIAN, 3)}, {}, "same arms"),
        (GAUSSIAN, lambda: {"a": pb.Bandit(GAUSSIAN, 2)}, {"horizon": 0}, "horizon must be at least 1"),
        (GAUSSIAN, lambda: {"a": pb.Bandit(GAUSSIAN, 2)}, {"runs": 10**12}, "limit"),
        (
            GAUSSIAN,
            lambda: {"a": pb.Bandit(pb.models.beta_bernoulli(), 2)},
            {},
            "gave the bandit 'a'.*0 or 1",
        ),
        (pb.models.normal_gamma(), lambda: {"a": pb.Bandit(GAUSSIAN, 2)}, {}, "no value for mu"),
        (LOG, lambda: {"a": pb.Bandit(GAUSSIAN, ["a", "z"])}, {}, "no rewards for the arm 'z'"),
        (LOG, lambda: {"a": pb.Bandit(pb.models.beta_bernoulli([1, 2], 1), 2)}, {}, "differ by arm"),
        (
            {**LOG, "experiment": [1, 2] * 60},
            lambda: {"a": trained(GAUSSIAN, {"a": [1], "b": []})},
            {},
            "holds rewards",
        ),
        (
            lambda n, arm, reward=None: observe(dist.Cauchy(per_arm("x", dist.Normal(), n)[arm]), reward),
            lambda: {"a": pb.Bandit(GAUSSIAN, 2)},
            {},
            "Cauchy.*expected_reward",
        ),
    ],
)
def test_bad_input(truth, bandits, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        pb.simulate(truth, bandits(), **{"horizon": 5, "runs": 5, **options})


def test_the_plot_has_bands_and_shows_names_as_typed():
    names = ["$5 or $\\frac{", "_hidden"]
    simulation = pb.simulate(
        GAUSSIAN, {name: pb.Bandit(GAUSSIAN, 5) for name in names}, horizon=100, runs=500
    )
    axes = simulation.plot(Figure().subplots())
    axes.figure.draw_without_rendering()
    assert [text.get_text() for text in axes.get_legend().get_texts()] == names
    assert len(axes.collections) == 2
    assert axes.lines[0].get_xydata()[-1].tolist() == pytest.approx(
        [100, simulation.summary()["regret"].iloc[0]]
    )


def test_bandits_meet_the_same_arms_so_differences_have_paired_errors():
    policies = {"uniform": pb.policies.Uniform(), "mostly uniform": pb.policies.EpsilonGreedy(0.9)}
    bandits = {name: pb.Bandit(None, 2, policy=policy) for name, policy in policies.items()}
    simulation = pb.simulate(pb.models.gaussian(0, 1, 0.1), bandits, horizon=400, runs=1000, seed=0)
    uniform = simulation.summary().loc["uniform"]
    # The gap is |Normal(0, sqrt 2)|, and half the pulls pay it.
    assert_same_mean(uniform["regret"], uniform["se"], 200 * 2 / np.pi**0.5, 0)
    assert_same_mean(uniform["excess"], uniform["excess_se"], 0.1 * uniform["regret"], 0)
    assert uniform["excess_se"] < uniform["se"] / 5
    np.testing.assert_allclose(uniform[["median", "q90"]].astype(float), [191, 465], rtol=0.1)
    np.testing.assert_allclose(uniform[["most_pulled_best", "best_share"]].astype(float), 0.5, atol=0.06)


@pytest.mark.parametrize(
    ("batch_size", "delay", "blind"), [(1, 0, 2), (1, 7, 9), (10, 0, 10), (10, 9, 20), (1, 10**5, 40)]
)
@pytest.mark.slow_after_first
def test_rewards_arrive_when_they_should(batch_size, delay, blind):
    # The arms take turns until both have a reward, and then the better one takes every pull.
    bandit = pb.Bandit(None, ["good", "bad"], policy=pb.policies.EpsilonGreedy(0))
    found = run(table({"good": [1], "bad": [0]}), bandit, horizon=40, batch_size=batch_size, delay=delay)
    assert set(found.regret["it"]) == {blind // 2, (blind + 1) // 2}
