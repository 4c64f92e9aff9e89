"""Files as advertising platforms, spreadsheets and pipelines write them."""

import datetime
import json
import os
import re
import subprocess
import sys
import threading

import numpy as np
import pandas as pd
import polars as pl
import pytest

import probbandit as pb
from probbandit.cli import main

THREE = pd.DataFrame({"arm": ["a", "b", "a"], "reward": [1, 0, 1]})
OF_THREE = {"a": (2, 1), "b": (1, 0)}
ADS = {"arm": "Type", "trials": "Impr.", "successes": "Clicks", "repeats": "sum"}
TWO = {"a": (100, 0.1), "b": (50, 0.4)}


def held(log):
    """Each arm's count and mean."""
    pairs = zip(log.statistics.count, log.statistics.mean.round(9), strict=True)
    return dict(zip(log.labels, pairs, strict=True))


@pytest.fixture
def saved(tmp_path):
    def save(text, name="log.csv"):
        (tmp_path / name).write_text(text, "utf-8")
        return tmp_path / name

    return save


@pytest.fixture
def command(capsys):
    """Each arm's count and mean by way of `recommend`, or its message."""

    def run(path, options):
        flags = [
            f"--{key.replace('_', '-')}" + f"={','.join(own) if key == 'wide' else own}" * (own is not True)
            for key, own in options.items()
        ]
        status = main(["recommend", str(path), "--model", "gaussian(0, 1e9, 1)", "--json", *flags])
        out, message = capsys.readouterr()
        return (
            message
            if status
            else {row["arm"]: (row["n"], round(row["mean"], 9)) for row in json.loads(out)["arms"]}
        )

    return run


