"""Models with inputs: a day effect, a growing catalogue, text in a context, and several outcomes."""

import jax
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd

import probbandit as pb
from benchmarks.timing import header, row, seconds, shown, side_by_side
from models.purchase_amount import purchase_amount

_VISITORS = 200_000
_ROUNDS = 20_000


def by_day(n_arms, arm, n_days, day, reward=None):
    with numpyro.plate("arms", n_arms):
        appeal = numpyro.sample("appeal", dist.Normal(-3, 1))
    with numpyro.plate("days", n_days):
        swing = numpyro.sample("swing", dist.Normal(0, 0.3))
    numpyro.deterministic("expected_reward", jax.nn.sigmoid(appeal[arm]))
    numpyro.sample("reward", dist.Bernoulli(logits=appeal[arm] + swing[day]), obs=reward)


def catalogue(n_arms, arm, price, n_genres, genre, reward=None):
    logits = numpyro.param("of_genre", np.zeros(n_genres))[genre] + numpyro.param("of_price", 0.0) * price
    weight, mean = numpyro.param("weight", 10.0, constraint=dist.constraints.positive), jax.nn.sigmoid(logits)
    with numpyro.plate("arms", n_arms):
        rate = numpyro.sample("rate", dist.Beta(weight * mean, weight * (1 - mean)))
    numpyro.sample("reward", dist.Bernoulli(rate[arm]), obs=reward)


def further_days(rng):
    bandit, times = pb.Bandit(by_day, [*"abcd"], seed=0), []
    for day in pd.date_range("2027-01-04", periods=14):
        arm = rng.choice(4, _VISITORS, p=bandit.weights(floor=0.02))
        reward = rng.logistic(size=_VISITORS) < -3 + 0.02 * arm + rng.normal(0, 0.2)
        log = pd.DataFrame({"arm": np.array(bandit.arms)[arm], "day": day, "reward": reward})
        times.append(seconds(lambda log=log: (bandit.update_many(log), bandit.weights())))
    row("A further day of 200,000 raw rows, and weights: the median of 14", shown(np.median(times)))
    row("The slowest of those, which compiles", shown(max(times)))


def new_items(rng):
    items = pd.DataFrame({"price": rng.normal(size=10_000), "genre": rng.choice([*"abcdefgh"], 10_000)})
    mean = 1 / (1 + np.exp(3 + 0.5 * items["price"][:5000]))
    log = {
        "arm": range(5000),
        "trials": 200,
        "successes": rng.binomial(200, rng.beta(80 * mean, 80 * (1 - mean))),
    }
    priors = []
    row(
        "Fitting a catalogue's prior to 5,000 items, cold",
        shown(seconds(lambda: priors.append(pb.fit_prior(catalogue, log, arm_features=items[:5000])))),
    )

    def join(seed):
        bandit, new = pb.Bandit(priors[0], 5000 - seed), items[5000 - seed : 6000 - seed]
        bandit.update_many(pd.DataFrame(log)[: 5000 - seed])
        return lambda: (bandit.add_arms(new.index, arm_features=new), bandit.choose())

    row("1,000 arms join those 5,000, and a decision", shown(*side_by_side(join)))


def text_in_a_context(rng):
    table = pd.DataFrame({f"x{at}": rng.normal(size=_ROUNDS) for at in range(3)})
    table = table.assign(
        **{
            f"c{size}": rng.integers(size, size=_ROUNDS).astype(str).astype(object) + "th"
            for size in (12, 3, 5)
        }
    )

    def deciding(contexts):
        def setup(seed):
            bandit = pb.Bandit(pb.models.linear(0, 1, 2, 2, 1), 10, seed=seed)
            bandit.update_many(
                {"arm": np.arange(_ROUNDS) % 10, "reward": rng.normal(size=_ROUNDS)}, context=contexts
            )
            visitors = contexts.to_dict("records")
            return lambda: [bandit.choose(context=visitor) for visitor in visitors]

        return setup

    encoded = pd.get_dummies(table, dtype=float)
    texts, numbers = side_by_side(deciding(table), deciding(encoded))
    row("A decision of `linear`, from a dict of three numbers and three texts", shown(texts / _ROUNDS))
    row("The same from a dict of the 23 numbers that those become", shown(numbers / _ROUNDS))


def several_outcomes(rng):
    bought = rng.random(1_000_000) < 0.05
    log = pd.DataFrame(
        {
            "arm": rng.integers(10, size=len(bought)),
            "bought": bought,
            "amount": np.where(bought, rng.gamma(2, 20, len(bought)), np.nan),
        }
    )

    def learning(seed):
        bandit = pb.Bandit(purchase_amount(40), 10, seed=seed)
        return lambda: bandit.update_many(log)

    def playing(seed):
        bandit, outcomes = (
            pb.Bandit(purchase_amount(40), 10, seed=seed),
            log[:2000].drop(columns="arm").to_dict("records"),
        )
        return lambda: [bandit.update(bandit.choose(), each) for each in outcomes]

    batch, rounds = side_by_side(learning, playing)
    row("A million rows of a purchase and its amount", shown(batch))
    row("A decision and an update with those two outcomes, on 10 arms", shown(rounds / 2000))


def main():
    header("Task", "Time")
    for task in further_days, new_items, text_in_a_context, several_outcomes:
        task(np.random.default_rng(0))
