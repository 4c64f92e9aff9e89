"""The engines that run NUTS: on every latent, or on those that conjugate arms share."""

from probbandit.engines.mcmc.engine import CollapsedEngine, MCMCEngine
from probbandit.engines.mcmc.health import SamplerDiagnostics, SamplerWarning
from probbandit.engines.mcmc.nuts import SAMPLE_STATS
from probbandit.engines.mcmc.sampler import Fit
