import datetime as dt

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from probbandit.logs import Kind, Wanted, as_log, read_contexts
from probbandit.logs.durations import as_days, is_duration
from probbandit.logs.read import read_for
from probbandit.logs.sources import read_columns

DURATION, NUMBER = (Wanted({"elapsed": kind}, takes_features=False) for kind in (Kind.DURATION, Kind.NUMBER))
SECONDS = np.array([10_800, 98_100.5, 0, 40 * 86_400])
DELTAS = [dt.timedelta(seconds=seconds) for seconds in SECONDS]


def columns(elapsed=DELTAS):
    return {"arm": ["a"] * len(elapsed), "reward": [1] * len(elapsed), "elapsed": elapsed}


def in_duckdb(table):
    return duckdb.connect().from_arrow(pa.table(table))


FRAMES = {
    "lists": dict,
    "numpy": lambda table: table | {"elapsed": np.array(table["elapsed"], "m8[ns]")},
    "numpy scalars": lambda table: table | {"elapsed": list(np.array(table["elapsed"], "m8[ns]"))},
    "masked": lambda table: table | {"elapsed": np.ma.array(table["elapsed"], "m8[us]")},
    "pandas": pd.DataFrame,
    "pandas on arrow": lambda table: pa.table(table).to_pandas(types_mapper=pd.ArrowDtype),
    "polars": pl.DataFrame,
    "lazy polars": pl.LazyFrame,
    "arrow": pa.table,
    "duckdb": in_duckdb,
}
FILES = {
    "pandas.csv": lambda table, path: pd.DataFrame(table).to_csv(path),
    "pandas.json": lambda table, path: pd.DataFrame(table).to_json(path, orient="records", date_format="iso"),
    "pandas.parquet": lambda table, path: pd.DataFrame(table).to_parquet(path),
    "polars.json": lambda table, path: pl.DataFrame(table).write_ndjson(path),
    "polars.feather": lambda table, path: pl.DataFrame(table).write_ipc(path),
    "duckdb.csv": lambda table, path: in_duckdb(table).write_csv(path),
    "duckdb.parquet": lambda table, path: in_duckdb(table).write_parquet(path),
    "sheet.xlsx": lambda table, path: write_sheet(table, path),
}


def write_sheet(table, path):
    import openpyxl

    book = openpyxl.Workbook()
    for row in [list(table), *zip(*table.values(), strict=True)]:
        book.active.append(row)
    book.save(path)


@pytest.fixture(params=[*FRAMES, *FILES])
def source(request, tmp_path):
    def written(table):
        FILES[request.param](table, path := str(tmp_path / request.param))
        return path

    return FRAMES.get(request.param, written)


def test_every_source_gives_days_and_never_a_bare_number(source):
    found = read_for(DURATION, source(columns())).contexts.inputs["elapsed"]
    np.testing.assert_allclose(found, SECONDS / 86_400, 1e-12)
    with pytest.raises(ValueError, match=r"'elapsed' in .*row.* is a duration"):
        read_for(NUMBER, source(columns()))
    gappy = source(columns([*DELTAS, None]))
    with pytest.raises(ValueError, match=r"'elapsed' in .*row.* is empty"):
        read_for(DURATION, gappy)
    assert len(read_for(DURATION, gappy, drop_missing=True)) == 4


@pytest.mark.parametrize("frame", FRAMES.values(), ids=FRAMES)
def test_contexts_hold_durations(frame):
    found = read_contexts(frame(columns()), DURATION).inputs["elapsed"]
    np.testing.assert_allclose(found, SECONDS / 86_400, 1e-12)
    with pytest.raises(ValueError, match="row 0 of the context is a duration"):
        read_contexts(frame(columns()), NUMBER)
    with pytest.raises(ValueError, match="row 4 of the context is missing"):
        read_contexts(frame(columns([*DELTAS, None])), DURATION)


@pytest.mark.parametrize(
    ("hours", "values"),
    [
        (3, ["0 days 03:00:00", "3:00:00", "PT3H", "PT10800S", "180min", " 3\xa0Hours", "3 hrs", dt.time(3)]),
        (
            26,
            [
                "1 day 02:00:00",
                "1 day, 2:00:00",
                "26:00:00",
                "P1DT2H0M0S",
                "1d 2h",
                "1d2h",
                "@ 1 day 2 hours",
            ],
        ),
        (1.5, ["PT1.5H", "1H30M", "90 mins", "0 years 0 mons 0 days 1 hours 30 mins 0.0 secs", "1h 30m 0µs"]),
        (168, ["7D", "1 week", "P1W", "PT168H", np.timedelta64(1, "W"), pd.Timedelta(days=7)]),
        (-3, ["-1 days +21:00:00", "-1 day, 21:00:00", "-03:00:00", "-PT3H"]),
    ],
)
def test_spellings(hours, values):
    for value in values:
        assert is_duration(value)
        assert as_days(value) == pytest.approx(hours / 24)
        assert read_contexts({"elapsed": value}, DURATION).inputs["elapsed"] == pytest.approx(hours / 24)


@pytest.mark.parametrize(
    ("fault", "values"),
    [
        ("no unit.*window a number", [3, 2.5, "3", "0", np.timedelta64(3)]),
        ("no fixed length", ["P1M", "P1Y", "1M", "1 mon 2 days", np.timedelta64(1, "M")]),
        ("hours and minutes, or minutes and seconds", ["03:15", "1 day 03:15"]),
        ("is a date", [dt.date(2027, 1, 4), "2027-01-04 03:15", pd.Timestamp(0)]),
        ("not a duration", ["1,5 h", "1 02:00:00", "3:00:00 PM", "00:99:00", "P1", "PT", "9999999:00:00"]),
    ],
)
def test_nothing_is_guessed(fault, values):
    for value in values:
        assert not is_duration(value)
        with pytest.raises(ValueError, match=fault):
            as_days(value)
        with pytest.raises(ValueError, match=f"'elapsed' in row 0 of the table .*{fault}"):
            read_for(DURATION, columns([value]))
        with pytest.raises(ValueError, match=f"'elapsed' in row 1 of the context .*{fault}"):
            read_contexts({"elapsed": [np.timedelta64(1, "h"), value]}, DURATION)


def test_a_lazy_frame_is_held_to_the_same_rules(tmp_path):
    with pytest.raises(ValueError, match="no unit"):
        read_for(DURATION, pl.LazyFrame(columns([1.5])))
    months = duckdb.connect().sql(
        "select 'a' arm, 1 reward, unnest([interval 3 hour, interval 1 month]) elapsed"
    )
    months.write_parquet(path := str(tmp_path / "log.parquet"))
    for source in (months, path):
        with pytest.raises(ValueError, match=r"months=1.*no fixed length"):
            read_for(DURATION, source)


def test_a_duration_is_no_reward():
    with pytest.raises(ValueError, match="not a finite number"):
        as_log({"arm": ["a", "a"], "reward": [np.timedelta64(5, "ns"), 1.0]})


def test_days_are_not_handed_to_a_model_that_takes_numbers():
    with pytest.raises(ValueError, match="is a duration"):
        as_log(read_for(DURATION, columns()), None, NUMBER)
    with pytest.raises(ValueError, match="One model takes 'elapsed' as a duration"):
        DURATION | NUMBER


def test_a_file_of_contexts_keeps_its_units(tmp_path):
    pd.DataFrame(columns()).to_csv(path := str(tmp_path / "log.csv"))
    found = read_contexts(read_columns(path, DURATION.inputs, ["elapsed"]), DURATION)
    np.testing.assert_allclose(found.inputs["elapsed"], SECONDS / 86_400, 1e-12)
