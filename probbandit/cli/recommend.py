"""`probbandit recommend`."""

import argparse

from probbandit.cli import inputs, output


def recommend(options: argparse.Namespace) -> None:
    inputs.check_outputs(options)
    prior = inputs.prior(options)
    log = inputs.log(options, prior)
    bandit = inputs.bandit(options, prior, log, inputs.policy(options.policy))
    if bandit.features is not None:
        raise ValueError("A contextual model has no one table. In Python, use bandit.summary(context=...).")
    bandit.update_many(log)
    control = next((arm for arm in bandit.arms if str(arm) == options.control), options.control)
    table = bandit.summary(control=control).assign(weight=bandit.weights(floor=options.floor))
    if options.output:
        output.save_csv(table, options.output)
    if options.json:
        output.show_json({"engine": bandit.engine, "arms": output.records(table)})
    else:
        output.show(table)
