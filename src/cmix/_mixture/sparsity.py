"""Rules for the sparsity under its default prior, where its likelihood is a polynomial."""

import math
from functools import cache

import numpy as np

from cmix._lazy import once
from cmix._typing import Array


def nodes_for(degree: int) -> int:
    """The first is exact. The second resolves any product of powers of s and 1 − s to 1e-9."""
    return min(degree // 2 + 1, 8 + 4 * math.isqrt(degree))


@cache
def gauss_rule(size: int) -> tuple[Array, Array]:
    """For Beta(0.5, 1), the law of a uniform variable's square."""
    nodes, masses = np.polynomial.legendre.leggauss(2 * size)
    return nodes[size:] ** 2, masses[size:]


@cache
def graded_rule(rows: int) -> tuple[Array, Array]:
    """For the same law, in the log odds. A new row's null probability may rise at any of those."""
    steps = np.arange(-3.3, 2.8, min(0.15, 0.61 / math.sqrt(rows + 4)))
    logits = 3 * np.sinh(steps)
    nodes = 1 / (1 + np.exp(-logits))
    masses = np.sqrt(nodes) / (1 + np.exp(logits)) * np.cosh(steps)
    return nodes, masses / masses.sum()


def nodes_for_law(rows: int) -> int:
    """How many nodes' posterior masses determine the whole posterior."""
    return min(rows + 2, 2 * nodes_for(rows) + 2)


class Posteriors:
    """Those of B slices, from their masses on a Gauss rule. Results are (B, arguments).

    The density of the sparsity's root is an even polynomial, which the masses determine.
    """

    def __init__(self, masses: Array) -> None:
        self.masses, self.nodes = masses, gauss_rule(masses.shape[1])[0]

    def mean(self) -> Array:
        return (self.masses * self.nodes).sum(axis=1, keepdims=True)

    def std(self) -> Array:
        return np.sqrt((self.masses * (self.nodes - self.mean()) ** 2).sum(axis=1, keepdims=True))

    def cdf(self, x: Array) -> Array:
        return self._below(np.sqrt(x.clip(0, 1))).clip(0, 1)

    def ppf(self, q: Array) -> Array:
        roots = np.zeros((len(self.masses), q.size))
        for width in 0.5 ** np.arange(1, 36):
            roots += width * (self._below(roots + width) < q)
        return roots**2

    def _below(self, roots: Array) -> Array:
        return np.polynomial.legendre.legval(roots, self._series, tensor=False)

    @once
    def _series(self) -> Array:
        legendre, degrees = np.polynomial.legendre, np.arange(2 * self.nodes.size - 1)
        basis = legendre.legvander(np.sqrt(self.nodes), degrees[-1])
        basis = basis * (2 * degrees + 1) * (1 - degrees % 2)
        return legendre.legint(np.einsum("bk,kd->db", self.masses, basis))[..., None]
