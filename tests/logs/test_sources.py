import itertools
import pickle
from datetime import date
from decimal import Decimal

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import probbandit as pb
from probbandit.logs import formats, frames, sources, tables
from tests.logs.sources import ROWS, assert_holds, every_check, random_logs_read_as_a_pandas_frame_does

WRITERS = {
    "csv": lambda rows, path: rows.to_csv(path, index=False),
    "tsv": lambda rows, path: rows.to_csv(path, index=False, sep="\t"),
    "german.csv": lambda rows, path: rows.to_csv(
        path, index=False, sep=";", decimal=",", encoding="utf-8-sig"
    ),
    "titled.csv": lambda rows, path: path.write_text("Report\n\n" + rows.to_csv(index=False), "utf-16"),
    "parquet": lambda rows, path: rows.to_parquet(path),
    "jsonl": lambda rows, path: pl.from_pandas(rows).write_ndjson(path),
    "json": lambda rows, path: pl.from_pandas(rows).write_json(path),
    "feather": lambda rows, path: rows.reset_index(drop=True).to_feather(path, chunksize=70),
}
PACKED = ["csv.gz", "csv.bz2", "csv.xz", "csv.zip", "csv.zst"]


@pytest.fixture
def large(monkeypatch):
    """Sends small sources down the path for large ones."""
    monkeypatch.setattr(sources, "_MOST_KEPT", 0)
    monkeypatch.setattr(formats, "_BLOCK", 1500)
    for module in (formats, frames, tables):
        monkeypatch.setattr(module, "ROWS_AT_ONCE", 70)


@pytest.fixture(params=["small", "large"])
def either_size(request):
    if request.param == "large":
        request.getfixturevalue("large")


@every_check
@pytest.mark.parametrize("kind", WRITERS)
@pytest.mark.usefixtures("either_size")
def test_files(check, kind, tmp_path):
    numbers = itertools.count()

    def source(rows):
        WRITERS[kind](rows, path := tmp_path / f"it's [{next(numbers)}].{kind}")
        return path

    check(source)


@every_check
@pytest.mark.parametrize(
    "source",
    [
        pd.DataFrame,
        pl.from_pandas,
        lambda rows: pl.from_pandas(rows).lazy(),
        pa.Table.from_pandas,
        duckdb.from_df,
    ],
    ids=["pandas", "polars", "lazy polars", "arrow", "duckdb"],
)
@pytest.mark.usefixtures("large")
def test_frames(check, source):
    check(source)


@pytest.mark.usefixtures("either_size")
def test_compressed_files(tmp_path):
    for suffix in PACKED:
        ROWS.to_csv(path := tmp_path / f"log.{suffix}", index=False)
        assert_holds(pb.read_log(path), ROWS)
        path.write_bytes(path.read_bytes()[:-40])
        with pytest.raises(ValueError, match="cut short"):
            pb.read_log(path)


@pytest.mark.usefixtures("either_size")
def test_a_glob_of_unlike_files(tmp_path):
    for day, kind in enumerate(["csv", "parquet", "jsonl"]):
        WRITERS[kind](ROWS[ROWS["day"] == day].iloc[:, :: 1 - 2 * (day % 2)], tmp_path / f"day{day}.{kind}")
    assert_holds(pb.read_log(tmp_path / "day*"), ROWS)
    (tmp_path / "day3.csv").write_text("experiment,arm,reward\n1,a,1\n1,b,?\n")
    with pytest.raises(ValueError, match=r"row 3 of .*day3.csv \(arm 'b'\) is '\?'"):
        pb.read_log(tmp_path / "day*")


@pytest.mark.usefixtures("either_size")
def test_a_partitioned_folder(tmp_path):
    ROWS.to_parquet(tmp_path / "log", partition_cols=["experiment"])
    assert_holds(pb.read_log(tmp_path / "log"), ROWS)


def test_random_logs_in_a_workbook(tmp_path):
    def source(rows):
        rows.to_excel(tmp_path / "log.xlsx", index=False)
        return tmp_path / "log.xlsx"

    random_logs_read_as_a_pandas_frame_does(source)


@pytest.mark.usefixtures("either_size")
@pytest.mark.parametrize(
    "labels",
    [
        [date(2027, 1, 1), date(2027, 1, 2)],
        [Decimal("9.99"), Decimal("19.50")],
        list(pd.date_range("2027", periods=2, tz="Asia/Tokyo")),
    ],
)
def test_labels_keep_their_type(labels, tmp_path):
    (rows := pd.DataFrame({"arm": labels * 100, "reward": 1.0})).to_parquet(tmp_path / "log.parquet")
    rows.to_feather(tmp_path / "log.feather")
    for source in (
        rows,
        *tmp_path.iterdir(),
        pa.table(rows),
        pl.from_pandas(rows),
        pl.from_pandas(rows).lazy(),
    ):
        assert [(type(own), str(own)) for own in pb.read_log(source).labels] == [
            (type(own), str(own)) for own in labels
        ]


