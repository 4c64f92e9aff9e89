"""Delimited text, as people save it."""

import bz2
import csv
import gzip
import io
import itertools
import lzma
import warnings
import zipfile
import zlib
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import IO, Any

import chardet
import pandas as pd
import pyarrow

from probbandit.logs.layout import WHOLE, Layout
from probbandit.logs.numbers import Notation
from probbandit.logs.tables import ROWS_AT_ONCE, Table

ROWS_ABOVE_HEADER = 50
_SEPARATORS = ",;\t| "
_ENCODINGS = ["ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "cp1252", "cp1251"]
_SAMPLE_BYTES = 3_000_000
_ROWS_IN_A_SAMPLE = 10_000


def _only_member(path: str, mode: str) -> IO[bytes]:
    with zipfile.ZipFile(path) as archive:
        names = [name for name in archive.namelist() if not name.endswith("/") and "__MACOSX" not in name]
        if len(names) != 1:
            raise ValueError(f"{path} holds {len(names)} files. Unpack it, and name those to read.")
        return archive.open(names[0])


OPENERS: dict[str, Callable[[str, str], Any]] = {
    ".gz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
    ".zst": lambda path, mode: pyarrow.input_stream(path, compression="zstd", buffer_size=1 << 16),
    ".zip": _only_member,
}


@dataclass(frozen=True)
class TextFile:
    path: str
    encoding: str
    separator: str
    above: int
    """Lines above the header."""
    header: list[str]
    layout: Layout
    positions: dict[str, int]

    @classmethod
    def of(cls, path: str, layout: Layout) -> "TextFile":
        with _opened(path, None) as file:
            sample = file.read(_SAMPLE_BYTES)
        if len(sample) == _SAMPLE_BYTES:  # Half a character would not be UTF-8.
            sample = sample.rpartition(b"\n")[0]
        detect = partial(chardet.detect, max_bytes=_SAMPLE_BYTES, include_encodings=_ENCODINGS)
        encoding = layout.encoding or detect(sample)["encoding"]
        if encoding is None:
            raise ValueError(f"{path} is not text. Logs are CSV, TSV, Parquet, JSON Lines or xlsx files.")
        with _opened(path, encoding) as file:
            top = [line.lstrip("\ufeff") for line in itertools.islice(file, ROWS_ABOVE_HEADER)]
            if not "".join(top).strip():
                raise ValueError(f"{path} is empty.")
            choices = [
                (separator, above, next(csv.reader([line], delimiter=separator, skipinitialspace=True), []))
                for above, line in enumerate(top)
                for separator in _SEPARATORS
            ]
        separator, above, header = choices[best_header([fields for *_, fields in choices], layout)]
        return cls(path, encoding, separator, above, header, *layout.found(header, path))

    def tables(self, n_rows: int = ROWS_AT_ONCE) -> Generator[Table, None, None]:
        """The wanted columns as text, so that a label such as 007 or NA stays as it was typed."""
        guessed = self.layout.encoding is None and self.encoding.lower().startswith(("cp", "windows"))
        with _opened(self.path, self.encoding) as file:
            for _ in range(self.above):
                file.readline()
            # A spare column shows up rows that are too long, which pandas lets by at the start of a chunk.
            chunks = pd.read_csv(
                file,
                sep=self.separator,
                names=range(len(self.header) + 1),
                dtype=object,
                na_filter=False,
                skip_blank_lines=False,
                skipinitialspace=True,
                chunksize=n_rows,
                low_memory=False,
            )
            for rows in chunks:
                rows = rows[rows.index > 0]
                rows.index += self.above + 1
                if (long := rows.iloc[:, -1].to_numpy() != "").any():
                    raise ValueError(
                        f"{self.path} is not a regular table: row {rows.index[long.argmax()]} has more "
                        f"fields than the header. Put quotes around any that holds {self.separator!r}."
                    )
                table = text_table(rows, self.layout, self.positions, self.path, self.separator)
                guessed = guessed and not self._warn_of_guess(table)
                yield table

    def plain_types(self) -> tuple[dict[int, str], str] | None:
        """SQL types by position and a decimal mark, under which a strict reader gets the same or fails."""
        is_utf8 = self.encoding.lower().startswith(("utf-8", "utf8", "ascii"))
        is_packed = Path(self.path).suffix.lower() in (".bz2", ".xz", ".zip")
        if self.above or self.separator == " " or is_packed or not is_utf8:
            return None
        with closing(self.tables(_ROWS_IN_A_SAMPLE)) as tables:
            table = next(tables)
        types, marks = {}, set()
        for role in self.layout.numbers:
            notation = Notation(self.layout.decimal, self.separator, role in WHOLE)
            texts = table.cells[role].tolist()
            try:
                notation.read(texts, str)
            except ValueError:
                return None
            marks.add(notation.decimal)
            is_truth = {text.casefold() for text in texts} <= {"true", "false", ""}
            types[self.positions[role]] = "BOOLEAN" if is_truth else "DOUBLE"
        decimal, *others = [mark for mark in marks if mark] or ["," if self.separator == ";" else "."]
        return None if others else (types, decimal)

    def _warn_of_guess(self, table: Table) -> bool:
        labels = (label for key in self.layout.keys for label in table.cells[key].unique())
        if example := next((label for label in labels if not label.isascii()), None):
            warnings.warn(
                f"{self.path} is not UTF-8, and was read as {self.encoding}. If the label {example!r} looks "
                'wrong, name the encoding, as in read_log(..., encoding="cp1250").',
                stacklevel=2,
            )
        return bool(example)


@contextmanager
def _opened(path: str, encoding: str | None) -> Iterator[Any]:
    try:
        with OPENERS.get(Path(path).suffix.lower(), open)(path, "rb") as file:
            codec = encoding and encoding.replace("ascii", "utf-8")
            yield file if encoding is None else io.TextIOWrapper(file, codec, newline="")
    except (UnicodeError, LookupError) as error:
        raise ValueError(
            f"{path} is not {encoding} text. Save it as CSV in UTF-8, or name its encoding, as in "
            'read_log(..., encoding="cp1252").'
        ) from error
    except (pd.errors.ParserError, csv.Error) as error:
        raise ValueError(
            f"{path} is not a regular table, counting lines from its header: {str(error).strip()}"
        ) from error
    except (EOFError, lzma.LZMAError, zipfile.BadZipFile, zlib.error, OSError) as error:
        if getattr(error, "errno", None):  # From the file system, not the decompressor.
            raise
        raise ValueError(f"{path} is damaged or cut short: {error}") from error


def best_header(candidates: Sequence[Sequence[str]], layout: Layout) -> int:
    """The first with all the wanted names; or else, for the sake of the error, the nearest to a header."""

    def likeness(at: int) -> tuple[bool, int, int]:
        found, is_complete = layout.likeness(candidates[at])
        return is_complete, found, 0 if is_complete else len(candidates[at])

    return max(range(len(candidates)), key=likeness)


def text_table(
    rows: pd.DataFrame, layout: Layout, positions: dict[str, int], path: str, separator: str = ","
) -> Table:
    """The wanted columns of the rows that are not blank."""
    codes, texts = pd.factorize(rows[next(iter(positions.values()))])
    unfilled = rows[pd.Series([not text.strip() for text in texts], dtype=bool).to_numpy()[codes]]
    blank = unfilled.index[[not "".join(row).strip() for row in unfilled.to_numpy()]]
    cells = pd.DataFrame({role: rows[at] for role, at in positions.items()})
    return Table(cells.drop(blank), layout, path, separator)
