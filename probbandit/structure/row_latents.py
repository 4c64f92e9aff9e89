"""Discrete latents of which each row has its own. Summed out, they make the row's outcomes mixtures."""

import itertools
import math
from collections.abc import Callable, Collection, Iterable
from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist

from probbandit.arrays import Array, Numbers, double_on_cpu
from probbandit.checks import ModelError
from probbandit.structure.sites import Latent, Source, Trace

MAX_ROW_STATES = 64


def row_latents(trace: Trace, n_rows: int) -> frozenset[str]:
    """Those that may be each row's own, in a run on so many rows."""
    return frozenset(
        name for name, own in trace.latents.items() if own.is_discrete and own.shape == (n_rows,)
    )


def summed_out(run: Callable[[Source], Trace], source: Source, names: Collection[str]) -> Trace:
    """From a run for each of their states, in which all rows have that state."""
    if not names:
        return run(source)
    others: dict[str, Array] = {}

    def at(state: dict[str, int]) -> Trace:
        def fixed(name: str, latent: Latent) -> Array:
            if name in names:
                return np.full(latent.shape, state.get(name, latent.states(name)[0]))
            return others[name] if name in others else others.setdefault(name, source(name, latent))

        with double_on_cpu():
            return run(fixed)

    first = at({})
    states = {name: own.states(name) for name, own in first.latents.items() if name in names}
    if math.prod(map(len, states.values())) > MAX_ROW_STATES:
        listed = " and ".join(map(repr, states))
        raise ModelError(f"A row has more than {MAX_ROW_STATES} states of {listed}, which is the limit.")
    traces = [
        first,
        *(at(dict(zip(states, own, strict=True))) for own in list(itertools.product(*states.values()))[1:]),
    ]
    with double_on_cpu():
        return _mixed(traces, list(states))


def _mixed(traces: list[Trace], names: list[str]) -> Trace:
    def by_state(parts: Iterable[Numbers]) -> jax.Array:
        return jnp.stack([jnp.broadcast_to(part, first.reward_shape) for part in parts], axis=-1)

    first = traces[0]
    mixed = replace(
        first,
        latents={name: own for name, own in first.latents.items() if name not in names},
        values={name: own for name, own in first.values.items() if name not in names},
        deterministics={},
        in_order={},
    )
    if first.reward is None:
        return mixed
    log_weights = by_state(
        sum(trace.latents[name].distribution.log_prob(trace.values[name]) for name in names)
        for trace in traces
    )
    if first.expected_reward is not None:
        worth = by_state(jnp.asarray(trace.expected_reward) for trace in traces)
        mixed.expected_reward = (jax.nn.softmax(log_weights) * worth).sum(axis=-1)
    mixed.reward = _mixture(log_weights, [trace.reward for trace in traces])
    for place, outcome in sorted(
        first.in_order.items()
    ):  # Each of several is predicted from those before it.
        distribution = _mixture(log_weights, [trace.in_order[place].distribution for trace in traces])
        mixed.in_order[place] = replace(outcome, distribution=distribution)
        mixed.reward = distribution if outcome.name is None else mixed.reward
        log_weights += jnp.maximum(by_state(trace.in_order[place].log_prob() for trace in traces), -1e100)
    return mixed


def _mixture(log_weights: Array, parts: list[dist.Distribution]) -> dist.Distribution:
    if isinstance(parts[0], dist.CategoricalProbs | dist.CategoricalLogits):
        shares = jnp.moveaxis(jax.nn.softmax(log_weights), -1, 0)
        return dist.Categorical(
            sum(share[:, None] * part.probs for share, part in zip(shares, parts, strict=True))
        )
    return dist.MixtureGeneral(dist.CategoricalLogits(log_weights, validate_args=False), parts)
