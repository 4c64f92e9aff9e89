"""Rows of totals, which would count their rewards twice. docs/logs.md states the rules."""

import re
from collections.abc import Hashable, Sequence

import numpy as np

from probbandit.arrays import NumpyArray
from probbandit.logs.layout import Layout, tidy
from probbandit.logs.log import describe_row

_HINTED, _NAMED, _BARE, _PLAIN = range(1, 5)
_MARKS = {
    _PLAIN: r"(?:grand |sub-? ?)totals?\b.*|totals? ?:.*",
    _BARE: r"totals?",
    _NAMED: r".* totals?|totals? \(.*\)|sum",
    _HINTED: r"(all|overall|totals?)\b.*",
}
MARKED = rf"(?i)^\s*(?:{_MARKS[_PLAIN]}|{_MARKS[_BARE]}|{_MARKS[_NAMED]})\s*$"
_LEAST_EVIDENCE = 100
"""A row's count times its total, below which it may well equal the others' by chance."""


def find(
    layout: Layout,
    texts: Sequence[tuple[NumpyArray, list[Hashable]]],
    numbers: dict[str, NumpyArray],
    kept: NumpyArray,
    path: str | None,
    rows: range | NumpyArray,
) -> NumpyArray:
    """The positions of those to leave out. `texts` are the label columns and then any others, as codes."""
    marks = (
        []
        if layout.totals == "keep"
        else [
            found
            for column in texts
            if (found := _marks(*column, kept, max(rows[:1], default=0))) is not None
        ]
    )
    is_single = layout.shape == "rewards"
    if layout.totals == "keep" or not (marks or (path and not is_single)):
        return np.zeros(0, int)
    mark = np.max([np.zeros(len(kept), int), *marks], axis=0)
    sizes = _sizes(layout, numbers)
    groups = [np.zeros(len(kept), int), *(codes + 1 for codes, _ in texts[: len(layout.keys)])]
    is_named = mark >= _NAMED
    is_data, passed = kept & ~is_named, np.cumsum(is_named)

    def equals_sum(group: NumpyArray, among: NumpyArray, least: int) -> NumpyArray:
        """Whether each row is the sum of at least so many others of its group."""
        own = np.where(among & np.isfinite(sizes), sizes, 0)
        others = np.array([np.bincount(group, part)[group] - part for part in [among, *own]])
        is_close = np.isclose(
            sizes, others[1:], [[1e-9], [1e-2 if "mean" in numbers else 1e-5]], 0
        ) | np.isnan(sizes)
        return is_close.all(axis=0) & (others[0] >= least) & ~np.isnan(sizes).all(axis=0)

    # A subtotal may also be of the rows since the last one, or of those until the next.
    with np.errstate(invalid="ignore"):
        runs = [passed - is_named, passed]
        adds_up = (
            is_named & np.any([equals_sum(group, is_data, 1 + is_single) for group in groups + runs], axis=0)
            if is_named.any()
            else is_named
        )
    if is_single:  # An arm may be named Total, and then one of its clicks may equal a sum by chance.
        is_total = adds_up & adds_up[is_named].all() & (~np.isin(sizes[1, is_named], (0, 1))).any()
        is_bare = mark >= _BARE
        is_suspect = adds_up if layout.wide else is_bare & (is_bare.sum() == 1) & (path is not None)
        is_suspect = is_suspect | (is_bare & bool(layout.wide))
    else:
        has_own_arm = np.zeros(len(kept), bool)
        if "arm" in layout.keys:
            codes, labels = texts[len(layout.keys) - 1]
            has_own_arm = np.array(
                [not is_marked(label) and bool(str(label).strip("-\u2013\u2014 ")) for label in labels]
                + [False]
            )[codes]
        is_total, is_suspect = adds_up | ((mark == _PLAIN) & ~has_own_arm), mark >= _BARE
        for group in groups:
            is_sum = is_data & equals_sum(group, is_data, 2) & (sizes[1] != 0)
            is_usual = path is not None and 2 * is_sum.sum() >= np.count_nonzero(np.bincount(group, is_data))
            is_suspect |= is_sum & (
                (mark == _HINTED) | (is_usual & (abs(sizes.prod(axis=0)) >= _LEAST_EVIDENCE))
            )
    if layout.totals != "drop" and (is_unclear := is_suspect & ~is_total).any():
        at = int(is_unclear.argmax())
        named = ", ".join([repr(labels[codes[at]]) for codes, labels in texts if codes[at] >= 0][:4])
        place = describe_row(rows[at], path) + f" ({named})" * bool(named)
        raise ValueError(
            f"The log has what looks like a row of totals in {place}. "
            'Pass totals="drop" to leave such rows out, or totals="keep" if they are data.'
        )
    return np.flatnonzero(is_total | is_suspect)


def _marks(codes: NumpyArray, labels: list[Hashable], kept: NumpyArray, first_row: int) -> NumpyArray | None:
    """None if it marks no rows, or gives all the same mark, as a column that names the metric might."""
    text = " ".join([label for label in labels if isinstance(label, str)]).casefold()
    if not any(word in text for word in ("total", "sum", "all")) or not any(
        by_label := list(map(_mark, labels))
    ):
        return None
    mark = np.array([*by_label, 0])[codes]
    return None if len(labels) == 1 and mark[kept].all() and (len(kept) > 1 or first_row <= 2) else mark


def is_marked(label: object) -> bool:
    return _mark(label) >= _NAMED


def _mark(label: object) -> int:
    found = _ANY.fullmatch(tidy(label)) if isinstance(label, str) else None
    return int(str(found.lastgroup)[1:]) if found else 0


def _sizes(layout: Layout, numbers: dict[str, NumpyArray]) -> NumpyArray:
    """Each row's count of rewards and their total, or NaN for whichever a row of totals would not add up."""
    total = (
        np.nansum([numbers[role] for role in layout.wide], axis=0)
        if layout.wide
        else numbers.get("successes", numbers.get("reward", numbers.get("mean")))
    )
    assert total is not None
    if layout.size is None:
        return np.array([np.full(len(total), np.nan), total * (np.nan if "se" in numbers else 1)])
    return np.array([numbers[layout.size], total if "successes" in numbers else total * numbers[layout.size]])


_ANY = re.compile("|".join(f"(?P<m{mark}>{pattern})" for mark, pattern in _MARKS.items()))
