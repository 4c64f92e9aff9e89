"""`probbandit demo`."""

import argparse

import probbandit as pb
from probbandit.cli import inputs, output

_ARMS = 10
_ROUNDS = 2000


def demo(options: argparse.Namespace) -> None:
    from probbandit.examples import movielens_halves

    inputs.check_outputs(options)
    runs, seed = options.runs, options.seed
    history, held_out = movielens_halves(seed)
    print("MovieLens ratings (Harper and Konstan 2015), split by film.")
    print(f"\nA Normal-Gamma prior, fitted to {len(history):,} ratings of {len(history.labels):,} films:")
    prior = pb.fit_prior(pb.models.normal_gamma(), history)
    for name, value in prior.params.items():
        print(f"  {name:<6}{value:8.3f}")

    print(f"\nStars lost in {_ROUNDS:,} recommendations among {_ARMS} other films, over {runs:,} runs:")
    bandits = {
        "Horizon, fitted prior": pb.Bandit(prior, _ARMS, policy=pb.policies.Horizon(_ROUNDS)),
        "VarTS, fitted prior": pb.Bandit(prior, _ARMS),
        "TS20, vague prior": pb.Bandit(None, _ARMS, policy=pb.policies.TS20()),
    }
    simulation = pb.simulate(held_out, bandits, horizon=_ROUNDS, runs=runs, seed=seed)
    table = simulation.summary()[["regret", "se", "median", "q99", "found_best"]].rename_axis(None)
    print(table.to_string(float_format="{:.2f}".format))

    title = f"Stars lost among {_ARMS} held-out MovieLens films"
    output.save_plot(lambda ax: simulation.plot(ax).set_title(title), options.output)
    print(f"\nSaved the plot to {options.output}")
