"""Totals that are given as the bars of a histogram."""

import numpy as np
import pandas as pd
import pytest

import probbandit as pb
from probbandit.families import Rewards
from probbandit.families.support import AMOUNTS

DAILY = pd.DataFrame(
    {
        "date": np.repeat([1, 2, 3], 2),
        "arm": [*"ab"] * 3,
        "visitors": [900, 880, 700, 1200, 40, 650],
        "revenue": [1310.5, 1422, 980.25, 2011, 0, 1104],
    }
)
COLUMNS = {"reward": "revenue", "count": "visitors"}


@pytest.mark.parametrize("n_rows", [2, 4, 6])
def test_with_periods_they_are_refused_when_read(n_rows):
    with pytest.raises(ValueError, match=r"look like totals.* row \d of the table.* each.*mean= and sd="):
        pb.read_log(DAILY[:n_rows], period="date", **COLUMNS)


@pytest.mark.parametrize("n_rows", [2, 4])
def test_without_periods_a_model_of_revenue_refuses_them(n_rows):
    log, bandit = pb.read_log(DAILY[:n_rows], **COLUMNS), pb.Bandit(pb.models.revenue(30), [*"ab"])
    with pytest.raises(ValueError, match="look like totals"):
        bandit.update_many(log)
    with pytest.raises(ValueError, match="look like totals"):
        pb.fit_prior(pb.models.revenue(), log)
    assert bandit.summary()["n"].sum() == 0


def test_weights_are_taken_at_their_word():
    log = pb.read_log(DAILY, period="date", reward="revenue", weight="visitors")
    assert len(log) == DAILY["visitors"].sum()


@pytest.mark.parametrize("keys", [["arm"], ["arm", "period"]])
@pytest.mark.parametrize(
    "reward",
    [
        lambda arm, chance: (chance < 0.05) * (9.99 + 5 * arm),
        lambda arm, chance: (chance < 0.05) * chance * 1000,
        lambda arm, chance: np.ceil(5 * chance),
        lambda arm, chance: chance,
        lambda arm, chance: 0 * chance,
        lambda arm, chance: 1.0 * arm,
    ],
    ids=["a price for each arm", "any amount", "ratings", "no two alike", "no sales", "all or nothing"],
)
def test_real_histograms_are_taken(keys, reward):
    generator = np.random.default_rng(0)
    rows = pd.DataFrame({"arm": generator.integers(2, size=3000), "period": generator.integers(3, size=3000)})
    rows["reward"] = reward(rows["arm"], generator.random(3000))
    log = pb.read_log(
        rows[[*keys, "reward"]].value_counts().reset_index(),
        count="count",
        **dict.fromkeys(keys[1:], "period"),
    )
    log.check(Rewards.checked(AMOUNTS))
    assert log.statistics.total.sum() == pytest.approx(rows["reward"].sum())