@pytest.mark.parametrize(
    ("text", "options", "expected"),
    [
        ("arm,trials,successes\na,100,10\nb,20,20\nb,30,\n", {"repeats": "sum", "fill_missing": 0}, TWO),
        ("arm,trials,successes\na,100,10\nb,20,20\nb,30, --\n", {"repeats": "sum", "fill_missing": 0}, TWO),
        (
            "Report\nAll time\nStatus,Name,Type,Impr.,Clicks\nOn,x,a,100,10\nOn,y,b,50,20\n"
            "Total: Account, --, --,900,99\nTotal: a,,a,100,10\nTotal: b,,b,50,20\n",
            ADS,
            TWO,
        ),
        ("arm,trials,successes\nTotal,150,30\na,100,10\nb,50,20\n", {}, TWO),
        (
            "arm,trials,successes\na,60,4\na,40,6\na Total,100,10\nb,50,20\nb Total,50,20\nGrand "
            "Total,150,30\n",
            {"repeats": "sum"},
            TWO,
        ),
        (
            "day,arm,trials,successes\n1,a,60,4\n2,a,40,6\n1,b,50,20\ntotal,a,100,10\ntotal,b,50,20\n",
            {"repeats": "sum"},
            TWO,
        ),
        ("arm,trials,successes\nAll variants,150,30\na,100,10\nb,50,20\n", {"totals": "drop"}, TWO),
        (
            "arm,trials,successes\nShell,100,10\nTotal,50,20\n",
            {"totals": "keep"},
            {"Shell": (100, 0.1), "Total": (50, 0.4)},
        ),
        ("metric,arm,trials,successes\ntotal,a,100,10\ntotal,b,50,20\n", {}, TWO),
        (
            "arm,trials,successes\nAlien,9,9\nTotal Recall,9,9\n",
            {},
            {"Alien": (9, 1), "Total Recall": (9, 1)},
        ),
        ("arm,trials,successes\nFree,9,9\n5% off total,9,9\n", {}, {"Free": (9, 1), "5% off total": (9, 1)}),
        (
            "arm,trials,successes\nX,5,5\nX Total,5,5\nX,4,4\nX Total,6,0\n",
            {"repeats": "sum"},
            {"X": (9, 1), "X Total": (11, round(5 / 11, 9))},
        ),
        (
            "arm,trials,successes\nMay,100,10\na,60,4\na,40,6\nJune,50,20\nb,50,20\nGrand Total,150,30\n",
            {"repeats": "sum", "totals": "drop"},
            TWO,
        ),
        (
            "arm,trials,successes\na,50,4\na,100,10\nb,50,6\nb,50,6\n",
            {"repeats": "last"},
            {"a": (100, 0.1), "b": (50, 0.12)},
        ),
        (
            "day,arm,reward\n1,a,10\n2,a,30\n1,b,1\n2,b,4\nTotal,a,40\nTotal,b,5\n",
            {},
            {"a": (2, 20), "b": (2, 2.5)},
        ),
        ("arm,reward\na,1\nb,0\na,1\nTotal,2\n", {}, OF_THREE),
        ("arm,reward\na,0\na,0\nTotal,0\na,0\nTotal,1\n", {}, {"a": (3, 0), "Total": (2, 0.5)}),
        (
            'arm,reward\na,$12.50\na,"$1,187.50"\nb,($30.00)\nb,-$10\nb,$(5)\n',
            {},
            {"a": (2, 600), "b": (3, -15)},
        ),
        ("arm;reward\na;1.234,50 €\na;-4,50 €\n", {}, {"a": (2, 615)}),
        ("arm,reward\na,3.5-\na,\uff15\uff0e\uff15\n", {}, {"a": (2, 1)}),
        ("arm,reward\na,USD 5\na,7 usd\n", {}, {"a": (2, 6)}),
        (THREE.to_json(orient="records", indent=2), {}, OF_THREE),
        (
            "\n".join(json.dumps({"arm": "a", "reward": 1, f"key {row % 300}": 1}) for row in range(900)),
            {},
            {"a": (900, 1)},
        ),
        ('{"arm":"a","reward":true}\n{"arm":"b","reward":0}\n{"arm":"a","reward":"1"}\n', {}, OF_THREE),
        ("day,a,b\n1,1,0\n2,1,\nTotal,2,0\n", {"wide": ["a", "b"]}, OF_THREE),
        ("arm,reward,w\na,1,0.5\na,0,1.5\n", {"weight": "w"}, {"a": (2, 0.25)}),
        ("arm,reward,n\na,2,25\na,3,50\na,4,25\n", {"count": "n"}, {"a": (100, 3)}),
        ("arm,count,mean\na,100,0.1\nb,50,0.4\n", {}, TWO),
    ],
)
def test_an_export_gives_its_rewards(saved, command, text, options, expected):
    assert held(pb.read_log(saved(text), **options)) == command(saved(text), options) == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("arm,trials,successes\na,100,10\nb,30,\n", r"row 3 .* is empty.*fill.missing.0.*drop.missing"),
        (
            "arm,trials,successes\nAll variants,150,30\na,100,10\nb,50,20\n",
            "totals in row 2 .*All variants.*drop.*keep",
        ),
        ("arm,trials,successes\na,100,10\n Insgesamt,150,30\nb,50,20\n", "totals in row 3"),
        ("arm,trials,successes\nShell,100,10\nTotal,50,20\n", "totals in row 3"),
        ("arm,trials,successes,note\na,100,10,\nb,50,20,Total: 5 images\n", "totals in row 3"),
        (
            "day,arm,trials,successes\n1,a,60,4\n2,a,40,6\n,a,100,10\n1,b,20,9\n2,b,30,11\n,b,50,20\n",
            "totals in row 4",
        ),
        ("arm,trials,successes\nMay,100,10\na,60,4\nb,40,6\nJune,50,20\nc,50,20\n", "totals in row 2"),
        ("arm,trials,successes\nX,500,12\nX Total,500,12\n", "totals in row 3"),
        ("arm,reward\na,2\nb,5\nAverage,3.5\n", "totals in row 4"),
        ("arm,reward\na,$5\nb,€5\n", r"row 3 .* among amounts in \$.*one currency"),
        ("arm,reward\na,(5\n", "row 2 .* not a finite number"),
        ("arm,reward\n" + '"Never again,1\nplain,0\n' * 4, "quote in row 2"),
        ('arm,reward,note\na,1,"5 inch\nb,0,\nb,1,"6 inch\n', "quote in row 2"),
        ("Ad name\tTotal views\tLink clicks\nred one\t100\t5\n", "no column 'arm'.*'Ad name'"),
        (
            '{"arm":"a","reward":0}\n' * 50_000 + '{"arm":"a","reward":1,"experiment":"b"}\n',
            "'experiment' in row 1 ",
        ),
        ('{"arm":"a","reward":0}\n{"arm":"a",\n', "not a JSON array of objects, or one object a line"),
    ],
    ids=lambda text: text[:40],
)
def test_a_refusal_names_its_cause(saved, command, text, message):
    with pytest.raises(ValueError, match=message):
        pb.read_log(saved(text))
    assert re.search(message, command(saved(text), {}))


