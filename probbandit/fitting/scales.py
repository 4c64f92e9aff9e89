"""Setting the scales of a ready-made model by simple moments."""

import numpy as np

from probbandit.logs import Log
from probbandit.structure import Run


def fit_scales(table: Run, log: Log) -> dict[str, float]:
    """A value for each param that has its own rule."""
    values = {name: param.estimate(log) for name, param in table.params.items() if param.estimate is not None}
    for name, value in values.items():
        if not np.all(table.params[name].constraint(value)):
            raise ValueError(
                f"The log does not determine {name}, which comes out as {np.min(value):g}. Give it a value."
            )
    return values
