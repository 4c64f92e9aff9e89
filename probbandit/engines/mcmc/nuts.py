"""NUTS as one compiled function of the data, for many chains of many runs at once."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from numpyro.infer.hmc_util import IntegratorState, build_tree, dual_averaging, velocity_verlet

from probbandit.arrays import Array, record

type Density = Callable[[Array, Any], Array]
"""The log density of a position given one run's data. It is a pytree, whose leaves may change freely."""


SAMPLE_STATS = ("diverging", "lp", "energy", "acceptance_rate", "n_steps", "step_size")
"""Under ArviZ's names. A thinned draw is diverging if any transition since the last draw was."""


@record
class Chains:
    """Where sampling left off. The first axes are runs and chains."""

    position: Array
    step: Array
    cov_factor: Array
    """For each run, a square root of the posterior's covariance: a matrix, or just its diagonal."""


@record
class Plan:
    """Arguments rather than constants, so that every stage of a fit uses the same executable."""

    n_adapt: int
    n_keep: int
    thin: int
    acceptance: float
    max_depth: int


@record
class Stretch:
    draws: Array
    """Runs by chains by slots by coordinates, of which the first `n_keep` slots are filled."""
    sample_stats: Array
    """The same by `SAMPLE_STATS`."""
    position: Array
    step: Array
    divergences: Array
    density: Array
    """At `position`. It is not finite where the gradient is not."""


@jax.jit
def _potential(density: Density, position: Array, data: Any) -> Array:
    """A function of its own, so that JAX differentiates and batches it once and not in each nested loop."""
    return -density(position, data)


@jax.jit(static_argnums=1, compiler_options={"xla_cpu_prefer_vector_width": 512})
def advance(density: Density, n_slots: int, chains: Chains, data: Any, plan: Plan, seeds: Array) -> Stretch:
    """Adapt each chain's step size, and then sample with it."""

    def one_chain(cov_factor: Array, data: Any, start: Array, step: Array, seed: Array) -> Stretch:
        # The chain moves in whitened offsets from its start, so the mass matrix is the identity.
        def place(offset: Array) -> Array:
            return start + (cov_factor @ offset if cov_factor.ndim == 2 else cov_factor * offset)

        def kinetic(_: Any, momentum: Array) -> Array:
            return momentum @ momentum / 2

        _, leapfrog = velocity_verlet(lambda offset: _potential(density, place(offset), data), kinetic)
        begin_tuning, tune = dual_averaging(gamma=0.1)
        key, identity = jax.random.wrap_key_data(jnp.asarray(seed), impl="philox4x32"), jnp.ones_like(start)

        def transition(index: Array, carry: Any) -> Any:
            # Transition -1 is one step of size 0 from infinite energy. It finds the start's density and
            # gradient, which would otherwise be compiled a second time.
            state, tuning, log_steps, rows, divergences = carry
            momentum_key, tree_key = jax.random.split(jax.random.fold_in(key, index + 1))
            moving, adapting = index >= 0, index < plan.n_adapt
            state = state._replace(r=jax.random.normal(momentum_key, start.shape))
            size = moving * jnp.exp(jnp.where(adapting, log_steps[0], log_steps[1]))
            depth = jnp.where(moving, plan.max_depth, 1)
            tree = build_tree(leapfrog, kinetic, state, identity, size, tree_key, 1000.0, (depth, 10))
            state = state._replace(
                z=tree.z_proposal, potential_energy=tree.z_proposal_pe, z_grad=tree.z_proposal_grad
            )
            accepted = tree.sum_accept_probs / tree.num_proposals
            tuning = jax.tree.map(
                partial(jnp.where, moving), tune(plan.acceptance - accepted, tuning), tuning
            )
            log_steps = jnp.where(moving & adapting, jnp.stack(tuning[:2]), log_steps)
            divergences += tree.diverging & ~adapting
            stats = [
                divergences,
                -state.potential_energy,
                tree.z_proposal_energy,
                accepted,
                tree.num_proposals,
            ]
            # One array for draws and statistics, since each write in this loop is costly.
            row = jnp.concatenate([state.z, jnp.array([*stats, size])])
            slot = jnp.maximum(index - plan.n_adapt, 0) // plan.thin
            return state, tuning, log_steps, rows.at[slot].set(row), divergences

        zero, log_step = jnp.zeros_like(start), jnp.log(step)
        rows = jnp.zeros((n_slots, len(start) + len(SAMPLE_STATS)))
        carry = (
            IntegratorState(zero, zero, jnp.inf, zero),
            begin_tuning(log_step),
            jnp.full(2, log_step),
            rows,
            0,
        )
        n_transitions = plan.n_adapt + plan.n_keep * plan.thin
        last, _, log_steps, rows, divergences = jax.lax.fori_loop(-1, n_transitions, transition, carry)
        draws, stats = jnp.split(rows, [len(start)], axis=1)
        stats = stats.at[:, 0].set(jnp.diff(stats[:, 0], prepend=0) > 0)
        step, found = jnp.exp(log_steps[1]), -last.potential_energy
        return Stretch(jax.vmap(place)(draws), stats, place(last.z), step, divergences, found)

    one_run = jax.vmap(one_chain, in_axes=(None, None, 0, 0, 0))
    by_run = chains.cov_factor, data, chains.position, chains.step, seeds
    # Batching nested loops is most of the time that tracing takes, and one run has no need of it.
    stretch: Stretch = (
        jax.lax.map(lambda run: one_run(*run), by_run) if len(seeds) == 1 else jax.vmap(one_run)(*by_run)
    )
    return stretch
