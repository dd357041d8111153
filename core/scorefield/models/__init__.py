"""Diffusion models of a theory: their networks and prior, the flow and the path that draw from them, and training."""
