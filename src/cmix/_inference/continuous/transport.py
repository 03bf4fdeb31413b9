"""Smooth maps from the unit cube onto a mode of the posterior.

Each axis gets one of Johnson's sinh laws, for its skew and its tails. On that scale each axis in
turn is normal given those before it, with a mean and a log standard deviation that are polynomials
in them: this bends the map along a ridge and narrows it into a funnel. The normal variables are
drawn from a wider, logistic law. The weights then vanish smoothly on the cube's faces, which makes
the integrand periodic, and the far nodes find what the fit missed.
"""

import itertools
import math
from functools import cache
from typing import NamedTuple

import numpy as np

from cmix._typing import Array
from cmix._weights import weighted_quantiles

WIDTH = 1.1  # of the logistic law
_LAPLACE_WIDENING = 1.6
_SPACING = 0.8
_LEVELS = np.array([0.00820, 0.21186, 0.78814, 0.99180])  # Φ(k · _SPACING), k = −3, −1, 1, 3
_LEAST_BEND, _MOST_BEND, _MOST_SKEW = 0.1, 1.5, 0.8
_SQUEEZE = 2.5  # polynomials see v / hypot(v, _SQUEEZE), so that they level off in the tails


class Link(NamedTuple):
    """The law of one axis given those before it: coefficients of `_terms`."""

    mean: Array
    log_sd: Array


class Transport(NamedTuple):
    """A point is basis · (centre + size · sinh(bend · v + skew)), where `links` give v's law."""

    basis: Array  # (axes, axes), of determinant ±1
    centre: Array  # (axes, 1), like the next three
    size: Array
    bend: Array
    skew: Array
    links: tuple[Link, ...]
    degree: int

    @classmethod
    def normal(cls, centre: Array, frame: Array) -> "Transport":
        """For the normal law whose axes are the rows of `frame`."""
        sds = np.sqrt((frame**2).sum(axis=0))[:, None]
        factor = np.linalg.qr(frame / sds.T).R.T * _LAPLACE_WIDENING
        slopes = -factor.diagonal()[:, None] * np.linalg.inv(factor)
        links = tuple(
            Link(np.append(0, slopes[i, :i]), np.log(abs(factor[i, i : i + 1])))
            for i in range(len(centre))
        )
        bend = np.full_like(sds, 0.3)
        return cls(np.eye(len(centre)), centre[:, None], sds / bend, bend, 0 * bend, links, 0)

    @classmethod
    def fitted(cls, points: Array, weights: Array, basis: Array, degree: int) -> "Transport | None":
        """For weighted points; None if too many of them tie."""
        points = _product(np.linalg.inv(basis), points)
        marginals = []
        for row in points:
            quantiles = weighted_quantiles(row, weights, _LEVELS).tolist()
            if not quantiles[1] < quantiles[2]:
                return None
            marginals.append(_johnson(*quantiles))
        centre, size, bend, skew = np.array(marginals).T[..., None]
        v = (np.arcsinh((points - centre) / size) - skew) / bend
        links = tuple(_regress(v[i], v[:i], weights, degree) for i in range(len(v)))
        return cls(basis, centre, size, bend, skew, links, degree)

    def draw(self, cube: Array) -> tuple[Array, Array]:
        """The images of points of the cube, and the log density of such images."""
        standard, log_density = logistic(cube)
        points, log_jacobian = self.forward(standard)
        return points, log_density - log_jacobian

    def log_density(self, points: Array) -> Array:
        """Of the images of `draw`."""
        standard, log_jacobian = self.backward(points)
        return log_logistic(standard) - log_jacobian

    def forward(self, standard: Array) -> tuple[Array, Array]:
        """The points for standard variables, and the log Jacobian of that map."""
        v, log_jacobian = np.empty(standard.shape), np.zeros(standard.shape[1])
        for i in range(len(v)):
            mean, log_sd = self._given(v[:i])
            v[i] = mean + np.exp(log_sd) * standard[i]
            log_jacobian += log_sd
        stretched = np.sinh((self.bend * v + self.skew).clip(-80, 80))
        points = _product(self.basis, self.centre + self.size * stretched)
        return points, log_jacobian + self._log_stretch(stretched)

    def backward(self, points: Array) -> tuple[Array, Array]:
        """The inverse of `forward`, with the same log Jacobian."""
        stretched = (_product(np.linalg.inv(self.basis), points) - self.centre) / self.size
        v = (np.arcsinh(stretched) - self.skew) / self.bend
        standard, log_jacobian = np.empty(v.shape), self._log_stretch(stretched)
        for i in range(len(v)):
            mean, log_sd = self._given(v[:i])
            standard[i] = (v[i] - mean) * np.exp(-log_sd)
            log_jacobian += log_sd
        return standard, log_jacobian

    def _given(self, earlier: Array) -> tuple[Array, Array]:
        link = self.links[len(earlier)]
        if not len(earlier):
            return link.mean, link.log_sd
        terms = _terms(earlier, self.degree)
        log_sd = np.einsum("t,tk->k", link.log_sd, terms[: len(link.log_sd)])
        return np.einsum("t,tk->k", link.mean, terms), log_sd

    def _log_stretch(self, stretched: Array) -> Array:
        return np.log(self.size * self.bend).sum() + np.log((1 + stretched**2).prod(axis=0)) / 2


