"""Samplers: weighted draws from any Proposal, Markov chains, and thermodynamic integration. Each is a Run."""
