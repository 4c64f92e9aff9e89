"""Vowpal Wabbit and bayesianbandits on rewards of 0 or 1, as contenders for `context.player`."""

from functools import partial

import bayesianbandits
import numpy as np
import vowpalwabbit

from benchmarks.context import with_learners


def with_vowpal_wabbit(n_arms, n_features, seed, options="--cb_explore {n_arms} --epsilon 0.05"):
    """Its contexts are written as text beforehand, and with `--cb_explore_adf` each is parsed only once."""
    workspace = vowpalwabbit.Workspace(f"{options.format(n_arms=n_arms)} --random_seed {seed} --quiet")
    generator, last, has_actions = np.random.default_rng(seed), {}, "adf" in options
    actions = [f"|a {arm}" for arm in range(n_arms)]

    def prepare(x):
        features = " ".join(f"x{at}:{value:.5g}" for at, value in enumerate(x.tolist()) if value)
        return [f"shared |c one {features}", *actions] if has_actions else f"|c {features}"

    def choose(text):
        last["example"] = example = workspace.parse(text) if has_actions else text
        chances, left = workspace.predict(example), generator.random()
        for arm, last["chance"] in enumerate(chances):  # noqa: B007
            if (left := left - last["chance"]) < 0:
                break
        return arm

    def update(arm, reward, text):
        if not has_actions:
            workspace.learn(f"{arm + 1}:{-reward}:{last['chance']} {text}")
            return
        last["example"][arm + 1].set_label_string(f"0:{-reward}:{last['chance']}")
        workspace.learn(last["example"])
        workspace.finish_example(last["example"])

    return prepare, choose, update


def with_glm(n_arms, n_features, seed, alpha=1.0, approximator=None):
    learner = partial(bayesianbandits.BayesianGLM, alpha=alpha, link="logit", approximator=approximator)
    return with_learners(learner, n_arms, seed)
