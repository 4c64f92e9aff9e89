"""The quick ways to decisions, against each policy's `scores` on arrays and against closed forms."""

import numpy as np
import pytest
from scipy import integrate, stats

import probbandit as pb
from probbandit.bandit import scoreboard, selection
from probbandit.engines.ranking import LogGammas, LogitBetas, StudentTs
from probbandit.policies import BUILT_IN, select
from probbandit.posterior.grid import precise_chances
from probbandit.variates import NumpyVariates

pytestmark = pytest.mark.filterwarnings("ignore::probbandit.PriorConflictWarning")

SETTINGS = {
    "MOSS": [(500,)],
    "VarianceMOSS": [(500, [0.1, 0.4, 0.2, 0.3]), (500,)],
    "Horizon": [(400,), (20,)],
    "EpsilonGreedy": [(0.3,)],
    "EpsilonThompson": [(), (0.6, 0)],
}
POLICIES = [
    kind(*arguments)
    for name, kind in BUILT_IN.items()
    for arguments in SETTINGS.get(name, [()])
    if name != "TopTwo"  # It compares arms, so it stays on arrays.
]
MODELS = {
    "clicks": pb.models.beta_bernoulli([1, 3, 0.5, 2], 2),
    "normal-gamma": pb.models.normal_gamma(0.5, 1, 0.7, [0.2, 0.3, 0.2, 0.1]),
    "normal": pb.models.gaussian([0.4, 0.5, 0.6, 0.5], 0.3, 0.5),
    "counts": pb.models.gamma_poisson(0.5, 1),
    "durations": pb.models.gamma_exponential(3, 1),
}
CASES = [(policy, name) for policy in POLICIES for name in (MODELS if policy.uses_posterior else ["clicks"])]


def array_scores(state, n_draws, generator):
    random = NumpyVariates(generator, (len(state.arms), n_draws))
    return select.scores(
        state.settings.policy, selection.make_view(state, state.active, None, n_draws), random, None
    )


def array_shares(state, n_draws, generator):
    scores = array_scores(state, n_draws, generator)
    return select.shares(state.settings.policy, scores, len(state.arms)).mean(axis=1)


def assert_counts_follow(counts, chances, n_estimated=np.inf):
    """Within five standard errors, and never an arm of no chance unless that was only estimated."""
    n = counts.sum()
    variance = n * chances * (1 - chances) * (1 + n / n_estimated) + (n_estimated < np.inf)
    assert (abs(counts - n * chances) <= 5 * variance**0.5).all(), (counts, n * chances)


