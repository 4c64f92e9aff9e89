"""Delimited text files."""

import csv
import itertools
import unicodedata
import warnings
from pathlib import Path

import pandas as pd

from probbandit.logs.tables import Columns, Table, find_columns, tidy

_SEPARATORS = ",;\t|"
_ROWS_ABOVE_HEADER = 50
_TOTALS = {"total", "totals", "grand total", "sum"}
_MISSING_NUMBER = {"", "#n/a", "n/a", "na", "nan", "none", "null"}


def read_csv(path: str, columns: Columns, encoding: str) -> Table:
    """The wanted columns as text, so that a label such as 007 or NA stays as it was typed."""
    try:
        with Path(path).expanduser().open(encoding=encoding, newline="") as file:
            top = [line.lstrip("\ufeff") for line in itertools.islice(file, _ROWS_ABOVE_HEADER)]
            separator, above = _find_header(top, columns, path)
            file.seek(0)
            for _ in range(above):
                file.readline()
            rows = pd.read_csv(
                file,
                sep=separator,
                header=None,
                dtype=object,
                na_filter=False,
                skip_blank_lines=False,
                skipinitialspace=True,
            )
    except UnicodeError as error:
        raise ValueError(
            f"{path} is not {encoding} text. Save it as CSV in UTF-8, or name its encoding, as in "
            'read_log(..., encoding="cp1252") or encoding="utf-16".'
        ) from error
    except (pd.errors.ParserError, csv.Error) as error:
        raise ValueError(
            f"{path} is not a regular table, counting lines from its header: {str(error).strip()}"
        ) from error
    header = rows.iloc[0].tolist()
    positions = find_columns(header, columns)
    rows = rows.iloc[1:].set_axis(rows.index[1:] + above + 1)
    cells = pd.DataFrame({role: _stripped(rows[at], role == "reward") for role, at in positions.items()})
    unfilled = rows[cells.isna().all(axis=1)]
    blank = unfilled.index[[not "".join(row).strip() for row in unfilled.to_numpy()]]
    table = Table(cells.drop(blank), {role: header[at] for role, at in positions.items()}, path, separator)
    _check_labels(table)
    return table


def _check_labels(table: Table) -> None:
    """Catch what a spreadsheet or a typist adds, which would otherwise pass for one more arm."""
    labels = table.cells["arm"]
    if len(labels) and tidy(labels.iloc[-1]) in _TOTALS and (labels == labels.iloc[-1]).sum() == 1:
        raise ValueError(
            f"{table.describe_cell('arm', -1)} is {labels.iloc[-1]!r}, which looks like a row of totals. "
            "Delete that row or, if it is an arm, move it up."
        )
    seen: dict[str, str] = {}
    for label in labels.dropna().unique():
        other = seen.setdefault(tidy(unicodedata.normalize("NFKC", label)).rstrip("."), label)
        if other != label:
            warnings.warn(
                f"{table.path} has the labels {other!r} and {label!r}, which are read as different arms. If "
                "they are one, spell them alike.",
                stacklevel=4,
            )
            return


def _find_header(lines: list[str], columns: Columns, path: str) -> tuple[str, int]:
    """The separator, and the number of lines above the one that has the most of the wanted names."""
    if not "".join(lines).strip():
        raise ValueError(f"{path} is empty.")
    wanted = {tidy(name) for name in columns.values() if name is not None}

    def likeness(choice: tuple[str, int]) -> tuple[int, int]:
        fields = next(csv.reader([lines[choice[1]]], delimiter=choice[0], skipinitialspace=True), [])
        found = len(wanted & set(map(tidy, fields)))
        return found, 0 if found == len(wanted) else len(fields)

    choices = [(separator, above) for above in range(len(lines)) for separator in _SEPARATORS]
    return max(choices, key=likeness)


def _stripped(column: "pd.Series[str]", is_number: bool) -> "pd.Series[str]":
    """Cells without surrounding spaces, and None where they are empty. Each distinct text is cleaned once."""
    codes, texts = pd.factorize(column)
    missing = _MISSING_NUMBER if is_number else {""}
    cleaned = pd.Series(
        [
            None if text.strip().casefold() in missing else unicodedata.normalize("NFC", text.strip())
            for text in texts
        ],
        dtype=object,
    )
    return cleaned.take(codes).set_axis(column.index)
