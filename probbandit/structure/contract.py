"""The model contract, checked when a model is first seen."""

import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial

import jax
import numpy as np

from probbandit.arrays import Array
from probbandit.checks import MAX_ARMS, ModelError, whole_number
from probbandit.logs import Encoding, Features
from probbandit.logs.features import count_features
from probbandit.structure.bound_model import BoundModel, arbitrary_value, made_up_rows
from probbandit.structure.context import context_width, takes_context
from probbandit.structure.dependence import Dependence, dependence
from probbandit.structure.formulas import Formulas, symbols
from probbandit.structure.lookups import check_arm_lookups, check_level_lookups
from probbandit.structure.row_latents import row_latents, summed_out
from probbandit.structure.sites import Latent, Model, Source, Trace
from probbandit.structure.tracing import require_working_jax, signature_of, trace_model
from probbandit.structure.with_inputs import WithInputs

_MANY_ROWS = 1_000_003
_MOST_CELLS = 12_000_000
_SOME_ROWS = np.array([7, 2, 3])
_ROW_FIELDS = "reward", "reward_scale", "expected_reward"
_SHARES_ROWS = (
    'A row of the site "{}" depends on more than its own arm: on other rows, on their number or order, or on '
    "the rewards. Rows must be independent given the latents."
)
_SHARES_CONTEXTS = (
    "A row depends on the contexts of other rows, or on their number or order. Rows must be independent "
    "given the latents, so standardise features by constants, not by context.mean()."
)


def bind(model: Model, n_arms: int, n_features: int | None = None) -> BoundModel:
    """Bind a model to a number of arms, or raise a `ModelError` that says what to change."""
    bound = sketch(model, n_arms, n_features)
    n_arms = bound.n_arms
    if bound.is_ready_made:
        if any(np.ndim(param.value) for param in bound.reference.params.values()):
            with blamed_on_model(f"with {n_arms} arms"):
                check_arm_lookups(bound)
        return bound
    with blamed_on_model("with more levels of a category"):
        check_level_lookups(bound)
    for name in bound.encoding.outcomes:
        _check_contract(for_outcome(bound, name))
    return bound


def for_outcome(bound: BoundModel, name: str) -> BoundModel:
    """With that outcome seen as the reward."""
    if name == bound.encoding.reward:
        return bound
    assert isinstance(bound.model, WithInputs)
    return sketch(replace(bound.model, outcome=name), bound.n_arms).with_given(bound.given_params)


def _check_contract(bound: BoundModel) -> None:
    n_arms = bound.n_arms
    if bound.is_contextual:
        with blamed_on_model("on rows with different contexts"):
            check_contexts(bound, bound.made_up(11))
    for n_rows in (n_arms + 101, 1):
        with blamed_on_model(f"on {n_rows} rows of {n_arms} arms (is every per-arm value indexed by `arm`?)"):
            check_rows(bound, *bound.rows(n_rows))
    with blamed_on_model("under JAX's tracing, as it would under NumPyro's MCMC"):
        check_arm_lookups(bound)
        _check_dependence(bound)
        check_row_formulas(bound)


def resized(bound: BoundModel, n_arms: int) -> BoundModel:
    return bind(bound.model, n_arms, bound.n_features).with_given(bound.given_params)


def sketch(model: Model, n_arms: int, n_features: int | None = None) -> BoundModel:
    """As `bind`, from one run of the model and without the checks on rows."""
    n_arms = whole_number("The number of arms", n_arms, most=MAX_ARMS)
    _check_signature(model)
    generator = np.random.default_rng(0)
    point: dict[str, Array] = {}

    def source(name: str, latent: Latent) -> Array:
        return point.setdefault(name, arbitrary_value(latent, generator))

    if isinstance(model, WithInputs):
        encoding, features = model.encoding, " and made-up inputs,"
    else:
        width = context_width(model, n_arms, n_features)
        encoding = Encoding(None if width is None else Features(width))
        features = "" if width is None else f", {count_features(width)} made up between 0 and 1"
        if width is not None and n_features is None:
            features += " (to say how many it takes, pass features=)"
    context = None if encoding.width is None else made_up_rows(encoding, 1)[0]

    def run(source: Source, n_rows: int = n_arms) -> Trace:
        return trace_model(model, n_arms, source, np.arange(n_rows) % n_arms, context=context)

    with blamed_on_model(f"with {n_arms} arms{features} and reward=None"):
        reference = run(source)
        if summed := row_latents(reference, n_arms):
            summed &= row_latents(
                run(lambda _, latent: arbitrary_value(latent, generator), n_arms + 1), n_arms + 1
            )
            reference, point = (
                summed_out(run, source, summed),
                {name: point[name] for name in point if name not in summed},
            )
    if reference.reward is None:
        sites = ", ".join(map(repr, [*reference.latents, *reference.other_observed])) or "none"
        raise ModelError(
            f'The model has no sample site named "reward" (it has {sites}). Name the observed site so: '
            'numpyro.sample("reward", ..., obs=reward).'
        )
    check_shapes(reference, n_arms)
    return BoundModel(model, n_arms, point, reference, reward_values(reference), context, summed=summed)


