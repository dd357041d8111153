"""Exact answers, from formulas and quadrature that share no code with the samplers."""

from functools import cache

import numpy as np


def action(theory, fields):
    """S of fields (N, *shape), straight from its definition."""
    axes = tuple(range(1, fields.ndim))
    hopping = sum(fields * np.roll(fields, -1, axis) for axis in axes)
    return (-2 * theory.kappa * hopping + site_potential(theory, fields)).sum(axes)


def site_potential(theory, values):
    further = sum(coefficient * values**power for power, coefficient in theory.terms.items())
    return (1 - 2 * theory.lambda_) * values**2 + theory.lambda_ * values**4 + further - theory.external_field * values


def free_variances(theory):
    """⟨|φ_k|²⟩ = 1/(2 − 4κ Σ_μ cos k_μ) at λ = 0, in the order of NumPy's FFT."""
    cosines = np.meshgrid(*(np.cos(2 * np.pi * np.fft.fftfreq(extent)) for extent in theory.shape), indexing="ij")
    return 1 / (2 - 4 * theory.kappa * sum(cosines))


def free_field(theory):
    """Every observable at λ = 0."""
    variances = free_variances(theory)
    susceptibility = variances.flat[0]
    return {
        "magnetization": 0.0,
        "abs_magnetization": np.sqrt(2 / np.pi * susceptibility / theory.volume),
        "susceptibility": susceptibility,
        "abs_susceptibility": susceptibility * (1 - 2 / np.pi),
        "binder_cumulant": 0.0,
        "action_density": 0.5,
        "phi_squared": variances.mean(),
        "free_energy_density": -np.log(2 * np.pi * variances).mean() / 2,
    }


@cache
def quadrature(theory, reach=3.6, points=36):
    """Every observable on a lattice of up to four sites, by the trapezoidal rule on each."""
    # Each site has its own offset, so that m takes values on a fine grid, and the kink of |m| costs little.
    step, volume = 2 * reach / (points - 1), theory.volume
    totals = np.zeros(7)
    for offset in np.arange(8) / 8:
        grids = [np.linspace(-reach, reach, points) + (site == 0) * offset * step for site in range(volume)]
        fields = np.stack(np.meshgrid(*grids), -1).reshape(-1, volume)
        actions, mean = action(theory, fields.reshape(-1, *theory.shape)), fields.mean(1)
        columns = [np.ones_like(mean), mean, np.abs(mean), mean**2, mean**4, actions / volume, (fields**2).mean(1)]
        totals += np.stack(columns) @ np.exp(-actions) * step**volume / 8
    first, absolute, second, fourth, action_density, phi_squared = totals[1:] / totals[0]
    return {
        "magnetization": first,
        "abs_magnetization": absolute,
        "susceptibility": volume * (second - first**2),
        "abs_susceptibility": volume * (second - absolute**2),
        "binder_cumulant": 1 - fourth / (3 * second**2),
        "action_density": action_density,
        "phi_squared": phi_squared,
        "free_energy_density": -np.log(totals[0]) / volume,
    }


def ising_limit(theory):
    """The observables of m as λ → ∞, where φ = ±1, by a sum over all states. Corrections are of order 1/λ."""
    spins = 1.0 - 2 * (np.arange(2**theory.volume)[:, None] >> np.arange(theory.volume) & 1)
    actions = action(theory, spins.reshape(-1, *theory.shape))
    absolute, second = (np.average(np.abs(spins.mean(1)) ** n, weights=np.exp(actions.min() - actions)) for n in (1, 2))
    return {
        "abs_magnetization": absolute,
        "susceptibility": theory.volume * second,
        "abs_susceptibility": theory.volume * (second - absolute**2),
    }


def _spectrum(theory):
    values, step = np.linspace(-7, 7, 400, retstep=True)
    site = site_potential(theory, values)
    matrix = step * np.exp(2 * theory.kappa * np.outer(values, values) - np.add.outer(site, site) / 2)
    return values, *np.linalg.eigh(matrix)


def walls(theory):
    """The mean number of domain walls on a long one-dimensional lattice, L/2ξ."""
    _, eigenvalues, _ = _spectrum(theory)
    return theory.volume * np.log(eigenvalues[-1] / eigenvalues[-2]) / 2


def transfer_matrix(theory):
    """The magnetization, susceptibility, ⟨φ²⟩ and free energy of a one-dimensional lattice of any length."""
    (length,) = theory.shape
    values, eigenvalues, states = _spectrum(theory)
    ratios, field = eigenvalues / eigenvalues[-1], states.T * values @ states
    trace = (ratios**length).sum()
    correlations = [ratios ** (length - distance) @ field**2 @ ratios**distance / trace for distance in range(length)]
    mean = ratios**length @ field.diagonal() / trace
    return {
        "magnetization": mean,
        "susceptibility": sum(correlations) - length * mean**2,
        "phi_squared": correlations[0],
        "free_energy_density": -np.log(eigenvalues[-1]) - np.log(trace) / length,
    }


def assert_agrees(estimate, answers):
    """The estimate is reliable, and within 4σ of each answer that it has a number for."""
    assert estimate.reliable, estimate.problems
    assert answers.keys() - estimate.observables.keys() <= {"free_energy_density"}
    for name in answers.keys() & estimate.observables.keys():
        measured = estimate.observables[name]
        assert abs(measured.value - answers[name]) < 4 * measured.error, (name, str(measured), answers[name])
