"""Hamiltonian Monte Carlo: many chains in one batch, in mode space, with a mass that is diagonal there."""
