"""What users of other bandit libraries have met, tried on models with inputs."""

import copy
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest

import probbandit as pb
from tests.bandit.declarations import assert_posterior
from tests.support import assert_shares, observe, per_arm


def masked(centre=0.0, unit=1.0):
    def model(n_arms, arm, shown, reward=None):
        mean = per_arm("mean", dist.Normal(centre, unit), n_arms)[arm]
        observe(dist.Normal(mean, unit).mask(shown > 0), reward)

    return model


def by_category(centre=0.0, unit=1.0):
    def model(n_arms, arm, shown, n_shown, reward=None):
        mean = per_arm("mean", dist.Normal(centre, unit), n_arms)[arm]
        numpyro.deterministic("expected_reward", mean)
        observe(
            dist.Normal(mean + 1e-3 * unit * per_arm("swing", dist.Normal(), n_shown)[shown], unit), reward
        )

    return model


@pytest.fixture(scope="module", params=[masked, pytest.param(by_category, marks=pytest.mark.slow)])
def case(request):
    """Both have the posterior of a Normal mean with known noise."""
    model = request.param()
    return SimpleNamespace(make=request.param, model=model, blank=pb.Bandit(model, 3, seed=0))


def rows(*rewards_by_arm):
    arm = np.repeat(range(len(rewards_by_arm)), list(map(len, rewards_by_arm)))
    return pd.DataFrame({"arm": arm, "shown": 1, "reward": np.concatenate(rewards_by_arm)})


def taught(case, *rewards_by_arm):
    bandit = copy.copy(case.blank)
    bandit.update_many(rows(*rewards_by_arm))
    return bandit


@pytest.mark.parametrize(("centre", "unit"), [(1e9, 1), (0, 0.01), (0, 100)])
@pytest.mark.slow_after_first
def test_shifts_and_scales(case, centre, unit):
    bandit = pb.Bandit(case.make(centre, unit), 3, seed=0)
    bandit.update_many(rows(centre + unit * np.array([1, 1, 1]), [centre - unit]))
    assert_posterior(bandit.summary(), centre + unit * np.array([0.75, -0.5, 0]), unit / np.sqrt([4, 2, 1]))


def test_rows_one_at_a_time_give_the_batchs_posterior(case):
    bandit = copy.copy(case.blank)
    for row in rows([1, 2, 2], [0.5])[::-1].itertuples():
        bandit.update(row.arm, row.reward, context={"shown": 1})
    pd.testing.assert_frame_equal(bandit.summary(), taught(case, [1, 2, 2], [0.5]).summary())


def test_the_draw_is_of_the_mean_and_each_decision_has_its_own(case):
    assert set(taught(case, *np.repeat([[0], [0.5], [0]], 5000, axis=1)).choose_many(2000)) == {1}
    bandit = taught(case, [1, 0], [0.5])
    np.testing.assert_allclose(
        np.bincount(bandit.choose_many(10_000)) / 10_000, bandit.summary()["prob_best"], atol=0.04
    )


@pytest.mark.parametrize("policy", ["Thompson", "TopTwo", "BayesUCB", "RandomizedIndex", "Uniform"])
@pytest.mark.slow_after_first
def test_identical_arms_get_equal_shares(policy):
    bandit = pb.Bandit(masked(), 3, policy=pb.policies.BUILT_IN[policy](), seed=0)
    assert_shares(bandit.choose_many(3000), range(3), 1 / 3)


def test_a_retired_arms_reward_counts_and_floors_hold(case):
    bandit = taught(case, [0] * 50, [1] * 50)
    bandit.retire_arm(2)
    bandit.update(2, 3.0, context={"shown": 1})
    assert bandit.summary()["n"][2] == 1
    assert bandit.weights(floor=0.05).tolist() == pytest.approx([0.05, 0.95, 0])
    assert bandit.rank(2) == [1, 0]


def test_threads_lose_no_update_while_levels_come(case):
    bandit = copy.copy(case.blank)

    def play(worker):
        for _ in range(30):
            bandit.update(bandit.choose(), 0.1, context={"shown": 1 + worker % 3})

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(play, range(4)))
    assert bandit.summary()["n"].sum() == 120


def test_looking_and_saving_change_no_decision_and_workers_differ(case, tmp_path):
    bandit = taught(case, [0.2], [0.1])
    bandit.save(path := tmp_path / "bandit.json")
    resumed, one, other = (pb.Bandit.load(path, case.model, resume=resume) for resume in (True, False, False))
    pd.testing.assert_frame_equal(bandit.summary(), bandit.summary())
    assert bandit.choose_many(50) == resumed.choose_many(50)
    assert one.choose_many(50) != other.choose_many(50)


def test_forgetting_widens_the_draws(case):
    bandit = pb.Bandit(case.model, 3, half_life=10, seed=0)
    bandit.update_many(rows([1.0] * 24))
    bandit.update_many(rows([], [0.0] * 30))
    assert_posterior(bandit.summary()[:1], 0.75, 0.5)


def test_a_vague_prior_gives_fair_ties():
    def model(n_arms, arm, hours, reward=None):
        observe(dist.Poisson(per_arm("rate", dist.Gamma(0.001, 0.001), n_arms)[arm] * hours), reward)

    assert_shares(pb.Bandit(model, 3, seed=0).choose_many(3000), range(3), 1 / 3)
