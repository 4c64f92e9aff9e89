"""Reading a NumPyro model: checking the contract and recognising conjugacy."""

from probbandit.structure.conjugacy import Conjugate, recognise
from probbandit.structure.context import takes_context
from probbandit.structure.contract import check_many_rows, declare, resized, sketch
from probbandit.structure.coordinates import Coordinates, is_bounded
from probbandit.structure.declaration import Declaration
from probbandit.structure.dependence import known_noise
from probbandit.structure.forms import NotConjugate
from probbandit.structure.hierarchy import Hierarchy
from probbandit.structure.likelihood import Likelihood
from probbandit.structure.linear import recognise_linear
from probbandit.structure.lookups import Lookups
from probbandit.structure.mixtures import recognise_mixed_hierarchy, recognise_mixture
from probbandit.structure.prior_draws import map_prior
from probbandit.structure.program import Program, map_draws
from probbandit.structure.reward_draws import draw_rewards
from probbandit.structure.row_model import RowModel, describe_rows, latent_values
from probbandit.structure.sites import Model, Run, with_params
from probbandit.structure.standard import leaves_of
from probbandit.structure.symmetry import are_copies, tells_arms_apart
from probbandit.structure.worth import AffineWorth, ModelWorth, Worth

__all__ = [
    "AffineWorth",
    "Conjugate",
    "Coordinates",
    "Declaration",
    "Hierarchy",
    "Likelihood",
    "Lookups",
    "Model",
    "ModelWorth",
    "NotConjugate",
    "Program",
    "RowModel",
    "Run",
    "Worth",
    "are_copies",
    "check_many_rows",
    "declare",
    "describe_rows",
    "draw_rewards",
    "is_bounded",
    "known_noise",
    "latent_values",
    "leaves_of",
    "map_draws",
    "map_prior",
    "recognise",
    "recognise_linear",
    "recognise_mixed_hierarchy",
    "recognise_mixture",
    "resized",
    "sketch",
    "takes_context",
    "tells_arms_apart",
    "with_params",
]
