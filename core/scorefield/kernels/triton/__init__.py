"""Kernels for a GPU. Only a machine that has one imports them, since Triton may be missing from any other."""
