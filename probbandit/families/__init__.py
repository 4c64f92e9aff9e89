"""Conjugate families in closed form, one a file."""

from probbandit.families.base import Conjugacy, Estimable, Family
from probbandit.families.beta_bernoulli import BetaBernoulli
from probbandit.families.dirichlet_categorical import DirichletCategorical
from probbandit.families.gamma import GammaExponential, GammaPoisson
from probbandit.families.linear import Design, Linear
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
