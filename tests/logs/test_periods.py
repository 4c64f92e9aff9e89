import datetime as dt

import numpy as np
import pandas as pd
import polars as pl
import pytest

import probbandit as pb
from probbandit.logs import Kind, Wanted, as_log
from probbandit.logs.read import read_for

_generator = np.random.default_rng(0)
DATES = [dt.date(2027, 1, day) for day in range(4, 11)]
ROWS = pd.DataFrame(
    {
        "date": _generator.choice(DATES, 700),
        "arm": _generator.choice([*"ab"], 700),
        "reward": _generator.integers(2, size=700),
    }
)
TIMED = Wanted({"period": Kind.CATEGORY}, takes_features=False, optional=frozenset({"period"}))
SHAPES = {
    "trials": {"trials": "size", "successes": "sum"},
    "sd": {"count": "size", "mean": "mean", "sd": "std"},
    "variance": {"count": "size", "mean": "mean", "variance": "var"},
}


def aggregated(shape="trials", is_running=False):
    def row(date):
        own = ROWS[ROWS["date"] <= date if is_running else ROWS["date"] == date]
        return own.groupby("arm")["reward"].agg(**SHAPES[shape]).reset_index().assign(date=date)

    return pd.concat(map(row, DATES)).sample(frac=1, random_state=0)


def assert_holds_each_day(log):
    rows = log.context_rows
    found = pd.DataFrame(
        {
            "arm": np.take(log.labels, rows.arm),
            "date": np.take(log.levels["period"], log.contexts.inputs["period"].astype(int)),
            "count": rows.count,
            "total": rows.count * rows.reward,
            "squares": rows.count * rows.reward**2 + (0 if log.groups is None else log.groups.m2),
        }
    )
    expected = ROWS.groupby(["arm", "date"])["reward"].agg(count="size", total="sum", squares="sum")
    pd.testing.assert_frame_equal(found.groupby(["arm", "date"]).sum(), expected.astype(float))


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("source", [pd.DataFrame, lambda table: pl.LazyFrame(table.to_dict("list"))])
def test_daily_rows_and_running_totals_give_each_day_its_own(shape, source):
    daily, running = aggregated(shape), aggregated(shape, is_running=True)
    assert_holds_each_day(pb.read_log(source(daily), period="date"))
    assert_holds_each_day(pb.read_log(source(daily.rename(columns={"date": "Period"}))))
    assert_holds_each_day(pb.read_log(source(running), period="date", repeats="last"))
    unnamed = source(running.rename(columns={"date": "period"}))
    assert_holds_each_day(as_log(pb.read_log(unnamed, repeats="last"), None, TIMED))
    for wanted in (Wanted(), TIMED):
        with pytest.raises(ValueError, match=r'rise from each period.*repeats="last"'):
            read_for(wanted, unnamed)
    assert len(pb.read_log(source(running), period="date", repeats="sum")) > 3 * len(ROWS)


@pytest.mark.parametrize(
    ("period", "trials", "is_running"),
    [
        ([1, 2, 3], [100, 205, 290], True),
        ([4, 3, 2, 1], [109, 106, 103, 100], True),
        ([1, 2, 3, 4, 5], [100, 103, 103, 106, 109], True),
        (["Mon", "Tue", "Wed", "Thu"], [100, 200, 300, 400], True),
        ([1, 2], [30, 100], False),
        ([1, 2, 3], [30, 100, 104], False),
        ([1, 2, 3, 4, 5], [500, 400, 300, 200, 100], False),
        ([1, 2, 3, 4, 5], [100, 100, 100, 100, 100], False),
    ],
)
def test_which_counts_are_taken_for_running_totals(period, trials, is_running):
    table = {"arm": [*"ab"] * len(period), "period": np.repeat(period, 2), "trials": np.repeat(trials, 2)}
    if is_running:
        with pytest.raises(ValueError, match="running totals do"):
            pb.read_log(table | {"successes": 1})
    else:
        assert len(pb.read_log(table | {"successes": 1})) == 2 * sum(trials)


def two_periods(generator, n_arms, rate, growth, is_running):
    rates, first = rate * generator.uniform(0.5, 1.5, n_arms), generator.poisson(1000, n_arms)
    trials = np.array([first, generator.poisson(1000 * (growth - is_running), n_arms)])
    counts = np.array([trials, generator.binomial(trials, rates)])
    trials, successes = (counts.cumsum(axis=1) if is_running else counts).reshape(2, -1)
    period = np.repeat([1, 2], n_arms)
    return {"arm": [*range(n_arms)] * 2, "period": period, "trials": trials, "successes": successes}


