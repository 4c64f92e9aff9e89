"""Reading a log for a model, before any bandit has settled its arms or its encoding."""

import itertools
from collections.abc import Hashable, Iterable
from dataclasses import replace
from functools import partial

import numpy as np

from probbandit.checks import ModelError
from probbandit.fitting.adapting import applied, takes_text
from probbandit.fitting.prior import arms_of, encoding_of
from probbandit.fitting.sample import Sample
from probbandit.logs import Arms, Encoding, Kind, Log, as_log
from probbandit.logs.features import size_of
from probbandit.logs.levels import in_order, recoded
from probbandit.logs.log import with_rows
from probbandit.structure import (
    Model,
    encoding_for,
    sketch,
    takes_context,
    tells_alike_arms_apart,
)
from probbandit.structure.categories import axes_of_levels, has_spare_levels
from probbandit.structure.context import context_width


def read_for_model(
    model: Model, source: object, context: object, arms: int | Iterable[Hashable] | None, arm_features: object
) -> tuple[Encoding, Log]:
    """A log with the columns that a model reads, and an encoding that has all their levels."""
    encoding = declared_for(model, arms, arm_features)
    log = within_experiments(as_log(source, context, encoding.wanted()), [(model, encoding)], arms)
    return for_log(model, encoding, log, arms), log


def declared_for(model: Model, arms: int | Iterable[Hashable] | None, arm_features: object) -> Encoding:
    """Before a log has shown how many arms there are. A model that suits only one number is given them."""
    order = arms_of(model) if arms is None else arms
    return encoding_for(model, 2 if order is None else len(Arms(order)), encoding_of(model), arm_features)


def for_log(model: Model, encoding: Encoding, log: Log, arms: int | Iterable[Hashable] | None) -> Encoding:
    """With the log's features and levels."""
    known = encoding_of(model)
    features = known.features or log.features or encoding.features
    if encoding.is_plain and takes_context(model) and not takes_text(model):
        n_arms = sample_for(model, encoding, log, arms).n_arms
        features = features if context_width(model, n_arms, size_of(features)) is not None else None
    elif not (encoding.features if encoding.inputs else takes_context(model)):
        features = None
    encoding = replace(encoding, features=features)
    if not len(log) or not (encoding.width or log.inputs):
        return encoding
    contexts = log.contexts
    if features and features.names is None and features.size == contexts.n_features:
        features = replace(features, names=contexts.names)
    if features and known.features is None and takes_text(model):
        count = log.context_rows.count
        features = features.with_categories(contexts, np.ones(len(contexts)) if count is None else count)
    encoding = replace(encoding, features=features).with_optional(contexts, is_settled=False)
    return encoding.with_levels(contexts, is_learning=True)


def within_experiments(
    log: Log, models: list[tuple[Model, Encoding]], arms: int | Iterable[Hashable] | None
) -> Log:
    """A model describes one experiment, so each has its own codes, as if its first day were every other's.

    They share their codes where a param follows the levels, or where spare levels would change the model.
    """
    for name in [name for name in log.inputs if name in log.levels] * (log.n_experiments > 1):
        rows, at = log.context_rows, log.inputs.index(name)
        context, levels = np.array(rows.context), log.levels[name]
        pairs, pair = np.unique(
            log.experiment[rows.arm] * len(levels) + recoded(context[:, at], levels, in_order(levels)),
            return_inverse=True,
        )
        experiment = pairs // len(levels)
        context[:, at] = (np.arange(len(pairs)) - experiment.searchsorted(experiment))[pair]
        sizes = sorted(set(np.bincount(experiment).tolist()) - {0})
        if sizes[0] < len(levels):
            rows = replace(rows, context=context)
            own = (
                with_rows(log, rows)
                if log.groups is None
                else replace(log, groups=replace(log.groups, means=rows), read_again=None)
            )
            own = replace(own, levels={**log.levels, name: tuple(range(sizes[-1]))})
            log = own if all(_may_recode(*each, own, arms, name, sizes) for each in models) else log
    return log


def _may_recode(
    model: Model,
    encoding: Encoding,
    log: Log,
    arms: int | Iterable[Hashable] | None,
    name: str,
    sizes: list[int],
) -> bool:
    kind = encoding.wanted().inputs.get(name)
    if kind is not Kind.CATEGORY or name in encoding_of(model).levels:
        return kind is None
    encoding = for_log(model, encoding, log, arms)
    labels = sample_for(model, encoding, log, arms).labels
    encoding, apply = encoding.with_arm_levels(labels), partial(applied, model, labels=labels)
    if name in itertools.chain(*axes_of_levels(sketch(apply(encoding), len(labels))).values()):
        return False
    return all(has_spare_levels(apply, len(labels), encoding, name, size) for size in sizes[:-1])


def sample_for(model: Model, encoding: Encoding, log: Log, arms: int | Iterable[Hashable] | None) -> Sample:
    """Arms that have features need no order, since those are matched by label."""
    arms = arms_of(model) if arms is None else arms
    if arms is None and encoding.arm_kinds and log.labels:
        arms = list(dict.fromkeys(log.labels))
        if tells_alike_arms_apart(applied(model, encoding.with_arm_levels(arms), arms), len(arms), None):
            raise ModelError(
                "The model has its own values for each arm, so pass the labels in their order as arms=."
            )
    return Sample(log, arms)


def encoded(log: Log, encoding: Encoding) -> Log:
    """With its rows' contexts as the model takes them."""
    if encoding.width is None:
        return log
    rows = replace(log.rows, context=encoding.rows(log.contexts, is_learning=True))
    return replace(with_rows(log, rows), features=encoding.features)
