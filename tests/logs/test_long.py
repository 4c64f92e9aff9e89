"""Logs that are long enough to be added up a stretch at a time, and to have their order sampled."""

import numpy as np
import pandas as pd
import pytest

import probbandit as pb
from probbandit.logs.order import look_sorted
from probbandit.logs.stretches import stretches_of

N_ROWS = 200_000


@pytest.mark.parametrize("offset", [0, 1e8])
@pytest.mark.parametrize("is_sorted", [False, True])
def test_statistics_and_stretches_are_those_of_the_rows(offset, is_sorted):
    generator = np.random.default_rng(0)
    arm = generator.choice(4, N_ROWS, p=[0.5, 0.3, 0.1999, 0.0001])
    rows = pd.DataFrame({"arm": np.sort(arm) if is_sorted else arm})
    rows["reward"] = offset + generator.normal(rows["arm"])
    log = pb.read_log(rows)
    by_arm = (rows["reward"] - offset).groupby(rows["arm"], sort=False)
    assert log.statistics.count.tolist() == by_arm.count().tolist()
    assert log.statistics.mean - offset == pytest.approx(by_arm.mean(), abs=1e-12 + 1e-15 * offset)
    assert log.statistics.m2 == pytest.approx(by_arm.var(ddof=0) * by_arm.count(), rel=1e-12 + 1e-16 * offset)
    stretch = np.arange(N_ROWS) * (1 if is_sorted else 64) // N_ROWS
    assert stretches_of(log).count.tolist() == pd.crosstab(stretch, rows["arm"])[log.labels].values.tolist()


@pytest.mark.parametrize("last", [1.0, 0.5])
def test_clicks_are_tallied_unless_one_reward_is_something_else(last):
    generator = np.random.default_rng(0)
    rows = pd.DataFrame({"arm": generator.integers(3, size=N_ROWS)})
    rows["reward"] = np.append((generator.random(N_ROWS) < rows["arm"] / 3)[:-1], last)
    held, by_arm = pb.read_log(rows).statistics, rows.groupby("arm", sort=False)["reward"]
    assert held.count.tolist() == by_arm.count().tolist()
    assert held.mean == pytest.approx(by_arm.mean(), rel=1e-12)
    assert held.m2 == pytest.approx(by_arm.var(ddof=0) * by_arm.count(), rel=1e-11)


def test_a_wrong_reward_far_down_is_named():
    reward = np.zeros(N_ROWS)
    reward[150_001] = 2
    with pytest.raises(ValueError, match=r"row 150001 .* is 2\.0"):
        pb.Bandit(pb.models.beta_bernoulli(), 2).update_many({"arm": np.arange(N_ROWS) % 2, "reward": reward})


@pytest.mark.parametrize("n_days", [1, 7, 100])
def test_a_sample_does_not_hide_that_rows_are_sorted(n_days):
    generator = np.random.default_rng(0)
    arm, reward = generator.integers(3, size=N_ROWS), generator.normal(size=N_ROWS)
    day = np.arange(N_ROWS) * n_days // N_ROWS
    assert not look_sorted(arm, reward)
    for column in (arm, reward):
        order = np.lexsort((column, day))
        assert look_sorted(arm[order], reward[order])
