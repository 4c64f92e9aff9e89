import numpy as np
import pandas as pd
import pytest

import probbandit as pb
from benchmarks.drift_warning import SPLITS, mismatches
from probbandit.logs import Rows, sources
from probbandit.logs.sample_ratio import sample_ratio_mismatch
from tests.drifting import EVEN, MOVING, STILL, clicks, snapshot, totals

MODEL = pb.models.beta_bernoulli(2, 18)


def with_periods(log):
    return log.rename(columns={"day": "period"})


def lossy(log):
    return log[(log["arm"] == "b") | (log.index % 4 > 0)]


@pytest.mark.parametrize(
    "given",
    [
        lambda log: log,
        lambda log: with_periods(log).sample(frac=1, random_state=0),
        lambda log: pb.read_log(totals(log), repeats="sum"),
        lambda log: with_periods(totals(log)),
    ],
)
def test_drift_is_named_with_the_model_to_use(given):
    [finding] = pb.check(MODEL, given(clicks())).findings
    assert finding.startswith("The rewards changed over time while traffic shares moved")
    assert "pb.models.conversion()" in finding
    assert pb.check(MODEL, given(clicks(STILL))).summary().loc["drift", "passed"]


def test_lost_rows_are_found_in_a_large_file_and_in_one_experiment_of_several(tmp_path, monkeypatch):
    monkeypatch.setattr(sources, "_MOST_KEPT", 0)
    log = clicks(STILL)
    lossy(log).to_csv(tmp_path / "log.csv")
    assert "contradict the propensities" in pb.check(MODEL, tmp_path / "log.csv").findings[0]
    both = pd.concat([log.assign(experiment="sound"), lossy(log).assign(experiment="leaky")])
    [finding] = pb.check(MODEL, both).findings
    assert finding.startswith("Experiment 'leaky': The counts contradict")
    assert pb.check(MODEL, log).summary().loc["sample ratio", "passed"]


@pytest.mark.parametrize(
    ("count", "propensity", "is_flagged"),
    [
        ([50_000, 30_000], [0.5, 0.5], True),
        ([503_000, 497_000], [0.5, 0.5], True),
        ([500_900, 499_100], [0.5, 0.5], False),
        ([300_000] * 3, [0.33] * 3, False),
        ([994_000, 6_000], [0.99, 0.01], False),
        ([334_000, 654_000, 12_000], [0.33, 0.65, 0.012], False),
        ([900] * 9 + [700], [0.1] * 10, True),
        ([1000] * 3, [0.5] * 3, False),  # Each row excluded one arm.
        ([1000, 1000], [0.5, np.nan], False),
    ],
)
def test_counts_are_held_against_propensities_that_may_be_rounded(count, propensity, is_flagged):
    arm = np.arange(len(count)).repeat(count)
    found = sample_ratio_mismatch(Rows(arm, 0 * arm), np.take(propensity, arm), range(len(count)))
    assert bool(found) == is_flagged


@pytest.mark.parametrize("name", SPLITS)
def test_sound_propensities_pass_and_lost_rows_do_not(name):
    assert mismatches(SPLITS[name], 0, 10) == 0
    assert mismatches(SPLITS[name], 0.25, 3) == 1


def test_a_model_of_other_rewards_is_told_of_conversion():
    assert "Try pb.models.conversion" in repr(
        pb.check(pb.models.gaussian(0.1, 1, 0.3), clicks(STILL, EVEN, 50))
    )


@pytest.mark.slow
def test_models_with_periods_pass_their_own_rows_and_totals():
    log = with_periods(clicks())
    for given in (log, totals(log, "period")):
        assert (check := pb.check(pb.models.conversion(), given)).passed, check
        assert (
            pb.compare_models({"pooled": MODEL, "timed": pb.models.conversion()}, given).index[0] == "timed"
        )
    log["reward"] = np.random.default_rng(0).normal(10 + 0.1 * log["period"], 2)
    summaries = (
        log.groupby(["period", "arm"])["reward"].agg(count="count", mean="mean", sd="std").reset_index()
    )
    for given in (log, summaries):
        check = pb.check(pb.models.metric(10, 2), given)
        assert check.passed, check
    # A replicate of the mean has the noise of the rewards and, as much again, the doubt about the arms.
    mean, by_arm = check.summary().loc["posterior mean"], log.groupby("arm")["reward"]
    assert mean["observed"] == pytest.approx(by_arm.mean().mean())
    sd = (2 * (4 / by_arm.count()).sum()) ** 0.5 / 2
    assert mean["upper"] - mean["lower"] == pytest.approx(3.29 * sd, rel=0.2)


@pytest.mark.slow
def test_open_periods_are_left_out():
    model, log = pb.models.conversion(window=2), snapshot(clicks(STILL, MOVING), 2)
    check = pb.check(model, with_periods(log))
    assert check.passed
    assert "12,000 rewards" in repr(check)
    assert "without 2 periods whose window is still open" in repr(check)
    with pytest.raises(pb.ModelError, match="same window"):
        pb.compare_models({"late": model, "pooled": MODEL}, log)
