import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from scipy import integrate, stats

import probbandit as pb
from tests.support import FAMILIES, assert_shares, table, trained

every_family = pytest.mark.parametrize(("model", "rewards"), FAMILIES.values(), ids=FAMILIES)
NOISE = np.random.default_rng(0).normal(size=(3, 40))
VAGUE = [
    pb.models.normal_gamma(0, 0.001, 0.001, 0.001),
    pb.models.beta_bernoulli(0.01, 0.01),
    pb.models.gamma_poisson(0.001, 0.001),
    pb.models.gamma_exponential(0.001, 0.001),
    pb.models.dirichlet_categorical([1, 2, 3], 0.001),
]


def normal_models(offset=0.0, scale=1.0):
    return [pb.models.normal_gamma(offset, 1, 2, 3 * scale**2), pb.models.gaussian(offset, 2 * scale, scale)]


def play(bandit, rewards):
    choices = []
    for reward in rewards:
        choices.append(bandit.choose())
        bandit.update(choices[-1], reward)
    return choices


def test_summary_matches_closed_forms():
    summary = trained(pb.models.beta_bernoulli(), {"a": [1, 1, 0], "b": [0, 0, 1, 0]}).summary()
    a, b = stats.beta(3, 2), stats.beta(2, 4)
    assert list(summary.columns) == ["n", "mean", "sd", "lower", "upper", "prob_best", "expected_loss"]
    np.testing.assert_allclose(summary.loc["a"][:5], [3, a.mean(), a.std(), *a.interval(0.9)])
    best = integrate.quad(lambda x: 1 - a.cdf(x) * b.cdf(x), 0, 1)[0]
    assert summary["prob_best"]["a"] == pytest.approx(
        integrate.quad(lambda x: a.pdf(x) * b.cdf(x), 0, 1)[0], abs=0.003
    )
    np.testing.assert_allclose(summary["expected_loss"], [best - a.mean(), best - b.mean()], atol=0.002)


def test_moments_that_do_not_exist_are_not_estimated():
    summary = pb.Bandit(pb.models.normal_gamma(0, 1, [0.5, 1, 2], 1), 3).summary()
    np.testing.assert_allclose(summary["mean"], [np.nan, 0, 0])
    np.testing.assert_allclose(summary["sd"], [np.nan, np.inf, 1])
    assert np.isinf(summary["expected_loss"]).all()
    durations = pb.Bandit(pb.models.gamma_exponential([1, 3], 1), 2).summary()
    assert durations["mean"].tolist() == [np.inf, 0.5]
    assert np.isinf(durations["expected_loss"]).tolist() == [False, True]


@pytest.mark.parametrize("family", [0, 1])
def test_a_shift_of_a_billion_shifts_the_posterior(family):
    plain = trained(normal_models()[family], dict(enumerate(NOISE))).summary()
    single = pb.Bandit(normal_models(1e9)[family], 3)
    for arm, reward in zip(*table(dict(enumerate(NOISE + 1e9))).values(), strict=True):
        single.update(arm, reward)
    for shifted in (
        single.summary(),
        trained(normal_models(1e9)[family], dict(enumerate(NOISE + 1e9))).summary(),
    ):
        shifted[["mean", "lower", "upper"]] -= 1e9
        np.testing.assert_allclose(shifted, plain, atol=2e-5)


@pytest.mark.parametrize("family", [0, 1])
@pytest.mark.parametrize("scale", [0.01, 100])
def test_a_change_of_units_changes_no_choice(family, scale):
    plain, scaled = (pb.Bandit(normal_models(scale=unit)[family], 4, seed=0) for unit in (1, scale))
    assert play(scaled, NOISE.ravel() * scale) == play(plain, NOISE.ravel())
    np.testing.assert_allclose(scaled.summary()["sd"], scale * plain.summary()["sd"])


@every_family
def test_order_and_batching_give_one_posterior(model, rewards):
    generator = np.random.default_rng(0)
    rows = pd.DataFrame({"arm": generator.integers(3, size=60), "reward": generator.choice(rewards, 60)})
    whole, single, mixed = (pb.Bandit(model, 3) for _ in range(3))
    whole.update_many(rows)
    for arm, reward in rows.sample(frac=1, random_state=0).itertuples(index=False):
        single.choose()
        single.update(arm, reward)
    mixed.update_many(rows[40:])
    mixed.update(*next(rows.itertuples(index=False)))
    mixed.update_many(rows[1:40])
    pd.testing.assert_frame_equal(single.summary(), whole.summary())
    pd.testing.assert_frame_equal(mixed.summary(), whole.summary())


