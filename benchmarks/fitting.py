"""Reading large logs and fitting priors to them."""

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import duckdb
import numpy as np

import probbandit as pb

# Each runs in a new process, and reports its own peak memory.
_REPORT = "\nimport resource; print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024)"
_FIT = "import sys, probbandit as pb; pb.fit_prior(pb.models.normal_gamma(), sys.argv[1])"
_GROUP_BY = """import sys, duckdb
query = f"SELECT arm, count(*), avg(reward), var_samp(reward) FROM '{sys.argv[1]}' GROUP BY arm"
duckdb.sql(query).fetchall()"""
_TWO_LEVELS = """import sys, probbandit as pb
from benchmarks.upworthy import halves, two_levels
pb.fit_prior(two_levels, halves(sys.argv[1])[0])"""


def main():
    with tempfile.TemporaryDirectory() as folder:
        for suffix, sizes in [("parquet", (5_000_000, 50_000_000)), ("csv", (1_000_000, 10_000_000))]:
            start_up = _cold(_FIT, _write(Path(folder) / f"tiny.{suffix}", 20_000))[0]
            print(f"{suffix}: start-up, as a fit to 20,000 rows, {start_up:.2f} s")
            for n_rows in sizes:
                path = _write(Path(folder) / f"log.{suffix}", n_rows)
                (ours, memory), (bare, _) = _cold(_FIT, path), _cold(_GROUP_BY, path)
                print(
                    f"  {n_rows:,} rows: {ours:.2f} s and {memory / 1e6:.0f} MB; bare group-by {bare:.2f} s; "
                    f"{ours / (bare + start_up):.2f} times that plus start-up"
                )
    for n_arms in (10_000, 100_000):
        _many_arms(n_arms)


def upworthy_cold(path):
    print(f"The two-level fit, from starting Python: {_cold(_TWO_LEVELS, path)[0]:.1f} s")


def _write(path, n_rows):
    """1,000 arms, each with its own mean and noise."""
    duckdb.sql(
        f"""SET enable_progress_bar = false;
        COPY (SELECT 'arm ' || k AS arm, sin(k) + (1.5 + cos(3 * k)) * (random() + random() - 1) AS reward
        FROM (SELECT hash(range) % 1000 AS k FROM range({n_rows}))) TO '{path}'"""
    )
    return path


def _cold(program, path):
    """The least seconds of three runs, and the peak memory in bytes."""
    runs = []
    for _ in range(3):
        start = time.perf_counter()
        printed = subprocess.run(
            [sys.executable, "-c", program + _REPORT, path], capture_output=True, check=True
        )
        runs.append((time.perf_counter() - start, json.loads(printed.stdout.splitlines()[-1])))
    return min(seconds for seconds, _ in runs), max(memory for _, memory in runs)


def _many_arms(n_arms):
    generator = np.random.default_rng(0)
    arm = np.repeat(np.arange(n_arms), 10)
    noise = generator.gamma(6, 1 / 6, n_arms) ** -0.5
    for model, reward in [
        (pb.models.normal_gamma(), generator.normal(generator.normal(0, noise)[arm], noise[arm])),
        (pb.models.beta_bernoulli(), generator.binomial(1, generator.beta(2, 6, n_arms)[arm])),
    ]:
        seconds = []
        for _ in range(4):
            start = time.perf_counter()
            pb.fit_prior(model, {"arm": arm, "reward": reward})
            seconds.append(time.perf_counter() - start)
        print(
            f"{model}, {n_arms:,} arms of 10 rewards: {seconds[0]:.2f} s first, {min(seconds[1:]):.2f} s warm"
        )
