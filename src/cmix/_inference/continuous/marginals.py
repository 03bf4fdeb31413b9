"""One continuous parameter's posterior cdf.

A rule's nodes give it only as a staircase. So the parameter is fixed at some values in turn, the
others are integrated out, and polynomials through these densities are integrated exactly. Where
the density is a bell, one polynomial through its logs at a few values does for all.
"""

import math
from collections.abc import Mapping
from functools import partial
from itertools import pairwise

import numpy as np
from numpy.polynomial import chebyshev, hermite_e

from cmix._errors import ConvergenceError, Impossible
from cmix._inference import weigh
from cmix._inference.continuous.accuracy import resample
from cmix._inference.continuous.lattices import without_moments
from cmix._inference.continuous.mixture import integrate
from cmix._inference.continuous.node_reduction import Terms, averages
from cmix._inference.continuous.search import locate
from cmix._inference.continuous.transform import Transform
from cmix._inference.members import Guesses, Likelihood, Weights
from cmix._priors import Choice, Continuous, Prior
from cmix._typing import Array

_DEGREE = 10
_MOST_PANELS = 2000
_STRICTEST = 256
_DEPTH = 30  # in nats: a lower mode needs no panel's edge
# Next to both ends, so that a spike on an edge is seen, but not the far side of a prior's jump.
_NODES = chebyshev.chebpts2(_DEGREE + 1) * (1 - 1e-9)
_KNOTS = np.linspace(-1, 1, 257)[1:]
_COEFFICIENTS = np.linalg.inv(chebyshev.chebvander(_NODES, _DEGREE))
_PARTIAL_SUMS = chebyshev.chebval(_KNOTS, chebyshev.chebint(_COEFFICIENTS, lbnd=-1))
_BELL_ORDERS = (9, 15)
_BELL_REACH = 6.5  # in standard deviations
_BELL_SKEW, _BELL_EXCESS = 0.3, 0.3  # beyond which one polynomial hardly ever does
_BELL_SAMPLE = 2**12
_PLAIN = 2**10  # members; a posterior that needs no more is likely to have one mode


def marginal_quantiles(
    likelihood: Likelihood,
    priors: Mapping[str, Prior],
    weights: Weights,
    name: str,
    q: Array,
    tol: float,
) -> Array:
    """The quantiles of a continuous parameter, with the shape of q, to within `tol` in the cdf."""
    q, marginal = np.asarray(q, dtype=float), Marginal(likelihood, priors, weights, name)
    least = np.minimum(q, 1 - q).min(where=(q > 0) & (q < 1), initial=1)
    knots, (cdf,) = marginal.cumulative(tol, least_tail=least / 100)
    inside = marginal.values(np.interp(q.ravel(), np.maximum.accumulate(cdf), knots))
    return np.select(
        [q == 0, q == 1], [priors[name].low, priors[name].high], inside.reshape(q.shape)
    )


