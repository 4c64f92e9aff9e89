"""The collapsed and MCMC engines: a weighted pool of draws, refitted by warm-started NUTS."""

from probbandit.engines.sampling.collapsed import CollapsedTarget
from probbandit.engines.sampling.engine import SampledEngine
from probbandit.engines.sampling.general import GeneralTarget
from probbandit.engines.sampling.health import Health, SamplerWarning

__all__ = ["CollapsedTarget", "GeneralTarget", "Health", "SampledEngine", "SamplerWarning"]