def check_many_rows(bound: BoundModel, by_arm: Dependence | None = None) -> tuple[Array, Array, Trace]:
    """Catch a model that changes with the number of rows, as through a Python branch on `len(arm)`.

    `by_arm` is the dependence on as many rows as arms, if the caller has traced that already.
    It gives the arms and rewards that it made up, and the model's run on them.
    """
    with blamed_on_model("on many rows"):
        cells = (by_arm or dependence(bound, *bound.rows(bound.n_arms))).largest_array
        most = bound.n_arms + 101 if bound.is_ready_made else _MANY_ROWS
        arm, reward = bound.rows(min(most, _MOST_CELLS // max(cells // bound.n_arms, 1)))
        return arm, reward, check_rows(bound, arm, reward)


@contextmanager
def blamed_on_model(circumstances: str) -> Iterator[None]:
    require_working_jax()
    try:
        yield
    except ModelError:
        raise
    except Exception as error:
        cause = str(error).partition("\n")[0] or traceback.extract_tb(error.__traceback__)[-1].line
        raise ModelError(f"The model failed {circumstances}. {type(error).__name__}: {cause}") from error


def _check_signature(model: Model) -> None:
    wanted = "A model is a NumPyro function model(n_arms, arm, reward=None)"
    if not callable(model):
        raise ModelError(f"{wanted}, not {type(model).__name__}.")
    signature = signature_of(model)
    try:
        signature.bind(1, None, reward=None, **{"context": None} if takes_context(model) else {})
    except TypeError:
        name = getattr(model, "__name__", "model")
        is_factory = str(getattr(model, "__module__", "")).startswith("probbandit.models.")
        advice = f" Call it to make the model: {name}(...)." if is_factory else ""
        raise ModelError(f"{wanted}, but {name} takes ({', '.join(signature.parameters)}).{advice}") from None


def reward_values(reference: Trace) -> Array | None:
    if not reference.n_categories:
        if reference.reward_values is not None:
            raise ModelError(
                'The site "reward_values" goes with a Categorical or OrderedLogistic reward. To say what '
                'other rewards are worth, use an "expected_reward" site.'
            )
        return None
    if reference.reward_values is None:
        if reference.expected_reward is None:
            raise ModelError(
                "A categorical reward has no mean until its categories have values. List them, as in "
                'numpyro.deterministic("reward_values", jnp.array([1, 2, 3, 4, 5])).'
            )
        return np.arange(float(reference.n_categories))
    values = np.array(reference.reward_values)
    if values.shape != (reference.n_categories,):
        raise ModelError(
            f'The site "reward_values" has shape {values.shape}, but the reward has {reference.n_categories} '
            "categories and needs one value for each."
        )
    if not np.isfinite(values).all() or len(np.unique(values)) < max(len(values), 2):
        raise ModelError(
            f'"reward_values" must be two or more distinct finite numbers, not {values.tolist()}.'
        )
    return values.astype(float)


def _check_dependence(bound: BoundModel) -> None:
    found = dependence(bound, *bound.rows(3))
    parts = {f"The prior of {name!r}": parameters for name, parameters in found.priors.items()}
    parts |= {f"The site {name!r}": parameters for name, parameters in found.factors.items()}
    for name, polynomials in parts.items():
        if any("context" in polynomial.reads for polynomial in polynomials):
            what = "an input that has a value for each row" if bound.encoding.columns else "the context"
            raise ModelError(
                f"{name} depends on {what}. Only the number of features or of levels may reach a prior."
            )
    parts["The reward's distribution"] = [
        part for parts in (found.scale, *found.likelihood.values()) for part in parts
    ]
    parts['The site "expected_reward"'] = [found.expected_reward] if found.expected_reward else []
    for name, polynomials in parts.items():
        if any("reward" in polynomial.reads for polynomial in polynomials):
            raise ModelError(f"{name} depends on the observed rewards. Use `reward` only as obs=reward.")
    if found.observed and found.observed.reads != {"reward"}:
        name = getattr(bound.model, "outcome", None) or bound.encoding.reward
        advice = f" Pass obs={name} as it is, even where it is masked." * (len(bound.encoding.outcomes) > 1)
        raise ModelError(
            f'What the site "{name}" observes must come from `{name}` and from no latent or feature.{advice}'
        )
    if found.reward_values and found.reward_values.reads:
        raise ModelError('The site "reward_values" must be constants, not latents or rewards.')


def check_shapes(trace: Trace, n_rows: int, name: str = "reward") -> None:
    if trace.reward_shape != (n_rows,):
        raise ModelError(
            f'For {n_rows} rows the site "{name}" has shape {trace.reward_shape}. It needs one distribution '
            "a row, so index each arm's values by `arm`, as in mean[arm]."
        )
    if trace.expected_reward is not None and np.shape(trace.expected_reward) != (n_rows,):
        raise ModelError(
            f'For {n_rows} rows the site "expected_reward" has shape {np.shape(trace.expected_reward)}. It '
            "needs one value a row, so index by `arm`, as in price[arm] * rate[arm]."
        )


def check_rows(bound: BoundModel, arm: Array, reward: Array) -> Trace:
    """Run the model on these rows, and require each to match its arm's row in the table."""
    reference, trace = bound.reference, bound.trace(bound.point, arm, reward)
    check_shapes(trace, len(arm))
    if trace.observed is None:
        raise ModelError('The site "reward" is not observed. Pass obs=reward to numpyro.sample.')
    for name, latent in reference.latents.items():
        if name not in trace.latents or not _agree(latent.distribution, trace.latents[name].distribution):
            raise ModelError(
                f"The prior of {name!r} depends on the data. Keep `arm` and `reward` out of priors; to "
                "learn a prior from a log, declare numpyro.param sites and use pb.fit_prior."
            )
    for name in {*reference.other_observed, *trace.other_observed}:
        before, after = (each.other_observed.get(name) for each in (reference, trace))
        if not (
            before
            and after
            and before.shape == after.shape
            and _agree(before.distribution, after.distribution)
        ):
            raise ModelError(
                f"The site {name!r} depends on the data, which only an outcome's site may. Name it as an "
                "argument that defaults to None, and write censoring as "
                "numpyro.distributions.RightCensoredDistribution."
            )
    rounding = 1e-9 if bound.is_contextual else 1e-13  # Sums over features may be taken in any order.
    for field in _ROW_FIELDS:
        if not _agree(getattr(reference, field), getattr(trace, field), arm, rounding):
            raise ModelError(_SHARES_ROWS.format(field.removesuffix("_scale")))
    return trace


def check_contexts(bound: BoundModel, context: Array) -> None:
    """Require some rows on their own to be as they are among others."""
    arm, some = bound.rows(len(context))[0], _SOME_ROWS
    whole, part = (bound.trace(bound.point, arm[rows], context=context[rows]) for rows in (slice(None), some))
    check_shapes(whole, len(arm))
    if not all(_agree(getattr(whole, name), getattr(part, name), some, 1e-9) for name in _ROW_FIELDS):
        raise ModelError(_SHARES_CONTEXTS)


def row_axis(reference: Array, rows: Array) -> int | None:
    """The axis that grew or shrank between runs with different numbers of rows."""
    sizes = zip(np.shape(reference), np.shape(rows), strict=False)
    return next((axis for axis, (one, other) in enumerate(sizes) if one != other), None)


def _agree(reference: object, rows: object, arm: Array | None = None, rounding: float = 1e-13) -> bool:
    expected_leaves, leaves = jax.tree.leaves(reference), jax.tree.leaves(rows)
    is_other_type = hasattr(reference, "support") and type(reference) is not type(rows)
    if is_other_type or len(expected_leaves) != len(leaves):
        return False
    for expected, found in zip(map(np.asarray, expected_leaves), map(np.asarray, leaves), strict=True):
        axis = row_axis(expected, found)
        if arm is not None and axis is not None:
            expected = expected.take(arm, axis, mode="clip")  # A size of 1 broadcasts.
        if expected.shape != found.shape:
            return False
        # Vectorised functions may round the same input differently at different lengths.
        tolerance = 1e-6 if found.dtype == np.float32 else rounding
        is_equal = np.array_equal(expected, found)
        if not (is_equal or np.allclose(expected, found, tolerance, 0, equal_nan=True)):
            return False
    return True


def check_row_formulas(bound: BoundModel) -> None:
    """As `check_rows` and `check_contexts`, for all values of the latents and features instead of one.

    Where a formula cannot be followed, those checks have the last word.
    """
    arm = bound.rows(11)[0]
    context = None if bound.context is None else np.tile(bound.context, (len(arm), 1)).T

    def of_rows(arm: Array, point: dict[str, Array], context: Array | None) -> list[Array]:
        trace = bound.trace(point, arm, context=None if context is None else context.T)
        return jax.tree.leaves((trace.reward, trace.reward_scale, trace.expected_reward))

    def traced(rows: Array | slice) -> Formulas:
        # NumPy may round one input differently in arrays of different lengths.
        own = None if context is None else context[:, rows]
        return Formulas(partial(of_rows, arm[rows]), bound.point, own, precision=np.float32)

    among_others, alone = traced(slice(None)), traced(_SOME_ROWS)
    point, context = symbols((bound.point, context))
    some = jax.tree.map(lambda it: it[:, _SOME_ROWS], context)
    for whole, part in zip(among_others(point, context), alone(point, some), strict=True):
        axis = row_axis(whole, part)
        is_same = np.array_equal(whole if axis is None else whole.take(_SOME_ROWS, axis), part)
        if not is_same and among_others.is_complete:
            raise ModelError(_SHARES_CONTEXTS if bound.is_contextual else _SHARES_ROWS.format("reward"))
