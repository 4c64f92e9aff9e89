"""Ready-made models. They are ordinary NumPyro functions, recognised like any other.

A hyperparameter that you give is fixed. Where its type is `ByArm`, it may be one number for all the arms, a
list in their order, or a dict by their labels. One that you leave out is a `numpyro.param` of that name, for
`fit_prior` to estimate.
"""

from probbandit.models.conjugate import (
    beta_bernoulli,
    dirichlet_categorical,
    gamma_exponential,
    gamma_poisson,
    gaussian,
    normal_gamma,
)
from probbandit.models.hierarchical import hierarchical_bernoulli, hierarchical_normal
from probbandit.models.hurdle import revenue
from probbandit.models.live_tests import conversion, metric
from probbandit.models.regression import linear, logistic

__all__ = [
    "beta_bernoulli",
    "conversion",
    "dirichlet_categorical",
    "gamma_exponential",
    "gamma_poisson",
    "gaussian",
    "hierarchical_bernoulli",
    "hierarchical_normal",
    "linear",
    "logistic",
    "metric",
    "normal_gamma",
    "revenue",
]
