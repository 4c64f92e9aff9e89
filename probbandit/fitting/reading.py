"""Reading a log for a model, before any bandit has settled its arms or its encoding."""

from collections.abc import Hashable, Iterable
from dataclasses import replace

import numpy as np

from probbandit.checks import ModelError
from probbandit.fitting.prior import applied, arms_of, encoding_of, takes_text
from probbandit.fitting.sample import Sample
from probbandit.logs import Arms, Encoding, Log, as_log
from probbandit.logs.features import size_of
from probbandit.logs.log import with_rows
from probbandit.structure import (
    Model,
    encoding_for,
    takes_context,
    tells_alike_arms_apart,
)
from probbandit.structure.context import context_width


def read_for_model(
    model: Model, source: object, context: object, arms: int | Iterable[Hashable] | None, arm_features: object
) -> tuple[Encoding, Log]:
    """A log with the columns that a model reads, and an encoding that has all their levels."""
    encoding = declared_for(model, arms, arm_features)
    log = as_log(source, context, encoding.wanted())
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
        count = (log.rows if log.groups is None else log.groups.means).count
        features = features.with_categories(contexts, np.ones(len(contexts)) if count is None else count)
    encoding = replace(encoding, features=features).with_optional(contexts, is_settled=False)
    return encoding.with_levels(contexts, is_learning=True)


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