@pytest.mark.parametrize("is_awkward", [False, True], ids=["plain", "costs and a retired arm"])
@pytest.mark.parametrize(("policy", "model"), CASES, ids=str)
def test_single_decisions_follow_the_scores_on_arrays(policy, model, is_awkward):
    generator = np.random.default_rng(0)
    bandit = pb.Bandit(MODELS[model], 4, policy=policy, minimize=is_awkward, seed=0)
    needed = max(int(policy.rewards_needed(4) or 0), 4)
    bandit.update_many({"arm": np.arange(4 * needed) // needed, "reward": np.arange(4 * needed) % 2})
    if is_awkward:
        bandit.retire_arm(1)
    state = bandit._state
    for step in range(60):
        shares = array_shares(state, 2000, generator)
        scores = array_scores(state, 1, np.random.default_rng(0)) + np.zeros((4, 1))
        arm = bandit.choose()
        # Arms with the same rewards in another order differ by rounding, which floats and arrays do apart.
        assert shares[arm] > 0 or shares.max() < 1 or scores[arm, 0] == pytest.approx(scores.max(), rel=1e-14)
        if step % 3:  # The others stay pending.
            bandit.update(arm if step % 2 else step % 4, int(generator.random() < 0.5))
    assert state.shortcut.__code__.co_filename == "<scoreboard>"

    pending, n_pending, counts = state.pending.copy(), state.n_pending, np.zeros(4)
    for _ in range(6000):
        counts[state.shortcut(state)] += 1
        state.pending[:], state.n_pending = pending, n_pending
    assert_counts_follow(counts, array_shares(state, 60_000, generator), 60_000)


@pytest.mark.parametrize(
    "policy", [pb.policies.UCB1(), pb.policies.BayesUCB(), pb.policies.Horizon(900)], ids=str
)
def test_an_index_makes_the_same_run_on_floats_as_on_arrays(policy):
    def run(**options):
        generator = np.random.default_rng(0)
        bandit = pb.Bandit(pb.models.normal_gamma(0.5, 1, 3, 0.2), 7, policy=policy, seed=0)
        bandit.update_many({"arm": range(7), "reward": generator.random(7)})
        arms = []
        for reward in generator.random(600):
            arms.append(bandit.choose(**options))
            if reward > 0.1:
                bandit.update(arms[-1], reward)
        return arms + bandit.choose_many(20, **options), bandit._state.pending.tolist()

    assert run() == run(exclude=[])


def test_a_sum_over_the_arms_is_traced():
    class Share(pb.policies.Policy):
        def scores(self, state, random):
            pulls = 2 * state.statistics.count + state.pending
            return -abs(pulls / pulls.sum(axis=0) - np.array([[0.2], [0.5], [0.3]]))

    bandit = pb.Bandit(None, 3, policy=Share(), seed=0)
    bandit.update_many({"arm": [0, 1, 1, 2, 2, 2], "reward": [0.0] * 6})
    bandit.retire_arm(0)
    state = bandit._state
    choose = scoreboard.started(scoreboard.traced(bandit.policy, None, False, 2, True), state)
    for step in range(50):
        shares = array_shares(state, 1, None)
        assert shares[choose(state)] > 0
        bandit.update(step % 3, 0.0)


@pytest.mark.parametrize(
    "policy", [pb.policies.Thompson(), pb.policies.EpsilonGreedy(0.5), pb.policies.Uniform()], ids=str
)
def test_no_draw_serves_two_decisions(policy):
    bandit = pb.Bandit(pb.models.normal_gamma(0, 1, 3, 2), 2, policy=policy, seed=0)
    bandit.update_many({"arm": [0, 1], "reward": [0.0, 0.5]})
    arms = stats.zscore([bandit.choose() for _ in range(20_000)])
    correlation = np.fft.irfft(abs(np.fft.rfft(arms)) ** 2)[1:] / len(arms)
    assert abs(correlation).max() < 5.5 / len(arms) ** 0.5


def test_a_score_that_floats_refuse_is_left_to_numpy():
    bandit = pb.Bandit(None, 3, policy=pb.policies.UCB1(), seed=0)
    bandit.update_many({"arm": [0, 2], "reward": [1, 1]})
    bandit._state.first_pulls = None
    with np.errstate(divide="ignore"):
        assert bandit.choose() == 1  # Its bonus is a division by 0.
    assert bandit._state.shortcut(bandit._state) is None
    bandit.update(1, 0)
    assert bandit._state.shortcut(bandit._state) in (0, 2)


def test_looking_at_the_weights_changes_no_later_decision():
    def run(looks):
        bandit, arms = pb.Bandit(None, 3, policy=pb.policies.EpsilonGreedy(0.5), seed=0), []
        for step in range(40):
            if looks:
                bandit.weights()
            arms.append(bandit.choose())
            bandit.update(arms[-1], step % 3)
        return arms

    assert run(True) == run(False)


def chances_by_quadrature(arms):
    def chance(own):
        def at(level):
            worth = arms[own].ppf(level)
            return np.prod([other.cdf(worth) for other in arms[:own] + arms[own + 1 :]], axis=0)

        return integrate.tanhsinh(at, 0, 1, atol=1e-13, rtol=0, minlevel=6).integral

    return np.array([chance(own) for own in range(len(arms))])


@pytest.mark.parametrize("kind", ["beta", "gamma", "student"])
@pytest.mark.parametrize("count", [[0, 0, 3], [100, 100, 100], [20, 3000, 200], [1e5, 2e5, 5e4]])
def test_precise_chances_are_good_to_a_billionth(kind, count):
    count = np.array(count) + 5.0
    mean = 0.2 + np.array([0.3, -0.1, 0.1]) / count**0.5
    if kind == "beta":
        marginals = LogitBetas(*(shapes := np.array([count * mean, count * (1 - mean)]))[..., None])
        arms = [stats.beta(*own) for own in shapes.T]
    elif kind == "gamma":
        marginals = LogGammas((count * mean)[:, None], count[:, None])
        arms = [stats.gamma(n * own, scale=1 / n) for n, own in zip(count, mean, strict=True)]
    else:
        marginals = StudentTs(mean[:, None], np.ones((3, 1)), count[:, None] / 2)
        arms = [stats.t(n, own, n**-0.5) for n, own in zip(count, mean, strict=True)]
    assert abs(precise_chances(marginals) - chances_by_quadrature(arms)).sum() / 2 < 1e-9


@pytest.mark.parametrize("minimize", [False, True])
def test_a_large_batch_has_each_arm_as_often_as_it_is_best_and_in_no_order(minimize):
    shapes = np.array([[3, 7], [30, 60], [5, 5], [1, 2]])
    bandit = pb.Bandit(pb.models.beta_bernoulli(*shapes.T), 4, minimize=minimize, seed=0)
    assert selection._dealt(bandit._state, None, 10) is not None
    arms = np.array(bandit.choose_many(400_000, exclude=[2]))
    offered = [stats.beta(*(own[::-1] if minimize else own)) for own in shapes[[0, 1, 3]]]
    chances = np.insert(chances_by_quadrature(offered), 2, 0)
    assert_counts_follow(np.bincount(arms), chances)
    assert_counts_follow(np.bincount(4 * arms[::2] + arms[1::2]), np.outer(chances, chances).ravel())
    assert bandit._state.pending.tolist() == np.bincount(arms).tolist()


def test_a_large_batch_is_drawn_where_the_chances_are_not_precise():
    bandit = pb.Bandit(pb.models.normal_gamma([0, 1], 1, 0.2, 1), 2, seed=0)
    assert selection._dealt(bandit._state, None, 10) is None
    chances = chances_by_quadrature([stats.t(0.4, mean, 5**0.5) for mean in (0, 1)])
    assert_counts_follow(np.bincount(bandit.choose_many(100_000)), chances)