@pytest.mark.parametrize("kind", ["csv", "parquet"])
@pytest.mark.usefixtures("either_size")
def test_a_total_at_the_end_is_found_at_any_size(kind, tmp_path):
    def read(label):
        rows = pd.DataFrame(
            {"arm": [*"ab" * 500, label], "trials": [7] * 1000 + [7000], "successes": [1] * 1000 + [1000]}
        )
        WRITERS[kind](rows, tmp_path / "log")
        return pb.read_log(tmp_path / "log", repeats="sum")

    assert len(read("Total")) == 7000
    for label in ("Campaign Total", "All", "Gesamt"):
        with pytest.raises(ValueError, match="row of totals"):
            read(label)


def test_a_workbook(tmp_path):
    path = tmp_path / "log.xlsx"
    with pd.ExcelWriter(path) as book:
        pd.DataFrame({"Notes": ["none"]}).to_excel(book, sheet_name="About")
        ROWS.assign(reward=ROWS["reward"] == 1).to_excel(book, sheet_name="May", startrow=2, startcol=1)
    assert_holds(pb.read_log(path), ROWS)
    with pd.ExcelWriter(path, mode="a") as book:
        pd.DataFrame({"arm": [7, 8], "reward": [1.5, None]}).to_excel(book, sheet_name="June")
    with pytest.raises(ValueError, match=r"'May', 'June'.*sheet="):
        pb.read_log(path)
    with pytest.raises(ValueError, match="'reward' in row 3"):
        pb.read_log(path, sheet="June")
    assert pb.read_log(path, sheet="June", drop_missing=True).labels == [7]


@pytest.mark.usefixtures("large")
@pytest.mark.parametrize(
    ("row", "message"),
    [("b,1,5", "row 32 has more|line 32"), ("b,", "row 32 of .* is empty"), (" ,1", "row 32 of .* is empty")],
)
@pytest.mark.parametrize("chunk", [7, 31])
def test_a_fault_deep_in_a_large_file_is_placed(tmp_path, monkeypatch, row, message, chunk):
    monkeypatch.setattr(formats, "_BLOCK", 4 * chunk)
    (tmp_path / "log.csv").write_text("arm,reward\n" + "a,1\n" * 30 + row + "\na,0\n")
    with pytest.raises(ValueError, match=message):
        pb.read_log(tmp_path / "log.csv")


@pytest.mark.usefixtures("large")
def test_a_large_log_holds_no_rows_and_notices_a_change(tmp_path):
    ROWS.to_parquet(path := tmp_path / "log.parquet")
    log = pickle.loads(pickle.dumps(pb.read_log(path)))
    ROWS.assign(reward=1 - ROWS["reward"]).to_parquet(path)
    assert pb.fit_prior(pb.models.beta_bernoulli(), log).params == pytest.approx(
        pb.fit_prior(pb.models.beta_bernoulli(), ROWS).params, rel=1e-4
    )
    with pytest.raises(ValueError, match="has changed since it was read"):
        pb.fit_prior(pb.models.dirichlet_categorical([0, 1]), log)


def test_a_column_name_is_never_sql(tmp_path):
    name = 'x" AS y FROM z; --'
    pd.DataFrame({"arm": ["a"], name: [2.0]}).to_parquet(tmp_path / "log.parquet")
    assert pb.read_log(tmp_path / "log.parquet", reward=name).statistics.mean == [2]


def test_estimates_of_one_arm_pool_by_precision():
    log = pb.read_log({"arm": ["a", "a"], "mean": [0, 10], "se": [1, 2]}, repeats="sum")
    np.testing.assert_allclose([log.statistics.mean, log.se], [[2], [0.8**0.5]])


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
@pytest.mark.filterwarnings("ignore:.*is not UTF-8")
def test_an_accent_may_first_come_deep_in_a_large_file(tmp_path, encoding):
    (tmp_path / "log.csv").write_text("arm,reward\n" + "a,1\n" * 1_000_000 + "Amélie,1\nAmélie,0\n", encoding)
    assert pb.read_log(tmp_path / "log.csv").labels == ["a", "Amélie"]
