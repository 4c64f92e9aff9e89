"""The order of a log's files, by their names."""

import itertools
import re
from collections.abc import Iterable, Sequence

_YEAR_LAST = r"(?<!\d)(?:\d\d?[-_.]){1,2}(?:19|20)\d\d(?!\d|[-_.]\d\d[-_.]\d\d)"
_MONTH_NAME = r"(?<![a-z])(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)"
_UNSORTABLE_DATE = re.compile(f"{_YEAR_LAST}|{_MONTH_NAME}", re.IGNORECASE)


def in_natural_order(paths: Iterable[str]) -> list[str]:
    """So that day9 comes before day10."""
    return sorted(paths, key=lambda path: (_parts(path), path))


def require_time_order(paths: Sequence[str]) -> None:
    """Of paths in natural order. Numbers can say which came first, but words and many dates cannot."""
    for one, other in itertools.pairwise(paths):
        differing = [own for own, its in zip(_parts(one), _parts(other), strict=False) if own != its]
        is_numbered = bool(differing) and isinstance(differing[0], int)
        if not is_numbered or _UNSORTABLE_DATE.findall(one) != _UNSORTABLE_DATE.findall(other):
            raise ValueError(
                f"The names {one} and {other} do not say which file came first, so the latest rows are not "
                "known. Number the files, date them as in 2027-01-31, or join them in order into one table."
            )


def _parts(path: str) -> list[str | int]:
    """Text and numbers by turns."""
    return [int(part) if at % 2 else part for at, part in enumerate(re.split(r"(\d+)", path))]
