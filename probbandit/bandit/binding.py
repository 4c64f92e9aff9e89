"""Which features a contextual bandit takes, when that is left to the first context."""

from dataclasses import replace

from probbandit.bandit.running import Running
from probbandit.fitting.prior import features_of
from probbandit.logs import Contexts, Features


def suited(running: Running, contexts: Contexts) -> Running:
    """The same bandit with the features of these contexts, if it is still free to take them."""
    own, memory = running.features, running.memory
    assert own is not None
    if own.suit(contexts):
        return running
    is_same_size = own.size == contexts.n_features
    has_order = memory.n_rewards or features_of(running.settings.model)
    if is_same_size and own.names is None and (contexts.is_listed or not has_order):
        features = replace(own, names=contexts.names)
    elif own.is_fixed or memory.n_rewards or memory.n_pending:
        return running
    else:
        features = Features(contexts.n_features, contexts.names, is_fixed=False)
    if not is_same_size:
        running.reading.require_unchanged(running.settings.model, len(running.arms))
    blueprint = running.blueprint()
    blueprint = replace(blueprint, settings=replace(blueprint.settings, features=features))
    return Running(blueprint, running.reading if is_same_size else None)
