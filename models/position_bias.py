"""Items in a slate, where those further down are clicked less whatever they are.

Show `bandit.rank(k)`, and give each item's click with the `position` that it had. A decision needs no
position, since an item's worth is its rate in a typical one. Items and positions are each pooled, with a
learnt spread. They can be told apart only as far as items have been shown in several positions.
"""

import jax
import numpyro
import numpyro.distributions as dist


def position_bias(n_arms, arm, n_positions, position, reward=None):
    baseline = numpyro.sample("baseline", dist.Normal(-4, 2))
    item_sd = numpyro.sample("item_sd", dist.HalfNormal(0.5))
    position_sd = numpyro.sample("position_sd", dist.HalfNormal(1))
    with numpyro.plate("arms", n_arms):
        appeal = baseline + item_sd * numpyro.sample("item", dist.Normal())
    with numpyro.plate("positions", n_positions):
        bias = numpyro.deterministic("bias", position_sd * numpyro.sample("place", dist.Normal()))
    numpyro.deterministic("expected_reward", jax.nn.sigmoid(appeal[arm]))
    numpyro.sample("reward", dist.Bernoulli(logits=appeal[arm] + bias[position]), obs=reward)
