"""Checks that every kind of source must pass. Each takes a function from a pandas table to the source."""

import re

import numpy as np
import pandas as pd
import pytest

import probbandit as pb
from probbandit.logs import Kind, Wanted, as_log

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


def random_log(seed):
    """Rows, perhaps with one thing odd about them, and the options to read them with."""
    rng = np.random.default_rng(seed)
    rows = ROWS.sample(rng.integers(5, 200), random_state=rng)[KEYS].reset_index(drop=True)
    if seed % 3 == 0:
        rows, options = rows.assign(reward=rng.normal(size=len(rows)).round(4)), {}
    elif seed % 3 == 1:
        trials = rng.integers(1, 500, len(rows))
        rows, options = (
            rows.assign(trials=trials, successes=rng.binomial(trials, 0.1) * 1.0),
            {"repeats": "sum"},
        )
    else:
        rows, options = (
            rows.assign(reward=rng.integers(5, size=len(rows)), w=rng.random(len(rows)).round(4)),
            {"weight": "w"},
        )
    odd, last, at = seed // 3 % 7, rows.columns[-1], rows.index == rng.integers(len(rows))
    if odd in (1, 2, 3):
        rows[last] = rows[last].mask(at)
        options |= [{}, {"drop_missing": True}, {"fill_missing": 0}][odd - 1]
    elif odd == 4:
        rows[last] = rows[last].mask(at, -1)
    elif odd == 5:
        rows["arm"] = rows["arm"].mask(at)
        options |= {"drop_missing": True}
    elif odd == 6 and "trials" in rows:
        rows.loc[len(rows)] = ["1", "Grand total", rows["trials"].sum(), rows["successes"].sum()]
    return rows, options


def outcome(source, options):
    """Each arm's statistics and what was left out; or the error, less the words that place its row."""
    try:
        log = pb.read_log(source, **options)
    except ValueError as error:
        return re.sub(r" in (a )?row.*? is ('?-1(\.0|,0)?'?)?", " ", str(error))
    return by_arm(log), log.left_out


def assert_same_outcome(found, expected):
    if isinstance(expected, str) or isinstance(found, str):
        assert found == expected
    else:
        pd.testing.assert_frame_equal(found[0], expected[0], rtol=1e-10)
        assert found[1] == expected[1]


def random_logs_read_as_a_pandas_frame_does(source):
    for rows, options in map(random_log, range(21)):
        assert_same_outcome(outcome(source(rows), options), outcome(rows, options))


def equal_rows_with_inputs_are_merged(source):
    rng = np.random.default_rng(0)
    arm, country, day = (
        rng.choice([*"ab"], 500),
        rng.choice(["DE", "FR", None], 500),
        rng.integers(2, size=500),
    )
    rows = pd.DataFrame(
        {"arm": arm, "country": country, "day": pd.Timestamp("2027-01-04") + pd.to_timedelta(day, "D")}
    )
    rows["bought"] = rng.integers(2, size=500)
    rows["amount"] = np.where(rows["bought"], 5.0, np.nan)
    kinds = {"country": Kind.CATEGORY, "day": Kind.CATEGORY} | dict.fromkeys(
        ["amount", "bought"], Kind.NUMBER_OR_MISSING
    )
    wanted = Wanted(kinds, takes_features=False, outcomes=("bought", "amount"))

    def counted(log):
        columns = {
            name: np.array(log.levels[name], object)[own.astype(int)] if name in log.levels else own
            for name, own in log.contexts.inputs.items()
        }
        table = pd.DataFrame({"arm": np.take(log.labels, log.rows.arm), **columns}).map(str)
        return table.assign(n=1.0 if log.rows.count is None else log.rows.count).groupby(list(table)).sum()

    pd.testing.assert_frame_equal(
        counted(log := as_log(source(rows), None, wanted)), counted(as_log(rows, None, wanted))
    )
    assert len(log.rows.arm) == 24 or not hasattr(source(rows), "explain")  # A lazy frame merges them itself.


every_check = pytest.mark.parametrize(
    "check",
    [
        every_shape_gives_the_same_statistics,
        offsets_cost_no_digits,
        no_row_is_dropped_in_silence,
        rewards_are_checked_and_can_be_fetched,
        an_empty_source_is_an_empty_log,
        random_logs_read_as_a_pandas_frame_does,
        equal_rows_with_inputs_are_merged,
    ],
)
