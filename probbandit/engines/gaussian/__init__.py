"""The engine for latent Gaussian models."""

from probbandit.engines.gaussian.engine import GaussianEngine
