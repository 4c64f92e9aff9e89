"""Our policies beside the best that is known for Bernoulli arms whose rates are uniform."""

import numpy as np
from scipy import special

import probbandit as pb
from benchmarks.timing import header, row

MODEL = pb.models.beta_bernoulli(1, 1)
PROBLEMS = [(2, 200, 10_000), (10, 1000, 1000)]
"""Arms, rounds and runs."""
_RATES = np.sin(np.pi / 2 * (np.arange(128) + 0.5) / 128) ** 2
"""Posteriors are about equally wide on this scale, whatever their rates."""


def least_regret(horizon):
    """For two arms, by backward induction over their clicks and the first one's pulls."""
    later = np.zeros((horizon + 1,) * 3)
    for done in reversed(range(horizon)):
        pulls, clicks, other = np.ogrid[: done + 1, : done + 1, : done + 1]
        # States that cannot be reached are worked out too, and never read by one that can.
        first, second = (
            np.minimum((clicks + 1) / (pulls + 2), 1),
            np.minimum((other + 1) / (done - pulls + 2), 1),
        )
        by_first = first * (1 + later[1:, 1:, :-1]) + (1 - first) * later[1:, :-1, :-1]
        by_second = second * (1 + later[:-1, :-1, 1:]) + (1 - second) * later[:-1, :-1, :-1]
        later = np.maximum(by_first, by_second)
    return 2 / 3 * horizon - later.item()


def _beta_parameters(state):
    clicks = (state.statistics.count * state.statistics.mean).round()
    return clicks + 1, state.statistics.count - clicks + 1


class OptimisticGittins(pb.policies.Policy):
    """Gutin and Farias (2016), looking one step ahead, with their discount of 1 - 1/(t + 100)."""

    is_vectorised = True

    def scores(self, state, random):
        alpha, beta = _beta_parameters(state)
        distinct, which = np.unique(alpha + 1j * beta, return_inverse=True)
        alpha, beta, discount = distinct.real, distinct.imag, 1 - 1 / (state.round + 100)
        index = mean = alpha / (alpha + beta)
        for _ in range(10):  # Newton's method on index = mean + discount E max(index - rate, 0).
            partial_mean = mean * special.betainc(alpha + 1, beta, index)
            index = (mean - discount * partial_mean) / (1 - discount * special.betainc(alpha, beta, index))
        return index[which]


class InformationDirected(pb.policies.Policy):
    """Russo and Van Roy's (2018) variance-based form, by quadrature."""

    is_vectorised = True

    def scores(self, state, random):
        alpha, beta = (own.T[..., None] for own in _beta_parameters(state))
        mass = special.softmax((alpha - 0.5) * np.log(_RATES) + (beta - 0.5) * np.log1p(-_RATES), axis=-1)
        below = np.maximum(mass.cumsum(axis=-1) - mass / 2, 1e-100)
        mean_below = ((mass * _RATES).cumsum(axis=-1) - mass * _RATES / 2) / below
        wins = mass / below * below.prod(axis=1, keepdims=True) + 1e-300
        chance, arms = wins.sum(axis=-1), np.arange(len(state.pending))
        # Runs by the arm that is best by the arm whose mean it is.
        given = wins @ mean_below.mT
        given[:, arms, arms] = wins @ _RATES
        given, chance = given / chance[..., None], chance / chance.sum(axis=1, keepdims=True)
        mean = np.vecmat(chance, given)
        regret = np.vecdot(chance, given[:, arms, arms])[:, None] - mean
        gain = np.vecmat(chance, (given - mean[:, None]) ** 2) + 1e-100
        return 1.0 * (arms[:, None] == _least_ratio(regret, gain, random.generator))


def _least_ratio(regret, gain, generator):
    """For each run, an arm from the mix of two whose squared regret is least for what it gains."""
    (n_runs, n_arms), runs = regret.shape, np.arange(len(regret))
    more_regret, more_gain = (own[:, :, None] - own[:, None] for own in (regret, gain))
    share = np.nan_to_num(regret[:, None] / more_regret - 2 * gain[:, None] / more_gain).clip(0, 1)
    ratio = (regret[:, None] + share * more_regret) ** 2 / (gain[:, None] + share * more_gain)
    first, second = np.divmod(np.nan_to_num(ratio, nan=np.inf).reshape(n_runs, -1).argmin(axis=1), n_arms)
    return np.where(generator.random(n_runs) < share[runs, first, second], first, second)


def regrets(n_arms, horizon, runs):
    policies = {
        "`Horizon`": pb.policies.Horizon(horizon),
        "`RandomizedIndex`": pb.policies.RandomizedIndex(),
        "Optimistic Gittins index": OptimisticGittins(),
        "Information-directed sampling": InformationDirected(),
        "`Thompson`": pb.policies.Thompson(),
    }
    bandits = {name: pb.Bandit(MODEL, n_arms, policy=policy) for name, policy in policies.items()}
    found = pb.simulate(MODEL, bandits, horizon=horizon, runs=runs, seed=0, progress=False).summary()
    return {name: f"{found.regret[name]:.2f} ± {found.se[name]:.2f}" for name in policies}


def main():
    header("Policy", *(f"{n_arms} arms, {horizon:,} rounds" for n_arms, horizon, _ in PROBLEMS))
    row("The exact optimum", f"{least_regret(PROBLEMS[0][1]):.3f}", "")
    columns = [regrets(*problem) for problem in PROBLEMS]
    for name in columns[0]:
        row(name, *(own[name] for own in columns))
