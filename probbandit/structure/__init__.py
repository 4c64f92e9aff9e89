"""Reading a NumPyro model: checking the contract and recognising conjugacy."""

from probbandit.structure.conjugacy import Conjugate, NotConjugate, recognise
from probbandit.structure.contract import declare
from probbandit.structure.declaration import Declaration
from probbandit.structure.prior_draws import map_prior
from probbandit.structure.rows import row_axis
from probbandit.structure.sites import Model, Run
from probbandit.structure.worth import AffineWorth, ModelWorth, Worth

__all__ = [
    "AffineWorth",
    "Conjugate",
    "Declaration",
    "Model",
    "ModelWorth",
    "NotConjugate",
    "Run",
    "Worth",
    "declare",
    "map_prior",
    "recognise",
    "row_axis",
]
