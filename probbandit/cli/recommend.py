"""`probbandit recommend`."""

import argparse

import probbandit as pb
from probbandit.cli import inputs, output


def recommend(options: argparse.Namespace) -> None:
    inputs.check_outputs(options)
    prior, log = inputs.prior(options), inputs.log(options)
    arms = options.arms or getattr(prior, "arms", None)
    if arms is None:
        arms = list(dict.fromkeys(log.labels))
        if not arms:
            raise ValueError("The log has no rows, so name the arms with --arms.")
    bandit = pb.Bandit(prior, arms, policy=inputs.policy(options.policy), minimize=options.minimize, seed=0)
    if options.arms is None and getattr(prior, "arms", None) is None and bandit.snapshot().tells_arms_apart():
        raise ValueError(
            "The model has values that differ by arm, so give the labels in its order with --arms."
        )
    bandit.update_many(log)
    control = next((arm for arm in arms if str(arm) == options.control), options.control)
    table = bandit.summary(control=control).assign(weight=bandit.weights(floor=options.floor))
    if options.output:
        output.save_csv(table, options.output)
    if options.json:
        output.show_json({"engine": bandit.engine, "arms": output.records(table)})
    else:
        output.show(table)
