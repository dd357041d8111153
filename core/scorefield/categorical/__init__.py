"""Diffusion over arrays of tokens."""

from scorefield.categorical.model import CategoricalDiffusion, TokenPerceptron
from scorefield.parts.learning import fit

__all__ = ["CategoricalDiffusion", "TokenPerceptron", "fit"]
