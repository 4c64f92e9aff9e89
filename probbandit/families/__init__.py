"""Conjugate families in closed form, one a file."""

from probbandit.families.base import Conjugacy, Family
from probbandit.families.beta_bernoulli import BetaBernoulli
from probbandit.families.design import Design
from probbandit.families.dirichlet_categorical import DirichletCategorical
from probbandit.families.gamma_exponential import GammaExponential
from probbandit.families.gamma_poisson import GammaPoisson
from probbandit.families.ledger import Ledger
from probbandit.families.linear import Linear
from probbandit.families.mixture import Mixture
from probbandit.families.normal import Normal
from probbandit.families.normal_gamma import NormalGamma
from probbandit.families.rewards import Rewards
from probbandit.families.statistics import Statistics

FAMILIES: tuple[type[Family], ...] = (
    NormalGamma,
    Normal,
    BetaBernoulli,
    GammaPoisson,
    GammaExponential,
    DirichletCategorical,
)

__all__ = [
    "FAMILIES",
    "BetaBernoulli",
    "Conjugacy",
    "Design",
    "DirichletCategorical",
    "Family",
    "GammaExponential",
    "GammaPoisson",
    "Ledger",
    "Linear",
    "Mixture",
    "Normal",
    "NormalGamma",
    "Rewards",
    "Statistics",
]