@pytest.mark.parametrize(("n_arms", "growth"), [(100, 2), (20, 1.1)])
def test_running_totals_of_many_arms_are_noticed_in_two_periods(n_arms, growth):
    table = two_periods(np.random.default_rng(0), n_arms, 0.05, growth, is_running=True)
    with pytest.raises(ValueError, match="running totals do"):
        pb.read_log(table)
    assert len(pb.read_log(table, repeats="last")) == table["trials"][n_arms:].sum()


@pytest.mark.parametrize("n_arms", [2, 10, 100])
@pytest.mark.parametrize("rate", [0, 1e-4, 0.05, 0.5])
def test_a_second_period_with_twice_the_traffic_is_no_running_total(n_arms, rate):
    generator = np.random.default_rng(0)
    for _ in range(5):
        table = two_periods(generator, n_arms, rate, 2, is_running=False)
        assert len(pb.read_log(table)) == table["trials"].sum()


@pytest.mark.parametrize(
    "totals",
    [
        {"trials": [10, 8], "successes": [1, 1]},
        {"trials": [10, 11], "successes": [1, 3]},
        {"trials": [10, 20], "successes": [2, 1]},
        {"count": [10, 10], "mean": [1, 2]},
        {"count": [10, 12], "mean": [1, 5], "sd": [1, 1]},
    ],
)
def test_totals_whose_earlier_rewards_changed_have_no_differences(totals):
    with pytest.raises(ValueError, match="'a' from row 0 of the table to row 1 of the table"):
        pb.read_log({"arm": ["a", "a"], "day": [1, 2], **totals}, period="day", repeats="last")


def test_a_period_that_is_there_twice_is_not_doubled():
    overlapping = pd.concat([aggregated(), aggregated()[:2]])
    with pytest.raises(ValueError, match=r"row 0 .* again in row 14 .*same period"):
        pb.read_log(overlapping, period="date")


def test_a_period_that_is_not_needed_is_not_read():
    table = {"arm": [*"aab"], "period": ["01/02/2027"] * 3, "trials": [5, 9, 7], "successes": 1}
    for repeats, count in [("sum", 21), ("last", 16)]:
        log = pb.read_log(table, repeats=repeats)
        assert (len(log), log.inputs) == (count, ())


def test_inputs_come_from_the_columns_that_are_named(tmp_path):
    (path := tmp_path / "log.csv").write_text(
        "arm,Date,Waited,Geo,elapsed,trials,successes\n"
        "a,2027-01-04,6h,DE,x,1,1\na,2027-01-04,36h,DE,x,1,0\nb,2027-01-05,12h,FR,x,1,0\n"
    )
    log = pb.read_log(path, period="date", elapsed="waited", inputs={"country": "geo"})
    assert (len(log), log.inputs, log.levels) == (3, ("period",), {"period": tuple(DATES[:2])})
    kinds = {"period": Kind.CATEGORY, "elapsed": Kind.DURATION, "country": Kind.CATEGORY}
    contexts = as_log(log, None, Wanted(kinds, takes_features=False)).contexts
    assert contexts.inputs["elapsed"].tolist() == [0.25, 1.5, 0.5]
    assert contexts.levels == {"period": tuple(DATES[:2]), "country": ("DE", "FR")}
    with pytest.raises(ValueError, match="whether each country has its own"):
        pb.read_log(path, period="date", inputs={"country": "geo"}, repeats="last")
    for name in ("period", "elapsed"):
        with pytest.raises(ValueError, match=f"no column 'wait'; name the right one with {name}="):
            pb.read_log(path, **{name: "wait"})


@pytest.mark.parametrize(
    ("shape", "model"),
    [("trials", pb.models.beta_bernoulli(1, 1)), ("sd", pb.models.normal_gamma(0, 1, 3, 2))],
)
def test_a_model_without_periods_gets_the_totals(shape, model):
    by_day, whole = (pb.Bandit(model, [*"ab"], seed=0) for _ in range(2))
    by_day.update_many(pb.read_log(aggregated(shape), period="date"))
    whole.update_many(ROWS)
    np.testing.assert_allclose(by_day.summary()["mean"], whole.summary()["mean"])
