"""Recognising a latent Gaussian model.

Given a few hyperparameters, each other latent is a linear function of standard normal variates, which are
called the weights. Each outcome's log density is a sum of concave terms, each in one linear predictor.
"""

import functools
import math
from collections.abc import Callable

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist

from probbandit.arrays import NumpyArray
from probbandit.checks import ModelError
from probbandit.logs import Rows
from probbandit.structure.blocks import Blocks
from probbandit.structure.bound_model import BoundModel
from probbandit.structure.expressions import by_predictor, knowns_in, predictors_in
from probbandit.structure.forms import Affine, Curve, Form, Known, Opaque, constant, nodes
from probbandit.structure.predictors import Predictors
from probbandit.structure.sites import Trace
from probbandit.structure.traced_row import FreeParams, OutcomeParts, RowParts, TracedRow, is_gaussian

MAX_HYPERPARAMETERS = 6
MAX_NOISES = 100
"""Further hyperparameters that set an outcome's spread or shape, such as each arm's noise."""
MAX_SHARED_WEIGHTS = 2_000
MAX_COVARIANCE_VALUES = 30_000_000

_NUMBERS_OF_A_KEY = 10_000
"""How many values a column that is not a category is taken to have."""
_PROBED_ROWS = 256
_REACH = np.geomspace(0.05, 1e12, 160)
_REACH = _REACH[(_REACH < 600) | (_REACH > 800)]  # An exponential loses its digits before it underflows.
_PREDICTORS = np.concatenate([-_REACH[::-1], _REACH])
_LEAST_LOG_PROBABILITY = -15
"""Below this, NumPyro's clipping of a probability and its rounding start to show."""


class NotLatentGaussian(ModelError):
    def __init__(self, reason: str, is_limit: bool = False) -> None:
        """`is_limit` is for one that has the right form, and is too large."""
        super().__init__(f"The model is not latent Gaussian: {reason}.")
        self.reason, self.is_limit = reason, is_limit


class LatentGaussian:
    """Making one raises `NotLatentGaussian` for any other model."""

    def __init__(self, bound: BoundModel, params: FreeParams | None = None) -> None:
        self.bound, (self.row, parts) = bound, _traced(bound, params)
        _require_few_hyperparameters(self.row, parts)
        self.width, self.n_params = len(self.row.example[2]), 0 if params is None else len(params[0])
        self.start = np.append([] if params is None else params[0], self.row.example[0][self.n_params :])
        """A position."""
        self.n_hyperparameters = len(self.start) - self.n_params
        kinds = [kind for _, kind in _terms(parts).values()]
        self.is_quadratic = np.array([kind is dist.Normal for kind in kinds])
        """For each predictor of the `likelihood`. One that is, is a standardised residual."""
        self.likelihood = Predictors(self.row, _of_likelihood)
        """Its first known values are the log prior and the rest of a row's log density. Its expressions are
        those two; each predictor's term; whether a row is possible; and each outcome's scale."""
        self.of_terms = slice(2, 2 + len(kinds))
        self.terms = self.likelihood.expressions[self.of_terms]
        self.has_moving_knowns = np.array(
            [bool(self.likelihood.moving(slice(at, at + 1))) for at in range(2, 2 + len(kinds))]
        )
        """For each term, whether it changes with the position otherwise than through its predictor."""
        self.worth = Predictors(self.row, lambda parts: [parts.worth])
        if not (self.likelihood.has_fixed_indices and self.worth.has_fixed_indices):
            raise NotLatentGaussian("a hyperparameter decides which weights a row reads")
        self.has_moments = not any(isinstance(form, Opaque) for form in _moments(parts))
        rows = np.column_stack([bound.made_up(_PROBED_ROWS), bound.rows(_PROBED_ROWS)[1]])
        arm, rows = self.probes(rows, np.random.default_rng(0))
        index, _, knowns = self.likelihood.terms(self.start[None], arm[None], rows[None], False)
        for at, kind in enumerate(kinds):
            _require_concave(self.term(at), kind, knowns[0, :32, 0].T)
        indices = index, self.worth.terms(self.start[None], arm[None], rows[None], False)[0]
        self.blocks = Blocks.of(self.row.weights, np.hstack([own.reshape(len(arm), -1) for own in indices]))
        _require_room(self.blocks)
        if not bound.is_ready_made:
            self._require_agreement(arm, rows)

    def _require_agreement(self, arm: NumpyArray, rows: NumpyArray) -> None:
        """Fits are checked against the density that was read off the model, so that must be the model's."""
        generator, found = np.random.default_rng(0), []
        position = self.start + generator.uniform(0.05, 0.15, len(self.start))
        weights = np.append(1, generator.normal(0, 0.3, self.blocks.n_weights))
        for predictors, parts in ((self.likelihood, slice(1, self.of_terms.stop)), (self.worth, slice(1))):
            index, coefficient, knowns = predictors.terms(position[None], arm[None], rows[None], False)
            slopes, own = coefficient[0, :, :, 0], weights[index[0]]
            inputs = [*np.vecdot(slopes, own).T, *knowns[0, :, 0].T]
            with np.errstate(all="ignore"):
                found.append(sum(own(*inputs) for own in predictors.expressions[parts]))
        for own, expected in zip(found, self.row.by_model(position, weights[1:], arm, rows), strict=True):
            if not (np.isclose(own, expected, 1e-5, 1e-8) | ~np.isfinite(expected)).all():
                raise NotLatentGaussian("its linear predictors could not be read off it")

    @functools.cached_property
    def moments(self) -> Predictors:
        """Each outcome's mean, variance and scale."""
        return Predictors(self.row, _moments)

    @property
    def key_sizes(self) -> list[int | None]:
        """The levels of each column that tells the likelihood's cells apart; None for a number."""
        encoding = self.bound.encoding
        sizes = {at: encoding.size(each.name) for at, each in enumerate(encoding.columns) if each.counter}
        return list(map(sizes.get, self.likelihood.keys))

    @property
    def n_values_of_run(self) -> int:
        """About the most that a fit at one position will hold."""
        n_cells = self.bound.n_arms * math.prod(size or _NUMBERS_OF_A_KEY for size in self.key_sizes)
        of_cell = len(self.terms) * (1 + self.likelihood.n_features) * self.blocks.n_local
        return self.blocks.n_values + n_cells * of_cell

    def term(self, at: int) -> Callable[..., NumpyArray]:
        """One predictor's part of the log likelihood, as a function of it and the known values."""
        expression, n_terms = self.terms[at], len(self.terms)
        return expression if n_terms == 1 else lambda own, *knowns: expression(*[own] * n_terms, *knowns)

    def packed(self, rows: Rows) -> NumpyArray:
        return self.filled(rows.packed.reshape(len(rows.arm), self.width).astype(float, copy=False))

    def filled(self, rows: NumpyArray) -> NumpyArray:
        """With 1 for any outcome that is missing, which a mask must then leave out."""
        return np.where(np.isnan(rows), 1.0, rows) if self.row.outcomes else rows

    def before_rewards(self, context: NumpyArray | None) -> NumpyArray:
        """Packed rows, for what does not depend on the rewards."""
        context = np.zeros((1, 0)) if context is None else context
        return self.packed(Rows(np.zeros(len(context), int), np.ones(len(context)), None, context))

    def probes(self, rows: NumpyArray, generator: np.random.Generator) -> tuple[NumpyArray, NumpyArray]:
        """Any arms, and these packed rows with any levels."""
        encoding, rows = self.bound.encoding, rows.copy()
        for at, each in enumerate(encoding.columns):
            if each.counter:
                rows[:, at] = generator.integers(encoding.size(each.name), size=len(rows))
        return generator.integers(self.bound.n_arms, size=len(rows)), rows


