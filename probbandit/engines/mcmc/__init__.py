from probbandit.engines.mcmc.collapsed import CollapsedTarget
from probbandit.engines.mcmc.contextual import ContextTarget
from probbandit.engines.mcmc.engine import SampledEngine
from probbandit.engines.mcmc.general import GeneralTarget
from probbandit.engines.mcmc.health import SamplerDiagnostics, SamplerWarning
from probbandit.engines.mcmc.nuts import SAMPLE_STATS
from probbandit.engines.mcmc.sampler import Fit
from probbandit.engines.mcmc.target import Held, Target

__all__ = [
    "SAMPLE_STATS",
    "CollapsedTarget",
    "ContextTarget",
    "Fit",
    "GeneralTarget",
    "Held",
    "SampledEngine",
    "SamplerDiagnostics",
    "SamplerWarning",
    "Target",
]
