"""The model for a log that comes with none."""

import argparse
from dataclasses import replace

lazy import numpy as np

import probbandit as pb
from probbandit.cli import inputs
from probbandit.cli.output import say
lazy from probbandit.fitting.fit import fit_scales
lazy from probbandit.fitting.prior import specimen
lazy from probbandit.logs import Encoding
lazy from probbandit.logs.bars import require_bars
lazy from probbandit.models.ready_made import ReadyMade
lazy from probbandit.structure import Model, sketch

_REASONS = {
    "conversion": "every reward is 0 or 1",
    "revenue": "most rewards are 0, and the rest are amounts",
    "metric": "the rewards are neither all 0 or 1, nor known to be mostly 0",
}


def model_and_log(options: argparse.Namespace, with_scales: bool = True) -> tuple[Model, pb.Log]:
    """With `with_scales`, the default models take any scales that they lack from the log."""
    if is_chosen := options.prior is None and options.model is None:
        if getattr(options, "context", None):
            raise ValueError(
                "--context needs a model that takes features, such as --model linear or logistic."
            )
        options.model = "conversion"  # The three read the same columns.
    model = inputs.prior(options)
    log = inputs.log(options, model)
    if options.prior is None and options.model in _REASONS:
        require_bars(log, expects_spread=True)
    if is_chosen:
        options.model = _suited_to(log)
        if options.window and options.model == "metric":
            raise ValueError(f"--window is for conversions and sales, but {_REASONS['metric']}.")
        model = inputs.prior(options)
        say(f"using the model {options.model}, since {_REASONS[options.model]}. --model names another.")
    if with_scales and len(log) and options.prior is None:
        model = _with_scales(model, log, is_chosen)
    return model, log


def _suited_to(log: pb.Log) -> str:
    if (witnesses := log.detail.witnesses) is None:
        return "metric"
    if np.isin(witnesses.reward, [0, 1]).all():
        return "conversion"
    return "revenue" if np.average(log.rows.reward == 0, weights=log.rows.count) > 0.5 else "metric"


def _with_scales(model: Model, log: pb.Log, is_chosen: bool) -> Model:
    """How much arms and periods differ is left alone, since one experiment says little about that."""
    if not isinstance(model, ReadyMade) or model.__name__ not in _REASONS:
        return model
    trace = sketch(specimen(model, 2, Encoding()), 2).reference
    params = {
        name: param
        for name, param in trace.params.items()
        if param.missing or (is_chosen and name == "typical_rate")
    }
    if not (scales := fit_scales(replace(trace, params=params), log)):
        return model
    say(f"taking {' and '.join(f'{name} = {value:.3g}' for name, value in scales.items())} from the log.")
    return pb.Prior(model, scales)
