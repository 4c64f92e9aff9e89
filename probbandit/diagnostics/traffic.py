"""Checks of how a log's traffic was shared out, which no replicate of its rewards can show."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

import numpy as np

from probbandit.bandit.drift import Timeline, is_timeless
from probbandit.diagnostics.result import Verdict
from probbandit.diagnostics.trial import Judged
from probbandit.families import Rewards
from probbandit.logs import Encoding, Kind, Log, Wanted, as_log
from probbandit.logs.log import Decided, part_of
from probbandit.logs.sample_ratio import sample_ratio_mismatch
from probbandit.logs.stretches import PERIOD, stretches_of

_MOST_IN_ORDER = 5_000_000
"""Rows that are brought into memory for these checks."""
_PERIODS = Wanted({PERIOD: Kind.CATEGORY}, optional=frozenset({PERIOD}))


def traffic_verdicts(judged: Judged, encoding: Encoding, rewards: Rewards) -> dict[str, Verdict]:
    """Those that the log allows, with the first failure among its experiments."""
    log, verdicts = judged.whole, dict[str, Verdict]()
    if is_timeless(encoding):
        with suppress(ValueError):  # The model does not need a column of that name to be sound.
            log = as_log(log, None, log.wanted | _PERIODS)
    if callable(log.decisions) and len(log) <= _MOST_IN_ORDER:
        with suppress(ValueError):  # Its rows turn out to be aggregated.
            log = log.in_order()[0]

    def record(name: str, where: str, finding: str | None, otherwise: str) -> None:
        if name not in verdicts or verdicts[name].passed:
            verdicts[name] = Verdict(not finding, where + finding if finding else otherwise)

    experiments = list(_experiments(log, judged))
    for where, own in experiments:
        if isinstance(own.decisions, Decided) and (propensity := own.decisions.propensity) is not None:
            mismatch = sample_ratio_mismatch(own.rows, propensity, own.labels, len(experiments))
            record("sample ratio", where, mismatch, "The arms' counts suit the propensities.")
        if is_timeless(encoding) and len((stretches := stretches_of(own)).count) > 1:
            drift = Timeline().with_stretches(stretches, None).drift
            finding = drift.finding(own.labels, np.ones(len(own.labels), bool), rewards) if drift else None
            record("drift", where, finding, "No change over time biases the comparison of the arms.")
    return verdicts


def _experiments(log: Log, judged: Judged) -> Iterator[tuple[str, Log]]:
    """Each that is judged, after words that say which it is."""
    if log.n_experiments == 1:
        yield "", log
        return
    for experiment in np.unique(judged.whole.experiment[judged.arms]):
        arms = np.flatnonzero(log.experiment == experiment)
        own = part_of(log, arms, [log.labels[arm] for arm in arms])
        if isinstance(log.decisions, Decided):
            own = replace(own, decisions=log.decisions.take(np.flatnonzero(np.isin(log.rows.arm, arms))))
        yield f"Experiment {log.experiments[experiment]!r}: ", own
