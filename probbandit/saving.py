"""Versioned JSON files that hold only data, and are replaced whole or not at all."""

import contextlib
import dataclasses
import datetime
import decimal
import enum
import fractions
import functools
import glob
import hashlib
import json
import os
import shutil
import sys
import uuid
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path, PurePath
from typing import Any

lazy import numpy as np
lazy import pandas as pd

type FilePath = str | os.PathLike[str]
_PLAIN = str, int, bool, type(None)
_AS_TEXT: dict[str, tuple[Any, Callable[[str], Any]]] = {
    "datetime": (datetime.datetime, datetime.datetime.fromisoformat),
    "date": (datetime.date, datetime.date.fromisoformat),
    "time": (datetime.time, datetime.time.fromisoformat),
    "decimal": (decimal.Decimal, decimal.Decimal),
    "fraction": (fractions.Fraction, fractions.Fraction),
    "uuid": (uuid.UUID, uuid.UUID),
    "float": (float, float),
    "complex": (complex, complex),
    "path": (PurePath, Path),
}
_FROM_PANDAS = {
    "Timestamp": lambda it: [it.isoformat(), getattr(it.tz, "key", None)],
    "Timedelta": lambda it: [it.isoformat()],
    "Period": lambda it: [str(it), it.freqstr],
    "Interval": lambda it: [it.left, it.right, it.closed],
}


@dataclasses.dataclass(frozen=True)
class Format:
    kind: str
    version: int

    def encode(self, data: dict[str, Any]) -> bytes:
        whole = {"format": f"probbandit {self.kind}", "version": self.version, **data}
        lines = [f"  {json.dumps(key)}: {json.dumps(value, allow_nan=False)}" for key, value in whole.items()]
        return ("{\n" + ",\n".join(lines) + "\n}\n").encode()

    @contextlib.contextmanager
    def decode(self, path: FilePath, content: bytes) -> Iterator[dict[str, Any]]:
        """The data. Within this, a field that is missing or of the wrong type is blamed on the file."""
        try:
            data = json.loads(content)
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


class KnownFiles:
    """What one writer last read or wrote at each path, so that it never undoes another's work."""

    def __init__(self) -> None:
        self._digests: dict[Path, set[bytes]] = {}

    def read(self, path: FilePath) -> bytes:
        content = Path(path).expanduser().read_bytes()
        self._digests[Path(path).expanduser().resolve()] = {hashlib.sha256(content).digest()}
        return content

    def write(self, path: FilePath, content: bytes, overwrite: bool) -> None:
        digest = hashlib.sha256(content).digest()

        def check(target: Path) -> None:
            known = self._digests.get(target)
            if (
                known
                and not overwrite
                and target.exists()
                and hashlib.sha256(target.read_bytes()).digest() not in known
            ):
                raise ValueError(
                    f"Another writer has changed {path} since this bandit read or wrote it, and saving "
                    "would lose its rewards. Load the file again and repeat this one's updates, or pass "
                    "overwrite=True."
                )
            if known:  # An interrupt may leave either content.
                known.add(digest)

        self._digests[write_whole(path, content, check)] = {digest}


def write_whole(path: FilePath, content: bytes, check: Callable[[Path], None] | None = None) -> Path:
    """Whatever happens, the path has its old content or all of the new.

    No writer comes between `check` and it.
    """
    target = Path(path).expanduser().resolve()
    if not target.parent.is_dir():
        raise FileNotFoundError(f"There is no folder {target.parent} to save {target.name} in.")
    if target.exists() and not target.is_file():
        raise ValueError(f"{path} is not a file, so it cannot be replaced by one.")
    prefix = f".{target.name[:100]}."
    draft = target.with_name(f"{prefix}{uuid.uuid4().hex}.tmp")
    with _locked(target.parent) as folder:
        if check is not None:
            check(target)
        # With the lock held, any draft is one that a killed writer left.
        for stale in target.parent.glob(f"{glob.escape(prefix)}{'[0-9a-f]' * 32}.tmp") if folder else ():
            with contextlib.suppress(OSError):
                stale.unlink()
        try:
            with draft.open("xb") as file:
                if target.exists():
                    _copy_owner(target, draft)
                    shutil.copymode(target, draft)
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)
        if (
            folder
        ):  # The new name survives a power cut once the folder is synced, which not every system allows.
            with contextlib.suppress(OSError):
                os.fsync(folder)
    return target


