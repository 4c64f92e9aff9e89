from probbandit.engines.sampling.collapsed import CollapsedTarget
from probbandit.engines.sampling.engine import SampledEngine
from probbandit.engines.sampling.general import GeneralTarget
from probbandit.engines.sampling.health import Health, SamplerWarning
from probbandit.engines.sampling.target import Held, Target

__all__ = ["CollapsedTarget", "GeneralTarget", "Health", "Held", "SampledEngine", "SamplerWarning", "Target"]
