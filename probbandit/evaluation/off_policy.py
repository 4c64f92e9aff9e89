"""What would this bandit, frozen as it is, have earned on logged traffic?"""

import itertools
import warnings
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
lazy import pandas as pd

from probbandit.arrays import NumpyArray
from probbandit.bandit import Bandit, State, propensities, state_of
from probbandit.bandit.state import require_one_experiment
from probbandit.checks import open_probability
from probbandit.evaluation.estimators import Block, OverlapWarning, Scores
from probbandit.evaluation.reward_model import direct_estimate, predictions, regressors
from probbandit.logs import Log, Rows, Wanted, as_log
from probbandit.logs.closed import closed_periods
from probbandit.logs.file_order import require_time_order
from probbandit.logs.log import rows_between
from probbandit.logs.sample_ratio import sample_ratio_mismatch

_FEWEST_SCORED = 3
_DRAWN_VALUES = 4_000_000
_CELLS_AHEAD = 1 << 15
_NO_PROPENSITIES = (
    "The log has no propensities, so the estimate rests on a regression alone. It is wrong if arms were "
    "picked by anything that the regression does not see, such as the day. Log each propensity that decide() "
    'gives in a column named "propensity", or name the right one with propensity=.'
)


def evaluate(
    bandit: Bandit,
    log: Any,
    *,
    holdout: float | None = None,
    floor: float = 0.0,
    interval: float = 0.9,
    context: Any = None,
    seed: int | None = 0,
) -> pd.DataFrame:
    """The mean reward that a bandit would have had on a log, if it learnt no more. It is left unchanged.

    A log with propensities gets three estimates: inverse propensity, self-normalised and doubly robust. One
    without them gets the direct method, which rests on a regression and is never reliable. Whenever the
    estimates are not reliable, an `OverlapWarning` says why.

    Parameters
    ----------
    bandit
        The bandit to judge. It must not have learnt from the log.
    log
        One row for each decision, in order, with its propensity.
    holdout
        Score only this share of the rows, the latest, after a copy has learnt from the others.
    floor
        As for `Bandit.decide`.
    interval
        The level of the confidence intervals.
    context
        As for `read_log`.
    seed
        For the draws from which a policy's chances are estimated.

    Returns
    -------
    pandas.DataFrame
        A row for each estimator. The columns are the `estimate`, its `se`, `lower` and `upper`; the `logged`
        mean reward of the same `n` rows; their effective sample size `ess`; their `mean_weight`, which is
        near 1 if the log covers what the bandit does; and whether all that is `reliable`.

    Examples
    --------
    The log split its traffic evenly, and the bandit learns to prefer the arm that pays 3 times in 4.

    >>> import probbandit as pb
    >>> log = {"arm": ["a", "b"] * 400, "reward": [1, 0, 1, 0, 0, 1, 1, 0] * 100, "propensity": [0.5] * 800}
    >>> bandit = pb.Bandit(pb.models.beta_bernoulli(), ["a", "b"])
    >>> table = pb.evaluate(bandit, log, holdout=0.5)
    >>> table.loc["self-normalised", ["estimate", "logged"]].astype(float).round(2).to_dict()
    {'estimate': 0.75, 'logged': 0.5}
    """
    if not isinstance(bandit, Bandit):
        raise TypeError(f"evaluate takes a Bandit and then a log, not a {type(bandit).__name__}.")
    open_probability("interval", interval)
    state = state_of(bandit, seed)
    given = as_log(log, context, state.wanted()).in_order()[0]
    require_one_experiment(given)
    log, left_out = closed_periods(given, state.settings.encoding.window)
    if left_out:
        n_rows = len(given) - len(log)
        warnings.warn(f"The estimates leave out {left_out}, with {n_rows:,} rows.", stacklevel=2)
    if holdout is not None:
        require_time_order(log.files)
    propensity = log.in_order()[1].checked_propensity()
    start = 0 if holdout is None else round(len(log) * (1 - open_probability("holdout", holdout)))
    if len(log) - start < _FEWEST_SCORED:
        raise ValueError(
            f"There are {len(log) - start} rows to score, and it takes {_FEWEST_SCORED} or more."
        )
    arm = state.arms.positions(log).take(log.rows.arm)
    _require_unseen(state, given, arm if log is given else state.arms.positions(given).take(given.rows.arm))
    rows = replace(
        log.rows,
        arm=arm,
        context=regressors(log.contexts, state.settings.encoding.names(use="deciding")),
    )
    if len(state.settings.encoding.outcomes) > 1:
        rows = replace(rows, reward=_earned(log))
    for first, end in itertools.pairwise(_batch_edges(start, bandit.half_life)):
        state = state.with_log(rows_between(log, first, end)) or state
    contexts = None
    if state.settings.encoding.needs_context:
        state, contexts = state.encoded(log.contexts, is_learning=False)
    chances = _Chances(state, contexts, floor, len(log) - start, np.random.default_rng(seed))
    if propensity is None:
        estimates, problem = (
            _from_regression(rows, len(state.arms), start, chances, interval),
            _NO_PROPENSITIES,
        )
    else:
        blocks = (
            Block(rows.take(block), propensity[block], chances.of(block), predicted)
            for block, predicted in _blocks(rows, len(state.arms), start)
        )
        scores = Scores(rows.reward[start:], blocks)
        mismatch = sample_ratio_mismatch(rows, propensity, state.arms.labels)
        estimates, problem = scores.estimates(interval), " ".join(filter(None, [mismatch, scores.problem()]))
    if problem:
        warnings.warn(problem, OverlapWarning, stacklevel=2)
    table = pd.DataFrame.from_dict(estimates, orient="index").rename_axis("estimator")
    return table.assign(reliable=not problem)


