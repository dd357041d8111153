"""Lattice φ⁴ theory by HMC and by data-free diffusion, with honest errors.

import scorefield

theory = scorefield.Theory(shape=(8, 8), kappa=0.2705, lambda_=0.022)
study = scorefield.run_study(theory, seed=1)
print(study.diffusion.observables["binder_cumulant"], study.hmc.observables["binder_cumulant"])
"""

import lazy_loader

# The public names are in __init__.pyi. Each is imported on first use, since torch takes seconds.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
