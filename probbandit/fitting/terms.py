"""A model's log density in pieces, compiled once: one for each experiment, and some for each arm.

A point is the unconstrained params, then an experiment's shared latents, then one arm's own.
"""

import itertools
import math
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist

from probbandit.arrays import Array, Numbers, NumpyArray, blocks_of, double_on_cpu, map_leaves, usable_cores
from probbandit.checks import ModelError
from probbandit.engines import pseudo_observations
from probbandit.engines.observations import distinct
from probbandit.families import Rewards, Statistics
from probbandit.families.base import unknown_noise
from probbandit.families.support import REAL
from probbandit.fitting.closed_form import ClosedForm
from probbandit.fitting.params import Params
from probbandit.fitting.quadrature import Batched
from probbandit.fitting.sample import Sample
from probbandit.logs import Rows
from probbandit.structure import (
    BoundModel,
    Coordinates,
    Likelihood,
    Lookups,
    Program,
    Trace,
    are_copies,
    check_many_rows,
    is_bounded,
    known_noise,
    resized,
    with_params,
)
from probbandit.structure.distributions import is_possible
from probbandit.structure.outcomes import refusal_of_row

MAX_JOINT_LATENTS = 200
MAX_JOINT_STATES = 64


@dataclass(frozen=True)
class Terms:
    shared: NumpyArray
    """For each coordinate of the shared latents, whether it stands for a bounded value."""
    own: NumpyArray
    """The same for an arm's own latents, unless they are integrated out in closed form."""
    of_experiment: Batched
    of_piece: Batched
    pieces: NumpyArray
    """How many each arm has."""
    constant: float
    """The rest of the log density."""
    n_arms: int
    """A number with which the model can be called."""
    shared_states: NumpyArray = field(default_factory=lambda: np.zeros((1, 0)))
    own_states: NumpyArray = field(default_factory=lambda: np.zeros((1, 0)))
    """Each is states by the discrete coordinates, which come before those of `shared` or of `own`."""


def conjugate_terms(form: ClosedForm, params: Params, sample: Sample) -> Terms:
    n_params = len(params.start)

    def read(point: Array) -> object:
        with with_params(params.at(point[:n_params])):
            return form.read(point[n_params:])

    program = Program.of(read, np.append(params.start, np.zeros(len(form.shared))))

    def of_arm(point: Array, data: tuple[Statistics, Array, Array | None]) -> tuple[Array, Array]:
        statistics, position, se = data
        prior = map_leaves(lambda leaf: jnp.asarray(leaf)[..., position % leaf.shape[-1]], program(point)[1])
        prior = prior if se is None else prior.with_noise(se)
        return prior.log_evidence(statistics), prior.updated(statistics).moments()[0]

    position = np.zeros(len(sample), int) if form.position is None else form.position
    by_arm = (jax.tree.map(lambda leaf: leaf.T, sample.statistics(form.categories)), position, sample.se)
    size = n_params + len(form.shared)
    return Terms(
        form.shared,
        np.zeros(0, bool),
        batched(lambda point, _: (program(point)[0], 0.0), size, np.zeros(len(sample.sizes)), 64),
        batched(of_arm, size, by_arm, 8),
        np.ones(len(sample), int),
        sample.log_base_measure(form.example[1]),
        form.bound.n_arms,
    )