def logistic(cube: Array) -> tuple[Array, Array]:
    """The standard variables for points of the cube, and their log density."""
    rest = 1 - cube
    return WIDTH * np.log(cube / rest), np.log((cube * rest).prod(axis=0) / WIDTH ** len(cube))


def log_logistic(standard: Array) -> Array:
    """The log density of standard variables."""
    logits = abs(standard) / WIDTH
    return -logits.sum(axis=0) - np.log((WIDTH * (1 + np.exp(-logits)) ** 2).prod(axis=0))


def easy_order(points: Array, weights: Array, lateness: Array) -> list[int]:
    """An order of the axes by `lateness`, and then so that each is well told by those before."""
    offsets = points - np.einsum("ak,k->a", points, weights)[:, None]
    v = offsets / np.sqrt(np.einsum("ak,k->a", offsets**2, weights))[:, None]

    def unexplained(axis: int) -> tuple[int, float]:
        terms = _terms(v[[other for other in rest if other != axis]], 2)
        squares = (v[axis] - np.einsum("t,tk->k", _solve(terms, weights, v[axis]), terms)) ** 2
        return -lateness[axis], (weights * np.log(squares + (weights * squares).sum() / 100)).sum()

    rest, order = list(range(len(points))), []
    while len(rest) > 1:
        order.append(min(rest, key=unexplained))
        rest.remove(order[-1])
    return rest + order[::-1]


def _product(matrix: Array, points: Array) -> Array:
    return np.einsum("ab,bk->ak", matrix, points, order="C")


def _johnson(first: float, second: float, third: float, fourth: float) -> tuple[float, ...]:
    """Matches four quantiles, after Slifker and Shapiro (1980)."""
    lower, middle, upper = second - first, third - second, fourth - third
    angle = math.acosh(max((lower + upper) / (2 * middle), 1)) / 2
    angle = min(max(angle, _LEAST_BEND * _SPACING), _MOST_BEND * _SPACING)
    even = middle / (2 * math.sinh(angle))
    lean = (upper - lower) / (2 * (math.cosh(3 * angle) - math.cosh(angle)) * even)
    skew = math.atanh(min(max(lean, -_MOST_SKEW), _MOST_SKEW))
    size = even / math.cosh(skew)
    centre = (second + third) / 2 - size * math.sinh(skew) * math.cosh(angle)
    return centre, size, angle / _SPACING, skew


@cache
def _monomials(axes: int, degree: int) -> list[tuple[int, int]]:
    """After the constant, each monomial as an earlier one's number and a further factor."""
    powers = [
        power
        for total in range(degree + 1)
        for power in itertools.combinations_with_replacement(range(axes), total)
    ]
    return [(powers.index(power[:-1]), power[-1]) for power in powers[1:]]


def _terms(v: Array, degree: int) -> Array:
    """The monomials in the squeezed variables by rising degree, then the variables themselves."""
    monomials = _monomials(len(v), degree)
    terms = np.empty((1 + len(monomials) + len(v), v.shape[1]))
    terms[0], terms[1 + len(monomials) :] = 1, v
    squeezed = v / np.sqrt(v**2 + _SQUEEZE**2)
    for row, (earlier, factor) in enumerate(monomials, start=1):
        np.multiply(terms[earlier], squeezed[factor], out=terms[row])
    return terms


def _solve(terms: Array, weights: Array, wanted: Array) -> Array:
    """Weighted least squares, with a slight ridge."""
    weighted = terms * (weights / weights.sum())
    gram = np.einsum("sk,tk->st", weighted, terms) + 1e-5 * np.eye(len(terms))
    return np.linalg.solve(gram, np.einsum("tk,k->t", weighted, wanted))


def _regress(v: Array, earlier: Array, weights: Array, degree: int) -> Link:
    """Maximum likelihood by turns for the mean and the log standard deviation."""
    terms = _terms(earlier, degree)
    low = terms[: math.comb(len(earlier) + max(degree - 1, 0), len(earlier))]
    log_sd, precision = np.zeros(len(low)), np.ones(len(v))
    for _ in range(4 if len(low) > 1 else 1):
        mean = _solve(terms, weights * precision, v)
        squares = (v - np.einsum("t,tk->k", mean, terms)) ** 2 * precision
        level = (weights * squares).sum() + 1e-20
        log_sd[0] += math.log(level) / 2
        if len(low) > 1:
            log_sd += 0.4 * _solve(low, weights, np.minimum(squares / level - 1, 30))
            precision = np.exp(-2 * np.einsum("t,tk->k", log_sd, low))
    return Link(mean, log_sd)
