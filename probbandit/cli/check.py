"""`probbandit check`."""

import argparse

import probbandit as pb
from probbandit.cli import inputs, output


def check(options: argparse.Namespace) -> None:
    inputs.check_outputs(options)
    prior = inputs.prior(options)
    result = pb.check(prior, inputs.log(options, prior), arms=options.arms, seed=options.seed)
    table = result.summary()
    output.save_figure(result.plot, options.plot)
    if options.json:
        output.show_json(
            {"passed": result.passed, "findings": result.findings, "checks": output.records(table)}
        )
        return
    output.show(table.drop(columns="finding"))
    print(
        "", *map(output.printable, repr(result).split("\n")), f"Saved the figure to {options.plot}.", sep="\n"
    )
