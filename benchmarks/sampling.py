"""The collapsed and MCMC engines, against NumPyro's `MCMC.run` on the same model function."""

import statistics
import time
from functools import partial

import jax
import numpy as np
from numpyro.diagnostics import effective_sample_size
from numpyro.infer import MCMC, NUTS

import probbandit as pb
from benchmarks.timing import header, row, seconds
from models.outliers import outliers


def logged(kind, n_arms, n_rows, seed=0):
    rng = np.random.default_rng(seed)
    arm = rng.integers(n_arms, size=n_rows)
    if kind == "Bernoulli":
        return arm, 1.0 * (rng.random(n_rows) < rng.beta(10, 90, n_arms)[arm])
    noise = rng.normal(size=n_rows) if kind == "Normal" else 2 * rng.standard_t(4, n_rows)
    return arm, rng.normal(10, 0.3, n_arms)[arm] + noise


def bandit_with(model, n_arms, arm, reward):
    bandit = pb.Bandit(model, n_arms, seed=0)
    bandit.update_many({"arm": arm, "reward": reward})
    bandit.choose()
    return bandit


def numpyro_refit(model, n_arms, arm, reward, n_warmup, n_draws, sites):
    """The median time and least ESS of later calls on one `MCMC` object that traces its data."""
    mcmc = MCMC(
        NUTS(partial(model, n_arms)),
        num_warmup=n_warmup,
        num_samples=n_draws,
        progress_bar=False,
        jit_model_args=True,
    )

    def run(seed):
        mcmc.run(jax.random.key(seed), arm, reward)
        return jax.block_until_ready(mcmc.get_samples(group_by_chain=True))

    times, sizes = [], []
    for seed in range(4):
        times.append(seconds(partial(run, seed)))
        draws = mcmc.get_samples(group_by_chain=True)
        sizes.append(min(effective_sample_size(np.asarray(draws[site], float)).min() for site in sites))
    return statistics.median(times[1:]), statistics.median(sizes[1:])


def our_refit(bandit):
    """The median time and least ESS of the refit that is due when its particles are used up."""
    engine, times, sizes = bandit._state.engine, [], []
    for _ in range(9):
        engine.posterior(None, 10**6)
        times.append(seconds(bandit.refresh))
        sizes.append(engine.refit_diagnostics.ess)
    return statistics.median(times), statistics.median(sizes)


def compare(name, model, n_arms, data, n_warmup, sites):
    ours = our_refit(bandit_with(model, n_arms, *data))
    theirs = numpyro_refit(model, n_arms, *data, n_warmup, 1000, sites)
    cells = [f"{ess:,.0f} in {time:.3f} s" for time, ess in (ours, theirs)]
    row(name, *cells, f"{ours[1] / ours[0] / (theirs[1] / theirs[0]):.0f}x")


def live_loop(seed):
    rng, bandit = np.random.default_rng(seed), pb.Bandit(outliers, 5, seed=seed)
    centres, start = rng.normal(10, 1, 5), time.perf_counter()
    for noise in 2 * rng.standard_t(4, 2000):
        arm = bandit.choose()
        bandit.update(arm, centres[arm] + noise)
    return time.perf_counter() - start


def main():
    cold, *warm = map(live_loop, range(6))
    normal, bernoulli = pb.models.hierarchical_normal(10, 1, 1), pb.models.hierarchical_bernoulli()
    header("Refit", "probbandit's least ESS", "NumPyro's", "Ratio of ESS a second")
    compare(
        "Normal hierarchy, 100 arms, 20,000 rows",
        normal,
        100,
        logged("Normal", 100, 20_000),
        500,
        ["shared_mean", "arm_spread", "mean"],
    )
    compare(
        "Bernoulli hierarchy, the same size",
        bernoulli,
        100,
        logged("Bernoulli", 100, 20_000),
        500,
        ["baseline", "arm_spread", "rate"],
    )
    compare("Student-t, 5 arms, 500 rows", outliers, 5, logged("Student-t", 5, 500), 200, ["centre", "scale"])
    print()
    header("Live", "Time")
    row("Student-t, 5 arms: a round, over 2,000", f"{statistics.median(warm) / 2:.2f} ms")
    row("The same 2,000 rounds from cold, with compilation", f"{cold:.1f} s")
    for kind, model in [("Normal", normal), ("Bernoulli", bernoulli)]:
        bandit = bandit_with(model, 100, *logged(kind, 100, 1000))
        bandit.summary()
        log = dict(zip(["arm", "reward"], logged(kind, 100, 1_000_000), strict=True))
        taken = seconds(partial(bandit.update_many, log)) + seconds(bandit.summary)
        row(f"{kind} hierarchy: `update_many` of a million rows, then `summary`", f"{taken:.2f} s")
