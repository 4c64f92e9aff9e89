"""Regret on the UCI Mushroom data: python -m benchmarks.mushroom mushroom.csv.

The file has no header; its columns are the class, e or p, and 22 coded features.
"""

import sys
from functools import partial

import numpy as np
import pandas as pd

import probbandit as pb
from benchmarks.context import ours, player, with_bayesianbandits, with_mabwiser
from benchmarks.timing import header, row

ROUNDS, RUNS = 2000, 40


def contenders():
    """Each library at three strengths of its prior or of its exploration."""
    for weight in (1, 0.1, 10):
        model = pb.models.linear(0, weight, 1, 1, weight)
        yield f"probbandit, `kappa` and `ridge` {weight}", partial(ours, model=model)
    yield "bayesianbandits, defaults", with_bayesianbandits
    for weight in (1, 0.1, 10):
        yield f"bayesianbandits, `lam` {weight}", partial(with_bayesianbandits, lam=weight, a=1, b=1)
    for alpha in (1, 0.25, 4):
        yield f"MABWiser, `alpha` {alpha}", partial(with_mabwiser, alpha=alpha)


def main(path):
    table = pd.read_csv(path, header=None)
    is_edible, features = table.pop(0).eq("e").to_numpy(), pd.get_dummies(table).to_numpy(float)
    # Passing pays 0. Eating pays 5, or -35 for half of the poisonous ones.
    worth = np.column_stack([np.zeros(len(table)), np.where(is_edible, 5, -15)])
    header("Linear Thompson sampling", f"Regret in {ROUNDS:,} rounds")
    for name, contender in contenders():
        regrets = []
        for seed in range(RUNS):
            generator = np.random.default_rng(seed)
            rows = generator.integers(len(table), size=ROUNDS)
            eating = np.where(is_edible[rows] | (generator.random(ROUNDS) < 0.5), 5.0, -35.0)
            chosen = player(contender, features[rows], np.column_stack([0 * eating, eating]), seed)()
            regrets.append((worth[rows].max(axis=1) - worth[rows, chosen]).sum())
        row(name, f"{np.mean(regrets):,.0f} ± {pd.Series(regrets).sem():.0f}")


if __name__ == "__main__":
    main(sys.argv[1])
