"""Regret and coverage when the best arm converts slowest, against ignoring or waiting out delays."""

import numpy as np
from scipy import stats

import probbandit as pb
from benchmarks.many_runs import Runs, chances, coverage, mean_and_error, ratio_and_error, traffic
from benchmarks.timing import header, row
from probbandit.logs import Window

RATES, MEANS = np.array([[0.030], [0.031], [0.034]]), np.array([[12.0], [4.0], [36.0]])
BATCHES, VISITORS, RUNS = 28, 12_500, 200
APART, WINDOW, WAIT = 6, 168, 96
"""These and the delays are in hours."""
DELAYS = {
    "Exponential": stats.expon(scale=MEANS).cdf,
    "Lognormal": stats.lognorm(1.2, scale=MEANS * np.exp(-0.72)).cdf,
    # Some convert within minutes, and some on a reminder after a day.
    "Spiked": lambda time: (
        0.4 * stats.expon(scale=0.1).cdf(time)
        + 0.15 * stats.norm(24, 1).cdf(time)
        + 0.45 * stats.expon(scale=1.5 * MEANS).cdf(time)
    ),
}
TIMES = np.union1d(Window.of(WINDOW).edges, np.arange(0, WINDOW, APART / 2))
"""Conversions are counted between these, and a batch's decisions are all made at its middle."""


def windowed(age):
    """Until when a batch of this age is counted, or None if it is left out."""
    return age


def waited(age):
    return WAIT if age >= WAIT else None


METHODS = {
    "`window=`": (pb.models.conversion(window=WINDOW), windowed, {"elapsed": [1.0]}),
    "`window=` and periods": (
        pb.models.conversion(window=WINDOW),
        windowed,
        {"elapsed": np.ones(7), "period": np.arange(7)},
    ),
    "Ignoring the delay": (pb.models.conversion(), windowed, {}),
    "Waiting four days": (pb.models.conversion(), waited, {}),
}


def play(cdf, model, counted_until, inputs, seed, n_runs=50):
    generator, shape = np.random.default_rng(seed), (len(RATES), n_runs)
    chance = RATES * np.diff(cdf(TIMES))
    worth, learner = chance.sum(axis=1, keepdims=True), Runs(model, shape, generator, **inputs)
    batches, regret, draws = [], 0, None
    for now in range(BATCHES):
        visitors = (
            np.full(shape, VISITORS // 3) if draws is None else traffic(chances(draws), VISITORS, generator)
        )
        regret += (visitors * (worth.max() - worth)).sum(axis=0)
        batches.append(generator.multinomial(visitors, np.hstack([chance, 1 - worth])[:, None]))
        learner.forget()
        for at, batch in enumerate(batches):
            if (until := counted_until((now - at + 0.5) * APART)) is not None:
                n_times = TIMES.searchsorted(until)
                count = np.add.reduceat(batch.reshape(visitors.size, -1), range(n_times + 1), axis=1)
                elapsed = np.append((TIMES[:n_times] + TIMES[1 : n_times + 1]) / 2, until)
                cell, elapsed = np.broadcast_arrays(np.arange(visitors.size)[:, None], elapsed)
                columns = (own.ravel() for own in (cell, elapsed < until, count))
                learner.add(*columns, elapsed=elapsed.ravel(), period=at * APART // 24)
        draws = learner.draws() if counted_until((now + 0.5) * APART) else None
    return regret, draws.mean(axis=-1).argmax(axis=0) == worth.argmax(), coverage(draws, worth)


def main():
    header("Delays", "Method", "Regret", "Over the first", "Best arm on top", "Coverage")
    for name, cdf in DELAYS.items():
        ours = None
        for title, method in METHODS.items():
            if "periods" in title and name != "Exponential":  # It takes ten times as long.
                continue
            regret, is_top, covered = np.hstack([play(cdf, *method, seed) for seed in range(RUNS // 50)])
            ratio = "" if ours is None else ratio_and_error(regret, ours)
            ours = regret if ours is None else ours
            row(name, title, mean_and_error(regret), ratio, f"{is_top.mean():.1%}", f"{covered.mean():.1%}")
