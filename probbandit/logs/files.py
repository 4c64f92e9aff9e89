"""Files, and globs of them, as sources."""

import errno
import glob
import os
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from pathlib import Path

import duckdb
import narwhals as nw
import pandas as pd

from probbandit.logs import aggregate, database
from probbandit.logs.database import Connection, Relation, TypedFile
from probbandit.logs.file_order import in_natural_order
from probbandit.logs.layout import Layout
from probbandit.logs.sheets import Sheet
from probbandit.logs.tables import Table, checked
from probbandit.logs.text import OPENERS, TextFile

LARGE_BYTES = 3_000_000
_SHEETS = (".xlsx", ".xlsm", ".xls", ".ods")
_JSON_LINES = (".jsonl", ".ndjson", ".json")
_PARQUET = (".parquet", ".pq")

File = TextFile | Sheet | TypedFile


@dataclass(frozen=True)
class Files:
    path: str
    files: list[File]
    is_large: bool

    @classmethod
    def of(cls, path: str, paths: list[str], layout: Layout) -> "Files":
        files = list(_identified(paths, layout))
        for file in files:
            if set(file.layout.columns) != set(files[0].layout.columns):
                raise ValueError(
                    f"{file.path} has the columns {list(file.layout.columns.values())}, but {files[0].path} "
                    f"has {list(files[0].layout.columns.values())}."
                )
        # A spreadsheet is read whole in any case.
        size = sum(Path(file.path).stat().st_size for file in files if not isinstance(file, Sheet))
        return cls(path, files, size > LARGE_BYTES)

    @property
    def layout(self) -> Layout:
        return self.files[0].layout

    @property
    def _are_parquet(self) -> bool:
        return all(isinstance(file, TypedFile) and file.is_parquet for file in self.files)

    def tables(self) -> Iterator[Table]:
        # Labels that are numbers in one file and text in another must still match.
        as_text = not self._are_parquet
        for file in self.files:
            for table in checked(file.tables()):
                if as_text and isinstance(file, TypedFile):
                    table = replace(table, cells=table.cells.astype(dict.fromkeys(table.layout.keys, str)))
                yield table

    numbered_tables = tables

    def reduced(self, *, tally: bool) -> tuple[pd.DataFrame, Layout]:
        """DuckDB scans clean files itself. Any others are tidied in pieces, into a scratch folder."""
        with database.connected() as (connection, folder):

            def reduce(relation: Relation) -> tuple[pd.DataFrame, Layout]:
                frame = aggregate.as_floats(nw.from_native(relation), self.layout)
                return aggregate.reduce(frame, self.layout, tally=tally)

            with suppress(aggregate.Irregular, duckdb.Error):
                cells, layout = reduce(self._scanned(connection))
                if not any(cells[key].astype(str).str.strip().eq("").any() for key in layout.keys):
                    return cells, layout
            pieces: list[str] = []
            for table in self.tables():
                if len(table.cells):
                    pieces.append(str(Path(folder) / f"{len(pieces)}.parquet"))
                    table.cells.to_parquet(pieces[-1], index=False)
            with database.blamed_on(self.path):
                return reduce(
                    database.read_parquet(connection, pieces) if pieces else connection.from_df(table.cells)
                )

    def _scanned(self, connection: Connection) -> Relation:
        if self._are_parquet and all(file.layout == self.layout for file in self.files):
            whole = database.read_parquet(connection, [file.path for file in self.files])
            relation = database.select(whole, self.layout.columns)
            if any(str(kind) == "VARCHAR" for kind in relation.select(*self.layout.numbers).types):
                raise aggregate.Irregular
            return relation
        columns = list(map(duckdb.ColumnExpression, self.layout.columns))
        relations = [_scan(connection, file).select(*columns) for file in self.files]
        # In pairs, since DuckDB limits the depth of a query.
        while len(relations) > 1:
            relations = [*relations[2:], relations[0].union(relations[1])]
        return relations[0]


def _scan(connection: Connection, file: File) -> Relation:
    """A file whose numbers are all plain. Scanning any other is an error."""
    if file.layout.decimal == "," and isinstance(file, TypedFile):
        raise aggregate.Irregular
    if isinstance(file, TypedFile) and not file.is_parquet:
        return file.relation(connection, "DOUBLE")
    if not isinstance(file, TextFile) or (plain := file.plain_types()) is None:
        raise aggregate.Irregular
    types, decimal = plain
    relation = connection.read_csv(
        glob.escape(file.path),
        header=True,
        auto_detect=False,
        sep=file.separator,
        quotechar='"',
        escapechar='"',
        decimal=decimal,
        columns={f"c{at}": types.get(at, "VARCHAR") for at in range(len(file.header))},
        hive_partitioning=False,
    )
    return database.select(relation, {role: f"c{at}" for role, at in file.positions.items()})


def matching(pattern: str) -> list[str]:
    path = Path(pattern).expanduser()
    if path.is_dir():
        paths = [str(part) for part in path.rglob("*.parquet") if part.is_file()]
        if not paths:
            raise ValueError(
                f"{pattern} is a folder with no Parquet files. Name others as in {path / '*.csv'}."
            )
    elif path.exists():
        paths = [str(path)]
    else:
        # Excel keeps a lock file beside a workbook that is open.
        found = map(Path, glob.glob(str(path), recursive=True))  # noqa: PTH207
        paths = [str(part) for part in found if part.is_file() and not part.name.startswith("~$")]
    if not paths:
        raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), pattern)
    return in_natural_order(paths)


def _identified(paths: list[str], layout: Layout) -> Iterator[File]:
    with ExitStack() as stack:
        connection = None
        for path in paths:
            name = Path(path.lower())
            suffix = (name.with_suffix("") if name.suffix in OPENERS else name).suffix
            if suffix in _SHEETS:
                yield Sheet.of(path, layout)
            elif suffix in _PARQUET + _JSON_LINES:
                connection = connection or stack.enter_context(database.connected())[0]
                yield TypedFile.of(connection, path, suffix in _PARQUET, layout)
            else:
                yield TextFile.of(path, layout)