@pytest.mark.parametrize("model", normal_models())
def test_the_draw_is_of_the_mean_and_not_of_a_reward(model):
    noise = np.random.default_rng(0).normal(size=(2, 5000))
    bandit = trained(model, {"worse": noise[0], "better": noise[1] + 0.5})
    assert set(bandit.choose_many(5000) + [bandit.choose() for _ in range(5000)]) == {"better"}


@every_family
def test_shares_match_prob_best(model, rewards):
    bandit = trained(model, {"a": rewards, "b": rewards[:1], "c": rewards[1:]})
    expected = bandit.summary()["prob_best"]
    assert_shares(bandit.choose_many(10_000), "abc", expected)
    choices = [bandit.choose() for _ in range(10_000)]
    assert_shares(choices, "abc", expected)
    # Independent decisions repeat their predecessor as often as two random ones agree.
    assert_shares(
        [a == b for a, b in zip(choices[::2], choices[1::2], strict=True)], [True], (expected**2).sum()
    )


@every_family
def test_draws_made_ahead_take_in_each_reward(model, rewards):
    # Each bandit has a block of prior draws in hand when its rewards arrive.
    history = {0: [max(rewards)] * 3, 1: [min(rewards)] * 2, 2: rewards}
    expected = trained(model, history).summary()["prob_best"]
    first, later = [], []
    for seed in range(25):
        bandit = pb.Bandit(model, 3, seed=seed)
        bandit.choose()
        for arm, reward in zip(*table(history).values(), strict=True):
            bandit.update(arm, reward)
        choices = [bandit.choose() for _ in range(120)]
        first += choices[:6]
        later += choices[6:]
    assert_shares(first, range(3), expected)
    assert_shares(later, range(3), expected)


@pytest.mark.parametrize("model", VAGUE + [model for model, _ in FAMILIES.values()])
def test_identical_arms_get_equal_shares_even_under_vague_priors(model):
    bandit = pb.Bandit(model, 4, seed=0)
    assert np.isfinite(bandit.draws(5000)).all()
    assert_shares(bandit.choose_many(8000), range(4), 0.25)
    assert_shares([bandit.choose() for _ in range(8000)], range(4), 0.25)
    np.testing.assert_allclose(bandit.summary()["prob_best"], 0.25, atol=0.005)


@every_family
def test_no_reward_one_reward_or_constant_rewards_leave_some_spread(model, rewards):
    draws = trained(model, {"none": [], "one": rewards[:1], "constant": rewards[:1] * 500}).draws(200)
    assert draws.shape == (200, 3)
    assert np.isfinite(draws).all()
    assert (draws.std(axis=0) > 0).all()


@pytest.mark.parametrize(
    ("family", "reward"),
    [
        *[(family, reward) for family in FAMILIES for reward in (np.nan, np.inf)],
        ("Beta-Bernoulli", 0.5),
        ("Beta-Bernoulli", 2),
        ("Gamma-Poisson", -5),
        ("Gamma-Poisson", 1.5),
        ("Gamma-Exponential", -0.1),
        ("Dirichlet-Categorical", 3),
        ("Normal-Gamma", 1e200),
        ("Normal-Gamma", "five"),
        ("Normal-Gamma", None),
    ],
)
def test_a_bad_reward_is_named_and_changes_nothing(family, reward):
    model, rewards = FAMILIES[family]
    bandit = trained(model, {"a": rewards, "b": []})
    before = bandit.summary()
    with pytest.raises(ValueError, match="for arm 'a'") as refusal:
        bandit.update("a", reward)
    assert repr(reward) in str(refusal.value)
    with pytest.raises(ValueError, match="row 1 "):
        bandit.update_many({"arm": ["b", "a"], "reward": [rewards[0], reward]})
    pd.testing.assert_frame_equal(bandit.summary(), before)


def test_one_bad_row_in_a_million_stops_the_batch():
    bandit, reward = pb.Bandit(pb.models.beta_bernoulli(), 2), np.ones(1_000_000)
    reward[765_432] = 2
    with pytest.raises(ValueError, match=r"row 765432 .* is 2.0, but rewards must be 0 or 1"):
        bandit.update_many({"arm": np.arange(1_000_000) % 2, "reward": reward})
    assert bandit.summary()["n"].sum() == 0


def test_rewards_may_be_any_kind_of_number():
    bandit = pb.Bandit(pb.models.beta_bernoulli(), 1)
    for reward in (True, np.True_, np.float32(1), np.int8(1), np.array(1.0)):
        bandit.update(np.int64(0), reward)
    assert bandit.summary()["mean"][0] == pytest.approx(6 / 7)
    with pytest.raises(ValueError, match="'1'"):
        bandit.update(0, "1")


