"""`probbandit simulate`."""

import argparse
import sys

import probbandit as pb
from probbandit.cli import inputs, output


def simulate(options: argparse.Namespace) -> None:
    inputs.check_outputs(options)
    prior = inputs.prior(options)
    arms = options.arms or getattr(prior, "arms", None) or 10
    if options.arms and len(options.arms) == 1 and options.arms[0].isdecimal():
        arms = int(options.arms[0])
    bandits = {
        text: pb.Bandit(prior, arms, policy=inputs.policy(text, options.horizon), minimize=options.minimize)
        for text in options.policy or ["Thompson", "Horizon", "Uniform"]
    }
    if any(bandit.features is not None for bandit in bandits.values()):
        raise ValueError("A contextual model needs contexts to draw from, which only pb.simulate takes.")
    settings = ("horizon", "runs", "batch_size", "delay", "min_count", "seed")
    simulation = pb.simulate(
        inputs.log(options) if options.log else prior,
        bandits,
        **{name: getattr(options, name) for name in settings},
        progress=sys.stderr.isatty(),
    )
    table = simulation.summary()
    if options.plot:
        output.save_plot(simulation.plot, options.plot)
    if options.output:
        output.save_csv(table, options.output)
    if options.json:
        output.show_json({"truth": simulation.truth, "bandits": output.records(table)})
    else:
        print(f"Regret in {options.horizon:,} rounds, over {options.runs:,} runs on {simulation.truth}:")
        output.show(table)
