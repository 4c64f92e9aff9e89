"""Versioned JSON files that hold only data, and are replaced whole or not at all."""

import contextlib
import datetime
import decimal
import json
import os
import shutil
import uuid
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

_AS_TEXT: dict[str, tuple[type, Callable[[str], Any]]] = {
    "date": (datetime.date, datetime.date.fromisoformat),
    "datetime": (datetime.datetime, datetime.datetime.fromisoformat),
    "decimal": (decimal.Decimal, decimal.Decimal),
    "uuid": (uuid.UUID, uuid.UUID),
    "float": (float, float),
}


@dataclass(frozen=True)
class Format:
    kind: str
    version: int

    def write(self, path: str | os.PathLike[str], data: dict[str, Any]) -> None:
        whole = {"format": f"probbandit {self.kind}", "version": self.version, **data}
        lines = [f"  {json.dumps(key)}: {json.dumps(value, allow_nan=False)}" for key, value in whole.items()]
        write_whole(path, ("{\n" + ",\n".join(lines) + "\n}\n").encode())

    @contextlib.contextmanager
    def read(self, path: str | os.PathLike[str]) -> Iterator[dict[str, Any]]:
        """The data. Within this, a field that is missing or of the wrong type is blamed on the file."""
        try:
            data = json.loads(Path(path).expanduser().read_bytes())
        except (ValueError, RecursionError) as error:
            raise ValueError(f"{path} is cut short, damaged or not a saved {self.kind}: {error}") from error
        found = data.get("format") if isinstance(data, dict) else None
        if found != f"probbandit {self.kind}":
            instead = f", but a {found}" if str(found).startswith("probbandit ") else ""
            raise ValueError(f"{path} is not a saved {self.kind}{instead}.")
        try:
            if data["version"] > self.version:
                raise ValueError(
                    f"{path} has format version {data['version']}, and this probbandit reads up to "
                    f"{self.version}. Upgrade probbandit."
                )
            yield {key: value for key, value in data.items() if key not in ("format", "version")}
        except (AttributeError, LookupError, TypeError) as error:
            raise ValueError(f"{path} is damaged: {type(error).__name__}: {error}") from error


def write_whole(path: str | os.PathLike[str], content: bytes) -> None:
    """Whatever happens, the path has its old content or all of the new."""
    target = Path(path).expanduser().resolve()
    if not target.parent.is_dir():
        raise FileNotFoundError(f"There is no folder {target.parent} to save {target.name} in.")
    if target.exists() and not target.is_file():
        raise ValueError(f"{path} is not a file, so it cannot be replaced by one.")
    draft = target.with_name(f".{target.name[:100]}.{uuid.uuid4().hex}.tmp")
    try:
        with draft.open("xb") as file:
            if target.exists():
                shutil.copymode(target, draft)
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)
    # The new name survives a power cut once the folder is synced, which not every system allows.
    with contextlib.suppress(OSError):
        folder = os.open(target.parent, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)


def encode_label(label: Any) -> Any:
    """As JSON from which it comes back with its type."""
    if label is None or type(label) in (str, int, bool):
        return label
    if type(label) is tuple:
        return list(map(encode_label, label))
    for tag, (kind, _) in _AS_TEXT.items():
        if type(label) is kind:
            return {tag: str(label)}
    raise TypeError(
        f"{label!r} is a {type(label).__name__}, which cannot be saved. Use text, numbers, dates, UUIDs or "
        "tuples of those."
    )


def decode_label(data: Any) -> Any:
    if isinstance(data, list):
        return tuple(map(decode_label, data))
    if isinstance(data, dict):
        ((tag, text),) = data.items()
        return _AS_TEXT[tag][1](text)
    return data