def test_labels_keep_their_type_and_unknown_ones_get_a_suggestion():
    labels = [1, 2, "control", ("a", 1)]
    bandit = pb.Bandit(pb.models.beta_bernoulli(), labels, seed=0)
    assert set(bandit.choose_many(200)) == {bandit.choose() for _ in range(200)} == set(labels)
    assert bandit.summary().index.tolist() == labels
    with pytest.raises(ValueError, match=r"Unknown arm '1'. Did you mean 1\?"):
        bandit.update("1", 1)
    with pytest.raises(ValueError, match=r"row 1 .*'contol'.*Did you mean 'control'\?"):
        bandit.update_many({"arm": [1, "contol"], "reward": [1, 1]})
    assert bandit.summary()["n"].sum() == 0


def test_a_files_text_labels_find_numbered_arms(tmp_path):
    (tmp_path / "log.csv").write_text("arm,reward\n2,1\n2,0\n0,1\n")
    bandit = pb.Bandit(pb.models.beta_bernoulli(), 3)
    bandit.update_many(tmp_path / "log.csv")
    assert bandit.summary()["n"].tolist() == [1, 0, 2]


def test_several_experiments_are_not_pooled():
    with pytest.raises(ValueError, match="2 experiments"):
        pb.Bandit(pb.models.beta_bernoulli(), 1).update_many(
            {"experiment": [1, 2], "arm": [0, 0], "reward": [1, 1]}
        )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"arms": 0}, "at least 1"),
        ({"arms": []}, "at least 1"),
        ({"arms": 10**9}, "limit is 1,000,000"),
        ({"arms": 2.5}, "whole number"),
        ({"arms": "abc"}, "not a str"),
        ({"arms": {"a", "b"}}, "ordered"),
        ({"arms": ["a", "b", "a"]}, "'a' is repeated"),
        ({"model": None}, "needs a model"),
        ({"policy": pb.policies.Thompson}, "instance"),
        ({"engine": "fast"}, "engine must be"),
        ({"binarize": (1, 0)}, "low < high"),
    ],
)
def test_bad_arguments(options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        pb.Bandit(**{"model": pb.models.beta_bernoulli(), "arms": 2, **options})


def test_too_many_draws_are_refused():
    with pytest.raises(ValueError, match="limit"):
        pb.Bandit(pb.models.beta_bernoulli(), 2).draws(10**10)


def test_seed_zero_is_a_seed_and_looking_changes_no_choice():
    watched, unwatched, other = (pb.Bandit(normal_models()[0], 5, seed=seed) for seed in (0, 0, 1))
    first = play(watched, NOISE[0])
    pd.testing.assert_frame_equal(watched.summary(), watched.summary())
    assert not np.array_equal(watched.draws(3), watched.draws(3))
    assert (
        first + play(watched, NOISE[1])
        == play(unwatched, NOISE[:2].ravel())
        != play(other, NOISE[:2].ravel())
    )


def test_threads_lose_no_update():
    bandit = pb.Bandit(pb.models.beta_bernoulli(), 3)
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    try:
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(lambda _: play(bandit, [1, 0] * 2500), range(4)))
    finally:
        sys.setswitchinterval(interval)
    summary = bandit.summary()
    assert summary["n"].sum() == 20_000
    assert (summary["mean"] * (summary["n"] + 2) - 1).sum() == pytest.approx(10_000)


def test_binarize_rounds_without_bias():
    bandit = pb.Bandit(pb.models.beta_bernoulli(), 4, binarize=(1, 5), seed=0)
    bandit.update_many(table({0: [2] * 4000, 1: [-3] * 4000, 2: [9] * 4000}))
    for _ in range(4000):
        bandit.update(3, 4)
    np.testing.assert_allclose(bandit.summary()["mean"], [0.25, 0, 1, 0.75], atol=4 * (3 / 16 / 4000) ** 0.5)


def test_repr_and_explain():
    bandit = trained(pb.models.normal_gamma([1, 2], 3, 4, 5), {"a": [1.0], "b": []})
    assert repr(bandit) == "<Bandit of 2 arms ['a', 'b']: Normal-Gamma, exact; Thompson(); 1 reward>"
    assert "mu = 1 to 2 by arm, kappa = 3, alpha = 4, beta = 5" in bandit.explain()
    without_model = pb.Bandit(None, 2, policy=pb.policies.TS20())
    assert without_model.engine is None
    with pytest.raises(ValueError, match="without a model"):
        without_model.summary()


def test_an_arm_with_an_estimate_has_a_count(tmp_path):
    bandit = pb.Bandit(pb.models.gaussian(0, 0.2, 0.15), ["tight", "loose", "vague", "none"])
    bandit.update_many({"arm": ["tight", "loose", "vague"], "mean": [0.1, 1.0, 2.0], "se": [0.05, 0.4, 1e4]})
    bandit.save(tmp_path / "state")
    assert pb.Bandit.load(tmp_path / "state").summary()["n"].tolist() == [9, 1, 1, 0]
