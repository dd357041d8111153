"""The mathematics of continuous diffusion, which knows nothing of lattices.

Data φ are noised as x = φ + σε. G is the variance of a centred Gaussian that is close to the data: one number, or one
for each component. z = x/√(G + σ²) is the whitened point, and s the score of x.
"""
