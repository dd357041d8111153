"""The lattice and its modes, the action, and what is measured on a configuration."""
