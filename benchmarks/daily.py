"""What one more day of a live test costs: its rows, and then the weights for the next."""

import statistics

import numpy as np
import pandas as pd

import probbandit as pb
from benchmarks.timing import header, row, seconds, shown

ARMS, DAYS, VISITORS = 4, 14, 20_000
CASES = {
    "`conversion`": (pb.models.conversion(), lambda sale, amount: sale),
    "`metric`": (pb.models.metric(30, 40), lambda sale, amount: amount),
    "`revenue`": (pb.models.revenue(20), lambda sale, amount: sale * amount),
    "`conversion` with a window": (pb.models.conversion(window=7), lambda sale, amount: sale),
    "`revenue` with a window": (pb.models.revenue(20, window=7), lambda sale, amount: sale * amount),
}


def days(model, reward_of, seed):
    """Each day's time, and then that of a summary. With a window, the whole log is restated each day."""
    generator, size = np.random.default_rng(seed), DAYS * VISITORS
    time, period = np.sort(generator.uniform(0, DAYS, size)), np.arange(size) // VISITORS
    sale = generator.random(size) < 0.05 * generator.lognormal(0, 0.2, DAYS)[period]
    reward, delay = reward_of(sale, generator.lognormal(3, 1, size)), generator.exponential(1, size)
    log = pd.DataFrame({"arm": generator.integers(ARMS, size=size), "period": period, "reward": reward})
    bandit, times = pb.Bandit(model, ARMS), []
    for day in range(1, DAYS + 1):
        rows, options = log[period == day - 1], {}
        if model.window:
            has_come = sale & (time + delay < day)
            rows = log.assign(reward=reward * has_come, elapsed=np.where(has_come, delay, day - time))[
                time < day
            ]
            options = {"batch_id": "all", "replace": True}
        times.append(
            seconds(lambda r=rows, o=options: (bandit.update_many(r, **o), bandit.weights(floor=0.02)))
        )
    return times, seconds(lambda: bandit.summary(control=0))


def main():
    header("Model", "A first test's 14 days, in all", "A day of a later one", "Its slowest day", "`summary`")
    for name, case in CASES.items():
        cold, _ = days(*case, seed=0)
        warm, summaries = zip(*(days(*case, seed) for seed in (1, 2, 3)), strict=True)
        by_day = np.median(warm, axis=0)
        row(name, *map(shown, [sum(cold), np.median(by_day), by_day.max(), statistics.median(summaries)]))
