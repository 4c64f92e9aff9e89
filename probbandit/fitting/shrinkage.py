"""The table behind `Prior.shrinkage`."""

from contextlib import suppress

import numpy as np
import pandas as pd

from probbandit.arrays import NumpyArray, double_on_cpu
from probbandit.engines.pseudo_observations import completed
from probbandit.fitting.adapting import applied
from probbandit.fitting.closed_form import closed_form
from probbandit.fitting.gaussian import GaussianEvidence
from probbandit.fitting.integrated import Evidence
from probbandit.fitting.params import Params
from probbandit.fitting.prior import Prior
from probbandit.fitting.reading import encoded, read_for_model, sample_for
from probbandit.fitting.sample import Sample
from probbandit.fitting.terms import conjugate_terms, general_terms
from probbandit.fitting.units import in_units
from probbandit.logs import Encoding
from probbandit.logs.features import size_of
from probbandit.structure import (
    Model,
    NotLatentGaussian,
    bind,
    implied_variance,
    plain_likelihood,
    sketch,
)


def shrinkage(prior: Prior, log: object, arm_features: object) -> pd.DataFrame:
    encoding, log = read_for_model(prior, log, None, None, arm_features)
    sample = sample_for(prior, encoding, log, None)
    if not len(sample):
        raise ValueError("The log has no rewards.")
    model = applied(prior, encoding.with_arm_levels(sample.labels), sample.labels)
    with double_on_cpu():
        first = sketch(model, sample.n_arms, size_of(encoding.features))
        sample.log = encoded(completed(log, plain_likelihood(first), implied_variance(first)), encoding)
        if units := in_units(first, sample):
            return _by_outcome(
                {
                    name: shrinkage(Prior(own.model, {}, arms=sample.order), own.log, None)
                    for name, own in units.items()
                },
                encoding,
            )
    log, statistics = sample.log, sample.statistics()
    table = pd.DataFrame({"arm": [log.labels[at] for at in sample.in_log]})
    if log.experiments != [None]:
        table.insert(0, "experiment", [log.experiments[at] for at in log.experiment[sample.in_log]])
    columns = {"n": np.rint(statistics.count).astype(int), "raw": statistics.mean}
    columns["posterior"] = _posterior_means(model, sample, size_of(encoding.features))
    table = table.assign(**{name: np.asarray(own) for name, own in columns.items()}).set_index(list(table))
    return _by_outcome({encoding.reward: table}, encoding)


def _by_outcome(tables: dict[str, pd.DataFrame], encoding: Encoding) -> pd.DataFrame:
    return pd.concat(tables, names=["outcome"]) if len(encoding.outcomes) > 1 else tables[encoding.reward]


def _posterior_means(model: Model, sample: Sample, n_features: int | None) -> NumpyArray:
    """Of each arm's mean reward, given its experiment's rewards."""
    with double_on_cpu(), np.errstate(all="ignore"):
        bound = bind(model, sample.n_arms, n_features)
        params, form = Params(bound.reference), None if bound.is_contextual else closed_form(bound, sample)
        with suppress(NotLatentGaussian):
            if form is None:
                return GaussianEvidence(bound, params, sample).arm_means(params.start)
        terms = conjugate_terms(form, params, sample) if form else general_terms(bound, params, sample)
        return Evidence(terms, sample.sizes).arm_means(params.start)
