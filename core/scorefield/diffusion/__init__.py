"""The diffusion sampler: its network, data-free training, and draws with exact weights."""
