"""How often the 90% intervals of `pb.models.revenue` hold an arm's true mean, and how long it takes."""

import numpy as np
from scipy import stats

import probbandit as pb
from benchmarks.timing import header, row, seconds
from probbandit.examples import rand_health

RATE = 0.03
SHAPES = {
    "Lognormal, log sd 1.5": lambda: stats.lognorm(1.5, scale=30).ppf((np.arange(10**6) + 0.5) / 10**6),
    "Two plans": lambda: np.repeat([10.0, 300.0], [85, 15]),
    "Refunds": lambda: np.repeat([70.0, -30.0], [80, 20]),
    "One price": lambda: np.array([49.0]),
    "RAND medical spending": lambda: rand_health().query("spending > 0")["spending"].to_numpy(),
}


def coverage(amounts, n_sales, n_arms=10_000):
    """Each arm is an experiment of its own, whose sales are drawn from `amounts`."""
    rng, visitors = np.random.default_rng(0), round(n_sales / RATE)
    sold, arms = rng.binomial(visitors, RATE, n_arms), np.arange(n_arms)
    log = {
        "arm": np.append(arms, arms.repeat(sold)),
        "reward": np.append(np.zeros(n_arms), rng.choice(amounts, sold.sum())),
        "count": np.append(visitors - sold, np.ones(sold.sum())),
    }
    bandit = pb.Bandit(pb.models.revenue(np.median(amounts)), n_arms, seed=0)
    bandit.update_many(pb.read_log(log, reward="reward", count="count", repeats="sum"))
    lower, upper = np.quantile(bandit.draws(1000), [0.05, 0.95], axis=0)
    return np.mean((lower < RATE * amounts.mean()) & (RATE * amounts.mean() < upper))


def million_rows():
    rng, n_rows = np.random.default_rng(0), 10**6
    log = {
        "arm": rng.integers(5, size=n_rows),
        "reward": (rng.random(n_rows) < RATE) * rng.lognormal(3, 1.5, n_rows),
    }

    def run():
        bandit = pb.Bandit(pb.models.revenue(20), 5)
        bandit.update_many(log)
        bandit.summary()

    run()
    return seconds(run)


def main():
    header("Amounts", "30 sales an arm", "300", "3,000")
    for name, amounts in SHAPES.items():
        row(
            name,
            *(
                f"{coverage(amounts(), n_sales, 10_000 if n_sales < 1000 else 4000):.1%}"
                for n_sales in (30, 300, 3000)
            ),
        )
    print(f"\nA million rows and summary(): {million_rows():.2f} s")
