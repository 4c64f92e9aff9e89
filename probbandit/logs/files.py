"""Files, globs, folders and pipes as sources."""

import bz2
import errno
import glob
import gzip
import io
import lzma
import os
import sys
import zipfile
import zlib
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import IO, Any, Self
from urllib.parse import unquote

import pyarrow

from probbandit.logs.file_order import in_natural_order
from probbandit.logs.formats import read_grid
from probbandit.logs.layout import Layout
from probbandit.logs.tables import Table


def _only_member(path: str) -> IO[bytes]:
    with zipfile.ZipFile(path) as archive:
        names = [name for name in archive.namelist() if not name.endswith("/") and "__MACOSX" not in name]
        if len(names) != 1:
            raise ValueError(f"{path} holds {len(names)} files. Unpack it, and name those to read.")
        return archive.open(names[0])


_OPENERS: dict[str, Callable[[str], Any]] = {
    ".gz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
    ".zst": lambda path: io.BufferedReader(pyarrow.input_stream(path, compression="zstd")),
    ".zip": _only_member,
}
_IN_A_FOLDER = [
    {".parquet", ".pq"},
    {".csv", ".tsv", ".json", ".jsonl", ".ndjson", ".feather", ".arrow", ".xlsx"},
]


@dataclass(frozen=True)
class Files:
    path: str
    paths: list[str]
    piped: bytes | None = None
    """What a pipe gave, since it cannot be read twice."""

    @classmethod
    def of(cls, pattern: str) -> Self:
        path = Path(pattern).expanduser()
        if pattern == "-":
            return cls("standard input", ["standard input"], sys.stdin.buffer.read())
        if path.is_dir():
            # As in Arrow, these names are for markers and scratch files.
            found = [
                own
                for own in path.rglob("*")
                if not any(part.startswith(("_", ".", "~$")) for part in own.relative_to(path).parts)
            ]
            kinds = (
                [own for own in found if own.is_file() and suffixes & set(own.suffixes)]
                for suffixes in _IN_A_FOLDER
            )
            if not (found := next(filter(None, kinds), [])):
                raise ValueError(
                    f"{pattern} is a folder with no logs in it. Name other files as in {path / '*.txt'}."
                )
        elif path.exists():
            return cls(pattern, [str(path)], None if path.is_file() else path.read_bytes())
        else:  # Excel keeps a lock file beside a workbook that is open.
            found = [
                own
                for own in map(Path, glob.glob(str(path), recursive=True))  # noqa: PTH207
                if own.is_file() and not own.name.startswith("~$")
            ]
        if not found:
            raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), pattern)
        return cls(pattern, in_natural_order(map(str, found)))

    def tables(self, layout: Layout) -> Iterator[Table]:
        """The next is read while the last is being checked."""
        tables = (table for path in self.paths for table in self._tables(path, layout))
        first = next(tables)
        with ThreadPoolExecutor(1) as pool:
            ahead = pool.submit(next, tables, None)
            yield first
            while (table := ahead.result()) is not None:
                if set(table.cells) != set(first.cells):
                    names, first_names = (list(own.layout.columns.values()) for own in (table, first))
                    raise ValueError(
                        f"{table.path} has the columns {names}, but {first.path} has {first_names}."
                    )
                ahead = pool.submit(next, tables, None)
                yield table

    def _tables(self, path: str, layout: Layout) -> Iterator[Table]:
        unpack = _OPENERS.get(Path(path).suffix.lower(), partial(open, mode="rb"))
        opened = partial(unpack, path) if self.piped is None else partial(io.BytesIO, self.piped)
        folders = (map(unquote, part.split("=", 1)) for part in Path(path).parts[:-1] if "=" in part)
        partition = {
            name: None if value == "__HIVE_DEFAULT_PARTITION__" else value for name, value in folders
        }
        try:
            yield from read_grid(path, opened, layout).tables(layout, path, partition)
        except (
            EOFError,
            LookupError,
            OSError,
            UnicodeError,
            lzma.LZMAError,
            pyarrow.ArrowException,
            zipfile.BadZipFile,
            zlib.error,
        ) as error:
            if getattr(error, "errno", None):  # From the file system, and not about the content.
                raise
            if isinstance(error, LookupError | UnicodeError) or "UTF8" in str(error):
                raise ValueError(
                    f"{path} is not {layout.encoding or 'UTF-8'} text. Save it as CSV in UTF-8, or name its "
                    'encoding, as in read_log(..., encoding="cp1252").'
                ) from error
            raise ValueError(f"{path} is damaged or cut short: {error}") from error
