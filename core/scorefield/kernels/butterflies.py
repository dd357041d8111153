"""The Hartley transform of one line, of any length, as a table of butterflies (x, y, z) → x ± (cos·y + sin·z).

The transform is X[k] = Σ_n x[n] cas(2πnk/N), with cas = cos + sin. Its steps take turns between two halves of a small
memory, at whose start the line lies at first.
"""

import itertools
import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike, NDArray

_LARGEST_PLAIN_PRIME = 11
"""A prime p costs p − 1 butterflies a site, and as a convolution a few times log p."""

Whole = NDArray[np.int64]


def prime_factors(number: int) -> list[int]:
    """The largest first."""
    factors = list[int]()
    while number > 1:
        factors.insert(0, next(factor for factor in range(2, number + 1) if number % factor == 0))
        number //= factors[0]
    return factors


class Butterflies:
    """The table for a line of `extent` sites.

    Attributes:
        done: 4 if whoever fills the memory has to take transforms of four points on the way, and otherwise 1.
        passes: Arrays of rows: the places of x, y, z, the sum and the difference, and then cos and sin. In the last
            pass, sum and difference go to the line's sites.
        places: How many the memory has.
    """

    def __init__(self, extent: int) -> None:
        prime, *others = prime_factors(extent)
        is_convolved = prime > _LARGEST_PLAIN_PRIME
        half = max(extent, extent // prime * _convolution_length(prime)) if is_convolved else extent
        self.done, self.passes = 1 if extent % 4 or is_convolved else 4, list[NDArray[np.float64]]()
        self._halves, self._unwanted = itertools.cycle([half, 0]), 2 * half
        self.places = 2 * half + 1 + is_convolved * (1 + extent // prime)

        sites = np.arange(extent)
        if is_convolved:
            radices, ends = others, self._combine(self._convolve(sites.reshape(prime, -1)).ravel(), others, prime)
        else:
            ends = self._combine(sites, radices := prime_factors(extent // self.done), self.done)
        if radices[-1:] == [2]:
            self.passes[-1][:, 3:5] -= ends[0]
        else:
            self._add(ends, ends, ends, sites, sites, 0, 0)

    def _add(self, *columns: ArrayLike) -> None:
        self.passes.append(np.stack(np.broadcast_arrays(*columns), -1, dtype=np.float64).reshape(-1, 7))

    def _combine(self, places: Whole, radices: Sequence[int], length: int = 1) -> Whole:
        """Stockham's steps, from transforms of that length which lie at `places`. Gives where the result lies.

        Each goes from transforms Y_q (length, radix, run) to X (radix·length, run):
        X[k] = Σ_q cos(qθ) Y_q[k] + sin(qθ) Y_q[−k], with θ = 2πk/(radix·length).
        """
        size = len(places)
        for radix in radices:
            run, targets = size // (radix * length), next(self._halves) + np.arange(size)
            own, other = np.split(targets, 2) if radix == 2 else (targets, self._unwanted)
            k, i = np.divmod(np.arange(len(own)), run)
            same, mirror = (each % length * radix * run + i for each in (k, -k))
            for q in range(1, radix):
                angle, terms = 2 * np.pi * q * k / (radix * length), (places[same + q * run], places[mirror + q * run])
                self._add(own if q > 1 else places[same], *terms, own, other, np.cos(angle), np.sin(angle))
            places, length = targets, radix * length
        return places

    def _convolve(self, places: Whole) -> Whole:
        """Rader's transform of the columns of `places` (p, run), for a prime p. Gives where the results lie.

        With a generator g of the numbers modulo p, X[g^j] = x[0] + Σ_i x[g^−i] cas(2π g^(j−i)/p). That is a cyclic
        convolution, and so a product between two transforms of an easier length.
        """
        (prime, run), zero, unwanted = places.shape, self._unwanted + 1, self._unwanted
        length, firsts, powers = _convolution_length(prime), zero + 1 + np.arange(run), _powers_of_a_generator(prime)
        self._add(0, 0, 0, zero, unwanted, -1, 0)
        self._add(places[0], zero, zero, firsts, unwanted, 0, 0)

        padded, lags, radices = np.full((length, run), zero), np.arange(2 - prime, prime - 1), prime_factors(length)
        padded[: prime - 1] = places[powers[-np.arange(prime - 1)]]
        spectrum = self._combine(padded.ravel(), radices).reshape(length, run)
        kernel, angles = np.zeros(length), 2 * np.pi * powers[lags] / prime
        kernel[lags] = np.cos(angles) + np.sin(angles)
        factors = np.fft.fft(kernel)[:, None] / length

        constants, products = np.full_like(spectrum, zero), next(self._halves) + np.arange(length * run)
        constants[0], mirrored = firsts, spectrum[-np.arange(length)]
        self._add(constants, spectrum, mirrored, products.reshape(length, run), unwanted, factors.real, -factors.imag)
        self._add(firsts, spectrum[0], zero, firsts, unwanted, 1, 0)
        results = np.empty_like(places)
        results[0], results[powers] = firsts, self._combine(products, radices).reshape(length, run)[: prime - 1]
        return results


def _convolution_length(prime: int) -> int:
    """p − 1 or, if it takes fewer butterflies, a power of two with room for as many zeros."""
    lengths = prime - 1, 2 ** math.ceil(math.log2(2 * prime - 3))
    return min(lengths, key=lambda length: length * sum(1 if p == 2 else 2 * (p - 1) for p in prime_factors(length)))


def _powers_of_a_generator(prime: int) -> Whole:
    """g⁰, g¹, … modulo a prime, for the first g whose powers are all of 1 to p − 1."""
    orders = [(prime - 1) // factor for factor in prime_factors(prime - 1)]
    generator = next(each for each in range(2, prime) if all(pow(each, order, prime) > 1 for order in orders))
    return np.array([pow(generator, power, prime) for power in range(prime - 1)])
