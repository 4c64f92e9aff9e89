"""Reading large logs and fitting priors to them. With the argument `first`, first fits to a small log."""

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import duckdb
import numpy as np
import numpyro
import numpyro.distributions as dist
import scipy.optimize  # noqa: F401  # A fit would load it, and imports are not timed.

import probbandit as pb
from benchmarks.timing import header, row, shown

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
    first_fits()


def rate_and_weight(n_arms, arm, reward=None):
    rate = numpyro.param("rate", 0.5, constraint=dist.constraints.unit_interval)
    weight = numpyro.param("weight", 2.0, constraint=dist.constraints.positive)
    with numpyro.plate("arms", n_arms):
        own = numpyro.sample("own", dist.Beta(rate * weight, (1 - rate) * weight))
    numpyro.sample("reward", dist.Bernoulli(own[arm]), obs=reward)


SMALL_FITS = {
    "Beta-Bernoulli": (pb.models.beta_bernoulli(), lambda amount: amount > 1),
    "Normal-Gamma": (pb.models.normal_gamma(), np.sqrt),
    "Normal": (pb.models.gaussian(), np.sqrt),
    "Gamma-Poisson": (pb.models.gamma_poisson(), np.floor),
    "Gamma-Exponential": (pb.models.gamma_exponential(), np.positive),
    "Dirichlet-Categorical": (
        pb.models.dirichlet_categorical([0, 1, 2]),
        lambda amount: amount.clip(0, 2) // 1,
    ),
    "A custom Beta-Bernoulli": (rate_and_weight, lambda amount: amount > 1),
}


def first_fits(n_processes=3):
    """In CPU time, and the least of some new processes."""
    header("Model", "First fit", "Later fits")
    for name in SMALL_FITS:
        command = [sys.executable, "-m", __spec__.name, "first", name]
        runs = [json.loads(subprocess.check_output(command)) for _ in range(n_processes)]
        row(name, *map(shown, np.min(runs, axis=0)))


def _small_fits(name, n_arms=2, n_rows=100):
    (model, to_reward), fit, seconds = SMALL_FITS[name], pb.fit_prior, []
    for generator in map(np.random.default_rng, range(4)):
        arm = generator.integers(n_arms, size=n_rows)
        log = pb.read_log({"arm": arm, "reward": 1.0 * to_reward(generator.exponential(1 + arm))})
        start = time.process_time()
        fit(model, log)
        seconds.append(time.process_time() - start)
    print([seconds[0], min(seconds[1:])])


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


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["first", name]:
            _small_fits(name)
        case ["first"]:
            first_fits()
        case _:
            main()