class Marginal:
    """Works in z = asinh(the coordinate over the posterior's spread), 0 at the median."""

    def __init__(
        self, likelihood: Likelihood, priors: Mapping[str, Prior], weights: Weights, name: str
    ) -> None:
        prior = priors[name]
        assert isinstance(prior, Continuous)
        self.likelihood = without_moments(likelihood, priors)
        self.priors, self.name = priors, name
        self.weights, self.smooth = weights, len(prior.parts()) == 1
        self.log_evidence = _log_evidence(likelihood, weights)
        values, index = np.unique(weights.members[name][0], return_inverse=True)
        mass = np.bincount(index, weights.weights[0])
        self.steps, self.staircase = (values, mass), (values, mass.cumsum() - mass / 2)
        marks = np.interp([1e-3, 0.1, 0.5, 0.9, 0.999], *self.staircase[::-1]).tolist()
        self.transform = Transform({name: prior}, {name: marks[2]})
        (self.axis,) = self.transform.axes
        self.spread = max(self.axis.coordinate(marks[3]) - self.axis.coordinate(marks[1]), 1e-300)
        self.marks = marks[::2]

    def _edges(self) -> Array:
        """Of the first panels, in z: some quantiles, the modes, and the ends of smooth parts."""
        likelihood, (prior,) = self.likelihood, self.transform.priors.values()
        guesses = likelihood.modes()
        inner = [guess[self.name] for guess in guesses if self.name in guess]
        if not getattr(likelihood, "located", False):
            modes, heights = locate(likelihood, self.priors, guesses, plugin=False, scan=True)
            inner = [mode[self.name] for mode in modes[: (heights > heights[0] - _DEPTH).sum()]]
        inner = inner if len(set(inner)) > 1 else []
        if not all(isinstance(other, Continuous) for other in self.priors.values()):
            # Each discrete value has a mode of its own, and most lie close together.
            inner = list({round(self._z(x)): x for x in inner}.values())
        if len(parts := prior.parts()) > 1:
            inner += [end for part in parts for end in (part.low, part.high)]
        inner = self.marks + [x for x in inner if prior.low < x < prior.high]
        return np.unique([self._z(x) for x in inner])

    def _z(self, x: float) -> float:
        return math.asinh(self.axis.coordinate(x) / self.spread)

    def values(self, z: Array) -> Array:
        """The parameter at z."""
        return self.transform.values(self.spread * np.sinh(z)[None])[0]

    @np.errstate(all="ignore")
    def cumulative(
        self, tol: float, terms: Terms | None = None, least_tail: float = 1
    ) -> tuple[Array, Array]:
        """Knots z; and at each the cdf, then the mean of each term times [parameter ≤ knot]."""
        return self._by_bell(tol, terms, least_tail) or self._by_panels(tol, terms, least_tail)

    def _by_bell(
        self, tol: float, terms: Terms | None, least_tail: float
    ) -> tuple[Array, Array] | None:
        """From slices at Gauss–Hermite nodes; None if that fails its checks."""
        if not self.smooth or not (bell := self._bell()):
            return None
        centre, sd = bell
        members = {name: column[0] for name, column in self.weights.members.items()}
        mass = self.weights.weights[0]
        wanted = np.append(1, averages(terms, members, mass)[0] if terms else [])
        heaviest = [{name: column[mass.argmax()] for name, column in members.items()}]
        u = np.linspace(-_BELL_REACH, _BELL_REACH, 2 * int(6 / math.sqrt(max(tol, 1e-8))) + 1)
        for order in _BELL_ORDERS:
            nodes = hermite_e.hermegauss(order)[0]
            z = np.arcsinh(centre + sd * nodes)
            starts = heaviest if mass.size <= _PLAIN and order == _BELL_ORDERS[0] else []
            densities = self._densities(z, tol, terms, starts) * (sd / np.cosh(z))
            if not (densities[0] > 0).all():
                return None
            sums, error, rim = _bell_sums(nodes, densities, u)
            # The rule has seen every spike and far mode, so what the slices miss is missing here.
            missing = abs(sums[:, -1] - wanted)
            error = max(error + missing[0], missing.max() / 2)
            if error <= tol and rim <= min(tol / 30, least_tail):
                return np.arcsinh(centre + sd * u[::2]), sums / sums[0, -1]
            if not tol < error < 100 * tol:
                break
        return None

    def _bell(self) -> tuple[float, float] | None:
        """The mean and the standard deviation of sinh z, if its law looks nearly normal."""
        chosen, mass = resample(self.steps[1], _BELL_SAMPLE)
        y = np.array([self.axis.coordinate(x) for x in self.steps[0][chosen].tolist()])
        y /= self.spread
        centre = (mass * y).sum()
        variance, third, fourth = ((mass * (y - centre) ** power).sum() for power in (2, 3, 4))
        skew, excess = third / variance**1.5, fourth / variance**2 - 3
        near = abs(skew) < _BELL_SKEW and abs(excess) < _BELL_EXCESS
        return (centre, math.sqrt(variance)) if near else None

    def _by_panels(
        self, tol: float, terms: Terms | None, least_tail: float, strictness: int = 1
    ) -> tuple[Array, Array]:
        edges = self._edges()
        first, last = edges[0] - 1, edges[-1] + 1
        pending = list(pairwise([first, *edges, last]))
        done: dict[tuple[float, float], Array] = {}
        while pending and len(done) < _MOST_PANELS:
            low, high = pending.pop()
            half, middle = (high - low) / 2, (high + low) / 2
            densities = half * self._densities(middle + half * _NODES, tol, terms)
            unresolved = abs(np.einsum("fj,cj->fc", densities, _COEFFICIENTS[-2:])).max()
            if unresolved > tol / strictness and half > 1e-13 * abs(middle):
                # A spike on an edge is approached in longer strides.
                on_edges = densities[0, [0, -1]] > 0.7 * densities[0].sum()
                cut = middle + half * 0.8 * (int(on_edges[1]) - int(on_edges[0]))
                pending += [(low, cut), (cut, high)]
                continue
            done[low, high] = np.einsum("fj,jk->fk", densities, _PARTIAL_SUMS)
            if low == first and densities[0, 0] > half * min(tol / 30, least_tail):
                pending.append((first := low - 1, low))
            if high == last and densities[0, -1] > half * min(tol / 30, least_tail):
                pending.append((high, last := high + 1))
        knots, sums = [np.array([first])], [np.zeros((max(map(len, done.values())), 1))]
        for low, high in sorted(done):
            knots.append(low + (high - low) * (_KNOTS + 1) / 2)
            sums.append(sums[-1][:, -1:] + done[low, high])
        total = sums[-1][0, -1]
        if pending or not self._is_whole(total, tol):
            if not pending and strictness < _STRICTEST:  # a narrow peak may lie between the nodes
                return self._by_panels(tol, terms, least_tail, 16 * strictness)
            raise ConvergenceError(
                f"the posterior cdf of {self.name} is too rough to reach an error of {tol:.1g}; "
                f"raise tol, or fix {self.name}"
            )
        return np.concatenate(knots), np.hstack(sums) / total

    def _is_whole(self, total: float, tol: float) -> bool:
        """Whether the slices hold all the evidence. If not, the rule's own error may be why."""
        if abs(total - 1) <= 2 * tol:
            return True
        if not abs(total - 1) <= 10 * tol:
            return False
        finer = _log_evidence(self.likelihood, weigh(self.likelihood, self.priors, tol / 4))
        return abs(total * math.exp(self.log_evidence - finer) - 1) <= 2 * tol

    def _densities(self, z: Array, tol: float, terms: Terms | None, starts: Guesses = ()) -> Array:
        """The posterior density of z, then that times each term's conditional mean."""
        points, values = self.spread * np.sinh(z)[None], self.values(z)
        log_prior = self.transform.place(points)[1][0] + np.log(self.spread * np.cosh(z))
        log_prior[~np.isfinite(log_prior)] = -np.inf  # a pole holds no mass
        distinct, which = np.unique(values, return_inverse=True)
        shares = np.bincount(which, np.exp(log_prior - log_prior.max()))
        if log_prior.max() == -np.inf:
            return np.zeros((1, len(z)))
        priors = {**self.priors, self.name: Choice(distinct, shares)}
        tol = min(tol / math.sqrt(self._mass(values)), 0.01)
        try:
            if any(isinstance(prior, Continuous) for prior in priors.values()):
                probe = partial(_as_probe, terms) if terms else None
                slices = integrate(self.likelihood, priors, tol, probe, starts)
            else:
                slices = weigh(self.likelihood, priors, tol)
        except Impossible:
            return np.zeros((1, len(z)))
        sums = []
        for value in distinct:
            own = slices.members[self.name][0] == value
            members = {name: column[0, own] for name, column in slices.members.items()}
            mass = slices.weights[0, own]
            means = averages(terms, members, mass)[0] if terms and own.any() else np.empty(0)
            sums.append(np.append(mass.sum(), means))
        log_scale = _log_evidence(self.likelihood, slices) + np.log(shares.sum() / shares[which])
        scale = np.exp(log_prior + log_scale - self.log_evidence)
        return np.where(
            scale < np.inf, np.transpose(np.broadcast_arrays(*sums))[:, which] * scale, 0
        )

    def _mass(self, values: Array) -> float:
        """Somewhat more than the posterior holds between these values, and at most 1."""
        low, high = np.interp(values[[0, -1]], *self.staircase)
        return min(4 * (high - low) + 0.01, 1)