def test_what_was_left_out_is_reported(saved, capsys):
    path = saved("arm,trials,successes\na,100,10\nb,30,\n,5,1\nTotal: all,135,11\n")
    words = "2 rows with an empty cell (1 of 'b', 1 with no arm) and 1 row of totals"
    assert words in repr(pb.read_log(path, drop_missing=True))
    main(["recommend", str(path), "--model", "beta_bernoulli(1, 1)", "--drop-missing"])
    assert words in capsys.readouterr().err


def test_typed_cells_are_not_parsed_again(tmp_path):
    rows = pd.DataFrame({"arm": ["a"], "reward": [1.234]})
    rows.to_excel(tmp_path / "log.xlsx", index=False)
    rows.to_json(tmp_path / "log.json", orient="records")
    for path in tmp_path.iterdir():
        assert held(pb.read_log(path, decimal=",")) == {"a": (1, 1.234)}


def test_each_file_has_its_own_decimal_mark_and_all_one_currency(saved, tmp_path):
    saved("arm;reward\na;1,5\n", "1.csv")
    saved("arm,reward\na,$1.250\n", "2.csv")
    assert held(pb.read_log(tmp_path)) == {"a": (2, 1.375)}
    saved("arm,reward\na,£1\n", "3.csv")
    with pytest.raises(ValueError, match="one currency"):
        pb.read_log(tmp_path)