def _traced(bound: BoundModel, params: FreeParams | None) -> tuple[TracedRow, RowParts[Form]]:
    reference = bound.reference
    if bound.summed or any(own.is_discrete for own in reference.latents.values()):
        raise NotLatentGaussian("it has a discrete latent")
    for outcome in (reference.reward, *(own.distribution for own in reference.outcomes.values())):
        if Trace(reward=outcome).n_categories:
            raise NotLatentGaussian(
                f"its {type(outcome).__name__} likelihood is no function of one predictor"
            )
    for name, site in reference.sites.items():
        if name in reference.other_observed or name in reference.reweighted:
            raise NotLatentGaussian(f"the site {name!r} is a factor, or is observed, scaled or masked")
        if type(site.distribution) is dist.ImproperUniform:
            raise NotLatentGaussian(f"the prior of {name!r} is improper")
    hyperparameters = [name for name, own in reference.latents.items() if not is_gaussian(own)]
    found: list[RowParts[Form]] = []
    while len(hyperparameters) < len(reference.latents):
        try:
            (row := TracedRow(bound, hyperparameters, params)).over_forms(found.append)
        except (TypeError, ValueError, NotImplementedError, AttributeError, IndexError) as error:
            # A likelihood may need its parameters as they came, such as an index, and NUTS leaves them so.
            raise NotLatentGaussian(
                f"its likelihood could not be taken apart ({type(error).__name__})"
            ) from error
        if not (scales := _scales_among_weights(found[-1])):
            return row, found[-1]
        hyperparameters += scales
    raise NotLatentGaussian("none of its latents is both Normal and linear in the likelihood")


def _scales_among_weights(parts: RowParts[Form]) -> frozenset[str]:
    """Normal latents that turn out to be hyperparameters, as the log of a scale does."""
    if parts.log_prior.sites:
        return parts.log_prior.sites
    for outcome in parts.outcomes:
        if isinstance(outcome.term, Opaque):
            if any(isinstance(own, Opaque) for own in outcome.parameters):
                return outcome.term.sites
            raise NotLatentGaussian(f"its {outcome.kind.__name__} likelihood is no function of one predictor")
        if _by_predictor(outcome) is not None:
            continue
        factors = [
            operand
            for parameter in outcome.parameters
            for node in nodes(parameter)
            if isinstance(node, Curve) and node.name == "mul" and Affine in map(type, node.operands)
            for operand in node.operands
            if isinstance(operand, Curve)
        ]
        if scales := next((own.sites for own in [*factors, *outcome.spreads] if own.sites), None):
            return scales
        raise NotLatentGaussian("its Normal latents do not reach the likelihood through a linear predictor")
    if isinstance(parts.worth, Opaque):
        raise NotLatentGaussian(f"an arm's worth puts its latents through {parts.worth.operation!r}")
    return frozenset()


