"""`probbandit evaluate`."""

import argparse

import probbandit as pb
from probbandit.cli import inputs, output


def evaluate(options: argparse.Namespace) -> None:
    inputs.check_outputs(options)
    policy = None if options.policy is None else inputs.policy(options.policy)
    if options.prior is not None and inputs.is_saved_bandit(options.prior):
        if options.arms or options.minimize:
            raise ValueError("A saved bandit has its own arms and goal, so leave out --arms and --minimize.")
        model = None if options.model is None else inputs.model(options.model)
        bandit = pb.Bandit.load(options.prior, model, policy=policy, carry_over=options.carry_over, seed=0)
        log = inputs.log(options, bandit)
    else:
        needs_no_model = policy and not policy.uses_posterior and not (options.prior or options.model)
        prior = None if needs_no_model else inputs.prior(options)
        log = inputs.log(options, prior)
        bandit = inputs.bandit(options, prior, log, policy)
    table = pb.evaluate(bandit, log, holdout=options.holdout, floor=options.floor, seed=options.seed)
    if options.output:
        output.save_csv(table, options.output)
    if options.json:
        output.show_json({"estimates": output.records(table)})
    else:
        output.show(table)
