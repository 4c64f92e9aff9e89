from probbandit.engines.sampling.collapsed import CollapsedTarget
from probbandit.engines.sampling.contextual import ContextTarget
from probbandit.engines.sampling.engine import SampledEngine
from probbandit.engines.sampling.general import GeneralTarget
from probbandit.engines.sampling.health import Health, SamplerWarning
from probbandit.engines.sampling.nuts import SAMPLE_STATS
from probbandit.engines.sampling.sampler import Fit
from probbandit.engines.sampling.target import Held, Target

__all__ = [
    "SAMPLE_STATS",
    "CollapsedTarget",
    "ContextTarget",
    "Fit",
    "GeneralTarget",
    "Health",
    "Held",
    "SampledEngine",
    "SamplerWarning",
    "Target",
]
