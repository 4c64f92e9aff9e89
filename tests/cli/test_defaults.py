"""Commands that are given a log and nothing else."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import probbandit as pb
from probbandit.cli import main

DAILY = pd.DataFrame(
    {
        "date": pd.date_range("2027-01-04", periods=4).repeat(2),
        "arm": ["control", "new"] * 4,
        "trials": [1000, 1000, 800, 1200, 400, 1600, 200, 1800],
        "successes": [30, 41, 25, 50, 24, 130, 12, 140],
    }
)


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)

    def run(command, log, *options):
        """What it printed as JSON, or None if it failed; and its remarks."""
        pd.DataFrame(log).to_csv("log.csv", index=False)
        status = main([*command.split(), "log.csv", "--json", *options])
        printed = capsys.readouterr()
        return None if status else json.loads(printed.out), printed.err

    return run


def means(found):
    return [arm["mean"] for arm in found["arms"]]


def expected(model, log, **options):
    bandit = pb.Bandit(model, list(dict.fromkeys(log["arm"])), seed=0)
    bandit.update_many(log, **options)
    return pytest.approx(bandit.summary()["mean"].tolist(), rel=1e-3)


@pytest.mark.parametrize(
    ("rewards", "name", "scales"),
    [
        ([1, 1, 0, 1], "conversion", [60.5 / 81]),
        ([0, 0, 0, 300, 0, 0, 500, 0], "revenue", [400, 20.5 / 81]),
        ([100, 0, 300, 200], "metric", [150, 101]),
    ],
)
@pytest.mark.slow_after_first
def test_the_model_and_its_scales_come_from_the_log(run, rewards, name, scales):
    log = {"arm": [*"ab"] * 40, "reward": np.resize(rewards, 80)}
    found, remarks = run("recommend", log)
    assert f"using the model {name}" in remarks
    assert all(f"= {scale:.3g}" in remarks for scale in scales)
    assert means(found) == expected(getattr(pb.models, name)(*scales), log)


@pytest.mark.slow
def test_a_column_of_dates_is_the_period_unless_it_is_declined(run):
    model = "--model", "conversion(0.05)"
    by_period = expected(pb.models.conversion(0.05), DAILY.rename(columns={"date": "period"}))
    found, remarks = run("recommend", DAILY, *model)
    assert "using the column 'date' as the period" in remarks
    assert means(found) == by_period
    assert (
        means(run("recommend", DAILY.rename(columns={"date": "on"}), *model, "--period", "on")[0])
        == by_period
    )
    pooled, _ = run("recommend", DAILY, *model, "--period", "", "--repeats", "sum")
    assert pooled["engine"] == "exact"
    assert means(pooled) != by_period
    named = DAILY.rename(columns={"date": "period"})
    assert run("recommend", named, *model, "--period", "")[0] == pooled
    assert "typical_rate" in run("fit", DAILY)[0]["params"]


def test_running_totals_are_not_added_up_as_days(run):
    running = DAILY.assign(**DAILY.groupby("arm")[["trials", "successes"]].cumsum())
    assert "--repeats last" in run("recommend", running)[1]
    found, _ = run("recommend", running, "--repeats", "last", "--period", "")
    assert [arm["n"] for arm in found["arms"]] == [2400, 5600]


@pytest.mark.slow
def test_a_window_takes_rows_that_are_still_open(run):
    log = pd.DataFrame(
        {"arm": [*"ab"] * 50, "reward": np.arange(100) % 7 == 0, "elapsed": np.arange(100) / 40}
    )
    options = "--model", "conversion(0.1)", "--window", "2", "--elapsed", "waited"
    found, _ = run("recommend", log.rename(columns={"elapsed": "waited"}), *options)
    assert means(found) == expected(pb.models.conversion(0.1, window=2), log, batch_id=0, replace=True)


def test_a_saved_bandit_does_not_learn_again_from_the_log_of_its_report(run):
    bandit = pb.Bandit(pb.models.conversion(), ["control", "new"])
    bandit.update_many(DAILY.groupby("arm")[["trials", "successes"]].sum())
    bandit.save("bandit.json")
    found, _ = run("report bandit.json", DAILY, "--period", "date", "--no-check", "-o", "page.html")
    page = Path("page.html").read_text("utf-8")
    assert all(words in page for words in (found["recommendation"], "2,400 results", "7 Jan"))


@pytest.mark.parametrize(
    ("log", "options", "words"),
    [
        ({"reward": [2.5, 3], "elapsed": 1}, "--window 3", "--window is for conversions"),
        ({"reward": [0, 1]}, "--window 3 --model beta_bernoulli", "--window is for the models"),
        ({"reward": [0, 1], "waited": 1}, "--elapsed waited", "Say how long with --window"),
        ({"reward": [0, 1], "age": 3}, "--context age", "--model linear"),
        ({"reward": [0, 1], "date": ["2027-01-04 10:31", "2027-01-04 10:32"]}, "", "too fine for periods"),
        ({"reward": [0, 1]}, "-o log.csv", "would be overwritten"),
    ],
)
def test_an_error_names_the_cause(run, log, options, words):
    found, remarks = run("report", {"arm": ["a", "b"], **log}, *options.split())
    assert found is None
    assert words in remarks


@pytest.mark.parametrize("options", [[], ["--period", ""], ["--model", "revenue"], ["--model", "metric"]])
@pytest.mark.parametrize("n_rows", [2, 8])
def test_total_revenue_is_not_read_as_each_visitors(run, options, n_rows):
    log = DAILY.assign(revenue=DAILY["successes"] * 31.5).rename(columns={"trials": "visitors"})[:n_rows]
    found, remarks = run("recommend", log, "--reward", "revenue", "--count", "visitors", *options)
    assert found is None
    assert "look like totals" in remarks
    assert "--count, --mean and --sd" in remarks
