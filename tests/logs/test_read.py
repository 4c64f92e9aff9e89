import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import probbandit as pb

ROWS = [("007", 1.5), ("NA", 1200.25), ("None", -3.0), ("Amélie", 0.0)]


def rows(log):
    return [(log.labels[arm], reward) for arm, reward in zip(log.rows.arm, log.rows.reward, strict=True)]


@pytest.fixture
def read(tmp_path):
    def read(text, saved_as="utf-8", **options):
        (tmp_path / "log.csv").write_bytes(text.encode(saved_as))
        return pb.read_log(tmp_path / "log.csv", **options)

    return read


@pytest.mark.parametrize(
    "text",
    [
        "arm,reward\n007,1.5\nNA,1200.25\nNone,-3\nAmélie,0\n",
        "\ufeffarm,reward\r\n007,1.5\r\nNA,1200.25\r\nNone,-3\r\nAmélie,0",
        "arm;reward\n007;1,5\nNA;1.200,25\nNone;-3\nAmélie;0\n",
        'Reward \t ARM\tnote\n1.5\t007\t"two\nlines"\n1,200.25\tNA\t\n-3e0\tNone\t\n.0\tAmélie\t\n',
        'Ratings, by film\n\narm, reward\n\n007, 1.5\n"NA", "1,200.25"\n,\nNone ,\u22123\nAmélie,FALSE\n\n',
    ],
)
def test_files_as_people_save_them(read, text):
    assert rows(read(text)) == ROWS


@pytest.mark.parametrize("frame", [dict, pd.DataFrame, pl.DataFrame, pl.LazyFrame, pa.table])
def test_data_frames(frame):
    source = frame({"film": [7, 8, 7], "liked": [True, False, True], "other": ["", None, ""]})
    log = pb.read_log(source, arm="film", reward="liked")
    assert (log.labels, log.statistics.count.tolist(), log.statistics.mean.tolist()) == (
        [7, 8],
        [2, 1],
        [1, 0],
    )
    assert type(log.labels[0]) is int


def test_a_log_does_not_change_with_its_source():
    frame = pd.DataFrame({"arm": [0], "reward": [1.0]})
    log = pb.read_log(frame)
    frame.loc[0, "reward"] = 2
    assert rows(log) == [(0, 1)]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "is empty"),
        ("arm,rewards\na,1\n", "no column 'reward'.*Did you mean 'rewards'"),
        ("film;stars\na;1\n", "no column 'arm'.*'film', 'stars'"),
        ("arm,reward,reward\na,1,2\n", "2 columns named 'reward'"),
        ("Title\narm,reward\na,1\n\nb,\n", "'reward' in row 5 of .* is empty.*drop_missing"),
        ("arm,reward\n,1\n", "'arm' in row 2 of .* is empty"),
        ("arm,reward,note\n,,see above\n", "row 2 of .* is empty"),
        ("arm,reward\na,1\nb,good\n", "row 3 of .* is 'good'"),
        ("arm,reward\na,1\nb,2\nTotal,1.5\n", "row of totals in row 4 of"),
        ("arm,reward\na,inf\n", "'inf', which is not a finite number"),
        ("arm,reward\na,1\nb,1,5\n", "not a regular table: row 3 has more fields"),
        ("arm,reward\na,1,5,6\nb,1,5,6\n", "not a regular table"),
        ("arm,reward\na,5%\nb,7\n", "row 3 of .* is '7', among percentages"),
        ("arm,reward,count\na,1,5\n", 'count="count"'),
        ("arm,trials,successes\na,5,6\n", "'successes' in row 2 of .* more than the trials"),
        ("arm,trials,successes\na,-5,0\n", "'trials' in row 2 of .* is '-5', which is not a whole number"),
        ("arm,trials,successes\na,5,0.5\n", "'successes' in row 2 of .* not a whole number"),
        ("arm,trials,successes\na,5,1\nb,5,1\na,9,2\n", "'a' is in row 2 of .* again in row 4 of .*repeats="),
        ("arm,count,mean,sd\na,5,1,\n", "'sd' in row 2 of .* is empty"),
        ("arm,count,mean,sd\na,5,1,-2\n", "'sd' in row 2 of .* is negative"),
        ("arm,mean,se\na,5,0\n", "'se' in row 2 of .* is not above 0"),
        ('arm,reward\na,"1,234"\n', "could be 1234 or 1.234.*decimal="),
        ("arm;reward\na;1.234\nb;5\n", "could be 1.234 or 1234"),
        ("arm;reward\na;1.5\nb;2,5\nc;3.5\n", "row 3 of .* is '2,5'"),
    ],
)
def test_a_bad_file_gets_its_cause(read, text, message):
    with pytest.raises(ValueError, match=message):
        read(text)