def _require_few_hyperparameters(row: TracedRow, parts: RowParts[Form]) -> None:
    """Otherwise any model would do, with all the latents that are not Normal among them."""
    parameters = [own for outcome in parts.outcomes for own in outcome.parameters]
    if not any(own.sites for own in parameters):
        raise NotLatentGaussian("no Normal latent reaches the likelihood")
    noises = {name for own in parameters if isinstance(own, Known) for name in own.reads}
    offsets = [predictor.offset for own in parameters for predictor in predictors_in(own) if predictor.offset]
    shifts = {
        name
        for own in [*offsets, *(each for own in parameters for each in knowns_in(own))]
        for name in own.reads
    }
    sizes = {name: math.prod(row.given[name]) for name in row.hyperparameters}
    for name, size in sizes.items():
        if size > 1 and name in shifts - noises:
            raise NotLatentGaussian(f"{name!r} is neither a Normal term of a linear predictor nor a scale")
    n_noises = sum(size for name, size in sizes.items() if name in noises)
    for count, most, what in (
        (sum(sizes.values()) - n_noises, MAX_HYPERPARAMETERS, "hyperparameters"),
        (n_noises, MAX_NOISES, "unknown noises"),
    ):
        if count > most:
            raise NotLatentGaussian(
                f"it has {count:,} {what}, and the Gaussian engine's limit is {most}", True
            )


def _require_room(blocks: Blocks) -> None:
    for count, most, what in (
        (blocks.n_shared, MAX_SHARED_WEIGHTS, "weights that any row may read"),
        (blocks.n_values, MAX_COVARIANCE_VALUES, "values in its covariance"),
    ):
        if count > most:
            raise NotLatentGaussian(
                f"it has {count:,} {what}, and the Gaussian engine's limit is {most:,}", True
            )


def _require_concave(term: Callable[..., NumpyArray], kind: type, knowns: NumpyArray) -> None:
    """At some made-up rows. Each fit is checked against the true density too, so this is for near misses."""
    share = (np.diff(_PREDICTORS)[:-1] / (_PREDICTORS[2:] - _PREDICTORS[:-2]))[:, None]
    with np.errstate(all="ignore"):
        values = term(_PREDICTORS[:, None], *knowns) + np.zeros(knowns.shape[1])
        is_finite = np.isfinite(values[abs(_PREDICTORS) < 3])
        is_clipped = kind.__name__.endswith("Probs") & (values < _LEAST_LOG_PROBABILITY)
        values = np.where(is_clipped | np.isinf(values), np.nan, values)
        sag = values[:-2] * (1 - share) + values[2:] * share - values[1:-1]
        if (is_finite.any(axis=0) & ~is_finite.all(axis=0)).any() or (
            sag > 1e-6 * (1 + abs(values[1:-1]))
        ).any():
            raise NotLatentGaussian(f"its {kind.__name__} likelihood is not log-concave in its predictor")


def _by_predictor(outcome: OutcomeParts[Form]) -> dict[Affine | None, Form] | None:
    if outcome.kind is not dist.Normal:
        return by_predictor(outcome.term)
    if isinstance(outcome.term, Curve) or outcome.rest.sites:
        return None
    return by_predictor(Curve("mul", (constant(-0.5), Curve("square", (outcome.term,)))))


def _terms(parts: RowParts[Form]) -> dict[Affine, tuple[Form, type]]:
    """Each predictor's part of a row's log density, and its class of distribution."""
    terms: dict[Affine, tuple[Form, type]] = {}
    for outcome in parts.outcomes:
        for predictor, term in (_by_predictor(outcome) or {}).items():
            if predictor is None:  # A predictor of nothing lets it be treated as the others are.
                nothing = Affine(np.zeros(0, int), np.zeros(0), None, frozenset())
                terms[nothing] = Curve("add", (nothing, term)), object
            else:
                earlier = terms.get(predictor)
                terms[predictor] = Curve("add", (earlier[0], term)) if earlier else term, outcome.kind
    return terms


def _of_likelihood(parts: RowParts[Form]) -> list[Form]:
    log_prior, *rests = (
        jnp.reshape(own.value, ())
        for own in (parts.log_prior, *(outcome.rest for outcome in parts.outcomes))
        if isinstance(own, Known)
    )
    possible = [outcome.is_possible for outcome in parts.outcomes]
    return [
        Known(log_prior),
        Known(functools.reduce(jnp.add, rests)),
        *(term for term, _ in _terms(parts).values()),
        functools.reduce(lambda one, other: Curve("and", (one, other)), possible),
        *(outcome.moments[2] for outcome in parts.outcomes),
    ]


def _moments(parts: RowParts[Form]) -> list[Form]:
    return [form for outcome in parts.outcomes for form in outcome.moments]
