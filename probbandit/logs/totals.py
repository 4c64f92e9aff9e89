"""Rows of totals, which would count their rewards twice. docs/logs.md states the rules."""

import re
from collections.abc import Hashable, Sequence
from dataclasses import dataclass

import numpy as np

from probbandit.arrays import NumpyArray
from probbandit.logs.layout import Layout, tidy
from probbandit.logs.log import describe_row

_HINTED, _NAMED, _BARE, _PLAIN = range(1, 5)
_MARKS = {
    _PLAIN: r"(?:grand |sub-? ?)totals?\b.*|totals? ?:.*",
    _BARE: r"totals?",
    _NAMED: r".* totals?",
    _HINTED: r"(?:all|overall|totals?|sum|average|mean)\b.*",
}
_ANY = re.compile("|".join(f"(?P<m{mark}>{pattern})" for mark, pattern in _MARKS.items()))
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
    earlier: NumpyArray,
) -> NumpyArray:
    """The positions of those to leave out. `texts` are the label columns and then any others, as codes.

    `earlier` has the number and the sizes of the source's rows so far, and these are added to it.
    """
    first_row = max(rows[:1], default=0)
    if layout.size is not None:  # SQL's ROLLUP leaves a subtotal's category empty.
        texts = [(codes, ["all" if own is None else own for own in labels]) for codes, labels in texts]
    marks = [found for column in texts if (found := _marks(*column, kept, first_row)) is not None]
    if layout.totals == "keep" or (layout.shape == "rewards" and not marks):
        return np.zeros(0, int)
    sizes = _sizes(layout, numbers)
    is_total = is_suspect = np.zeros(len(kept), bool)
    if marks or path:
        groups = [np.zeros(len(kept), int), *(codes + 1 for codes, _ in texts[: len(layout.keys)])]
        table = _Rows(
            np.max([groups[0], *marks], axis=0),
            sizes,
            groups,
            kept,
            earlier,
            1e-2 if "mean" in numbers else 1e-5,
        )
        if layout.shape == "rewards":
            is_total, is_suspect = table.among_single(bool(path or layout.wide), bool(layout.features))
        else:
            codes, labels = texts[len(layout.keys) - 1] if "arm" in layout.keys else (groups[0], [""])
            is_arm = [not is_marked(label) and bool(str(label).strip("-\u2013\u2014 ")) for label in labels]
            is_total, is_suspect = table.among_aggregated(
                np.array([*is_arm, False])[codes],
                bool(path) and layout.repeats != "last" and "reward" not in numbers,
            )
    if layout.totals != "drop" and (is_unclear := is_suspect & ~is_total).any():
        at = int(is_unclear.argmax())
        named = ", ".join([repr(labels[codes[at]]) for codes, labels in texts if codes[at] >= 0][:4])
        place = describe_row(rows[at], path) + f" ({named})" * bool(named)
        raise ValueError(
            f"The log has what looks like a row of totals in {place}. "
            'Pass totals="drop" to leave such rows out, or totals="keep" if they are data.'
        )
    is_data = kept & ~(is_total | is_suspect)
    earlier += [is_data.sum(), *np.sum(sizes, axis=1, where=is_data & np.isfinite(sizes))]
    return np.flatnonzero(is_total | is_suspect)


def is_marked(label: object) -> bool:
    return _mark(label) >= _NAMED


