"""Model and log in, prior out."""

from probbandit.fitting.fit import fit_prior, match_moments
from probbandit.fitting.prior import Prior
