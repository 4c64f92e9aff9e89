"""Checks that a row depends on its own arm and on nothing else about the data."""

from typing import Any

import jax
import numpy as np

from probbandit.arrays import Array
from probbandit.checks import ModelError
from probbandit.structure.declaration import Declaration
from probbandit.structure.jaxprs import propagate
from probbandit.structure.sites import Run

_PASSES_INDEX_ON = {"broadcast_in_dim", "convert_element_type", "copy", "reshape", "select_n"}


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
            raise ModelError(
                f'A row of the site "{name}" depends on more than its own arm: on other rows, on their '
                "number or order, or on the rewards. Rows must be independent given the latents."
            )
    return run


def check_contexts(declaration: Declaration, context: Array) -> None:
    """Require some rows on their own to be as they are among others."""
    arm, some = declaration.rows(len(context))[0], np.array([7, 2, 3])
    whole, part = (
        declaration.run(declaration.point, arm[rows], context=context[rows]) for rows in (slice(None), some)
    )
    check_shapes(whole, len(arm))
    fields = "reward", "reward_scale", "expected_reward"
    if not all(_agree(getattr(whole, name), getattr(part, name), some, 1e-9) for name in fields):
        raise ModelError(
            "A row depends on the contexts of other rows, or on their number or order. Rows must be "
            "independent given the latents, so standardise features by constants, not by context.mean()."
        )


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


def check_lengths(declaration: Declaration) -> None:
    """Require every array that `arm` indexes to have one entry an arm, since JAX would clamp in silence."""

    def refuse(length: object) -> None:
        raise ModelError(
            f"The model indexes an array of {length} values by `arm`, but there are {declaration.n_arms} "
            "arms. Values that differ by arm need one entry for each, in the order of the arms."
        )

    def rule(equation: Any, is_arm: list[bool]) -> bool:
        if equation.primitive.name == "gather" and is_arm[1]:
            axes = equation.params["dimension_numbers"].start_index_map
            if (length := equation.invars[0].aval.shape[axes[0]]) != declaration.n_arms:
                refuse(length)
        return equation.primitive.name in _PASSES_INDEX_ON and any(is_arm)

    def traced(arm: Array, point: dict[str, Array]) -> None:
        declaration.run(point, arm)

    def accepts(arm: int) -> bool:
        try:
            declaration.run(jax.tree.map(jax.numpy.asarray, declaration.point), np.array([arm]))
        except IndexError:
            return False
        return True

    with jax.enable_x64(True):
        try:
            program = jax.make_jaxpr(traced)(np.arange(declaration.n_arms), declaration.point)
        except (jax.errors.TracerArrayConversionError, jax.errors.ConcretizationTypeError):
            # The array is NumPy's, which cannot be traced but does raise past its end.
            if accepts(declaration.n_arms) and not accepts(2**30):
                refuse(f"more than {declaration.n_arms}")
        else:
            propagate(program, [True] + [False] * len(declaration.point), lambda _: False, rule)
