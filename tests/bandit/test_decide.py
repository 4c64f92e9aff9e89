"""`decide` and `decide_many`, on each way in which weights are worked out."""

import copy
import functools

import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest

import probbandit as pb
from tests.bandit.engines import HISTORY, MODELS, every_engine
from tests.policies.test_policies import every_policy
from tests.support import assert_shares, trained

EXACT = MODELS["exact"]


def tastes(n_arms, arm, n_country, country, reward=None):
    baseline = numpyro.sample("baseline", dist.Normal(-1, 1.5))
    taste = numpyro.sample("taste", dist.Normal(0, 0.4).expand([n_arms, n_country]).to_event(2))
    numpyro.sample("reward", dist.Bernoulli(logits=baseline + taste[arm, country]), obs=reward)


FEATURES = pd.DataFrame({"x": [0.5, -1.0, 0.0, 30.0], "y": [1.0, 0.2, 0.0, -5.0]})
CASES = {
    "linear": (pb.models.linear(0, 1, 1, 1, 2), FEATURES),
    "shared noise": (pb.models.linear(0, 1, 1, 1, 2, noise="shared"), FEATURES),
    "logistic": (pb.models.logistic(0.5), FEATURES),
    "pooled": (pb.models.logistic(0.5, pooled=True), FEATURES),
    "category": (tastes, pd.DataFrame({"country": ["DE", "FR", "UK", "US"]})),
    "periods": (pb.models.conversion(0.3), None),
}
every_case = pytest.mark.parametrize("name", CASES)


