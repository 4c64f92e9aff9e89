"""The `Terms` of a model whose arms are not conjugate."""

from contextlib import suppress
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist

from probbandit.arrays import Array, blocks_of
from probbandit.checks import ModelError
from probbandit.engines.sampling import stand_ins
from probbandit.engines.sampling.observations import distinct
from probbandit.families import Rewards
from probbandit.families.base import unknown_noise
from probbandit.families.support import REAL
from probbandit.fitting.params import Params
from probbandit.fitting.sample import Sample
from probbandit.fitting.terms import Terms, batched
from probbandit.logs import Rows
from probbandit.structure import (
    Coordinates,
    Declaration,
    Likelihood,
    Lookups,
    Run,
    are_copies,
    check_many_rows,
    is_bounded,
    known_noise,
    resized,
    with_params,
)

MAX_JOINT_LATENTS = 200


def general_terms(declaration: Declaration, params: Params, sample: Sample) -> Terms:
    """Where arms are alike and independent given the shared latents, the model is run with one arm."""
    check_many_rows(declaration)
    position, own = np.zeros(len(sample), int), set[str]()
    if (single := _single_arm(declaration)) is None:
        position = sample.positions("The model's arms differ from each other, or depend on each other")
    else:
        declaration, own = single
    latents = declaration.table.latents
    coordinates = Coordinates(
        declaration,
        sorted(latents, key=lambda name: (name in own, not is_bounded(latents[name].distribution.support))),
    )
    n_params, is_own = len(params.start), np.isin(coordinates.sites, list(own))
    if (size := max(is_own.sum(), (~is_own).sum())) > MAX_JOINT_LATENTS:
        raise ModelError(
            f"Fitting would integrate over {size:,} latents at once, and the limit is {MAX_JOINT_LATENTS}."
        )
    likelihood, known = Likelihood.of(declaration), declaration.with_given(latents)
    reward_type = int if declaration.table.reward.support.is_discrete else float

    def run_at(point: Array) -> tuple[Any, Array, Array]:
        with with_params(params.at(point[:n_params])):
            run, terms = coordinates.terms(point[n_params:])
        shared, by_arm = (
            sum(terms[name] for name in terms if (name in own) == side) for side in (False, True)
        )
        return run, shared, by_arm

    def of_experiment(point: Array, _: Array) -> tuple[Array, float]:
        return run_at(jnp.append(point, np.zeros(is_own.sum())))[1], 0.0

    def of_piece(point: Array, data: Any) -> tuple[Array, Array]:
        at, is_first, reward, count, se = data
        run, _, log_prior = run_at(point)
        mean = run.moments(declaration.values)[0][at]

        def leaves_of(run: Run) -> list[Array]:
            return [jnp.asarray(leaf)[..., at % leaf.shape[-1]] for leaf in likelihood.by_arm(run)]

        def of_row(row: Array) -> Array:
            with with_params(params.at(point[:n_params])):
                own = known.run(known.point | run.values, context=row[:-1])
            return likelihood.log_prob(leaves_of(own), row[-1:].astype(reward_type))[0]

        if declaration.is_contextual:
            log_prob = jax.vmap(of_row)(reward)
        elif se is None:
            log_prob = likelihood.log_prob(leaves_of(run), reward)
        else:
            log_prob = dist.Normal(mean, se).log_prob(reward)
        return is_first * log_prior + count @ log_prob, is_first * mean

    rows, constant = _observed_rows(declaration, params, sample, position)
    arm, reward, count = _in_pieces(rows)
    data = position[arm], 1.0 * (np.diff(arm, prepend=-1) != 0), reward, count, sample.se
    n_shared = n_params + int((~is_own).sum())
    return Terms(
        coordinates.bounded[~is_own],
        coordinates.bounded[is_own],
        batched(of_experiment, n_shared, np.zeros(len(sample.sizes)), 64),
        batched(of_piece, n_params + len(is_own), data, 4 + reward[0].size + declaration.n_arms),
        np.bincount(arm),
        constant,
        max(declaration.n_arms, 2) if single else declaration.n_arms,
    )


def _single_arm(declaration: Declaration) -> tuple[Declaration, set[str]] | None:
    """The model of one arm and the sites that are that arm's own, if that is the whole story."""

    with suppress(ModelError):
        single = resized(declaration, 1)
        if are_copies(declaration, single):
            sites = declaration.table.sites
            return single, {
                name for name, site in single.table.sites.items() if site.shape != sites[name].shape
            }
    return None


def _observed_rows(
    declaration: Declaration, params: Params, sample: Sample, position: Array
) -> tuple[Rows, float]:
    """Rewards as the likelihood sees them; and 0, or NaN if their log density lacks a constant."""
    log, distribution = sample.log, declaration.table.reward
    if sample.se is not None:
        if known_noise(declaration) is None:
            raise unknown_noise()
        return Rows(np.arange(len(sample)), sample.statistics().mean), 0.0
    is_plain = declaration.observes_reward_itself
    stand_in, support = (
        stand_ins.BY_LIKELIHOOD.get(type(distribution), (None, REAL)) if is_plain else (None, REAL)
    )
    rewards = Rewards.checked(support, declaration.values)
    log.check(rewards)
    is_poisson = type(distribution) is dist.Poisson
    if stand_in is not None and not (declaration.is_contextual or (is_poisson and log.has_rewards)):
        _, reward, count = stand_in(sample.statistics(rewards.categories))
        arm = np.repeat(np.arange(len(sample)), reward.shape[1])
        return Rows(arm, reward.ravel(), count.ravel()), np.nan if is_poisson else 0.0
    rows = sample.rows()
    if (context := rows.context if declaration.is_contextual else None) is not None:
        Lookups.of(declaration).check(context, log.contexts.names)
    reward = rewards.for_model(rows.reward)
    allowed = (reward % 1 == 0) | (not distribution.support.is_discrete)
    reward = np.where(allowed, reward, 0).astype(int) if distribution.support.is_discrete else reward
    if not is_plain:
        with with_params(params.at(params.start)):
            declared = declaration.run(declaration.point, position[rows.arm], reward).observed
        reward = np.asarray(declaration.run(declaration.point, position[rows.arm], reward).observed)
        if not np.array_equal(declared, reward, equal_nan=True):
            raise ModelError(
                "A param changes what the site 'reward' observes, so likelihoods cannot be compared."
            )
    bounds = declaration.run(declaration.point, position[rows.arm], context=context).reward.support
    allowed &= np.isfinite(reward) & np.asarray(bounds(reward))
    if not allowed.all():
        row = int(allowed.argmin())
        raise rewards.refusal(rows.reward.item(row), f"in {log.describer(log.rows)(row)}")
    return Rows(rows.arm, reward, rows.count, context), 0.0


def _in_pieces(rows: Rows) -> tuple[Array, Array, Array]:
    """Distinct rewards and their counts in blocks of one width, and the arm of each block."""
    arm, reward, count = distinct(
        rows.arm, rows.packed, np.ones(len(rows.arm)) if rows.count is None else rows.count
    )
    sizes = np.bincount(arm)
    # Each block costs about as much as eight rows.
    width = min(
        (1 << power for power in range(8)), key=lambda width: (-(-sizes // width)).sum() * (width + 8)
    )
    block, slot = blocks_of(arm, width)
    rewards, counts = np.repeat(reward[slot == 0, None], width, axis=1), np.zeros((block[-1] + 1, width))
    rewards[block, slot], counts[block, slot] = reward, count
    return arm[slot == 0], rewards, counts
