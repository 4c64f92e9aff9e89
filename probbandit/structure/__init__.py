"""Reading a NumPyro model: checking the contract and recognising conjugacy."""

from probbandit.structure.bound_model import BoundModel
from probbandit.structure.conjugacy import Conjugate, NotConjugate, recognise
from probbandit.structure.context import takes_context
from probbandit.structure.contract import bind, check_many_rows, for_outcome, resized, sketch
from probbandit.structure.dependence import implied_variance, known_noise, plain_likelihood
from probbandit.structure.distributions import leaves_of
from probbandit.structure.hierarchy import Hierarchy
from probbandit.structure.inputs import encoding_for
from probbandit.structure.interpreter import compiled, uncompiled
from probbandit.structure.latent_gaussian import LatentGaussian, NotLatentGaussian
from probbandit.structure.latents import Coordinates, is_bounded, map_prior
from probbandit.structure.likelihood import Likelihood, RowModel, describe_rows, draw_rewards, latent_values
from probbandit.structure.linear import recognise_linear
from probbandit.structure.lookups import Lookups
from probbandit.structure.mixtures import recognise_mixed_hierarchy, recognise_mixture
from probbandit.structure.program import Program, map_draws
from probbandit.structure.sites import Model, Trace
from probbandit.structure.symmetry import are_copies, tells_alike_arms_apart, tells_arms_apart
from probbandit.structure.tracing import with_params
from probbandit.structure.with_inputs import WithInputs
from probbandit.structure.worth import AffineWorth, ModelWorth, Worth
