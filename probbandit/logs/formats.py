"""From a file to its header and its cells, with one reader for each format."""

import csv
import io
import itertools
import re
import shutil
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import IO, Any

import chardet
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
lazy import duckdb
lazy import pyarrow.csv
lazy import pyarrow.parquet
lazy from python_calamine import CalamineError, CalamineWorkbook

from probbandit.checks import suggestion
from probbandit.logs.layout import Layout, tidy
from probbandit.logs.tables import ROWS_AT_ONCE, Batch, Grid, from_arrow, is_text

type Opener = Callable[[], IO[bytes]]
type Line = tuple[Sequence[Any], int, str]
"""Its cells, the number of lines above it, and the separator at which it was split."""

_ROWS_ABOVE_HEADER = 50
_SEPARATORS = ",;\t| "
_ENCODINGS = ["ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "cp1252", "cp1251"]
_BLOCK = 1 << 23


def read_grid(path: str, opened: Opener, layout: Layout) -> Grid:
    with opened() as file:
        start = file.read(512).translate(None, b"\x00\xef\xbb\xbf\xfe\xff")
    reader = next(
        (reader for signature, reader in _READERS.items() if re.match(signature, start)), _delimited
    )
    return reader(path, opened, layout)


def _parquet(path: str, opened: Opener, layout: Layout) -> Grid:
    def batches(names: list[str]) -> Iterator[pa.RecordBatch]:
        with opened() as file:
            texts = [name for name in names if is_text(schema.field(name).type)]
            reader = pyarrow.parquet.ParquetFile(file, pre_buffer=False, read_dictionary=texts)
            intervals = {own.path for own in reader.schema if str(own.logical_type) == "Interval"}
            for batch in reader.iter_batches(ROWS_AT_ONCE, columns=names):
                yield pa.record_batch(
                    {name: _intervals(batch[name]) if name in intervals else batch[name] for name in names}
                )

    with opened() as file:
        return from_arrow(schema := pyarrow.parquet.read_schema(file), batches)


def _intervals(stored: pa.Array) -> pa.Array:
    """Arrow leaves Parquet's intervals as bytes, which are months, days and milliseconds."""
    parts = np.frombuffer(stored.buffers()[1], "<u4,<u4,<u4", len(stored), 12 * stored.offset)
    parts = parts.astype("i4,i4,i8")
    parts["f2"] *= 1_000_000
    return pa.Array.from_buffers(
        pa.month_day_nano_interval(), len(stored), [stored.is_valid().buffers()[1], pa.py_buffer(parts)]
    )


def _feather(path: str, opened: Opener, layout: Layout) -> Grid:
    def batches(names: list[str]) -> Iterator[pa.RecordBatch]:
        with opened() as file:
            reader = pa.ipc.open_file(file)
            yield from map(reader.get_batch, range(reader.num_record_batches))

    with opened() as file:
        return from_arrow(pa.ipc.open_file(file).schema, batches)


def _json(path: str, opened: Opener, layout: Layout) -> Grid:
    """DuckDB alone takes both arrays and lines, with keys that come and go and values of mixed types."""
    folder = tempfile.TemporaryDirectory(prefix="probbandit-")
    copy = Path(folder.name) / "log.json"
    with (
        io.TextIOWrapper(opened(), _encoding(path, opened, layout)) as text,
        copy.open("w", encoding="utf-8") as plain,
    ):
        shutil.copyfileobj(text, plain)
    connection = duckdb.connect(config={"autoinstall_known_extensions": False, "temp_directory": folder.name})
    connection.execute("SET enable_progress_bar = false")
    try:
        found = connection.read_json(
            str(copy),
            sample_size=-1,
            map_inference_threshold=-1,
            field_appearance_threshold=0.0,
            records="true",
        )
    except duckdb.Error as error:
        folder.cleanup()
        cause = " ".join(str(error).replace(f' in file "{copy}"', "").split()[:40])
        raise ValueError(f"{path} is not a JSON array of objects, or one object a line: {cause}") from error
    # Text stays text, even if it looks like a date.
    typed = {"BIGINT": pa.int64(), "DOUBLE": pa.float64(), "BOOLEAN": pa.bool_()}
    types = {
        name: own if own in typed else "VARCHAR"
        for name, own in zip(found.columns, map(str, found.types), strict=True)
    }

    def batches(names: list[str]) -> Iterator[pa.RecordBatch]:
        with folder, connection:
            yield from connection.read_json(
                str(copy), columns={name: types[name] for name in names}
            ).to_arrow_reader(ROWS_AT_ONCE)

    return from_arrow(pa.schema({name: typed.get(own, pa.string()) for name, own in types.items()}), batches)


def _sheet(path: str, opened: Opener, layout: Layout) -> Grid:
    """The sheet that is named, or the only one with the wanted columns."""
    has_merges = not path.lower().endswith((".ods", ".xlsb"))  # Calamine cannot read theirs.
    try:
        with opened() as file, CalamineWorkbook.from_filelike(file) as book:
            if layout.sheet not in (None, *book.sheet_names):
                raise ValueError(
                    f"{path} has no sheet {layout.sheet!r}. {suggestion(layout.sheet, book.sheet_names)}"
                )
            sheets = {
                name: book.get_sheet_by_name(name, load_merged_cells=has_merges)
                for name in book.sheet_names
                if layout.sheet in (None, name)
            }
    except CalamineError as error:
        raise ValueError(f"{path} cannot be read as a spreadsheet: {error}") from error
    tops = {
        name: top for name, sheet in sheets.items() if (top := sheet.to_python(False, _ROWS_ABOVE_HEADER))
    }
    if not tops:
        raise ValueError(f"{path} is empty.")
    above = {
        name: _header_among(((row, at, "") for at, row in enumerate(top)), layout)[1]
        for name, top in tops.items()
    }
    fitting = [name for name, top in tops.items() if layout.likeness(top[above[name]])[1]]
    if len(fitting) > 1:
        raise ValueError(
            f"{path} has a log on each of the sheets {', '.join(map(repr, fitting))}. Choose one with sheet=."
        )
    name = (fitting or list(tops))[0]
    cells = sheets[name].to_python(False)
    for (first, left), (last, _) in (has_merges and sheets[name].merged_cell_ranges) or ():
        for row in cells[first + 1 : last + 1]:  # A merged label is that of all its rows. A number is not.
            row[left] = (
                cells[first][left] if tidy(cells[above[name]][left]) in layout.label_names else row[left]
            )
    # A sheet holds every number as a float, the label 7 included.
    header, *rows = (
        [int(cell) if type(cell) is float and cell.is_integer() else cell for cell in row]
        for row in cells[above[name] :]
    )
    columns = {at: pd.Series([row[at] for row in rows], dtype=object) for at in range(len(header))}
    return Grid(list(map(str, header)), lambda _: iter([columns]), range(len(header)), above[name] + 2, ",")


def _delimited(path: str, opened: Opener, layout: Layout) -> Grid:
    """Every cell is read as text, so that a label such as 007 or NA stays as it was typed."""
    encoding = _encoding(path, opened, layout)
    with io.TextIOWrapper(opened(), encoding) as text:
        top = [line.lstrip("\ufeff") for line in itertools.islice(text, _ROWS_ABOVE_HEADER)]
    if not "".join(top).strip():
        raise ValueError(f"{path} is empty.")
    # The header is the line, split at the separator, that has the wanted names. Spaces must give all of them.
    lines = (
        (next(csv.reader([line], delimiter=separator, skipinitialspace=True), []), above, separator)
        for above, line in enumerate(top)
        for separator in _SEPARATORS
    )
    header, above, separator = _header_among(
        (own for own in lines if own[2] != " " or layout.likeness(own[0])[1]), layout
    )
    names = list(map(str, range(len(header) + 1)))  # Some programs end each row with a separator.

    def too_long(number: int) -> ValueError:
        return ValueError(
            f"{path} is not a regular table: row {number} has more fields than the header. Put quotes "
            f"around any that holds {separator!r}."
        )

    def batches(_: list[int]) -> Iterator[Batch]:
        first = above + 2
        with opened() as file:
            stream, codec = file, "utf8" if encoding.startswith("utf-8") else encoding
            if (
                separator == " " or f"{separator} " in top[above]
            ):  # Arrow takes a space before a quote as text.
                padding = rf'("[^"\n]*")|(?:^|(?<={re.escape(separator)})) +'
                stream = io.BytesIO(re.sub(padding, r"\1", file.read().decode(encoding), flags=re.M).encode())
                codec = "utf8"
            reading = pyarrow.csv.ReadOptions(
                use_threads=False, block_size=_BLOCK, skip_rows=above, column_names=names, encoding=codec
            )
            parsing = pyarrow.csv.ParseOptions(
                delimiter=separator, newlines_in_values=True, ignore_empty_lines=False, pad_short_rows=True
            )
            converting = pyarrow.csv.ConvertOptions(
                column_types=dict.fromkeys(names, pa.string()), null_values=[""], strings_can_be_null=True
            )
            try:
                for at, batch in enumerate(pyarrow.csv.open_csv(stream, reading, parsing, converting)):
                    *columns, spare = batch.slice(at == 0).columns
                    if spare.null_count < len(spare):
                        raise too_long(first + pc.index(spare.is_valid(), True).as_py())
                    _refuse_stray_quotes(path, columns, first, separator)
                    yield {
                        at: pd.Series(pd.arrays.ArrowExtensionArray(column))
                        for at, column in enumerate(columns)
                    }
                    first += len(spare)
            except pa.ArrowInvalid as error:
                if number := re.search(r"Row #(\d+): Expected", str(error)):
                    raise too_long(int(number[1])) from error
                if "straddling" in str(error):
                    raise ValueError(
                        f"{path} has a quote that is never closed, after row {first - 1}."
                    ) from error
                raise

    is_guess = layout.encoding is None and encoding.startswith(("cp", "windows"))
    return Grid(header, batches, range(len(header)), above + 2, separator, encoding if is_guess else None)


def _refuse_stray_quotes(path: str, columns: list[pa.Array], first: int, separator: str) -> None:
    """A quote that opens a cell by mistake swallows the rows that follow it."""
    row = rf"[\r\n](?:[^\r\n]*\x{{{ord(separator):x}}}){{{min(len(columns) - 1, 20)}}}"
    for column in columns:
        text = np.frombuffer(column.buffers()[2] or b"", np.uint8)
        if (
            text.min(initial=255) <= ord("\r")
            and (at := pc.index(pc.match_substring_regex(column, row), True).as_py()) >= 0
        ):
            raise ValueError(
                f"{path} has a quote in row {first + at} that runs on into the rows below it. Close it, or "
                "write it twice inside a quoted cell."
            )


def _encoding(path: str, opened: Opener, layout: Layout) -> str:
    if layout.encoding:
        return layout.encoding
    with opened() as file:
        blocks = iter(lambda: file.read(1 << 20) + file.readline(1 << 20), b"")
        sample = next((block for block in blocks if not block.isascii() or b"\0" in block), None)
    if sample is not None and b"\0" not in sample:  # So that the guess does not depend on the file's size.
        sample = b"".join(line for line in sample.splitlines(True) if not line.isascii())
    found = (
        "utf-8"
        if sample is None
        else chardet.detect(sample, max_bytes=len(sample), include_encodings=_ENCODINGS)["encoding"]
    )
    if found is None:
        raise ValueError(f"{path} is not text. Logs are CSV, TSV, Parquet, Feather, JSON or xlsx files.")
    return found.lower()


def _header_among(candidates: Iterable[Line], layout: Layout) -> Line:
    """The first with all the wanted names; or else, for the sake of the error, the nearest to a header."""
    passed = []
    for line in candidates:
        n_found, is_complete = layout.likeness(line[0])
        if is_complete:
            return line
        passed.append(((n_found, sum(cell != "" for cell in line[0])), line))
    return max(passed, key=lambda pair: pair[0])[1]


_READERS = {
    rb"PAR1": _parquet,
    rb"ARROW1": _feather,
    rb"PK\x03\x04|\xd0\xcf": _sheet,
    rb'([#`/].*\n)*\s*(\[\s*[\[{\]]|\{\s*["}])': _json,
}
"""By a file's first bytes, since a pipe has no suffix."""
