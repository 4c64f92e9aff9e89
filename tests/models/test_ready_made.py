import inspect

import numpy as np
import pytest
from scipy import stats

import probbandit as pb
from probbandit.models.ready_made import MAKERS
from probbandit.structure import bind, check_many_rows
from tests.support import table, trained


def sales(rate, median, n):
    amounts = stats.lognorm(1.2, scale=median).ppf((np.arange(round(rate * n)) + 0.5) / round(rate * n))
    return np.append(amounts, np.zeros(n - len(amounts)))


SALES = {"often": sales(0.06, 20, 8000), "dear": sales(0.04, 45, 8000)}
SCORES = dict(enumerate(np.random.default_rng(0).normal([[5], [5.4], [4.7]], 1, (3, 12))))


def test_revenue_ranks_arms_by_mean_revenue():
    summary = trained(pb.models.revenue(30), SALES).summary()
    assert (abs(summary["mean"] - np.array([0.06 * 20, 0.04 * 45]) * np.exp(0.72)) < summary["sd"]).all()
    assert summary["prob_best"]["dear"] > 0.98


def test_revenue_has_a_stable_summary_before_any_sale():
    rewards = {"a": np.zeros(300), "b": np.zeros(30)}
    one, other = (trained(pb.models.revenue(30), rewards, seed=seed).summary()["mean"] for seed in (0, 1))
    assert np.isfinite(one).all()
    np.testing.assert_allclose(one, other, rtol=0.25)


@pytest.mark.parametrize(
    ("model", "rewards"), [(pb.models.hierarchical_normal(), SCORES), (pb.models.revenue(), SALES)]
)
@pytest.mark.slow
def test_fitted_scales_make_units_irrelevant(model, rewards):
    with pytest.raises(pb.ModelError, match="no value for"):
        pb.Bandit(model, 2)
    choices = []
    for unit in (1, 1000):
        scaled = {arm: unit * values[:: 10 if len(values) > 100 else 1] for arm, values in rewards.items()}
        choices.append(np.array(trained(pb.fit_prior(model, table(scaled)), scaled).choose_many(200)))
    np.testing.assert_array_equal(*choices)


def test_a_scale_that_the_log_cannot_give_is_named():
    with pytest.raises(ValueError, match="does not determine reward_sd"):
        pb.fit_prior(pb.models.hierarchical_normal(), table({0: [1], 1: [2]}))


@pytest.mark.slow
def test_a_new_arm_starts_from_what_the_others_have_shown():
    clicks = {arm: np.arange(2000) < 36 + 2 * arm for arm in range(5)}
    bandit = trained(pb.models.hierarchical_bernoulli(), {**clicks, 5: []})
    assert bandit.engine == "collapsed"
    assert 0.01 < bandit.summary()["lower"][5] < bandit.summary()["upper"][5] < 0.04


@pytest.mark.parametrize("name", sorted(MAKERS))
def test_a_ready_made_model_keeps_the_contract_that_is_not_checked_for_it(name):
    model = MAKERS[name](*[[1, 2, 5]] * (name == "dirichlet_categorical"))
    arm, _, run = check_many_rows(bind(model.__wrapped__, 3))
    assert run.reward.batch_shape == arm.shape
    assert len(arm) > 100_000


@pytest.mark.parametrize("name", sorted(MAKERS.keys() - {"dirichlet_categorical"}))
def test_every_argument_of_the_wrong_length_is_refused(name):
    for argument in inspect.signature(MAKERS[name]).parameters.keys() - {"noise"}:
        with pytest.raises(ValueError, match=f"{argument}|4 features, but the model takes 2"):
            bind(MAKERS[name](**{argument: [0.2, 0.3]}), 3, 4 if name in ("linear", "logistic") else None)