def batched(
    function: Callable[[Array, Any], tuple[Numbers, Numbers]], size: int, data: object, cost: int
) -> Batched:
    """From a function of a point and one unit's data, which takes about `cost` operations on a row."""
    n_units = len(jax.tree.leaves(data)[0])
    width = int(np.clip(1 << (4 * n_units).bit_length(), 256, max(65_536 // cost, 256)))

    def one(point: Array, own: object) -> Array:
        def as_floats(point: Array) -> tuple[Array, ...]:
            return tuple(jnp.asarray(part, float) for part in function(point, own))

        (value, mean), gradient = jax.value_and_grad(as_floats, has_aux=True)(point)
        return jnp.concatenate([jnp.stack([value, mean]), gradient])

    program = Program.of(one, np.zeros(size), jax.tree.map(lambda leaf: leaf[0], data))
    data = jax.device_put(data)

    def call(units: Array, points: Array) -> NumpyArray:
        results = np.empty((len(units), size + 2))

        def fill(start: int) -> None:
            kept = min(width, len(units) - start)
            # One width, so that it compiles once.
            part = slice(start, start + width) if kept == width else start + np.arange(width) % kept
            with double_on_cpu():
                found = _over_units(program, points[part], units[part], data)
            results[start : start + kept] = np.asarray(found)[:kept]

        starts = range(0, len(units), width)
        fill(0)
        if len(starts) > 2:
            with ThreadPoolExecutor(usable_cores()) as pool:
                list(pool.map(fill, starts[1:]))
        elif len(starts) == 2:
            fill(width)
        return results

    return call


@jax.jit
def _over_units(program: Program, points: Array, units: Array, data: object) -> object:
    return jax.vmap(program)(points, jax.tree.map(lambda leaf: leaf[units], data))


def general_terms(bound: BoundModel, params: Params, sample: Sample) -> Terms:
    """Where arms are alike and independent given the shared latents, the model is run with one arm."""
    check_many_rows(bound)
    position, own = np.zeros(len(sample), int), set[str]()
    if (single := single_arm(bound)) is None:
        position = sample.positions("The model's arms differ from each other, or depend on each other")
    else:
        bound, own = single
    latents = bound.reference.latents
    is_real = {name: not is_bounded(latent.distribution.support) for name, latent in latents.items()}
    coordinates = Coordinates(
        bound, sorted(latents, key=lambda name: (name in own, not latents[name].is_discrete, is_real[name]))
    )
    n_params, is_own = len(params.start), np.isin(coordinates.sites, list(own))
    if (size := max(is_own.sum(), (~is_own).sum())) > MAX_JOINT_LATENTS:
        raise ModelError(
            f"Fitting would integrate over {size:,} latents at once, and the limit is {MAX_JOINT_LATENTS}."
        )
    likelihood, known = Likelihood.of(bound), bound.with_given(latents)
    reward_type = int if bound.reference.reward.support.is_discrete else float

    def trace_at(point: Array) -> tuple[Trace, Numbers, Numbers]:
        with with_params(params.at(point[:n_params])):
            trace, terms = coordinates.terms(point[n_params:])
        shared = sum(term for name, term in terms.items() if name not in own)
        return trace, shared, sum(term for name, term in terms.items() if name in own)

    def of_experiment(point: Array, _: Array) -> tuple[Numbers, float]:
        return trace_at(jnp.append(point, np.zeros(is_own.sum())))[1], 0.0

    def of_piece(
        point: Array, data: tuple[Array, Array, Array, Array, Array, Array | None]
    ) -> tuple[Array, Array]:
        at, is_first, reward, count, n_rewards, se = data
        trace, _, log_prior = trace_at(point)
        mean = trace.moments(bound.values)[0][at]

        def leaves_of(trace: Trace) -> list[Array]:
            return [jnp.asarray(leaf)[..., at % leaf.shape[-1]] for leaf in likelihood.by_arm(trace)]

        def of_row(row: Array) -> tuple[Array, Array]:
            with with_params(params.at(point[:n_params])):
                own = known.trace(known.point | trace.values, context=row[:-1])
            log_prob = likelihood.log_prob(leaves_of(own), row[-1:].astype(reward_type))[0]
            return log_prob + own.other_log_prob()[at], own.moments(bound.values)[0][at]

        if bound.is_contextual:
            log_prob, means = jax.vmap(of_row)(reward)
            return is_first * log_prior + count @ log_prob, count @ means / n_rewards
        log_prob = (
            likelihood.log_prob(leaves_of(trace), reward)
            if se is None
            else dist.Normal(mean, se).log_prob(reward)
        )
        return is_first * log_prior + count @ log_prob, is_first * mean

    rows, constant = observed_rows(bound, params, sample, position)
    arm, reward, count = _in_pieces(rows)
    data = (
        position[arm],
        1.0 * (np.diff(arm, prepend=-1) != 0),
        reward,
        count,
        sample.statistics().count[arm],
        sample.se,
    )
    n_shared = n_params + int((~is_own).sum())
    is_discrete = np.isin(range(len(is_own)), list(coordinates.discrete))
    return Terms(
        coordinates.bounded[~is_own & ~is_discrete],
        coordinates.bounded[is_own & ~is_discrete],
        batched(of_experiment, n_shared, np.zeros(len(sample.sizes)), 64),
        batched(of_piece, n_params + len(is_own), data, 4 + reward[0].size + bound.n_arms),
        np.bincount(arm),
        constant,
        max(bound.n_arms, 2) if single else bound.n_arms,
        *(
            _states([own for at, own in coordinates.discrete.items() if is_own[at] == side])
            for side in (False, True)
        ),
    )


def _states(values: list[range]) -> NumpyArray:
    if math.prod(map(len, values)) > MAX_JOINT_STATES:
        raise ModelError(
            f"Fitting would sum over more than {MAX_JOINT_STATES} states of discrete latents at once."
        )
    return np.array(list(itertools.product(*values)), float)


def single_arm(bound: BoundModel) -> tuple[BoundModel, set[str]] | None:
    """The model of one arm and the sites that are that arm's own, if that is the whole story."""
    with suppress(ModelError):
        if are_copies(bound, single := resized(bound, 1)):
            sites, few = bound.reference.sites, single.reference.sites
            return single, {name for name in few if few[name].shape != sites[name].shape}
    return None


def observed_rows(
    bound: BoundModel, params: Params, sample: Sample, position: NumpyArray
) -> tuple[Rows, float]:
    """Rewards as the likelihood sees them; and 0, or NaN if their log density lacks a constant."""
    log, distribution = sample.log, bound.reference.reward
    if sample.se is not None:
        if known_noise(bound) is None:
            raise unknown_noise()
        return Rows(np.arange(len(sample)), np.asarray(sample.statistics().mean)), 0.0
    is_plain = bound.observes_reward_itself
    known = pseudo_observations.BY_LIKELIHOOD.get(type(distribution)) if is_plain else None
    pseudo_observe, support = known or (None, REAL)
    rewards = Rewards.checked(support, bound.values)
    log.check(rewards)
    is_poisson = type(distribution) is dist.Poisson
    if pseudo_observe is not None and not (bound.is_contextual or (is_poisson and log.has_rewards)):
        _, reward, count = pseudo_observe(sample.statistics(rewards.categories))
        arm = np.repeat(np.arange(len(sample)), reward.shape[1])
        return Rows(arm, np.ravel(reward), np.ravel(count)), np.nan if is_poisson else 0.0
    rows = sample.rows()
    if (context := rows.context if bound.is_contextual else None) is not None:
        Lookups.of(bound).check(
            context, bound.encoding.labels if log.features is None else log.features.names
        )
    reward = rewards.for_model(rows.reward)
    allowed = (reward % 1 == 0) | (not distribution.support.is_discrete)
    reward = np.where(allowed, reward, 0).astype(int) if distribution.support.is_discrete else reward
    if not is_plain:
        with with_params(params.at(params.start)):
            declared = bound.trace(bound.point, position[rows.arm], reward).observed
        reward = np.asarray(bound.trace(bound.point, position[rows.arm], reward).observed)
        if not np.array_equal(np.asarray(declared), reward, equal_nan=True):
            raise ModelError(
                "A param changes what the site 'reward' observes, so likelihoods cannot be compared."
            )

    @jax.jit  # Traced, so that inputs which NumPyro would refuse reach the error below.
    def are_possible(context: Array | None) -> Array:
        trace = bound.trace(bound.point, position[rows.arm], context=context)
        return jnp.isfinite(trace.other_log_prob()) & is_possible(trace.reward, reward)

    allowed &= np.isfinite(reward) & np.asarray(are_possible(context))
    if not allowed.all():
        where = log.describer(log.rows)(row := int(allowed.argmin()))
        own = replace(rows, arm=position[rows.arm]).take(slice(row, row + 1))
        raise refusal_of_row(bound, own, where) or rewards.refusal(rows.reward.item(row), where)
    return Rows(rows.arm, np.asarray(reward), rows.count, context), 0.0


def _in_pieces(rows: Rows) -> tuple[Array, Array, Array]:
    """Distinct rewards and their counts in blocks of one width, and the arm of each block."""
    weight = np.ones(len(rows.arm)) if rows.count is None else rows.count
    arm, reward, count = distinct(rows.arm, rows.packed, weight)
    sizes = np.bincount(arm)
    # Each block costs about as much as eight rows.
    width = min((1 << power for power in range(8)), key=lambda each: (-(-sizes // each)).sum() * (each + 8))
    block, slot = blocks_of(arm, width)
    rewards, counts = np.repeat(reward[slot == 0, None], width, axis=1), np.zeros((block[-1] + 1, width))
    rewards[block, slot], counts[block, slot] = reward, count
    return arm[slot == 0], rewards, counts