def _as_probe(terms: Terms, members: Mapping[str, Array]) -> tuple[Array, Array]:
    """Terms whose errors count as they are, like those of probabilities."""
    found = terms(members)
    return found, np.ones_like(found)


def _bell_sums(nodes: Array, densities: Array, u: Array) -> tuple[Array, float, float]:
    """The integrals of densities up to every second u; their error; and the density at the ends.

    The first density's log is interpolated, and the others' ratios to it. The error is what the
    last two of Hermite's terms add.
    """
    table = np.vstack([np.log(densities[0]) + nodes**2 / 2, densities / densities[0]])
    degree = len(nodes) - 1
    norms = np.sqrt([float(math.factorial(k)) for k in range(degree + 1)])
    coefficients = np.linalg.solve(hermite_e.hermevander(nodes, degree) / norms, table.T)
    basis = hermite_e.hermevander(u, degree) / norms
    both = []
    for some in (slice(-2), slice(None)):
        curves = np.einsum("xc,cf->fx", basis[:, some], coefficients[some], order="C")
        curves = curves[1:] * np.exp(curves[0] - u**2 / 2)
        strips = (curves[:, :-1:2] + 4 * curves[:, 1::2] + curves[:, 2::2]) * (u[1] - u[0]) / 3
        both.append(np.hstack([np.zeros((len(strips), 1)), strips.cumsum(axis=1)]))
    return both[1], abs(both[1] - both[0]).max(), curves[0, [0, -1]].max()


def _log_evidence(likelihood: Likelihood, weights: Weights) -> float:
    k = weights.weights.argmax()
    member = {name: values[0, k : k + 1] for name, values in weights.members.items()}
    return likelihood(member).item() + weights.log_prior[0, k] - math.log(weights.weights[0, k])
