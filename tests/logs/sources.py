"""Checks that every kind of source must pass. Each takes a function from a pandas table to the source."""

import numpy as np
import pandas as pd
import pytest

import probbandit as pb

_generator = np.random.default_rng(0)
ROWS = pd.DataFrame(
    {
        "experiment": _generator.choice(["01", "1"], 400),
        "arm": _generator.choice(["007", "NA", "None", "Amélie"], 400),
        "reward": _generator.integers(2, size=400).astype(float),
        "day": _generator.integers(3, size=400),
    }
)
KEYS = ["experiment", "arm"]


def by_arm(log):
    held = log.statistics
    index = pd.MultiIndex.from_arrays(
        [[log.experiments[at] for at in log.experiment], log.labels], names=KEYS
    )
    return pd.DataFrame({"count": held.count, "mean": held.mean, "squares": held.m2}, index).sort_index()


def assert_holds(log, rows):
    found, groups = by_arm(log), rows.groupby(KEYS)["reward"]
    assert found.index.tolist() == list(groups.groups)
    m2 = groups.agg(lambda rewards: np.var(rewards - rewards.iloc[0]) * len(rewards))
    np.testing.assert_allclose(found, np.column_stack([groups.size(), groups.mean(), m2]), 1e-9)


def shaped(shape, keys):
    groups = ROWS.groupby(keys)["reward"]
    return {
        "trials": lambda: groups.agg(trials="size", successes="sum"),
        "histogram": groups.value_counts,
        "sd": lambda: groups.agg(count="size", mean="mean", sd="std"),
        "variance": lambda: groups.agg(count="size", mean="mean", variance="var"),
    }[shape]().reset_index()


def every_shape_gives_the_same_statistics(source):
    assert_holds(pb.read_log(source(ROWS)), ROWS)
    for shape in ("trials", "histogram", "sd", "variance"):
        named = {"count": "count"} if shape == "histogram" else {}
        whole, daily = shaped(shape, KEYS), shaped(shape, [*KEYS, "day"])
        assert_holds(pb.read_log(source(whole), **named), ROWS)
        assert_holds(pb.read_log(source(daily), repeats="sum", **named), ROWS)
        running = pd.concat([whole, daily[daily["day"] == 0].drop(columns="day"), whole])
        assert_holds(pb.read_log(source(running), repeats="last", **named), ROWS)
    with pytest.raises(ValueError, match="repeats="):
        pb.read_log(source(daily))


def offsets_cost_no_digits(source):
    noise = np.random.default_rng(0).normal(size=len(ROWS))
    for offset in (1e9, 1e9 * (ROWS["arm"] == "NA")):
        rows = ROWS.assign(reward=np.where(ROWS["arm"] == "007", 0.1, noise) + offset)
        assert_holds(pb.read_log(source(rows)), rows)


def no_row_is_dropped_in_silence(source):
    for column in ("reward", "arm"):
        rows = ROWS.assign(**{column: ROWS[column].mask(ROWS.index == 5)})
        with pytest.raises(ValueError, match=f"'{column}' in .* is empty"):
            pb.read_log(source(rows))
        assert_holds(pb.read_log(source(rows), drop_missing=True), ROWS.drop(5))


def rewards_are_checked_and_can_be_fetched(source):
    rows = ROWS.assign(reward=ROWS["reward"].mask(ROWS.index == 5, 0.5))
    log = pb.read_log(source(rows))
    with pytest.raises(
        ValueError, match=rf"row.* \(arm '{ROWS['arm'][5]}'\) is 0.5, but rewards must be 0 or 1"
    ):
        pb.fit_prior(pb.models.beta_bernoulli(), log)
    fetched = log.rows
    count = np.ones(len(fetched.arm)) if fetched.count is None else fetched.count
    totals = np.bincount(fetched.arm, count * fetched.reward)
    np.testing.assert_allclose(totals, log.statistics.total)
    assert count[fetched.reward == 0.5].sum() == 1


def an_empty_source_is_an_empty_log(source):
    assert len(pb.read_log(source(ROWS.assign(reward=np.nan)), drop_missing=True)) == 0


every_check = pytest.mark.parametrize(
    "check",
    [
        every_shape_gives_the_same_statistics,
        offsets_cost_no_digits,
        no_row_is_dropped_in_silence,
        rewards_are_checked_and_can_be_fetched,
        an_empty_source_is_an_empty_log,
    ],
)
