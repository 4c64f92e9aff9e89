"""One model for each engine, shared so that each is compiled once."""

import pytest

import probbandit as pb
from models.outliers import outliers
from tests.engines.hierarchies import normal

MODELS = {"exact": pb.models.normal_gamma(1, 0.5, 3, 2), "collapsed": normal, "mcmc": outliers}
HISTORY = {"a": [1.0, 2.0, 1.4, 0.9], "b": [1.6, 0.8], "c": [0.2, 1.1, 0.7]}

every_engine = pytest.mark.parametrize("model", MODELS.values(), ids=MODELS)
