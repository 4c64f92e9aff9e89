"""NumPyro's control flow and handlers. These rest on its internals, and fail loudly if those change."""

import os
import subprocess
import sys

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from numpyro import handlers
from numpyro.contrib.control_flow import cond, scan
from numpyro.distributions import constraints

import probbandit as pb
from tests.support import observe, per_arm, table, trained

REWARDS = {0: [0.5, 1.0], 1: [], 2: [2.0, 3.0, 2.5]}


def assert_gaussian_posterior(bandit, mean, covariance):
    """For unit noise."""
    count, total = (np.array([function(own) for own in REWARDS.values()]) for function in (len, sum))
    after = np.linalg.inv(np.linalg.inv(covariance) + np.diag(count))
    summary = bandit.summary()
    np.testing.assert_allclose(
        summary["mean"], after @ (np.linalg.solve(covariance, mean) + total), atol=0.06
    )
    np.testing.assert_allclose(summary["sd"], np.diag(after) ** 0.5, rtol=0.07)


@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.filterwarnings("ignore:scan.reverse=True. stacks scanned sites in iteration order")
@pytest.mark.slow
def test_a_random_walk_written_with_scan(reverse):
    def model(n_arms, arm, reward=None):
        def step(last, _):
            return (numpyro.sample("mean", dist.Normal(last, 1.0)),) * 2

        observe(dist.Normal(scan(step, 0.0, None, n_arms, reverse)[1][arm]), reward)

    order = slice(None, None, -1 if reverse else 1)
    steps = np.arange(1, 4)[order]
    bandit = trained(model, REWARDS)
    assert_gaussian_posterior(bandit, np.zeros(3), np.minimum.outer(steps, steps))
    tree = bandit.to_arviz()
    np.testing.assert_allclose(tree.posterior["mean"].values[..., order], tree.posterior["worth"])
    np.testing.assert_allclose(tree.prior["mean"].var(("chain", "draw"))[order], steps, rtol=0.1)


@pytest.mark.slow
def test_rewards_observed_inside_a_scan():
    def model(n_arms, arm, reward=None):
        mean = per_arm("mean", dist.Normal(), n_arms)
        scan(lambda _, row: (None, observe(dist.Normal(mean[row[0]]), row[1])), None, (arm, reward))

    assert_gaussian_posterior(trained(model, REWARDS), np.zeros(3), np.eye(3))


@pytest.mark.slow
def test_a_prior_chosen_by_cond():
    def model(n_arms, arm, reward=None):
        def prior(scale):
            return lambda _: per_arm("mean", dist.Normal(1.0, scale), n_arms)

        observe(
            dist.Normal(cond(numpyro.sample("switch", dist.Normal()) < 9, prior(2.0), prior(0.1), None)[arm]),
            reward,
        )

    assert_gaussian_posterior(trained(model, REWARDS), np.ones(3), 4 * np.eye(3))


def plain(n_arms, arm, reward=None):
    observe(dist.Normal(per_arm("mean", dist.Normal(numpyro.param("centre", 0.0)), n_arms)[arm]), reward)


def seeded_inside(n_arms, arm, reward=None):
    with handlers.seed(rng_seed=0):
        plain(n_arms, arm, reward)


@pytest.mark.parametrize("engine", ["exact", "mcmc"])
@pytest.mark.parametrize("model", [handlers.seed(plain, 0), seeded_inside])
@pytest.mark.slow
def test_a_seeded_model(model, engine, tmp_path):
    trained(model, REWARDS, engine=engine).save(tmp_path / "state")
    assert_gaussian_posterior(pb.Bandit.load(tmp_path / "state", model), np.zeros(3), np.eye(3))
    assert pb.fit_prior(model, table(REWARDS)).params == pytest.approx(
        pb.fit_prior(plain, table(REWARDS)).params
    )


@pytest.mark.parametrize(
    ("name", "exported"), [("arm", "arm_"), ("draw", "draw_"), ("shop/mean", "shop.mean"), ("row", "row_")]
)
def test_a_site_whose_name_xarray_would_misread_is_exported(name, exported):
    def model(n_arms, arm, reward=None):
        *scope, own = name.split("/")
        with handlers.scope(prefix=scope[0]) if scope else handlers.trace():
            mean = per_arm(own, dist.Normal(), n_arms)
        observe(dist.Normal(mean[arm]), reward)

    tree = trained(model, REWARDS).to_arviz(table(REWARDS))
    assert tree.posterior[exported].dims == ("chain", "draw", "arm")
    np.testing.assert_allclose(tree.posterior[exported], tree.posterior["worth"])


@pytest.mark.parametrize(
    ("start", "constraint"),
    [(0.0, constraints.nonnegative), (0.0, constraints.unit_interval), (1.0, constraints.unit_interval)],
)
def test_a_param_may_start_on_the_edge_of_its_constraint(start, constraint):
    def model(n_arms, arm, reward=None):
        centre = numpyro.param("centre", start, constraint=constraint)
        observe(dist.Normal(per_arm("mean", dist.Normal(centre, 1), n_arms)[arm]), reward)

    fitted = pb.fit_prior(model, table({0: [0.1, 0.3], 1: [0.5, 0.7]}), regularize=False)
    assert fitted.params["centre"] == pytest.approx(0.4, abs=1e-3)


def test_a_param_outside_its_constraint_is_refused():
    def model(n_arms, arm, reward=None):
        centre = jnp.abs(numpyro.param("centre", -1.0, constraint=constraints.positive))
        observe(dist.Normal(per_arm("mean", dist.Normal(centre, 1), n_arms)[arm]), reward)

    with pytest.raises(pb.ModelError, match="outside its constraint"):
        pb.fit_prior(model, table(REWARDS))


@pytest.mark.slow
def test_compiled_code_does_not_depend_on_the_order_of_a_set():
    code = (
        "import probbandit as pb, numpy as np; from models.outliers import outliers; "
        "from probbandit.structure import RowModel, Likelihood, Program, bind; "
        "d = bind(outliers, 3); f = Likelihood.of(d); "
        "print(Program.of(lambda point: f.by_arm(d.trace(point)), d.point).digest.hex())"
    )
    runs = [
        subprocess.Popen(
            [sys.executable, "-c", code], env=os.environ | {"PYTHONHASHSEED": seed}, stdout=subprocess.PIPE
        )
        for seed in "12"
    ]
    (digest,) = {run.communicate()[0] for run in runs}
    assert len(digest.strip()) == 64
