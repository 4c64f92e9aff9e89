"""Files that DuckDB reads: Parquet, JSON Lines, and delimited text that needs no tidying."""

import glob
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, TypeAlias

import duckdb

from probbandit.logs.layout import Layout
from probbandit.logs.tables import ROWS_AT_ONCE, Table

Connection: TypeAlias = duckdb.DuckDBPyConnection
Relation: TypeAlias = duckdb.DuckDBPyRelation


@contextmanager
def connected() -> Iterator[tuple[Connection, str]]:
    """A connection that downloads nothing, and the scratch folder to which it spills."""
    with tempfile.TemporaryDirectory(prefix="probbandit-") as folder:
        settings: dict[str, Any] = {"autoinstall_known_extensions": False, "temp_directory": folder}
        with duckdb.connect(config=settings) as connection:
            connection.execute("SET enable_progress_bar = false; SET enable_external_file_cache = false")
            yield connection, folder


@contextmanager
def blamed_on(path: str) -> Iterator[None]:
    try:
        yield
    except duckdb.Error as error:
        raise ValueError(f"{path} cannot be read: {' '.join(str(error).split()[:60])}") from error


def select(relation: Relation, names: Mapping[str, str | None]) -> Relation:
    """Columns under their roles' names. Doubling quotes keeps a name from being read as SQL."""
    quoted = {role: str(name).replace('"', '""') for role, name in names.items()}
    return relation.project(", ".join(f'"{name}" AS "{role}"' for role, name in quoted.items()))


def read_parquet(connection: Connection, paths: list[str]) -> Relation:
    """A folder named as in experiment=007 gives a column of text."""
    listed = ", ".join(str(duckdb.ConstantExpression(glob.escape(path))) for path in paths)
    return connection.sql(f"FROM read_parquet([{listed}], union_by_name = true, hive_types_autocast = false)")


@dataclass(frozen=True)
class TypedFile:
    """Parquet or JSON Lines. Rows are counted from 1."""

    path: str
    is_parquet: bool
    layout: Layout

    @classmethod
    def of(cls, connection: Connection, path: str, is_parquet: bool, layout: Layout) -> "TypedFile":
        with blamed_on(path):
            if is_parquet:
                header = read_parquet(connection, [path]).columns
            else:
                header = connection.read_json(glob.escape(path), format="newline_delimited").columns
        return cls(path, is_parquet, layout.found(header, path)[0])

    def relation(self, connection: Connection, number_type: str) -> Relation:
        names = self.layout.columns
        if self.is_parquet:
            return select(read_parquet(connection, [self.path]), names)
        keys = self.layout.keys
        types = {str(name): "VARCHAR" if role in keys else number_type for role, name in names.items()}
        lines = connection.read_json(glob.escape(self.path), columns=types, format="newline_delimited")
        return select(lines, names)

    def tables(self) -> Iterator[Table]:
        with connected() as (connection, _), blamed_on(self.path):
            relation, first = self.relation(connection, "VARCHAR"), 1
            yield Table(relation.limit(0).df(), self.layout, self.path)
            for batch in relation.to_arrow_reader(ROWS_AT_ONCE):
                cells = batch.to_pandas(integer_object_nulls=True)
                yield Table(cells.set_axis(range(first, first + len(cells))), self.layout, self.path)
                first += len(cells)
