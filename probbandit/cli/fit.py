"""`probbandit fit`."""

import argparse

import probbandit as pb
from probbandit.cli import inputs, output


def fit(options: argparse.Namespace) -> None:
    inputs.check_outputs(options)
    model, log = inputs.model(options.model), inputs.log(options)
    prior = pb.fit_prior(
        model, log, method=options.method, regularize=not options.no_regularize, arms=options.arms
    )
    table = prior.summary().rename_axis("name")
    if options.plot:
        output.save_plot(lambda ax: prior.plot(log, ax), options.plot)
    if options.output:
        prior.save(options.output)
    if options.json:
        facts = {name: getattr(prior, name) for name in ("params", "log_evidence", "method", "approximation")}
        output.show_json({**facts, "summary": output.records(table)})
        return
    how = "moments" if prior.method == "moments" else "maximum marginal likelihood"
    print(f"Fitted to a {repr(log)[1:-1].replace('Log', 'log')}, by {how}.")
    if prior.approximation:
        print(f"It was approximated by {prior.approximation}.")
    output.show(table)
    print(f"Saved the prior to {options.output}." if options.output else "To save the prior, give --output.")
