"""What `Bandit.to_arviz` draws."""

import warnings
from dataclasses import replace
from typing import Any

import numpy as np
import xarray

from probbandit.arrays import Array
from probbandit.bandit.batches import require_one_experiment
from probbandit.bandit.blueprint import Settings
from probbandit.bandit.reading import Reading
from probbandit.engines.mcmc import Fit
from probbandit.families import Design, Statistics
from probbandit.families.base import unknown_noise
from probbandit.logs import Arms, Log, Rows
from probbandit.posterior.joint import Joint
from probbandit.posterior.predictive import Predictive, as_observed
from probbandit.posterior.tree import data_tree, sites_of
from probbandit.structure import Likelihood, RowModel, Trace, bind

MAX_EXPORTED_VALUES = 25_600_000
"""In one array."""
_DRAWS = (4096, 2048, 1024)
_MOST_ENTRIES = MAX_EXPORTED_VALUES // _DRAWS[-1]


def export(
    settings: Settings,
    reading: Reading,
    arms: Arms,
    statistics: Statistics | Design,
    fit: Fit | None,
    seen: Array,
    log: Log | None,
) -> xarray.DataTree:
    assert settings.model is not None
    assert reading.source is not None
    if len(arms) > _MOST_ENTRIES:
        raise ValueError(f"to_arviz takes up to {_MOST_ENTRIES:,} arms, not {len(arms):,}. Use draws(n).")
    reading.require_unchanged(settings.model, len(arms))
    bound = bind(settings.model, len(arms), reading.n_features)
    generator = np.random.default_rng(settings.model_seed)
    rows = None if log is None else _rows(log, settings, reading, arms, seen, generator)
    size = max(len(arms), 0 if rows is None else len(rows.arm))
    n_draws = next(n_draws for n_draws in _DRAWS if n_draws * size <= MAX_EXPORTED_VALUES)
    likelihood = Likelihood.of(bound)

    def describe(trace: Trace) -> tuple[Any, list[Array]]:
        # As a list, since JAX would sort a dict's keys.
        return list(sites_of(trace, bound).values()), likelihood.by_arm(trace)

    joint, names = (
        Joint(bound, reading.source, describe),
        sites_of(bound.reference, bound),
    )
    sites, leaves = joint.posterior(statistics, fit, n_draws, generator)
    draws = {"posterior": dict(zip(names, sites, strict=True))}
    if joint.can_draw_prior:
        draws["prior"] = dict(zip(names, joint.prior(n_draws, generator)[0], strict=True))
    if rows is not None and log is not None:
        rows = replace(rows, reward=as_observed(bound, rows.arm, rows.reward))
        arm, observed = rows.arm, rows.reward
        if rows.context is not None:
            latents = [draws["posterior"][name][..., None, :] for name in bound.reference.latents]
            leaves = RowModel.of(bound).at_rows(latents, 0 * arm, arm, rows.context)["leaves"]
            arm = np.arange(len(arm))
        predictive = Predictive.of(bound, leaves)
        if log.se is not None:
            se = np.ones(len(arms))
            se[arms.positions(log)] = log.se
            predictive = predictive.with_noise(se)
        draws["log_likelihood"] = {"reward": predictive.log_prob(arm, observed)}
        draws["posterior_predictive"] = {"reward": predictive.sample(arm, generator)}
    return data_tree(bound, arms.labels, draws, fit, rows, settings.features)


def _rows(
    log: Log, settings: Settings, reading: Reading, arms: Arms, seen: Array, generator: np.random.Generator
) -> Rows:
    """Each reward, and its arm among the bandit's."""
    if settings.binarize is not None:
        raise ValueError(
            "With binarize, the bandit learnt from roundings of the log's rewards. Leave the log out."
        )
    require_one_experiment(log)
    if not len(log):
        raise ValueError("The log has no rewards. Leave it out.")
    position = arms.positions(log)
    if log.se is None:
        log.check(reading.rewards(None))
    elif reading.noise is None:
        raise unknown_noise()
    if (seen[position] < (log.statistics.count - 1e-3 if log.se is None else 1e-300)).any():
        warnings.warn(
            "The bandit has not learnt from all of this log, and LOO assumes that it has. Unless the log is "
            "held out on purpose, pass it to update_many first.",
            stacklevel=4,
        )
    context = None if settings.features is None else settings.features.arranged(log.contexts)
    rows = replace(log.observations, context=context).at_most(_MOST_ENTRIES, generator)
    if len(rows.arm) < len(log):
        warnings.warn(
            f"The pointwise groups hold a random {len(rows.arm):,} of the log's {len(log):,} rewards, so a "
            "LOO total is for those alone. The posterior is given all of them.",
            stacklevel=4,
        )
    return replace(rows, arm=position[rows.arm])