def test_folders_follow_arrows_conventions(tmp_path):
    for name in ("reward=5/experiment=a%20b/0.parquet", "_temporary/0.parquet", "reward=5/.0.parquet"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        THREE.to_parquet(tmp_path / name)
    log = pb.read_log(tmp_path)
    assert (held(log), log.experiments) == (OF_THREE, ["a b"])


def test_standard_input_and_pipes(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    threading.Thread(target=pipe.write_bytes, args=[THREE.to_parquet()], daemon=True).start()
    assert held(pb.read_log(pipe)) == OF_THREE
    arguments = [
        sys.executable,
        "-m",
        "probbandit",
        "recommend",
        "-",
        "--model",
        "beta_bernoulli(1, 1)",
        "--json",
    ]
    done = subprocess.run(arguments, input=THREE.to_csv(), capture_output=True, text=True, check=True)
    assert [row["n"] for row in json.loads(done.stdout)["arms"]] == [2, 1]


def test_arms_may_be_a_frames_index(tmp_path):
    table = THREE.groupby("arm")["reward"].agg(trials="size", successes="sum")
    table.to_parquet(tmp_path / "log.parquet")
    for source in (table, table.rename_axis(None), tmp_path / "log.parquet"):
        assert held(pb.read_log(source)) == OF_THREE
    with pytest.raises(ValueError, match="no column 'arm'"):
        pb.read_log(THREE.rename(columns={"arm": "variant"}, index=str))


@pytest.mark.parametrize(
    "dates",
    [
        ["1970-01-03", "1970-02-13 12:00"],
        ["1970-01-03T01:00+01:00", "1970-02-13T12:00:00Z"],
        ["03/01/1970", "13/02/1970 12:00"],
        ["1/3/1970", "2/13/1970 12:00 PM"],
        ["3 Jan 1970", "Feb 13, 1970 12:00"],
        [datetime.date(1970, 1, 3), datetime.datetime(1970, 2, 13, 12)],
        np.array(["1970-01-03", "1970-02-13T12"], "M8[s]"),
    ],
)
def test_a_date_is_a_spreadsheets_number_of_days(dates, tmp_path):
    (rows := THREE[:2].assign(day=dates)).to_csv(tmp_path / "log.csv")
    for source in (rows, tmp_path / "log.csv"):
        assert pb.read_log(source, context=["day"]).rows.context.ravel().tolist() == [25_571, 25_612.5]


def test_a_decision_takes_dates_as_a_log_does():
    bandit, day = (
        pb.Bandit(pb.models.linear(0, 1, 3, 2, 1), ["a", "b"], features=["day"]),
        datetime.date(1970, 1, 3),
    )
    bandit.update_many(THREE.assign(day=[25_570, 25_571, 25_574]))
    for context in (
        {"day": day},
        pl.DataFrame({"day": [day]}),
        pd.DataFrame({"day": [pd.Timestamp(day)]}),
        np.array([day], "M8[ns]"),
    ):
        pd.testing.assert_frame_equal(bandit.summary(context=context), bandit.summary(context=[25_571]))


@pytest.mark.parametrize("dates", [["01/02/2027", "03/02/2027"], ["13/01/2027", "01/13/2027"]])
def test_an_unclear_day_and_month_is_an_error(dates):
    with pytest.raises(ValueError, match="which is the day and which the month"):
        pb.read_log(THREE[:2].assign(day=dates), context=["day"])


def test_weights_count_as_parts_of_rewards():
    log = pb.read_log({"arm": ["a", "a", "b"], "reward": [1, 0, 1], "w": [0.05, 0.25, 0.1]}, weight="w")
    for options in ({}, {"binarize": (0, 1)}):
        bandit = pb.Bandit(pb.models.beta_bernoulli(), ["a", "b"], **options)
        bandit.update_many(log)
        assert bandit.summary()["mean"].tolist() == pytest.approx([1.05 / 2.3, 1.1 / 2.1])


def test_means_serve_the_models_that_need_no_more():
    rng = np.random.default_rng(0)
    rows = pd.DataFrame(
        {"arm": np.arange(600) % 20, "reward": rng.poisson(np.tile(rng.gamma(4, size=20), 30))}
    )
    means = rows.groupby("arm")["reward"].agg(["count", "mean"])
    for model in (
        pb.models.gamma_exponential(1, 20),
        pb.models.gamma_poisson(2, 1),
        pb.models.gaussian(4, 3, 2),
    ):
        by_means, by_rows = pb.Bandit(model, 20), pb.Bandit(model, 20)
        by_means.update_many(means)
        by_rows.update_many(rows)
        pd.testing.assert_frame_equal(by_means.summary(), by_rows.summary())
    prior = pb.fit_prior(pb.models.gamma_poisson(), means)
    assert prior.params == pytest.approx(pb.fit_prior(pb.models.gamma_poisson(), rows).params, rel=1e-4)
    pd.testing.assert_frame_equal(prior.shrinkage(means), prior.shrinkage(rows))
    unknown_noise = pb.Bandit(pb.models.normal_gamma(4, 1, 3, 2), 20)
    for call in (
        unknown_noise.update_many,
        lambda log: pb.fit_prior(pb.models.normal_gamma(), log),
        lambda log: pb.fit_prior(pb.models.gaussian(), log),
        lambda log: pb.check(unknown_noise.model, log),
        lambda log: pb.simulate(log, {"one": unknown_noise}, horizon=5, runs=2, min_count=1),
    ):
        with pytest.raises(pb.ModelError, match="needs the rewards' spread"):
            call(means)


def test_a_grand_total_is_found_among_unmarked_subtotals(saved):
    text = "experiment,arm,trials,successes\nx,a,60,4\nx,b,40,6\nx,Summe,100,10\n"
    text += "y,a,20,9\ny,b,30,11\ny,Summe,50,20\nGesamt,Gesamt,150,30\n"
    assert len(pb.read_log(saved(text), totals="drop")) == 150


def test_what_pandas_writes_of_a_group_by(tmp_path):
    rows = pd.concat([THREE.assign(experiment="x"), THREE.assign(experiment="y")])
    rows.groupby(["experiment", "arm"])["reward"].agg(trials="size", successes="sum").to_excel(
        tmp_path / "merged.xlsx"
    )
    assert pb.read_log(tmp_path / "merged.xlsx").statistics.count.tolist() == [2, 1, 2, 1]
    assert held(pb.read_log(THREE.value_counts(), count="count")) == OF_THREE
    assert held(pb.read_log(THREE.groupby("arm").agg({"reward": ["count", "mean"]}))) == OF_THREE
    THREE.assign(arm=[1, None, 2]).to_csv(tmp_path / "floats.csv")
    (bandit := pb.Bandit(pb.models.beta_bernoulli(), [1, 2])).update_many(
        pb.read_log(tmp_path / "floats.csv", drop_missing=True)
    )
    assert bandit.summary()["n"].tolist() == [1, 1]
