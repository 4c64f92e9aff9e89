"""A bandit in words."""

import numpy as np

from probbandit.arrays import Array
from probbandit.bandit.reading import Reading
from probbandit.bandit.snapshot import Snapshot
from probbandit.engines import ExactEngine, LinearEngine, SampledEngine
from probbandit.engines.mcmc import SamplerDiagnostics
from probbandit.logs.features import count_features
from probbandit.structure import AffineWorth, Worth

_TRANSFORMED = (
    "the mean of the transformed reward that the model observes. That is not in the rewards' units, and "
    "may rank the arms otherwise than their mean rewards do. To say what they are worth, add an "
    '"expected_reward" site'
)


def explain(snapshot: Snapshot, reason: str, health: SamplerDiagnostics | None, reading: Reading) -> str:
    engine, rewards = snapshot.engine, snapshot.rewards
    lines = [f"Engine: {engine.name if engine else 'none'}. {reason}"]
    if isinstance(engine, ExactEngine):
        by_arm = engine.prior.differing_by_arm()
        values = [
            f"{name} = {_brief(value, name in by_arm)}"
            for name, value in engine.prior.hyperparameters().items()
        ]
        lines += [f"Prior: {', '.join(values)}.", f"Worth: {_worth(engine.worth)}."]
    elif isinstance(engine, LinearEngine):
        lines.append(f"Worth: {_worth(engine.source.worth)}.")
    elif health is not None:
        lines.append(
            f"Health: good ({health})." if health.is_good else f"Health: poor ({health}). {health.advice()}"
        )
    elif engine is not None:
        lines.append("Health: there are no rewards yet, so draws come straight from the prior.")
    if isinstance(engine, SampledEngine):
        mean = "the mean reward" if reading.lens is None else _TRANSFORMED
        lines.append(f"""Worth: {'"expected_reward"' if engine.target.has_expected_reward else mean}.""")
    if (features := snapshot.features) is not None:
        lines.append(f"Context: {', '.join(features.names or [count_features(features.size)])}.")
    rounding = ""
    if rewards.binarize is not None:
        rounding = ", clipped to [{:g}, {:g}] and rounded at random to 0 or 1".format(*rewards.binarize)
    lines.append(f"Rewards: {rewards.description}{rounding}{'; less is better' * snapshot.minimize}.")
    if snapshot.discount is not None:
        lines.append(
            f"Forgetting: each reward leaves {snapshot.discount:.8g} of the weight of those before it."
        )
    return "\n".join([*lines, f"Policy: {snapshot.policy}."])


def _brief(value: Array, by_arm: bool) -> str:
    if by_arm:
        return f"{value.min():.5g} to {value.max():.5g} by arm"
    shared = ", ".join(f"{number:.5g}" for number in np.ravel(value[..., 0]))
    return shared if value.ndim == 1 else f"[{shared}]"


def _worth(worth: Worth) -> str:
    if not isinstance(worth, AffineWorth):
        return '"expected_reward", evaluated on joint draws, since it is not affine in the arm\'s mean'
    if (worth.slope == 1).all() and (worth.intercept == 0).all():
        return "the mean reward"
    return '"expected_reward", which is affine in the arm\'s mean'