def _from_regression(
    rows: Rows, n_arms: int, start: int, chances: _Chances, interval: float
) -> dict[str, dict[str, float]]:
    """It is fitted to the scored rows alone, since those that the bandit learnt from would flatter it."""
    rows = rows.take(slice(start, None))
    found = direct_estimate(
        rows, n_arms, lambda block: chances.of(slice(start + block.start, start + block.stop)), interval
    )
    facts = {"logged": rows.reward.mean(), "n": len(rows.arm), "ess": np.nan, "mean_weight": np.nan}
    return {"direct method": found | facts}


class _Chances:
    """The bandit's chance of picking each arm, for one block of rows after another."""

    def __init__(
        self,
        state: State,
        contexts: NumpyArray | None,
        floor: float,
        n_rows: int,
        generator: np.random.Generator,
    ) -> None:
        self._state, self._floor, self._generator, n_arms = state, floor, generator, len(state.arms)
        self._contexts = contexts
        # Fewer draws leave the weights unbiased, but noisier.
        self._n_draws = int(np.clip(max(_DRAWN_VALUES // (n_rows * n_arms), 4 * n_arms), 32, 256))
        self._start, self._ahead = 0, np.zeros((n_arms, 0))

    def of(self, block: slice) -> NumpyArray:
        """Arms by rows, or by 1 without a context."""
        state, active = self._state, self._state.active
        if self._contexts is None:
            return propensities.weights(
                state, active, state.settings.encoding.one_row(None, False), self._floor
            )[:, None]
        if block.stop > self._start + self._ahead.shape[1]:
            self._start, end = block.start, max(block.stop, block.start + _CELLS_AHEAD // len(self._ahead))
            chances = propensities.chances_by_row(
                state, self._contexts[block.start : end], self._n_draws, self._generator
            )
            self._ahead = propensities.with_floor(chances, active, self._floor)
        return self._ahead[:, block.start - self._start : block.stop - self._start]


def _batch_edges(n_rows: int, half_life: float | None) -> list[int]:
    """A batch's rewards count as simultaneous, so a bandit that forgets takes the latest in small ones."""
    edges = [0, n_rows]
    if half_life is not None:
        edges += range(n_rows, max(n_rows - int(20 * half_life) - 1, 0), -max(int(half_life / 16), 1))
    return sorted(set(edges))


def _earned(log: Log) -> NumpyArray:
    """What several outcomes came to, which the model says only in expectation."""
    try:
        if log.read_again is not None and len(plain := log.read_again(Wanted()).in_order()[0]) == len(log):
            return plain.rows.reward
        cause = "It must be among the log's own columns, in every row."
    except ValueError as error:
        cause = str(error)
    raise ValueError(
        f"With several outcomes, evaluate needs a column 'reward' of what each decision earned. {cause}"
    )


def _require_unseen(state: State, log: Log, arm: NumpyArray) -> None:
    """`arm` has each row's place among the bandit's arms."""
    statistics = log.statistics.by_arm(len(state.arms), state.arms.positions(log))
    if state.fingerprints.show(arm, log.rows.reward, statistics, state.engine.observations.statistics):
        raise ValueError(
            "The bandit has already learnt from rows of this log, so it would look better on them than it "
            "is. Evaluate it on later traffic, or evaluate a fresh bandit with holdout=0.5."
        )


def _blocks(rows: Rows, n_arms: int, start: int) -> Iterator[tuple[slice, NumpyArray | None]]:
    """The rows to score, and the reward that each arm is predicted to give in them."""
    if start == 0:
        yield slice(0, 1), None
    yield from predictions(rows, n_arms, max(start, 1))