@contextlib.contextmanager
def _locked(folder: Path) -> Iterator[int | None]:
    """Its descriptor, or None where a folder cannot be locked. A lock file would be left lying in it."""
    with contextlib.ExitStack() as stack:
        try:
            import fcntl

            stack.callback(os.close, descriptor := os.open(folder, os.O_RDONLY))
            fcntl.flock(descriptor, fcntl.LOCK_EX)
        except ImportError, OSError:
            is_locked = False
        else:
            is_locked = bool(stack.callback(fcntl.flock, descriptor, fcntl.LOCK_UN))
        yield descriptor if is_locked else None


def _copy_owner(source: Path, target: Path) -> None:
    """Anyone may keep a group that they belong to, and only root the user."""
    for user, group in [(-1, source.stat().st_gid), (source.stat().st_uid, -1)]:
        with contextlib.suppress(AttributeError, OSError):
            os.chown(target, user, group)


def require_savable(labels: Iterable[object]) -> None:
    """A label that could not be saved would stop every later save, when there are rewards to lose."""
    for label in labels:
        if type(label) not in _PLAIN:
            encode_label(label)


def encode_label(label: Any) -> Any:
    """As JSON from which an equal label comes back, of the same type wherever that can be found."""
    kind: Any = type(label)
    if kind in _PLAIN:
        return label
    is_findable = _find_class(kind.__module__, kind.__qualname__) is kind
    if is_findable and isinstance(label, enum.Enum):
        return {"enum": [kind.__module__, kind.__qualname__, encode_label(label.value)]}
    if is_findable and dataclasses.is_dataclass(label) and kind.__hash__ not in (None, object.__hash__):
        values = [getattr(label, field.name) for field in dataclasses.fields(label)]
        return {"dataclass": [kind.__module__, kind.__qualname__, *map(encode_label, values)]}
    if kind.__module__.startswith("pandas") and kind.__name__ in _FROM_PANDAS:
        return {"pandas": [kind.__name__, *map(encode_label, _FROM_PANDAS[kind.__name__](label))]}
    if kind.__module__ == "numpy":
        return (
            {"numpy": [label.dtype.str, label.astype(int).item()]}
            if label.dtype.kind in "mM"
            else encode_label(label.item())
        )
    if isinstance(label, tuple | frozenset):
        parts = list(map(encode_label, label))
        return parts if isinstance(label, tuple) else {"frozenset": parts}
    if isinstance(label, datetime.timedelta):
        return {"timedelta": [label.days, label.seconds, label.microseconds]}
    if isinstance(label, str | int | bytes):
        return {"bytes": list(label)} if isinstance(label, bytes) else json.loads(json.dumps(label))
    for tag, (own, parse) in _AS_TEXT.items():
        if isinstance(label, own) and parse(text := own.__str__(label)) == label:
            return {tag: text}
    raise TypeError(
        f"{label!r} is a {kind.__name__}, which cannot be saved. Use text, numbers, dates, times, UUIDs, "
        "tuples of those, or an enum or a frozen dataclass that is defined at the top of a module."
    )


def decode_label(data: Any) -> Any:
    if not isinstance(data, dict):
        return tuple(map(decode_label, data)) if isinstance(data, list) else data
    ((tag, content),) = data.items()
    if tag in _AS_TEXT:
        return _AS_TEXT[tag][1](content)
    parts = list(map(decode_label, content))
    if tag in ("enum", "dataclass"):
        return _instance(*parts)
    if tag == "pandas":
        name, *arguments = parts
        if name == "Timestamp":
            return pd.Timestamp(parts[1]).tz_convert(parts[2]) if parts[2] else pd.Timestamp(parts[1])
        return {"Timedelta": pd.Timedelta, "Period": pd.Period, "Interval": pd.Interval}[name](*arguments)
    if tag == "numpy":
        return np.int64(parts[1]).astype(parts[0])
    return (
        datetime.timedelta(*parts)
        if tag == "timedelta"
        else {"bytes": bytes, "frozenset": frozenset}[tag](parts)
    )


def _find_class(module: str, name: str) -> object:
    """Among the modules that are imported already, since a file must not choose code to run."""
    return functools.reduce(
        lambda found, part: getattr(found, "__dict__", {}).get(part), name.split("."), sys.modules.get(module)
    )


def _instance(module: str, name: str, *values: object) -> object:
    kind = _find_class(module, name)
    if isinstance(kind, enum.EnumType):
        return kind(values[0])
    if not (isinstance(kind, type) and dataclasses.is_dataclass(kind)):
        raise ValueError(
            f"A label is of the class {module}.{name}. Define or import that before you load the file."
        )
    label = object.__new__(kind)
    for field, value in zip(dataclasses.fields(kind), values, strict=True):
        object.__setattr__(label, field.name, value)
    return label
