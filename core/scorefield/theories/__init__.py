"""Theories: `base` has the contract, `registry` the families, and `phi4` the first of them. None needs torch."""