@dataclass(frozen=True)
class _Rows:
    """Its methods give the rows that are surely totals, and those that may be."""

    mark: NumpyArray
    sizes: NumpyArray
    groups: list[NumpyArray]
    """Of all the rows, and then by each column of labels."""
    kept: NumpyArray
    earlier: NumpyArray
    tolerance: float

    def among_single(self, may_refuse: bool, has_contexts: bool) -> tuple[NumpyArray, NumpyArray]:
        """An arm may be named Total, and then one of its clicks may equal a sum by chance."""
        is_named, is_bare, reward = self.mark >= _NAMED, self.mark >= _BARE, self.sizes[1]
        is_data, is_telling = self.kept & (self.mark == 0), ~np.isin(reward, (0, 1))
        is_total = is_named & self._adds_up(2)[is_named].all() & is_telling[is_named].any()
        is_average = np.isclose(reward * is_data.sum(), np.nansum(reward[is_data]), 1e-2, 0)
        is_lone = (is_bare & (is_bare.sum() == 1)) | (
            (self.mark == _HINTED)
            & ((self.mark == _HINTED).sum() <= 2)
            & is_telling
            & (is_average | self._equals_sum(self.groups[0], is_data, 2))
        )
        is_hinted = self.mark == _HINTED  # Counts of events, with a row such as "All" for each arm.
        are_sums = (
            is_telling[is_hinted].any() and self._equals_sum(self.groups[-1], is_data, 2)[is_hinted].all()
        )
        return is_total, (is_lone & may_refuse) | (is_hinted & are_sums & has_contexts)

    def among_aggregated(
        self, has_own_arm: NumpyArray, may_be_unmarked: bool
    ) -> tuple[NumpyArray, NumpyArray]:
        mark, adds_up, is_named = self.mark, self._adds_up(1), self.mark == _NAMED
        is_suspect = (mark >= _BARE) | (is_named & adds_up[is_named].all())
        # One row that ties with one other may be chance.
        is_total = adds_up & ((mark >= _BARE) | (is_suspect & (self._adds_up(2) | (is_suspect.sum() > 1))))
        is_total |= (mark == _PLAIN) & ~has_own_arm
        is_telling = may_be_unmarked & (abs(self.sizes.prod(axis=0)) >= _LEAST_EVIDENCE)
        for group in [self.groups[0], *self.groups[::-1]]:  # A grand total may show once subtotals are out.
            is_data = self.kept & ~is_suspect
            is_sum = is_data & self._equals_sum(group, is_data, 2) & (self.sizes[1] != 0)
            is_usual = 2 * is_sum.sum() >= np.count_nonzero(np.bincount(group, is_data))
            is_suspect |= is_sum & ((mark > 0) | (is_telling & is_usual))
        for order in (1, -1):
            heads = self._heads(np.flatnonzero(self.kept & ~is_suspect)[::order])
            is_suspect[heads] = is_telling[heads].any()
        return is_total, is_suspect

    def _adds_up(self, least: int) -> NumpyArray:
        """A subtotal may also be of the rows since the last one, or of those until the next."""
        passed = np.cumsum(is_named := self.mark >= _NAMED)
        groups = [*self.groups, passed - is_named, passed] if is_named.any() else []
        return is_named & np.any(
            [self._equals_sum(group, self.kept & ~is_named, least) for group in groups], axis=0
        )

    def _equals_sum(self, group: NumpyArray, among: NumpyArray, least: int) -> NumpyArray:
        """Whether each row is the sum of at least so many others of its group."""
        sizes = self.sizes
        parts = [1.0 * among, *np.where(among & np.isfinite(sizes), sizes, 0)]
        others = np.array([np.bincount(group, part)[group] - part for part in parts])
        others += self.earlier[:, None] * (group is self.groups[0])
        is_close = np.isclose(sizes, others[1:], [[1e-9], [self.tolerance]], 0) | np.isnan(sizes)
        return is_close.all(axis=0) & (others[0] >= least) & ~np.isnan(sizes).all(axis=0)

    def _heads(self, rows: NumpyArray) -> NumpyArray:
        """If the rows are all in groups under their own sums, as in a pivot table, then those sums."""
        passed, heads = self.sizes[:, rows].cumsum(axis=1), [0]
        while (at := heads[-1]) < len(rows):
            end = (
                min(int(passed[0].searchsorted(passed[0, at] + self.sizes[0, rows[at]], "right")), len(rows))
                - 1
            )
            if end <= at or not np.allclose(
                passed[:, end] - passed[:, at], self.sizes[:, rows[at]], self.tolerance, 0
            ):
                return rows[:0]
            heads.append(end + 1)
        return rows[heads[:-1] if len(rows) > 2 * len(heads[:-1]) else slice(0)]


def _marks(codes: NumpyArray, labels: list[Hashable], kept: NumpyArray, first_row: int) -> NumpyArray | None:
    """None if it marks no rows, or gives all the same mark, as a column that names the metric might."""
    texts = [label for label in labels if isinstance(label, str)]
    if not re.search("total|sum|all|average|mean", " ".join(texts).casefold()) or not any(
        by_label := list(map(_mark, labels))
    ):
        return None
    # "Spring Total" is a subtotal beside "Spring", and otherwise may be a name.
    known = set(map(tidy, texts))
    by_label = [
        _HINTED if mark == _NAMED and tidy(label).rpartition(" ")[0] not in known else mark
        for label, mark in zip(labels, by_label, strict=True)
    ]
    mark = np.array([*by_label, 0])[codes]
    return None if len(labels) == 1 and mark[kept].all() and (len(kept) > 1 or first_row <= 2) else mark


def _mark(label: object) -> int:
    found = _ANY.fullmatch(tidy(label)) if isinstance(label, str) else None
    return int(str(found.lastgroup)[1:]) if found else 0


def _sizes(layout: Layout, numbers: dict[str, NumpyArray]) -> NumpyArray:
    """Each row's count of rewards and their total, or NaN for whichever a row of totals would not add up."""
    roles = layout.wide or [next(role for role in ("successes", "reward", "mean") if role in numbers)]
    total = np.nansum([numbers[role] for role in roles], axis=0) if layout.wide else numbers[roles[0]]
    if layout.size is None:
        sizes = np.array([np.full(len(total), np.nan), total * (np.nan if "se" in numbers else 1)])
    else:
        with np.errstate(all="ignore"):
            sizes = np.array(
                [numbers[layout.size], total if "successes" in numbers else total * numbers[layout.size]]
            )
    return np.where(abs(sizes) < 1e150, sizes, np.nan)
