"""False alarms and power of the drift warning, and of the test of sample ratios."""

import sys
import warnings
from contextlib import contextmanager

import numpy as np
from scipy.special import expit

import probbandit as pb
from benchmarks.timing import header, row
from probbandit.logs import Rows
from probbandit.logs.sample_ratio import sample_ratio_mismatch

N_ARMS, FLOOR = 4, 0.02


def clicks(level, generator):
    return 1.0 * (generator.random(len(level)) < expit(level - 3))


def normal(level, generator):
    return generator.normal(10 + level, 3)


def revenue(level, generator):
    return clicks(level, generator) * generator.lognormal(3, 1.5, len(level))


REWARDS = {
    "Clicks": (clicks, pb.models.conversion()),
    "Normal": (normal, pb.models.metric(10, 3)),
    "Heavy-tailed revenue": (revenue, pb.models.revenue(60)),
}


@contextmanager
def drift_warnings():
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("ignore")
        warnings.simplefilter("always", pb.DriftWarning)
        yield caught


def thompson_weights(bandit, n_draws):
    """Quicker than exact ones, which so many looks cannot afford."""
    return np.bincount(bandit.draws(n_draws).argmax(axis=1), minlength=N_ARMS) / n_draws


def experiment(name, sizes, daily_sd, seed, is_even=False):
    """Whether the bandit warned, and whether it ended sure of a worse arm. It looks after every batch."""
    (draw, model), generator = REWARDS[name], np.random.default_rng(seed)
    bandit, level = pb.Bandit(model, N_ARMS, seed=seed), generator.normal(0, 0.05, N_ARMS)
    with drift_warnings() as caught:
        for size in sizes:
            floor = 1 / N_ARMS if is_even else FLOOR
            arm = generator.choice(
                N_ARMS, size, p=floor + (1 - N_ARMS * floor) * thompson_weights(bandit, 200)
            )
            reward = draw(level[arm] + generator.normal(0, daily_sd), generator)
            bandit.update_many({"arm": arm, "reward": reward})
    chance = thompson_weights(bandit, 2000)
    return bool(caught), chance.max() > 0.95 and chance.argmax() != level.argmax()


def mismatches(chances, lost, n_logs, decimals=15):
    """The share of logs that are flagged, when the first arm loses that share of its rows."""
    generator, flagged = np.random.default_rng(0), 0
    for _ in range(n_logs):
        own = chances(generator)
        arm = (generator.random(len(own))[:, None] > own.cumsum(axis=1)[:, :-1]).sum(axis=1)
        kept = (arm > 0) | (generator.random(len(arm)) >= lost)
        rows, propensity = (
            Rows(arm, clicks(0 * arm, generator)),
            own[np.arange(len(arm)), arm].round(decimals),
        )
        flagged += bool(sample_ratio_mismatch(rows.take(kept), propensity[kept], range(own.shape[1])))
    return flagged / n_logs


SPLITS = {
    "Half each": lambda _: np.full((20_000, 2), 0.5),
    "A tenth each": lambda _: np.full((20_000, 10), 0.1),
    "Four arms, new weights every 1,000 rows": lambda own: own.dirichlet([3] * 4, 20).repeat(1000, axis=0),
    "Four arms, new weights in every row": lambda own: own.dirichlet([3] * 4, 20_000),
    "Arms that come and go": lambda _: np.repeat([[0.5, 0.5, 0], [0.5, 0, 0.5]], 10_000, axis=0),
}


def main(n_runs=1000):
    many_looks = np.geomspace(50, 5000, 60).astype(int)
    header(
        "Rewards", "Still, 60 looks: warned", "Drift, even split: warned", "Drift: warned", "Sure and wrong"
    )
    for name in REWARDS:
        still, even, drifting = (
            np.array(
                [
                    experiment(name, sizes, daily_sd, seed, is_even)
                    for seed in range(n_runs // 5 if is_even else n_runs)
                ]
            )
            for sizes, daily_sd, is_even in [
                (many_looks, 0.0, False),
                ([20_000] * 14, 0.2, True),
                ([20_000] * 14, 0.2, False),
            ]
        )
        wrong = drifting[drifting[:, 1], 0]
        shares = (f"{own[:, 0].mean():.1%}" for own in (still, even, drifting))
        row(name, *shares, f"{len(wrong)} runs, {wrong.sum()} warned")
    print()
    header("Propensities of 20,000 rows", "Flagged", "Rounded to 2 decimals", "5% of an arm lost", "15% lost")
    for name, chances in SPLITS.items():
        cases = [(0, n_runs), (0, n_runs, 2), (0.05, n_runs // 5), (0.15, n_runs // 5)]
        row(name, *(f"{mismatches(chances, *case):.1%}" for case in cases))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
