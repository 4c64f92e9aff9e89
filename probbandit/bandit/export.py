"""What `Bandit.to_arviz` draws."""

import math
import warnings
from dataclasses import replace

import numpy as np
import xarray

from probbandit.arrays import Array
from probbandit.bandit.state import State, require_one_experiment
from probbandit.families.base import unknown_noise
from probbandit.logs import Log, Rows
from probbandit.posterior.predictive import Predictive, as_observed, site_sampler
from probbandit.posterior.tree import Pointwise, data_tree, exported_sites, sites_of
from probbandit.structure import BoundModel, Likelihood, RowModel, Trace, bind, for_outcome

MAX_EXPORTED_VALUES = 25_600_000
"""In one array."""
_DRAWS = (4096, 2048, 1024)
_FEWEST_DRAWS = 64
"""For a model with a great many latents."""
_MOST_ENTRIES = MAX_EXPORTED_VALUES // _DRAWS[-1]


def export(state: State, log: Log | None) -> xarray.DataTree:
    arms, generator = state.arms, np.random.default_rng(state.settings.seed)
    if len(arms) > _MOST_ENTRIES:
        raise ValueError(f"to_arviz takes up to {_MOST_ENTRIES:,} arms, not {len(arms):,}. Use draws(n).")
    state.analysis.require_unchanged()
    state, rows = (state, None) if log is None else _rows(state, log, generator)
    model, engine, encoding = state.analysis.model, state.engine, state.settings.encoding
    assert model is not None
    bound = bind(model, len(arms), state.analysis.n_features)
    size = max(len(arms), 0 if rows is None else len(rows.arm))
    n_draws = next(n_draws for n_draws in _DRAWS if n_draws * size <= MAX_EXPORTED_VALUES)
    n_latents = sum(math.prod(latent.shape) for latent in bound.reference.latents.values())
    while n_latents > _MOST_ENTRIES and n_draws * n_latents > MAX_EXPORTED_VALUES and n_draws > _FEWEST_DRAWS:
        n_draws //= 2
    likelihood, names = Likelihood.of(bound), exported_sites(bound)

    def describe(trace: Trace) -> tuple[list[Array], list[Array]]:
        # As a list, since JAX would sort a dict's keys.
        return [sites_of(trace, bound)[name] for name in names], likelihood.by_arm(trace)

    sample = site_sampler(engine.tracer(bound), describe)
    sites, leaves = sample(engine.latent_draws(n_draws, generator))
    draws = {"posterior": dict(zip(names, sites, strict=True))}
    if engine.can_draw_prior:
        draws["prior"] = dict(
            zip(names, sample(state.analysis.engine.latent_draws(n_draws, generator))[0], strict=True)
        )
    outcomes = {}
    if rows is not None and log is not None:
        se = None if log.se is None else np.ones(len(arms))
        if se is not None:
            se[arms.positions(log)] = log.se
        latents = [draws["posterior"][name][..., None, :] for name in bound.reference.latents]
        for name in encoding.outcomes:
            own = replace(rows, reward=encoding.values_of(name, rows))
            outcomes[name] = _pointwise(for_outcome(bound, name), own, latents, leaves, se, generator)
    return data_tree(bound, encoding, arms.labels, draws, engine.fit(), rows, outcomes)


def _pointwise(
    bound: BoundModel,
    rows: Rows,
    latents: list[Array],
    leaves: list[Array],
    se: Array | None,
    generator: np.random.Generator,
) -> Pointwise:
    """`leaves` are of each arm's distribution, which serves unless the rows have contexts."""
    index, seen = rows.arm, np.arange(len(rows.arm))
    if rows.context is not None:
        table = RowModel.of(bound).at_rows(latents, 0 * index, index, rows.context)
        index = seen = np.flatnonzero(table["scale"][:, 0]) if "scale" in table else seen
        leaves = table["leaves"]
    predictive = Predictive.of(bound, leaves)
    predictive = predictive if se is None else predictive.with_noise(se)
    observed = as_observed(bound, rows.arm[seen], rows.reward[seen])
    is_whole = predictive.is_discrete and (bound.values is None or not (bound.values % 1).any())
    return Pointwise(
        seen, observed, predictive.log_prob(index, observed), predictive.sample(index, generator), is_whole
    )


def _rows(state: State, log: Log, generator: np.random.Generator) -> tuple[State, Rows]:
    """A state that has the log's levels; and each reward, with its arm among the bandit's."""
    if state.settings.binarize is not None:
        raise ValueError(
            "With binarize, the bandit learnt from roundings of the log's rewards. Leave the log out."
        )
    require_one_experiment(log)
    if not len(log):
        raise ValueError("The log has no rewards. Leave it out.")
    position, context = state.arms.positions(log), None
    if state.settings.encoding.width is not None:
        state, context = state.encoded(log.contexts, is_learning=True)
    if log.se is None:
        log.check(state.engine.rewards)
    elif state.analysis.noise is None:
        raise unknown_noise()
    if (state.engine.observations.seen[position] < log.statistics.count - 1e-3).any():
        warnings.warn(
            "The bandit has not learnt from all of this log, and LOO assumes that it has. Unless the log is "
            "held out on purpose, pass it to update_many first.",
            stacklevel=4,
        )
    rows = replace(log.observations, context=context).at_most(_MOST_ENTRIES, generator)
    if len(rows.arm) < len(log):
        warnings.warn(
            f"The pointwise groups hold a random {len(rows.arm):,} of the log's {len(log):,} rewards, so a "
            "LOO total is for those alone. The posterior is given all of them.",
            stacklevel=4,
        )
    return state, replace(rows, arm=position[rows.arm])
