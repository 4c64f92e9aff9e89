"""Rows of a window, recast so that each counts for the share of the hazard that it has really waited through.

A model's hazard is flat within each bin, and smooth across them. Real conversions may come in a burst, and a
row that is just short of one has then shown nothing. So the conversions' own times say where in each bin its
hazard lies, and bursts are moved to the first bin, whose hazard is nearly free. docs/maths.md has the rules.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from probbandit.arrays import NumpyArray
from probbandit.engines.bursts import ratio, without_bursts
from probbandit.engines.observations import group_numbers
from probbandit.logs import Encoding, Rows
from probbandit.logs.window import STEPS_IN_A_BIN

_FLAT_CONVERSIONS = 2.0
"""A step's hazard is drawn towards its bin's as if by this many."""
_CONVERSIONS_MID_BURST = 3.0
"""All that an arm's rows are worth until a burst ends, since nothing tells how much of it is to come."""
_ROUNDS = 20


@dataclass(frozen=True)
class _Waits:
    """Of rows. Its tables are by some grouping of them, and by step."""

    edges: NumpyArray
    count: NumpyArray
    elapsed: NumpyArray
    step: NumpyArray
    passed: NumpyArray
    """The share of its step that each has waited through."""
    has_converted: NumpyArray
    is_open: NumpyArray

    @classmethod
    def of(cls, rows: Rows, encoding: Encoding) -> Self:
        window, elapsed = encoding.window, encoding.values_of("elapsed", rows)
        assert window is not None
        edges, is_open = np.array(window.steps), encoding.is_open(rows)
        step = edges[1:].searchsorted(elapsed)
        passed = np.where(step > 0, (elapsed - edges[step]) / np.diff(edges)[step], 1.0)
        return cls(edges, np.asarray(rows.count), elapsed, step, passed, rows.reward != 0, is_open)

    def table(self, group: NumpyArray, weight: NumpyArray | float) -> NumpyArray:
        n_steps = len(self.edges) - 1
        size = (group.max() + 1) * n_steps
        return np.bincount(group * n_steps + self.step, self.count * weight, size).reshape(-1, n_steps)

    def at_risk(self, group: NumpyArray, share: NumpyArray | float) -> NumpyArray:
        """The rows that went beyond each step, and this share of those that ended in it."""
        beyond = self.table(group, 1.0)[:, :0:-1].cumsum(axis=1)[:, ::-1]
        return np.pad(beyond, [(0, 0), (0, 1)]) + self.table(group, share)


def recast(rows: Rows, encoding: Encoding, n_runs: int) -> Rows:
    """Of condensed rows. Once all their windows have closed, their times no longer matter to a rate."""
    if not encoding.is_open(rows).any():
        return rows
    waits, arm, place = _Waits.of(rows, encoding), rows.arm, encoding.place_of("elapsed")
    came = waits.table(arm, waits.has_converted)
    exposure = waits.at_risk(arm, waits.passed) * np.diff(waits.edges)
    # Times may be rounded or averaged, so they are trusted only to lie between the ages of open rows.
    starts = np.roll(waits.table(arm, waits.is_open) > 0, 1, axis=1)
    starts[:, :2] = True
    even = _evened(came, exposure, starts)
    left, is_under_way = without_bursts(even, exposure)
    in_burst = ratio(_evened(even - left, exposure, starts), even).clip(0, 1)
    starts[:, 1::STEPS_IN_A_BIN] = True
    elapsed = _flattened(waits, arm, _evened(came * (1 - in_burst), exposure, starts), exposure)
    # Until some row of a run has converted or closed, all its conversions may be yet to come.
    count = waits.count * (np.bincount(arm % n_runs, ~waits.is_open) > 0)[arm % n_runs]
    trust = np.where(is_under_way, ratio(_CONVERSIONS_MID_BURST, left[:, 1:].sum(axis=1)).clip(0, 1), 1)[arm]
    # Each part is the rewards, counts and times of some rows. A negated time leaves out the first bin.
    has_bursts = in_burst.any(axis=1)[arm]
    parts = [(rows.reward, count * trust * ~has_bursts, elapsed)]
    if has_bursts.any():
        in_burst[:, 0] = 1.0
        own = has_bursts * waits.has_converted * in_burst[arm, waits.step]
        period = group_numbers(arm, np.delete(np.asarray(rows.context), place, axis=1))[0]
        survived, weight = _exposure_to_bursts(waits, arm, period, own)
        later, zeros = count * trust * has_bursts * (waits.step > 0), np.zeros(len(arm))
        parts += [
            (rows.reward, later * (1 - own), -elapsed),
            (zeros, later * own, -elapsed),
            (rows.reward, count * weight * own, zeros),
            (zeros, count * weight * survived * has_bursts, zeros),
        ]
    reward, count, elapsed = map(np.concatenate, zip(*parts, strict=True))
    context = np.tile(np.asarray(rows.context), (len(parts), 1))
    context[:, place] = elapsed
    return Rows(np.tile(arm, len(parts)), reward, count, context).take(count > 0)


