import copy
import pickle
import re
import warnings

import numpy as np
import pandas as pd
import pytest

import probbandit as pb
from benchmarks.drift_warning import REWARDS, experiment
from probbandit.bandit import report
from probbandit.logs import sources
from tests.drifting import EVEN, MOVING, RISING, STILL, clicks, snapshot, totals

quietly = pytest.mark.filterwarnings("ignore::probbandit.DriftWarning")


def fresh(**options):
    return pb.Bandit(pb.models.beta_bernoulli(), ["a", "b"], seed=0, **options)


def daily(bandit, log):
    for _, rows in log.groupby("day"):
        bandit.update_many(rows)


def restated(bandit, log):
    for day, rows in log.groupby("day"):
        for share in (0.3, 1):
            bandit.update_many(rows[: int(share * len(rows))], batch_id=day, replace=True)


def singly(bandit, log):
    for arm, reward in zip(log["arm"].tolist(), log["reward"].tolist(), strict=True):
        bandit.update(arm, reward)


def repeats(order):
    return lambda bandit, log: bandit.update_many(pb.read_log(totals(log).sort_values(order), repeats="sum"))


def means(bandit, log):
    rows = log.groupby(["day", "arm"])["reward"].agg(["count", "mean"]).reset_index()
    bandit.update_many(pb.read_log(rows, repeats="sum"))


def periods(bandit, log):
    bandit.update_many(pb.read_log(log.sort_values("reward"), period="day"))


WAYS = [
    daily,
    restated,
    singly,
    pb.Bandit.update_many,
    repeats("day"),
    repeats(["arm", "day"]),
    means,
    periods,
]


@pytest.mark.parametrize("learn", WAYS)
def test_it_takes_both_drift_and_moving_shares(learn):
    with pytest.warns(pb.DriftWarning, match=r"'a' about .* too low.*models.conversion.*'period'") as caught:
        learn(bandit := fresh(), clicks())
    assert [each.filename for each in caught] == [__file__]
    assert not bandit.should_stop(1)
    assert "Drift: The rewards changed" in bandit.explain()
    for rates, shares in [(STILL, MOVING), (RISING, EVEN)]:
        learn(bandit := fresh(), clicks(rates, shares))
        assert bandit.should_stop(1)
        assert "Drift" not in bandit.explain()


@quietly
def test_the_stated_bias_is_the_true_one():
    daily(bandit := fresh(), clicks(size=20_000))
    [reason] = report.reasons_for_distrust(bandit._state, np.ones(2, bool))
    truth = np.average(RISING, weights=1 - MOVING) - np.average(RISING, weights=MOVING)
    assert float(re.search(r"about (\S+) too low", reason)[1]) == pytest.approx(truth, rel=0.1)


@pytest.mark.parametrize("order", ["arm", "reward", ["arm", "reward"], ["day", "arm"], ["day", "reward"]])
@pytest.mark.parametrize("learn", [singly, pb.Bandit.update_many])
@pytest.mark.parametrize("traffic", [(STILL, MOVING), (RISING, EVEN)])
def test_sorted_rows_are_not_taken_for_time(order, learn, traffic):
    learn(bandit := fresh(), clicks(*traffic).sort_values(order, kind="stable"))
    assert bandit.should_stop(1)


def test_a_file_too_large_to_hold_keeps_its_order(tmp_path, monkeypatch):
    monkeypatch.setattr(sources, "_MOST_KEPT", 0)
    log = clicks()
    log.to_csv(tmp_path / "log.csv")
    with pytest.warns(pb.DriftWarning):
        fresh().update_many(tmp_path / "log.csv")
    for at, rows in enumerate(np.array_split(log["reward"].to_numpy().argsort(kind="stable"), 20)):
        log.iloc[rows].to_csv(tmp_path / f"sorted{at}.csv")
    assert fresh().update_many(tmp_path / "sorted*.csv")


def test_a_restated_batch_counts_once_and_may_lift_the_doubt():
    bandit, log = fresh(), clicks()
    with pytest.warns(pb.DriftWarning):
        bandit.update_many(log, batch_id="all", replace=True)
    bandit.update_many(clicks(STILL), batch_id="all", replace=True)
    assert bandit._state.timeline.parts["all"].count.sum() == len(log)
    assert bandit.should_stop(1)


@quietly
@pytest.mark.parametrize("learn", [singly, restated])
def test_what_was_seen_survives_saving_copying_and_a_new_arm(learn, tmp_path):
    log, bandit = clicks(RISING[[0, 7]], MOVING[[0, 7]]), fresh()
    learn(bandit, log[:2000])
    copies = [pickle.loads(pickle.dumps(bandit)), copy.deepcopy(bandit), bandit]
    bandit.save(tmp_path / "bandit.json")
    bandit.add_arm("c")
    for own in [*copies, pb.Bandit.load(tmp_path / "bandit.json")]:
        assert own.should_stop(1)
        with pytest.warns(pb.DriftWarning):
            own.update_many(log[2000:])
        assert not pickle.loads(pickle.dumps(own)).should_stop(1)


