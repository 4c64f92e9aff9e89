"""How long planning takes, and whether playing a batch at a time changes what a simulation finds."""

import time
from unittest import mock

import jax
import numpy as np
import numpyro
import numpyro.distributions as dist

import probbandit as pb
from benchmarks.timing import header, row, shown
from probbandit.simulation import batch_loop

_ARMS, _DAYS, _RUNS = 4, 14, 1000


def shop(n_arms, arm, n_periods=None, period=None, reward=None):
    """A baseline of 5%, arms that differ by 5% of that and, if there are periods, days that differ by 20%."""
    appeal = -2.94 + numpyro.sample("lift", dist.Normal(0, 0.05).expand([n_arms]))[arm]
    numpyro.deterministic("expected_reward", jax.nn.sigmoid(appeal))
    if period is not None:
        appeal += numpyro.sample("day", dist.Normal(0, 0.2).expand([n_periods]))[period]
    numpyro.sample("reward", dist.Bernoulli(logits=appeal), obs=reward)


def timed(visitors, policy=None, **options):
    """The summary, and the time on the clock and on all cores together."""
    bandits = {"it": pb.Bandit(pb.models.conversion(0.05), _ARMS, policy=policy)}
    options |= {"horizon": _DAYS * visitors, "batch_size": visitors, "runs": _RUNS, "seed": 0}
    start = np.array([time.perf_counter(), time.process_time()])
    summary = pb.simulate(shop, bandits, progress=False, **options).summary().loc["it"]
    return summary, *map(shown, [time.perf_counter(), time.process_time()] - start)


def plans():
    header("Plan", "Visitors a day", "Time", "CPU time", "Days to stop", "Picked the best", "Saved")
    cases = [
        ("Exact", 200_000, {"max_loss": 1e-5}),
        ("Exact, never stopping", 200_000, {"max_loss": 0}),
        ("Exact, never stopping", 20_000_000, {"max_loss": 0}),
        ("Exact, an even split", 200_000, {"max_loss": 1e-5, "policy": pb.policies.Uniform()}),
        ("Periods, with compilation", 200_000, {"max_loss": 1e-5, "period": "1D"}),
        ("Periods, never stopping", 200_000, {"max_loss": 0, "period": "1D"}),
    ]
    for name, visitors, options in cases:
        found, *times = timed(visitors, floor=0.02, **options)
        days, picked = f"{found['rounds_to_stop'] / visitors:.1f}", f"{found['picked_best']:.0%}"
        row(name, f"{visitors:,}", *times, days, picked, f"{found['saved']:,.0f}")


def loops():
    header("Played", "Time", "CPU time", "Regret in 14 batches of 10,000")
    for name, is_in_batches in {"A batch at a time": True, "Round by round": False}.items():
        with mock.patch.object(batch_loop, "suits", return_value=is_in_batches):
            found, *times = timed(10_000)
        row(name, *times, f"{found['regret']:.1f} ± {found['se']:.1f}")


def main():
    plans()
    print()
    loops()
