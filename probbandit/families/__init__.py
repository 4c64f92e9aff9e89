"""Conjugate families in closed form, one a file."""

from probbandit.families.base import Conjugacy, Estimable, Family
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
from probbandit.families.revenue import Revenue
from probbandit.families.rewards import Rewards
from probbandit.families.statistics import Statistics
from probbandit.families.support import Categories

FAMILIES: tuple[type[Family], ...] = (
    NormalGamma,
    Normal,
    BetaBernoulli,
    GammaPoisson,
    GammaExponential,
    DirichletCategorical,
    Revenue,
)

__all__ = [
    "FAMILIES",
    "BetaBernoulli",
    "Categories",
    "Conjugacy",
    "Design",
    "DirichletCategorical",
    "Estimable",
    "Family",
    "GammaExponential",
    "GammaPoisson",
    "Ledger",
    "Linear",
    "Mixture",
    "Normal",
    "NormalGamma",
    "Revenue",
    "Rewards",
    "Statistics",
]
