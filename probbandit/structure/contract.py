"""The model contract, checked when a model is first seen."""

import inspect
import traceback
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from probbandit.arrays import Array
from probbandit.checks import MAX_ARMS, ModelError, whole_number
from probbandit.logs.features import count_features
from probbandit.structure.context import context_width, made_up_contexts, takes_context
from probbandit.structure.declaration import Declaration, arbitrary_value
from probbandit.structure.dependence import Dependence, dependence
from probbandit.structure.lookups import check_arm_lookups
from probbandit.structure.rows import check_contexts, check_row_formulas, check_rows, check_shapes
from probbandit.structure.sites import Latent, Model, Run, require_working_jax, run_model

_MANY_ROWS = 1_000_003
_MOST_CELLS = 12_000_000


def declare(model: Model, n_arms: int, n_features: int | None = None) -> Declaration:
    """Bind a model to a number of arms, or raise a `ModelError` that says what to change."""
    declaration = sketch(model, n_arms, n_features)
    n_arms = declaration.n_arms
    if declaration.is_ready_made:
        if any(np.ndim(param.value) for param in declaration.table.params.values()):
            with blamed_on_model(f"with {n_arms} arms"):
                check_arm_lookups(declaration)
        return declaration
    if declaration.is_contextual:
        with blamed_on_model("on rows with different contexts"):
            check_contexts(declaration, made_up_contexts(11, declaration.n_features))
    for n_rows in (n_arms + 101, 1):
        with blamed_on_model(f"on {n_rows} rows of {n_arms} arms (is every per-arm value indexed by `arm`?)"):
            check_rows(declaration, *declaration.rows(n_rows))
    with blamed_on_model("under JAX's tracing, as it would under NumPyro's MCMC"):
        check_arm_lookups(declaration)
        _check_dependence(declaration)
        check_row_formulas(declaration)
    return declaration


def resized(declaration: Declaration, n_arms: int) -> Declaration:
    return declare(declaration.model, n_arms, declaration.n_features).with_given(declaration.given_params)


def sketch(model: Model, n_arms: int, n_features: int | None = None) -> Declaration:
    """As `declare`, from one run of the model and without the checks on rows."""
    n_arms = whole_number("The number of arms", n_arms, most=MAX_ARMS)
    _check_signature(model)
    generator = np.random.default_rng(0)
    point: dict[str, Array] = {}

    def source(name: str, latent: Latent) -> Array:
        return point.setdefault(name, arbitrary_value(latent, generator))

    width = context_width(model, n_arms, n_features)
    context = None if width is None else made_up_contexts(1, width)[0]
    features = "" if width is None else f", {count_features(width)} made up between 0 and 1"
    if width is not None and n_features is None:
        features += " (to say how many it takes, pass features=)"
    with blamed_on_model(f"with {n_arms} arms{features} and reward=None"):
        table = run_model(model, n_arms, source, np.arange(n_arms), context=context)
    if table.reward is None:
        sites = ", ".join(map(repr, [*table.latents, *table.other_observed])) or "none"
        raise ModelError(
            f'The model has no sample site named "reward" (it has {sites}). Name the observed site so: '
            'numpyro.sample("reward", ..., obs=reward).'
        )
    check_shapes(table, n_arms)
    return Declaration(model, n_arms, point, table, _reward_values(table), context)


def check_many_rows(declaration: Declaration, by_arm: Dependence | None = None) -> tuple[Array, Array, Run]:
    """Catch a model that changes with the number of rows, as through a Python branch on `len(arm)`.

    `by_arm` is the dependence on as many rows as arms, if the caller has traced that already.
    It gives the arms and rewards that it made up, and the model's run on them.
    """
    with blamed_on_model("on many rows"):
        cells = (by_arm or dependence(declaration, *declaration.rows(declaration.n_arms))).largest_array
        most = declaration.n_arms + 101 if declaration.is_ready_made else _MANY_ROWS
        arm, reward = declaration.rows(min(most, _MOST_CELLS // max(cells // declaration.n_arms, 1)))
        return arm, reward, check_rows(declaration, arm, reward)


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
    signature = inspect.signature(model)
    try:
        signature.bind(1, None, reward=None, **{"context": None} if takes_context(model) else {})
    except TypeError:
        name = getattr(model, "__name__", "model")
        is_factory = getattr(model, "__module__", "").startswith("probbandit.models.")
        advice = f" Call it to make the model: {name}(...)." if is_factory else ""
        raise ModelError(f"{wanted}, but {name} takes ({', '.join(signature.parameters)}).{advice}") from None


def _reward_values(table: Run) -> Array | None:
    if not table.n_categories:
        if table.reward_values is not None:
            raise ModelError(
                'The site "reward_values" goes with a Categorical or OrderedLogistic reward. To say what '
                'other rewards are worth, use an "expected_reward" site.'
            )
        return None
    if table.reward_values is None:
        if table.expected_reward is None:
            raise ModelError(
                "A categorical reward has no mean until its categories have values. List them, as in "
                'numpyro.deterministic("reward_values", jnp.array([1, 2, 3, 4, 5])).'
            )
        return np.arange(float(table.n_categories))
    values = np.array(table.reward_values)
    if values.shape != (table.n_categories,):
        raise ModelError(
            f'The site "reward_values" has shape {values.shape}, but the reward has {table.n_categories} '
            "categories and needs one value for each."
        )
    if not np.isfinite(values).all() or len(np.unique(values)) < max(len(values), 2):
        raise ModelError(
            f'"reward_values" must be two or more distinct finite numbers, not {values.tolist()}.'
        )
    return values.astype(float)


def _check_dependence(declaration: Declaration) -> None:
    found = dependence(declaration, *declaration.rows(3))
    parts = {f"The prior of {name!r}": parameters for name, parameters in found.priors.items()}
    parts |= {f"The site {name!r}": parameters for name, parameters in found.factors.items()}
    for name, polynomials in parts.items():
        if any("context" in polynomial.reads for polynomial in polynomials):
            raise ModelError(f"{name} depends on the context. Only its number of features may reach a prior.")
    parts["The reward's distribution"] = [part for parts in found.likelihood.values() for part in parts]
    parts['The site "expected_reward"'] = [found.expected_reward] if found.expected_reward else []
    for name, polynomials in parts.items():
        if any("reward" in polynomial.reads for polynomial in polynomials):
            raise ModelError(f"{name} depends on the observed rewards. Use `reward` only as obs=reward.")
    if found.observed and found.observed.reads != {"reward"}:
        raise ModelError(
            'What the site "reward" observes must come from `reward` and from no latent or feature.'
        )
    if found.reward_values and found.reward_values.reads:
        raise ModelError('The site "reward_values" must be constants, not latents or rewards.')
