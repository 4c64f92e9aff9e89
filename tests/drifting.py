"""Logs whose baseline and traffic shares move from day to day, or do not."""

import numpy as np
import pandas as pd

MOVING = np.linspace(0.5, 0.1, 8)
EVEN = np.full(8, 0.5)
RISING = np.linspace(0.05, 0.15, 8)
STILL = np.full(8, 0.1)


def clicks(rates=RISING, shares=MOVING, size=2000, seed=0):
    """Arms "a" and "b" are equally good, and "a" has these shares."""
    generator, day = np.random.default_rng(seed), np.arange(len(rates)).repeat(size)
    is_first = generator.random(len(day)) < shares[day]
    return pd.DataFrame(
        {
            "day": day,
            "arm": np.where(is_first, "a", "b"),
            "reward": 1.0 * (generator.random(len(day)) < rates[day]),
            "propensity": np.where(is_first, shares[day], 1 - shares[day]),
        }
    )


def totals(log, by="day"):
    return log.groupby([by, "arm"])["reward"].agg(trials="count", successes="sum").reset_index()


def snapshot(log, window):
    """At the end of the last day, with conversions that take up to twice the window."""
    generator = np.random.default_rng(1)
    age = log["day"].max() + 1 - log["day"] - generator.random(len(log))
    delay = 2 * window * generator.random(len(log))
    reward = log["reward"] * (delay < age)
    return log.assign(reward=reward, elapsed=np.where(reward > 0, delay, age))
