"""Checks that a row depends on its own arm and on nothing else about the data."""

from functools import partial
from typing import Any

import jax
import numpy as np

from probbandit.arrays import Array
from probbandit.checks import ModelError
from probbandit.structure.declaration import Declaration
from probbandit.structure.formulas import Formulas, symbols
from probbandit.structure.sites import Run

_SOME_ROWS = np.array([7, 2, 3])
_SHARES_ROWS = (
    'A row of the site "{}" depends on more than its own arm: on other rows, on their number or order, or on '
    "the rewards. Rows must be independent given the latents."
)
_SHARES_CONTEXTS = (
    "A row depends on the contexts of other rows, or on their number or order. Rows must be independent "
    "given the latents, so standardise features by constants, not by context.mean()."
)


def check_shapes(run: Run, n_rows: int) -> None:
    if run.reward_shape != (n_rows,):
        raise ModelError(
            f'For {n_rows} rows the site "reward" has shape {run.reward_shape}. It needs one distribution a '
            "row, so index each arm's values by `arm`, as in mean[arm]."
        )
    if run.expected_reward is not None and np.shape(run.expected_reward) != (n_rows,):
        raise ModelError(
            f'For {n_rows} rows the site "expected_reward" has shape {np.shape(run.expected_reward)}. It '
            "needs one value a row, so index by `arm`, as in price[arm] * rate[arm]."
        )


def check_rows(declaration: Declaration, arm: Array, reward: Array) -> Run:
    """Run the model on these rows, and require each to match its arm's row in the table."""
    table, run = declaration.table, declaration.run(declaration.point, arm, reward)
    check_shapes(run, len(arm))
    if run.observed is None:
        raise ModelError('The site "reward" is not observed. Pass obs=reward to numpyro.sample.')
    for name, latent in table.latents.items():
        if name not in run.latents or not _agree(latent.distribution, run.latents[name].distribution):
            raise ModelError(
                f"The prior of {name!r} depends on the data. Keep `arm` and `reward` out of priors; to "
                "learn a prior from a log, declare numpyro.param sites and use pb.fit_prior."
            )
    for name in {*table.other_observed, *run.other_observed}:
        before, after = (each.other_observed.get(name) for each in (table, run))
        if not (
            before
            and after
            and before.shape == after.shape
            and _agree(before.distribution, after.distribution)
        ):
            raise ModelError(
                f'The site {name!r} depends on the data, which only the site "reward" may observe.'
            )
    rounding = 1e-9 if declaration.is_contextual else 1e-13  # Sums over features may be taken in any order.
    for name, field in [
        ("reward", "reward"),
        ("reward", "reward_scale"),
        ("expected_reward", "expected_reward"),
    ]:
        if not _agree(getattr(table, field), getattr(run, field), arm, rounding):
            raise ModelError(_SHARES_ROWS.format(name))
    return run


def check_contexts(declaration: Declaration, context: Array) -> None:
    """Require some rows on their own to be as they are among others."""
    arm, some = declaration.rows(len(context))[0], _SOME_ROWS
    whole, part = (
        declaration.run(declaration.point, arm[rows], context=context[rows]) for rows in (slice(None), some)
    )
    check_shapes(whole, len(arm))
    fields = "reward", "reward_scale", "expected_reward"
    if not all(_agree(getattr(whole, name), getattr(part, name), some, 1e-9) for name in fields):
        raise ModelError(_SHARES_CONTEXTS)


def row_axis(table: Array, rows: Array) -> int | None:
    """The axis that grew or shrank between runs with different numbers of rows."""
    sizes = zip(np.shape(table), np.shape(rows), strict=False)
    return next((axis for axis, (one, other) in enumerate(sizes) if one != other), None)


def _agree(table: Any, rows: Any, arm: Array | None = None, rounding: float = 1e-13) -> bool:
    expected_leaves, leaves = jax.tree.leaves(table), jax.tree.leaves(rows)
    if (hasattr(table, "support") and type(table) is not type(rows)) or len(expected_leaves) != len(leaves):
        return False
    for expected, found in zip(map(np.asarray, expected_leaves), map(np.asarray, leaves), strict=True):
        axis = row_axis(expected, found)
        if arm is not None and axis is not None:
            expected = expected.take(arm, axis, mode="clip")  # A size of 1 broadcasts.
        if expected.shape != found.shape:
            return False
        # Vectorised functions may round the same input differently at different lengths.
        tolerance = 1e-6 if found.dtype == np.float32 else rounding
        if not (
            np.array_equal(expected, found) or np.allclose(expected, found, tolerance, 0, equal_nan=True)
        ):
            return False
    return True


def check_row_formulas(declaration: Declaration) -> None:
    """As `check_rows` and `check_contexts`, for all values of the latents and features instead of one.

    Where a formula cannot be followed, those checks have the last word.
    """
    arm = declaration.rows(11)[0]
    context = None if declaration.context is None else np.tile(declaration.context, (len(arm), 1)).T

    def of_rows(arm: Array, point: dict[str, Array], context: Array | None) -> Any:
        run = declaration.run(point, arm, context=None if context is None else context.T)
        return jax.tree.leaves((run.reward, run.reward_scale, run.expected_reward))

    def traced(rows: Array) -> Formulas:
        # NumPy may round one input differently in arrays of different lengths.
        own = None if context is None else context[:, rows]
        return Formulas(partial(of_rows, arm[rows]), declaration.point, own, precision=np.float32)

    among_others, alone = traced(slice(None)), traced(_SOME_ROWS)
    point, context = symbols((declaration.point, context))
    pairs = zip(
        among_others(point, context),
        alone(point, jax.tree.map(lambda it: it[:, _SOME_ROWS], context)),
        strict=True,
    )
    for whole, part in pairs:
        axis = row_axis(whole, part)
        is_same = np.array_equal(whole if axis is None else whole.take(_SOME_ROWS, axis), part)
        if not is_same and among_others.is_complete:
            raise ModelError(_SHARES_CONTEXTS if declaration.is_contextual else _SHARES_ROWS.format("reward"))
