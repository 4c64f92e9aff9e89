"""Setting the scales of a ready-made model that has no closed form."""

import numpy as np

from probbandit.fitting.prior import Prior
from probbandit.logs import Log
from probbandit.structure import Declaration


def fit_scales(declaration: Declaration, log: Log) -> Prior | None:
    """The model with each param set by its own rule, or None unless they all have one."""
    params = declaration.table.params
    rules = {name: param.estimate for name, param in params.items() if param.estimate is not None}
    if not rules or len(rules) < len(params):
        return None
    if not len(log):
        raise ValueError("The log is empty, so there is nothing to fit.")
    values = {name: rule(log.arm, log.reward) for name, rule in rules.items()}
    for name, value in values.items():
        if not np.all(params[name].constraint(value)):
            raise ValueError(
                f"The log does not determine {name}, which comes out as {value:g}. Give it a value."
            )
    return Prior(declaration.model, values, method="moments")
