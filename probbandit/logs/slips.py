"""What a spreadsheet or a typist adds to a file, which would otherwise pass for one more arm."""

import unicodedata
import warnings

import numpy as np

from probbandit.logs.layout import tidy
from probbandit.logs.log import Log

_TOTALS = {"total", "totals", "grand total", "sum"}


def check_for_slips(log: Log, has_arm_column: bool) -> None:
    count = log.statistics.count
    # A row of totals is one reward, or as many as all the other rows.
    adds_up = len(count) > 2 and log.shape != "rewards" and count[-1] == count[:-1].sum() > 0
    total = log.statistics.total
    adds_up = adds_up and total.any() and np.isclose(2 * total[-1], total.sum(), 1e-5, 0)
    if not has_arm_column:
        suspects = [len(count) - 1] * bool(adds_up)
    else:
        totals = {label for label in set(log.labels) if isinstance(label, str) and tidy(label) in _TOTALS}
        suspects = [arm for arm, label in enumerate(log.labels) if label in totals] if totals else []
        suspects = [arm for arm in suspects if log.shape != "rewards" or count[arm] == 1]
    if suspects:
        raise ValueError(
            f"The log has what looks like a row of totals in {log.describe(suspects[0])}. Delete that row "
            "or, if it is an arm, pass the log as a data frame."
        )
    if adds_up:
        warnings.warn(
            f"The rewards in {log.describe(len(count) - 1)} add up to those of all the other arms. If that "
            "is a row of totals, delete it: it has been read as an arm.",
            stacklevel=3,
        )
    _warn_of_look_alikes(log)


def _warn_of_look_alikes(log: Log) -> None:
    for kind, labels, groups in [
        ("experiments", log.experiments, [0] * log.n_experiments),
        ("arms", log.labels, log.experiment.tolist()),
    ]:
        seen: dict[tuple[int, str], str] = {}
        for label, group in zip(labels, groups, strict=True):
            if isinstance(label, str):
                plain = tidy(unicodedata.normalize("NFKC", label)).rstrip(".")
                other = seen.setdefault((group, plain), label)
                if other != label:
                    warnings.warn(
                        f"{log.path} has the labels {other!r} and {label!r}, which are read as different "
                        f"{kind}. If they are one, spell them alike.",
                        stacklevel=4,
                    )
                    return