@functools.cache
def _learnt(name, minimize):
    (model, contexts), generator = CASES[name], np.random.default_rng(0)
    rows = {"period": np.arange(200) // 50} if contexts is None else contexts.iloc[np.arange(200) % 3]
    log = pd.DataFrame(rows).assign(
        arm=generator.choice(list("abcd"), 200), reward=generator.random(200) < 0.3
    )
    features = ["x", "y"] if contexts is FEATURES else None
    bandit = pb.Bandit(model, list("abcd"), features=features, minimize=minimize, seed=0)
    bandit.update_many(log)
    return bandit


def learnt(name, minimize=False):
    """With its contexts, one at a time."""
    contexts = CASES[name][1]
    return copy.deepcopy(_learnt(name, minimize)), [None] if contexts is None else contexts.to_dict("records")


@every_case
@pytest.mark.parametrize(("minimize", "exclude"), [(False, None), (True, ["b"]), (False, ["a", "d"])])
def test_weights_are_what_choose_does(name, minimize, exclude):
    bandit, contexts = learnt(name, minimize)
    # Quadrature and the formula for two arms leave only the choices' own error.
    is_exact = name in ("linear", "logistic") or (name != "shared noise" and exclude == ["a", "d"])
    error = 0.5 * (1 / 100_000 + (not is_exact) / 4096) ** 0.5
    for context in contexts:
        chosen = pd.Series(bandit.choose_many(100_000, context=context, exclude=exclude))
        expected = chosen.value_counts(normalize=True).reindex(bandit.arms, fill_value=0)
        np.testing.assert_allclose(bandit.weights(context=context, exclude=exclude), expected, atol=4 * error)


@every_case
@pytest.mark.parametrize("options", [{}, {"floor": 0.15, "exclude": ["c"]}])
def test_a_batch_is_its_decisions_one_by_one(name, options):
    generator = np.random.default_rng(0)
    (bandit, contexts), twin = learnt(name), learnt(name)[0]
    which = generator.integers(len(contexts), size=3000)
    batch = None if contexts == [None] else CASES[name][1].iloc[which]
    found = bandit.decide_many(3000, context=batch, **options)
    expected = pd.DataFrame([twin.decide(context=contexts[at], **options) for at in which])
    assert found["arm"].tolist() == expected["arm"].tolist()
    np.testing.assert_allclose(found["propensity"], expected["propensity"], rtol=1e-9)
    for at, context in enumerate(contexts):
        weights, own = twin.weights(context=context, **options), expected[which == at]
        assert own["propensity"].tolist() == weights[own["arm"]].tolist()
        assert_shares(own["arm"].tolist(), twin.arms, weights)


def test_many_distinct_contexts_keep_their_rows():
    generator = np.random.default_rng(0)
    bandit, twin = learnt("linear")[0], learnt("linear")[0]
    batch = pd.DataFrame(generator.standard_cauchy((1500, 2)), generator.permutation(1500), ["x", "y"])
    found = bandit.decide_many(context=batch, floor=0.01)
    expected = [twin.decide(context=row, floor=0.01) for row in batch.to_dict("records")]
    pd.testing.assert_frame_equal(found, pd.DataFrame(expected, batch.index), rtol=1e-9)


@every_policy
@pytest.mark.parametrize("history", [HISTORY, dict.fromkeys(HISTORY, ())], ids=["learnt", "new"])
def test_each_decision_of_a_batch_sees_those_before_it(policy, history):
    scaled = {arm: [reward / 2 for reward in own] for arm, own in history.items()}
    bandit, twin = (trained(EXACT, scaled, policy=policy) for _ in range(2))
    for _ in range(2):
        found = bandit.decide_many(12, floor=0.05)
        assert list(found.itertuples(index=False)) == [twin.decide(floor=0.05) for _ in range(12)]


@every_engine
def test_inverse_propensities_are_unbiased(model):
    decisions = trained(model, HISTORY).decide_many(100_000, floor=0.1)
    totals = (1 / decisions["propensity"]).groupby(decisions["arm"]).sum() / 100_000
    np.testing.assert_allclose(totals, [1, 1, 1], atol=4 * (9 / 100_000) ** 0.5)


@every_case
def test_kept_weights_follow_the_rewards_and_looking_changes_nothing(name):
    (bandit, contexts), twin = learnt(name), learnt(name)[0]
    first = bandit.weights(context=contexts[0])
    for step in range(30):
        for context in contexts[:3]:
            bandit.weights(context=context, floor=0.2), bandit.weights(context=context, exclude=["a"])
        context = contexts[step % min(len(contexts), 3)]
        assert bandit.decide(context=context, floor=0.1) == twin.decide(context=context, floor=0.1)
        for own in (bandit, twin):
            own.update("b", 1, context=context or {"period": 3})
    last = bandit.weights(context=contexts[0])["b"]
    assert last == pytest.approx(
        bandit.choose_many(20_000, context=contexts[0]).count("b") / 20_000, abs=0.035
    )
    assert last > first["b"] + 0.1


def test_a_batch_of_contexts_with_no_features():
    found = pb.Bandit(CASES["linear"][0], 4).decide_many(context=np.zeros((5, 0)))
    np.testing.assert_allclose(found["propensity"], [0.25] * 5)


def test_arms_that_read_the_same_weights_share_the_traffic():
    def alike(n_arms, arm, age, reward=None):
        baseline = numpyro.sample("baseline", dist.Normal(-1, 1.5))
        slope = numpyro.sample("slope", dist.Normal(0, 1).expand([n_arms]).to_event(1))
        numpyro.sample("reward", dist.Bernoulli(logits=baseline + slope[arm] * age), obs=reward)

    np.testing.assert_allclose(pb.Bandit(alike, 3).weights(context={"age": 0}), 1 / 3)


def test_labels_keep_their_types():
    for labels in ([1, 2.5, None, ("a", 1)], [3, 4], ["x", "y"], [("a", 1), ("b", 2)], [True, False]):
        found = pb.Bandit(EXACT, labels, seed=0).decide_many(200)["arm"].tolist()
        assert {(type(own), own) for own in found} == {(type(own), own) for own in labels}


def test_bad_requests_are_refused_and_change_nothing():
    bandit, twin = learnt("linear")[0], learnt("linear")[0]
    for n, options, words in [
        (3, {"context": FEATURES}, "n is 3, but there are 4 contexts"),
        (10**8 + 1, {"context": FEATURES[:1]}, "100,000,000"),
        (-1, {"context": FEATURES[:1]}, "n must be"),
        (0, {"context": FEATURES[:1], "floor": 0.3}, "floor must be"),
        (None, {"context": FEATURES, "floor": np.nan}, "floor must be"),
        (None, {"context": FEATURES, "exclude": list("abcd")}, "none to choose"),
    ]:
        with pytest.raises(ValueError, match=words):
            bandit.decide_many(n, **options)
    empty = bandit.decide_many(context=[])
    assert (empty.columns.tolist(), len(empty)) == (["arm", "propensity"], 0)
    pd.testing.assert_frame_equal(bandit.decide_many(context=FEATURES), twin.decide_many(context=FEATURES))
