"""`scorefield benchmark`: every choice of diffusion against exact answers, and then on φ⁴ theory.

Each phase is a module with `CASES`, `run(case, seed, device)` and `summary(results)`.
"""