def _evened(came: NumpyArray, exposure: NumpyArray, starts: NumpyArray) -> NumpyArray:
    """The conversions, at one hazard from each of these steps until the next."""
    span = starts.cumsum() - 1
    hazard = ratio(np.bincount(span, came.ravel()), np.bincount(span, exposure.ravel()))
    return np.asarray(hazard[span].reshape(came.shape) * exposure)


def _flattened(waits: _Waits, arm: NumpyArray, came: NumpyArray, exposure: NumpyArray) -> NumpyArray:
    """Each row's time, on a clock by which the hazard is flat within each bin."""
    came, exposure = (own[:, 1:].reshape(len(own), -1, STEPS_IN_A_BIN) for own in (came, exposure))
    expected = exposure * ratio(came.sum(-1, keepdims=True), exposure.sum(-1, keepdims=True))
    pace = (came + _FLAT_CONVERSIONS) / (expected + _FLAT_CONVERSIONS)
    pace = (pace / pace.mean(-1, keepdims=True)).reshape(len(pace), -1) * np.diff(waits.edges[1:])
    step = waits.step - 1
    moved = waits.edges[1] + pace.cumsum(axis=1)[arm, step] - (1 - waits.passed) * pace[arm, step]
    return np.where(waits.is_open & (step >= 0), moved, waits.elapsed)


def _exposure_to_bursts(
    waits: _Waits, arm: NumpyArray, period: NumpyArray, own: NumpyArray
) -> tuple[NumpyArray, NumpyArray]:
    """The share of its arm's bursts that each row has come through, and the weight that they deserve.

    `own` is the share of each row that converted in one. `period` is a number for each arm and period.
    """
    arm_of = np.zeros(period.max() + 1, int)
    arm_of[period] = arm
    by_arm = waits.table(arm, own)
    steps = np.flatnonzero(by_arm.any(axis=0))
    is_unsure = waits.is_open & (waits.step > 0)
    moment = ratio(waits.table(arm, own * waits.elapsed), by_arm)[arm, waits.step]
    reach = np.minimum(waits.passed, 1 - waits.passed) * np.diff(waits.edges)[waits.step]
    is_past = np.where(np.isclose(waits.elapsed, moment), 1, 0.5 + ratio(waits.elapsed - moment, 2 * reach))
    came, sure, unsure, past = (
        table[:, steps]
        for table in (
            waits.table(period, own),
            waits.at_risk(period, ~is_unsure * (1 - own)),
            waits.table(period, is_unsure),
            waits.table(period, is_unsure * is_past.clip(0, 1)),
        )
    )
    came_by_arm = by_arm[:, steps]
    # Open rows in a burst's own step may be on either side of it, which their period's conversions tell.
    for _ in range(_ROUNDS):
        survivors = np.zeros(came_by_arm.shape)
        np.add.at(survivors, arm_of, sure + past)
        past = np.clip(came * ratio(survivors, came_by_arm)[arm_of] - sure, 0, unsure)
    odds = came_by_arm / np.maximum(survivors, 0.5)
    # With these shares, the one hazard that fits best is the sum of the steps' own.
    share, passed = np.zeros(by_arm.shape), np.zeros((len(came), by_arm.shape[1]))
    share[:, steps] = ratio(odds, np.expm1(np.log1p(odds).sum(axis=1, keepdims=True)))
    passed[:, steps] = ratio(past, unsure)
    to_come = np.where(is_unsure, 1 - passed[period, waits.step], own)
    survived = share.cumsum(axis=1)[arm, waits.step] - to_come * share[arm, waits.step]
    # A burst that few rows have reached makes their sum less sure than its count of conversions implies.
    effective = ratio(odds.sum(axis=1) ** 2, ratio(odds**2, came_by_arm).sum(axis=1))
    return survived, ratio(effective, came_by_arm.sum(axis=1))[arm]
