"""What `Bandit.to_arviz` draws."""

import warnings
from dataclasses import replace

import numpy as np
import xarray

from probbandit.arrays import Array
from probbandit.bandit.state import State, require_one_experiment
from probbandit.families.base import unknown_noise
from probbandit.logs import Log, Rows
from probbandit.posterior.predictive import Predictive, as_observed, site_sampler
from probbandit.posterior.tree import data_tree, sites_of
from probbandit.structure import Likelihood, RowModel, Trace, bind

MAX_EXPORTED_VALUES = 25_600_000
"""In one array."""
_DRAWS = (4096, 2048, 1024)
_MOST_ENTRIES = MAX_EXPORTED_VALUES // _DRAWS[-1]


def export(state: State, log: Log | None) -> xarray.DataTree:
    arms, model, engine = state.arms, state.settings.model, state.engine
    assert model is not None
    if len(arms) > _MOST_ENTRIES:
        raise ValueError(f"to_arviz takes up to {_MOST_ENTRIES:,} arms, not {len(arms):,}. Use draws(n).")
    state.analysis.require_unchanged(model)
    bound = bind(model, len(arms), state.analysis.n_features)
    generator = np.random.default_rng(state.settings.seed)
    rows = None if log is None else _rows(state, log, generator)
    size = max(len(arms), 0 if rows is None else len(rows.arm))
    n_draws = next(n_draws for n_draws in _DRAWS if n_draws * size <= MAX_EXPORTED_VALUES)
    likelihood, names = Likelihood.of(bound), sites_of(bound.reference, bound)

    def describe(trace: Trace) -> tuple[list[Array], list[Array]]:
        # As a list, since JAX would sort a dict's keys.
        return list(sites_of(trace, bound).values()), likelihood.by_arm(trace)

    sample = site_sampler(engine.tracer(bound), describe)
    sites, leaves = sample(engine.latent_draws(n_draws, generator))
    draws = {"posterior": dict(zip(names, sites, strict=True))}
    if engine.can_draw_prior:
        draws["prior"] = dict(
            zip(names, sample(state.analysis.engine.latent_draws(n_draws, generator))[0], strict=True)
        )
    if rows is not None and log is not None:
        rows = replace(rows, reward=as_observed(bound, rows.arm, rows.reward))
        arm = rows.arm
        if rows.context is not None:
            latents = [draws["posterior"][name][..., None, :] for name in bound.reference.latents]
            leaves = RowModel.of(bound).at_rows(latents, 0 * arm, arm, rows.context)["leaves"]
            arm = np.arange(len(arm))
        predictive = Predictive.of(bound, leaves)
        if log.se is not None:
            se = np.ones(len(arms))
            se[arms.positions(log)] = log.se
            predictive = predictive.with_noise(se)
        draws["log_likelihood"] = {"reward": predictive.log_prob(arm, rows.reward)}
        draws["posterior_predictive"] = {"reward": predictive.sample(arm, generator)}
    return data_tree(bound, arms.labels, draws, engine.fit(), rows, state.settings.features)


def _rows(state: State, log: Log, generator: np.random.Generator) -> Rows:
    """Each reward, and its arm among the bandit's."""
    if state.settings.binarize is not None:
        raise ValueError(
            "With binarize, the bandit learnt from roundings of the log's rewards. Leave the log out."
        )
    require_one_experiment(log)
    if not len(log):
        raise ValueError("The log has no rewards. Leave it out.")
    position, features = state.arms.positions(log), state.settings.features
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
    rows = replace(log.observations, context=features.arranged(log.contexts) if features else None).at_most(
        _MOST_ENTRIES, generator
    )
    if len(rows.arm) < len(log):
        warnings.warn(
            f"The pointwise groups hold a random {len(rows.arm):,} of the log's {len(log):,} rewards, so a "
            "LOO total is for those alone. The posterior is given all of them.",
            stacklevel=4,
        )
    return replace(rows, arm=position[rows.arm])