@quietly
def test_only_the_arms_in_play_count():
    bandit = pb.Bandit(pb.models.beta_bernoulli(), ["a", "b", "c"])
    log = clicks()
    daily(bandit, log.assign(arm=log["arm"].mask((log["arm"] == "b") & (log.index % 2 == 0), "c")))
    assert not bandit.should_stop(1)
    assert bandit.should_stop(1, exclude=["a"])


@quietly
def test_memory_is_bounded_and_early_bias_is_remembered():
    bandit, later = fresh(), clicks(STILL[:1], np.array([0.001]), size=2000 * 300)
    daily(bandit, clicks())
    for rows in later.index.to_numpy().reshape(30, -1):
        bandit.update_many(later.iloc[rows].assign(reward=lambda own: own["reward"] * (own.index % 2)))
    [held] = bandit._state.timeline.parts.values()
    assert len(held.count) <= 64
    np.testing.assert_allclose(held.count.sum(axis=0), bandit.summary()["n"])
    assert not bandit.should_stop(1)


def test_drift_is_forgotten_with_the_rewards():
    bandit = fresh(half_life=8000)
    with pytest.warns(pb.DriftWarning):
        daily(bandit, clicks())
    for seed in range(5):
        daily(bandit, clicks(STILL, EVEN, seed=seed))
    assert bandit.should_stop(1)


@pytest.mark.parametrize(
    ("model", "advice"), [(pb.models.normal_gamma(2, 1, 2, 40), "metric"), (pb.models.revenue(20), "revenue")]
)
def test_the_advice_suits_the_rewards(model, advice):
    log = clicks()
    log["reward"] *= np.random.default_rng(0).lognormal(3, 0.5, len(log))
    with pytest.warns(pb.DriftWarning, match=f"pb.models.{advice}"):
        daily(pb.Bandit(model, ["a", "b"]), log)


def test_a_bandit_that_makes_no_claim_or_has_a_context_is_not_watched():
    assert pb.Bandit(None, ["a", "b"], policy=pb.policies.Uniform()).update_many(clicks())
    bandit = pb.Bandit(pb.models.linear(0.1, 1, 2, 0.1, 1), ["a", "b"], features=["day"])
    assert bandit.update_many(clicks())
    assert not bandit._state.timeline.parts


@pytest.mark.slow
def test_periods_cure_it_and_open_windows_are_not_taken_for_it():
    bandit = pb.Bandit(pb.models.conversion(), ["a", "b"])
    bandit.update_many(clicks().rename(columns={"day": "period"}))
    assert bandit.should_stop(1)
    bandit = pb.Bandit(pb.models.conversion(window=2), ["a", "b"])
    restated(bandit, snapshot(clicks(STILL, size=8000), 2))
    with pytest.warns(pb.DriftWarning):
        restated(bandit, snapshot(clicks(size=8000), 2))


@pytest.mark.slow
@pytest.mark.parametrize("name", REWARDS)
def test_still_experiments_seldom_warn(name):
    sizes = np.geomspace(50, 5000, 30).astype(int)
    assert sum(experiment(name, sizes, 0.0, seed)[0] for seed in range(40)) <= 1


def test_one_windfall_in_a_thin_stretch_is_no_drift():
    bandit, log = pb.Bandit(pb.models.revenue(20), ["a", "b"]), clicks(STILL, MOVING)
    log["reward"] *= 20
    windfall = pd.DataFrame({"day": 9, "arm": "a", "reward": [0.0] * 199 + [2000.0]})
    daily(bandit, pd.concat([log, windfall]).drop(columns="propensity"))
    assert "Drift" not in bandit.explain()


@pytest.mark.parametrize("policy", [pb.policies.Thompson(), pb.policies.EpsilonGreedy(0.05)], ids=str)
@pytest.mark.parametrize("has_drift", [False, True])
def test_many_arms_played_until_their_luck_turns_are_not_drift(policy, has_drift):
    generator = np.random.default_rng(0)
    rates = generator.random(1000)
    bandit = pb.Bandit(pb.models.beta_bernoulli(1, 1), 1000, policy=policy, seed=0)
    with warnings.catch_warnings(record=True, action="always") as caught:
        for done, luck in enumerate(generator.random(20_000).tolist()):
            arm = bandit.choose()
            bandit.update(arm, luck < rates[arm] / (3 if has_drift and done > 10_000 else 1))
        bandit.should_stop(0.001)
    assert any(each.category is pb.DriftWarning for each in caught) == has_drift
