"""What would this bandit, frozen as it is, have earned on logged traffic?"""

import warnings
from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from probbandit.arrays import Array
from probbandit.bandit import Bandit
from probbandit.bandit.batches import require_one_experiment
from probbandit.bandit.decisions import with_floor
from probbandit.bandit.running import Running
from probbandit.checks import open_probability
from probbandit.evaluation.estimators import OverlapWarning, Scores
from probbandit.evaluation.reward_model import predictions
from probbandit.logs import Log, Rows, as_log
from probbandit.logs.part import first_rows

if TYPE_CHECKING:
    import pandas as pd

_FEWEST_SCORED = 3
_DRAWN_VALUES = 8_000_000


def evaluate(
    bandit: Bandit,
    log: Any,
    *,
    holdout: float | None = None,
    floor: float = 0.0,
    interval: float = 0.9,
    context: Any = None,
    seed: int | None = 0,
) -> "pd.DataFrame":
    """The mean reward that a bandit would have had on a log, if it learnt no more. It is left unchanged.

    There is a row for each estimator. The columns are the `estimate`, its `se`, `lower` and `upper`; the
    `logged` mean reward of the same `n` rows; their effective sample size `ess`; their `mean_weight`, which
    is near 1 if the log covers what the bandit does; and whether the overlap makes all that `reliable`.

    Args:
        log: One row for each decision, in order, with its propensity. The bandit has not learnt from it.
        holdout: Score only this share of the rows, the latest, after a copy has learnt from the others.
        floor: As for `Bandit.decide`.
        context: As for `read_log`.
        seed: For the draws from which a policy's chances are estimated.
    """
    import pandas as pd

    if not isinstance(bandit, Bandit):
        raise TypeError(f"evaluate takes a Bandit and then a log, not a {type(bandit).__name__}.")
    open_probability("interval", interval)
    log, decisions = as_log(log, context, bandit.expected_features()).in_order()
    require_one_experiment(log)
    propensity = decisions.checked_propensity()
    start = 0 if holdout is None else round(len(log) * (1 - open_probability("holdout", holdout)))
    if len(log) - start < _FEWEST_SCORED:
        raise ValueError(
            f"There are {len(log) - start} rows to score, and it takes {_FEWEST_SCORED} or more."
        )
    running = bandit.working_copy(log.contexts if bandit.features is not None else None, seed)
    rows = _unseen_rows(running, log)
    if start:
        running.learn(first_rows(log, start))
    contexts = None if running.features is None else running.features.arranged(log.contexts)
    n_draws = int(np.clip(_DRAWN_VALUES // ((len(log) - start) * len(running.arms)), 16, 1024))
    scores, generator = Scores(), np.random.default_rng(seed)
    for block, predicted in _blocks(rows, len(running.arms), start):
        if contexts is None:
            chances = running.decisions.weights(running.active)[:, None]
        else:
            chances = running.decisions.chances_by_row(running.active, contexts[block], n_draws, generator)
        scores.add(rows.take(block), propensity[block], with_floor(chances, running.active, floor), predicted)
    if problem := scores.overlap_problem():
        warnings.warn(problem, OverlapWarning, stacklevel=2)
    table = pd.DataFrame.from_dict(scores.estimates(interval), orient="index").rename_axis("estimator")
    return table.assign(reliable=not problem)


def _unseen_rows(running: Running, log: Log) -> Rows:
    """The log's rows, by the bandit's arms."""
    position, memory = running.arms.positions(log), running.memory
    rows = replace(log.rows, arm=position[log.rows.arm])
    statistics = log.statistics.by_arm(len(running.arms), position)
    if memory.traces.show(rows.arm, rows.reward, statistics, memory.ledger.totals()):
        raise ValueError(
            "The bandit has already learnt from rows of this log, so it would look better on them than it "
            "is. Evaluate it on later traffic, or evaluate a fresh bandit with holdout=0.5."
        )
    return rows


def _blocks(rows: Rows, n_arms: int, start: int) -> Iterator[tuple[slice, Array | None]]:
    """The rows to score, and the reward that each arm is predicted to give in them."""
    if start == 0:
        yield slice(0, 1), None
    yield from predictions(rows, n_arms, max(start, 1))
