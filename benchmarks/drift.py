"""Regret and coverage when the baseline drifts, against pooled counts and against weighted periods."""

import numpy as np
from scipy import stats
from scipy.special import expit

import probbandit as pb
from benchmarks.many_runs import DRAWS, Runs, chances, coverage, mean_and_error, ratio_and_error, traffic
from benchmarks.timing import header, row

DAYS, VISITORS, RUNS, AT_ONCE = 14, 20_000, 1000, 100
SALE = np.exp(3.5)
"""The mean of a lognormal amount whose log has the mean 3 and the deviation 1."""
BASELINES = {
    "Still": lambda noise: 0 * noise,
    "Independent days": lambda noise: 0.2 * noise,
    "Random walk": lambda noise: 0.1 * noise.cumsum(axis=0),
    "Trend": lambda noise: np.linspace(-0.3, 0.3, DAYS)[:, None] * np.sign(noise[0]),
}
MODELS = {"conversion": pb.models.conversion(), "revenue": pb.models.revenue(20)}
EQUAL_ARMS = {"conversion": [(4, 0.1), (4, 0.2), (2, 0.2), (2, 0.1), (2, 0)], "revenue": [(4, 0.2), (2, 0.2)]}
"""How many there are, and the deviation of their daily swings."""


class World:
    """Arrays are days by arms by runs. Each method meets the same arms, days and luck."""

    def __init__(self, kind, baseline, seed, n_arms=4, spread=0.05, swing=0.0):
        generator, self.shape = np.random.default_rng(seed), (n_arms, AT_ONCE)
        self._has_amounts, self._luck = kind == "revenue", generator.random((DAYS, *self.shape))

        def effects():
            days = baseline(generator.normal(size=(DAYS, AT_ONCE)))[:, None]
            usual = spread * generator.normal(size=self.shape) + days.mean(axis=0)
            return usual, usual + days - days.mean(axis=0) + swing * generator.normal(size=self._luck.shape)

        (odds, daily_odds), (size, daily_size) = effects(), effects()
        self._rate, self._size = expit(daily_odds - 3), np.exp(daily_size / 2 * self._has_amounts)
        unit = SALE if self._has_amounts else 1
        self.worth = unit * expit(odds - 3) * np.exp(size / 2 * self._has_amounts)
        self.means = unit * self._rate * self._size

    def rows(self, day, visitors, generator):
        """Cells, rewards and counts."""
        cell = np.arange(visitors.size)
        sales = stats.binom.ppf(self._luck[day], visitors, self._rate[day]).astype(int).ravel()
        sold, count = (cell.repeat(sales), np.ones(sales.sum())) if self._has_amounts else (cell, sales)
        amount = generator.lognormal(3, 1, len(sold)) if self._has_amounts else 1
        reward = np.append(0 * cell, amount * self._size[day].ravel()[sold])
        return np.append(cell, sold), reward, np.append(visitors.ravel() - sales, count)


class WeightedPeriods:
    """GrowthBook's estimator: an arm's daily means, weighted by each day's whole traffic, and Normal."""

    def __init__(self, shape, generator):
        self._shape, self._generator, self._days = shape, generator, []

    def add(self, cell, reward, count, period):
        size, total, squares = (np.bincount(cell, count * reward**power) for power in range(3))
        self._days.append([total / size, (squares - total**2 / size) / (size - 1) / size])

    def draws(self):
        mean, variance = np.mean(self._days, axis=0).reshape(2, *self._shape, 1)
        return self._generator.normal(mean, (variance / len(self._days)) ** 0.5, (*self._shape, DRAWS))


def methods(kind):
    return {
        "With periods": lambda *given: Runs(MODELS[kind], *given, period=np.arange(DAYS)),
        "Weighted periods": WeightedPeriods,
        "Pooled": lambda *given: Runs(MODELS[kind], *given),
    }


def play(world, method, seed, by_index):
    """Each run's regret and coverage, whether it is sure of a winner, and whether that is wrong."""
    generator = np.random.default_rng([seed, 1])
    learner, regret = method(world.shape, generator), 0
    draws = weights = None
    for day, means in enumerate(world.means):
        even = np.full(world.shape, VISITORS // len(means))
        visitors = traffic(weights, VISITORS, generator) if day else even
        regret += (visitors * (means.max(axis=0) - means)).sum(axis=0)
        learner.add(*world.rows(day, visitors, generator), period=day)
        draws = learner.draws()
        weights = learner.index_weights(VISITORS) if by_index else chances(draws)
    best = chances(draws)
    is_sure = best.max(axis=0) > 0.95
    is_wrong = best.argmax(axis=0) != world.worth.argmax(axis=0)
    return regret, coverage(draws, world.worth), is_sure, is_sure & is_wrong


def results(kind, method, baseline, by_index=False, **options):
    seeds = range(RUNS // AT_ONCE)
    return np.hstack([play(World(kind, baseline, seed, **options), method, seed, by_index) for seed in seeds])


def main(kinds=tuple(MODELS)):
    header("Rewards", "Baseline", "Method", "Regret", "Over ours", "Coverage", "Sure and wrong")
    for kind in kinds:
        for name, baseline in BASELINES.items():
            ours = None
            for title, method in methods(kind).items():
                regret, covered, _, wrong = results(kind, method, baseline)
                ratio = "" if ours is None else ratio_and_error(regret, ours)
                ours = regret if ours is None else ours
                row(
                    kind,
                    name,
                    title,
                    mean_and_error(regret),
                    ratio,
                    f"{covered.mean():.1%}",
                    f"{wrong.mean():.1%}",
                )
    print()
    header("Rewards", "Equal arms", "Their daily swing", *methods(kinds[0]))
    for kind in kinds:
        for n_arms, swing in EQUAL_ARMS[kind]:
            options = {"n_arms": n_arms, "spread": 0, "swing": swing}
            found = [
                results(kind, own, BASELINES["Independent days"], **options) for own in methods(kind).values()
            ]
            row(kind, n_arms, swing, *(f"{own[2].mean():.1%}" for own in found))
