"""Policies and engines that are written outside the package."""

from dataclasses import dataclass

import numpy as np
import pytest

import probbandit as pb
from probbandit.engines import Engine, Posterior
from probbandit.policies import Policy
from tests.bandit.engines import HISTORY, MODELS
from tests.support import assert_same_mean, trained

MODEL = MODELS["exact"]


def policy_of(scores, **attributes):
    return type("Mine", (Policy,), {"scores": lambda _, state, random: scores(state, random), **attributes})()


def race(policies, **options):
    bandits = {name: pb.Bandit(MODEL, 3, policy=policy) for name, policy in policies.items()}
    return pb.simulate(MODEL, bandits, **{"horizon": 30, "runs": 150, "seed": 0, **options}).summary()


@dataclass(frozen=True)
class Optimist(Policy):
    """With a text setting, an integer that is used as one, and NumPy's reductions over everything."""

    how: str = "quantile"
    n_draws: int = 3
    uses_posterior = True

    def scores(self, state, random):
        if self.how == "quantile":
            return state.posterior.quantile(0.9).ravel()
        draws = np.hstack([state.posterior.draw(random) for _ in range(self.n_draws)])
        return draws.max(axis=1) == np.max(draws)


@pytest.mark.parametrize("schedule", [{}, {"batch_size": 4, "delay": 3}])
def test_a_numpy_policy_has_the_regret_of_the_same_built_in_one(schedule):
    vectorised = policy_of(
        lambda state, random: np.asarray(state.posterior.draw(random)),
        uses_posterior=True,
        is_vectorised=True,
    )
    found = race({"built in": None, "singly": Optimist("draws", 1), "together": vectorised}, **schedule)
    for name in ("singly", "together"):
        assert_same_mean(*found.loc[name, ["regret", "se"]], *found.loc["built in", ["regret", "se"]])


def test_a_quantile_policy_does_in_a_simulation_what_it_does_live():
    rewards = pb.RewardTable([[0.0]], [[1.0, 1.5, 0.5]])
    bandit, lost = trained(MODEL, HISTORY, policy=Optimist()), 0
    found = pb.simulate(rewards, {"mine": bandit}, horizon=20, runs=3).summary()
    for _ in range(20):
        reward = {"a": 1.0, "b": 1.5, "c": 0.5}[arm := bandit.choose()]
        bandit.update(arm, reward)
        lost += 1.5 - reward
    assert found.loc["mine", "regret"] == lost


def test_weights_of_a_policy_that_scores_one_decision_at_a_time():
    mine = trained(MODEL, HISTORY, policy=Optimist("draws", 1)).weights()
    np.testing.assert_allclose(mine, trained(MODEL, HISTORY).weights(), atol=4 * 0.5 / 4096**0.5)


def test_a_subclass_of_a_built_in_policy_may_use_numpy():
    class First(pb.policies.UCB1):
        def scores(self, state, random):
            return np.array([float(state.statistics.count.sum()), 0, 0])

    found = pb.simulate(
        pb.RewardTable([[0.0]], [[1.0, 0, 0]]),
        {"first": pb.Bandit(None, 3, policy=First())},
        horizon=9,
        runs=2,
    )
    assert found.summary().loc["first", "regret"] == 2


@pytest.mark.parametrize(
    ("scores", "message"),
    [
        (lambda state, random: None, "Mine must return scores as arms by decisions.*not None"),
        (lambda state, random: np.argmax(state.statistics.mean), "Mine must return scores.*not .*0"),
        (lambda state, random: np.zeros(5), r"Mine must return .* shape \(5,\)"),
        (lambda state, random: np.zeros((1, 3)), r"Mine must return .* shape \(1, 3\)"),
        (lambda state, random: state.posterior.draw(random), "Mine failed.*uses_posterior = True"),
        (lambda state, random: state.statistics.sum, "Mine failed.*'sum'"),
        (lambda state, random: 0 / state.statistics.count, "Mine scored an arm as NaN.*rewards_needed"),
        (lambda state, random: state.statistics.mean.__iadd__(1), "Mine failed.*read-only"),
    ],
)
def test_a_mistake_in_a_policy_is_named(scores, message):
    bandit = pb.Bandit(MODEL, 3, policy=policy_of(scores))
    for call in (
        bandit.choose,
        bandit.weights,
        lambda: bandit.choose_many(2),
        lambda: race({"mine": bandit.policy}, runs=2),
    ):
        with pytest.raises(ValueError, match=message):
            call()


def test_a_bandit_shows_only_its_documented_names(pytestconfig):
    docs = "".join(page.read_text() for page in (pytestconfig.rootpath / "docs").glob("*.md"))
    names = [name for name in dir(pb.Bandit(MODEL, 2)) if not name.startswith("_")]
    assert [name for name in names if f"`{name}" not in docs and f"Bandit.{name}" not in docs] == []


def test_a_vectorised_policy_may_size_its_noise_by_the_statistics():
    def softmax(state, random):
        return state.statistics.mean + random.generator.gumbel(size=state.statistics.mean.shape)

    odds = np.exp([np.mean(rewards) for rewards in HISTORY.values()])
    found = trained(MODEL, HISTORY, policy=policy_of(softmax, is_vectorised=True)).weights()
    np.testing.assert_allclose(found, odds / odds.sum(), atol=4 * 0.5 / 4096**0.5)


@dataclass
class Drawn(Posterior):
    function: object

    def draw(self, random):
        return self.function(random)


class Bootstrap(Engine):
    """With a made-up 0 and 1 for each arm, the Bayesian bootstrap of clicks is Beta(1, 1) updated."""

    name, needs_rows = "bootstrap", True

    @classmethod
    def for_model(cls, bound, generator):
        return cls(bound.n_arms)

    def posterior(self, context, n_decisions):
        def of_arm(arm, size, generator):
            own = self.rows.take(self.rows.arm == arm)
            return generator.dirichlet([1, 1, *own.count], size) @ [0, 1, *own.reward]

        return Drawn(
            lambda random: np.array(
                [of_arm(arm, random.shape[1], random.generator) for arm in range(self.n_arms)]
            )
        )


def test_an_engine_that_keeps_rows_works_live_saved_and_simulated(tmp_path):
    model = pb.models.beta_bernoulli()
    trained(model, {"a": [1, 1, 0, 1], "b": [0]}, engine="bootstrap").save(tmp_path / "bandit.json")
    bandit = pb.Bandit.load(tmp_path / "bandit.json")
    bandit.update("b", 0)
    np.testing.assert_allclose(bandit.summary()["mean"], [4 / 6, 1 / 4], atol=0.003)
    bandits = {engine: pb.Bandit(model, 3, engine=engine) for engine in ("exact", "bootstrap")}
    found = pb.simulate(model, bandits, horizon=30, runs=100, seed=0).summary()[["regret", "se"]]
    assert_same_mean(*found.loc["exact"], *found.loc["bootstrap"])


@pytest.mark.parametrize(
    ("draw", "fault"),
    [(lambda random: np.zeros(3), "the shape"), (lambda random: np.nan * random.normal(), "NaN")],
)
def test_a_mistake_in_an_engines_draws_is_named(draw, fault):
    class Faulty(Bootstrap):
        name = "faulty"

        def posterior(self, context, n_decisions):
            return Drawn(draw)

    bandit = pb.Bandit(MODEL, 3, engine="faulty")
    for call in (bandit.choose, bandit.weights, bandit.summary):
        with pytest.raises(pb.ModelError, match=f"Drawn.draw gave {fault}"):
            call()