def test_options_settle_what_is_ambiguous(read):
    assert rows(read("arm;reward\na;1.234\n", decimal=",")) == [("a", 1234)]
    assert rows(read("arm,reward\na,1\nb,\nc,NaN\n,4\n", drop_missing=True)) == [("a", 1)]
    with pytest.raises(ValueError, match="encoding="):
        read("arm,reward\nAmélie,1\n", "cp1252", encoding="utf-8")
    for encoding in ("cp1252", "utf-16"):
        assert rows(read("Title\narm,reward\nAmélie,1\n", encoding, encoding=encoding)) == [("Amélie", 1)]


@pytest.mark.parametrize(("encoding", "label"), [("cp1252", "São Tomé \u2013 10 €"), ("cp1251", "Москва")])
def test_windows_encodings_are_read_and_named(read, encoding, label):
    with pytest.warns(UserWarning, match=f"read as Windows-{encoding[2:]}"):
        assert read(f"arm,reward\n{label},1\n", encoding).labels == [label]
    assert read(f"arm\treward\r\n{label}\t1\r\n", "utf-16").labels == [label]


def test_an_analytics_export(read):
    log = read(
        'Page,Views,Bounce\nhome,"3,541",59.5%\nshop,"12,000",0\n', arm="page", reward="bounce", count="views"
    )
    assert (log.statistics.count.tolist(), log.statistics.mean.tolist()) == ([3541, 12000], [0.595, 0])


def test_each_row_may_be_an_arm(read):
    options = {"arm": None, "trials": "K", "successes": "y"}
    text = "# Tumours, by group\ny,K\n0,20\n4,14\n1,19\n"
    assert read(text, **options).labels == [0, 1, 2]
    with pytest.raises(ValueError, match="row of totals in row 6"):
        read(text + "5,53\n", **options)


def test_labels_that_look_alike(read):
    assert read("arm,reward\nAm\u00e9lie,1\nAme\u0301lie,2\n").labels == ["Am\u00e9lie"]
    with pytest.warns(UserWarning, match="'Alien' and 'ALIEN', which are read as different arms"):
        assert read("arm,reward\nAlien,1\nALIEN,2\n").labels == ["Alien", "ALIEN"]


def test_labels_are_local_to_their_experiment(read):
    log = read("experiment,arm,reward\nx,a,1\ny,a,2\nx,b,3\nx,a,4\n")
    assert (log.labels, log.experiment.tolist(), log.rows.arm.tolist()) == (
        ["a", "a", "b"],
        [0, 1, 0],
        [0, 1, 2, 0],
    )


def test_an_empty_log_changes_nothing(read):
    bandit = pb.Bandit(pb.models.beta_bernoulli(), 2)
    bandit.update_many(read("arm,reward\n"))
    assert bandit.summary()["mean"].tolist() == [0.5, 0.5]


def test_other_sources_are_refused():
    with pytest.raises(TypeError, match="not list"):
        pb.read_log([1, 2])
    with pytest.raises(FileNotFoundError, match=r"nowhere\.csv"):
        pb.read_log("nowhere.csv")


def test_running_totals_that_tie_need_their_order():
    rows = pd.DataFrame({"arm": "a", "trials": [5, 10, 10], "successes": [0, 1, 5]})
    assert pb.read_log(rows, repeats="last").statistics.mean == [0.5]
    assert len(pb.read_log(rows.iloc[[1, 0, 1]], repeats="last")) == 10
    for unclear in (rows[::-1], rows[1:]):
        with pytest.raises(ValueError, match="not clear which is the latest"):
            pb.read_log(unclear, repeats="last")


def test_a_row_that_adds_the_others_up_is_noticed_under_any_name(tmp_path):
    (path := tmp_path / "log.csv").write_text("arm,trials,successes\na,41,6\nb,39,9\nGesamt,80,15\n")
    with pytest.raises(ValueError, match=r"row of totals in row 4 .*Gesamt"):
        pb.read_log(path)
    path.write_text("trials,successes\n10,0\n10,0\n20,0\n")
    assert len(pb.read_log(path, arm=None)) == 40


def test_a_table_with_two_readings_needs_names():
    table = {"arm": ["a", "b"], "reward": [1, 0], "trials": [5, 5]}
    with pytest.raises(ValueError, match="not clear what a row is"):
        pb.read_log(table)
    assert len(pb.read_log(table, successes="reward")) == 10


@pytest.mark.parametrize("last", [4, 0, 7, -1, 10**12])
def test_a_long_logs_integer_labels_keep_their_rows_and_their_order(last):
    arm = [9, 4, 4, 2] * 10_000 + [last]
    log = pb.read_log({"arm": arm, "reward": range(len(arm))})
    assert log.labels == list(dict.fromkeys(arm))
    assert rows(log) == [(label, row) for row, label in enumerate(arm)]
