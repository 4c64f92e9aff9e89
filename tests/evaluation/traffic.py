"""Logs on which any policy's mean reward is known."""

import numpy as np

import probbandit as pb

RATES = np.array([0.03, 0.05, 0.09])
LINES = np.array([[10.0, 1.0, 0.0], [10.0, -1.0, 0.5], [10.3, 0.0, -1.0]])
NOISE = np.array([0.5, 1.0, 2.0])
LINEAR = pb.models.linear(10, 0.2, 3, 2, 1)


def _pick(chances, generator):
    arm = (generator.random(len(chances))[:, None] > chances.cumsum(axis=1)[:, :-1]).sum(axis=1)
    return {"arm": arm, "propensity": chances[np.arange(len(arm)), arm]}


def _joined(parts):
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


def clicks(n_rows, generator, weights=(0.6, 0.3, 0.1)):
    log = _pick(np.tile(weights, (n_rows, 1)), generator)
    return {**log, "reward": 1.0 * (generator.random(n_rows) < RATES[log["arm"]])}


def thompson_clicks(n_rows, generator, floor=0.05):
    logger, parts = pb.Bandit(pb.models.beta_bernoulli(1, 10), 3), []
    for _ in range(10):
        parts.append(clicks(n_rows // 10, generator, logger.weights(floor=floor).to_numpy()))
        logger.update_many(parts[-1])
    return _joined(parts)


def worth(context):
    return LINES[:, 0] + context @ LINES[:, 1:].T


def _paid(chances, context, generator):
    log = _pick(chances, generator)
    mean = worth(context)[np.arange(len(context)), log["arm"]]
    return {**log, "context": context, "reward": generator.normal(mean, NOISE[log["arm"]])}


# A few contexts, so that a policy's mean reward is a short sum.
CONTEXTS = np.array([[-1.0, -1.0], [-1.0, 1.0], [0.0, 0.0], [1.0, -1.0], [1.5, 1.0]])


def amounts(n_rows, generator):
    context = generator.choice(CONTEXTS, n_rows)
    liking = np.exp(0.6 * np.column_stack([context, -context[:, 0]]))
    return _paid(liking / liking.sum(axis=1, keepdims=True), context, generator)


def weights(bandit, floor=0.0):
    return np.array([bandit.weights(context=context, floor=floor) for context in CONTEXTS])


def thompson_amounts(n_rows, generator, floor=0.05):
    logger, parts = pb.Bandit(LINEAR, 3, features=2), []
    for _ in range(5):
        which = generator.integers(len(CONTEXTS), size=n_rows // 5)
        parts.append(_paid(weights(logger, floor)[which], CONTEXTS[which], generator))
        logger.update_many(parts[-1])
    return _joined(parts)


def candidate(is_contextual):
    """A bandit that has learnt a little from other traffic, and its true mean reward."""
    generator = np.random.default_rng(12345)
    if is_contextual:
        bandit = pb.Bandit(LINEAR, 3)
        bandit.update_many(amounts(12, generator))
        return bandit, (weights(bandit) * worth(CONTEXTS)).sum(axis=1).mean()
    bandit = pb.Bandit(pb.models.beta_bernoulli(1, 10), 3)
    bandit.update_many(clicks(100, generator))
    return bandit, bandit.weights() @ RATES


LOGGERS = {
    "clicks, fixed weights": (clicks, 2000, False),
    "clicks, Thompson": (thompson_clicks, 2000, False),
    "context, fixed weights": (amounts, 500, True),
    "context, Thompson": (thompson_amounts, 500, True),
}


def trials(name, n_logs):
    """Each log's estimates and intervals, as logs by estimators, less the truth."""
    logger, n_rows, is_contextual = LOGGERS[name]
    (bandit, truth), generator = candidate(is_contextual), np.random.default_rng(0)
    tables = [pb.evaluate(bandit, logger(n_rows, generator), seed=seed) for seed in range(n_logs)]
    return [
        np.array([table[column] for table in tables]) - truth for column in ("estimate", "lower", "upper")
    ]
